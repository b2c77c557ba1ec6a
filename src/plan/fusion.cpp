#include "plan/fusion.h"

#include <algorithm>
#include <map>

#include "ir/rewrite.h"
#include "ir/rotation.h"

namespace tk {
namespace {

/// These keep kernels quick to compile, and the code generator's recursion shallow.
constexpr int kMaxInlinedNodes = 48;
constexpr size_t kMaxMembers = 48;
/// Each reshape between transposes multiplies the length of an index, so these bound such chains.
constexpr int kMaxGrowth = 16;
constexpr int kMaxMemberIndex = 24;

/// When a group runs: heavy ones in the graph's order, and each loop right after the last heavy
/// group that it needs, so that its result is ready for the epilogues that follow.
using Turn = std::pair<int, int>;
constexpr Turn kAtStart = {0, 0};

int longest(const Index& index) {
  int length = 1;
  for (const Dim& dim : index) length = std::max(length, complexity(dim));
  return length;
}

/// Quantized data, masks and indices are narrow in order to be stored so. Each reader widens them.
bool widens_narrow_data(const Node& node) {
  if (node.op != Op::cast) return false;
  const DType from = node.inputs[0].dtype();
  const DType to = node.types[0].dtype;
  return (bit_width(from) <= 8 && (is_float(to) || bit_width(to) > 8)) ||
         (from == DType::i16 && to == DType::i64);
}

/// As in the 1 + scale of a modulated norm. One addition in each reader costs less than a launch.
bool adds_scalar(const Node& node) {
  return node.op == Op::add && node.inputs[1].is(Op::constant) &&
         node.inputs[1].constant()->size() == 1;
}

class Fuser {
 public:
  Fuser(const Graph& graph, const Demands& demands, const Indexer& indexer)
      : demands_(demands), indexer_(indexer), uses_(graph), facts_(graph.value_count()) {
    result_.orders.resize(graph.value_count());
    for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node)
      mark_repeated(**node);
    for (const Node* node : graph.nodes()) place(*node);
    for (auto& [turn, group] : groups_) result_.groups.push_back(std::move(group));
  }

  Fusion take() { return std::move(result_); }

 private:
  struct Facts {
    Turn ready = kAtStart;  ///< Of the last group that it depends on.
    bool member = false;    ///< Of that group.
    Index index;            ///< Of a member, in terms of its root's.
    Value crop;             ///< The last that lies between a member and its root.
    bool repeated = false;  ///< Some reader wants each element many times.
    int inlined = 0;        ///< The nodes that a reader would compute.
    int growth = 1;         ///< By how much following an index through them may lengthen it.
    bool costly = false;    ///< Whether arithmetic is among them,
    bool looks_up = false;  ///< or a gather,
    bool joins = false;     ///< or a concatenation.
    Value unshaped;  ///< What it was before a reshape, if its elements have kept their places.
  };

  Facts& facts(Value value) { return facts_[value.id()]; }

  void mark_repeated(const Node& node) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value input = node.inputs[i];
      bool repeated = false;
      if (is_heavy(node.op)) {
        repeated = demands_.need(node, i).kind == Need::Kind::repeatedly;
      } else if (is_elementwise(node.op) || node.op == Op::expand) {
        repeated = indexer_.shape(input) != indexer_.shape(node.result());
      } else if (node.op == Op::gather && i == 1) {
        repeated = indexer_.count(input) != indexer_.count(node.result());
      }
      if (is_movement(node.op) || node.op == Op::cast) repeated |= facts(node.result()).repeated;
      facts(input).repeated |= repeated;
    }
  }

  Value unshaped(const Node& node) {
    const bool keeps_places = is_elementwise(node.op) || node.op == Op::normalize ||
                              node.op == Op::softmax || node.op == Op::scan;
    for (const Value input : node.inputs) {
      const Value earlier = facts(input).unshaped;
      if (node.op == Op::reshape) return earlier ? earlier : input;
      if (keeps_places && earlier && input.shape() == node.result().shape()) return earlier;
    }
    return {};
  }

  /// Whether `value` repeats the elements of a row-major one. An order has its new axes outermost.
  bool repeats_in_rows(Value value) const {
    if (!value.is(Op::expand)) return false;
    AxisOrder order = result_.orders[value.id()];
    std::erase_if(order, [&](int64_t axis) { return value.input(0).dim(axis) == 1; });
    return std::ranges::is_sorted(order);
  }

  AxisOrder natural_order(const Node& node) {
    const Value value = node.result();
    const auto order_of = [&](Value input) { return result_.orders[input.id()]; };
    // The rows of a group norm have no order that says channels-last, but the image had one.
    const Value earlier = facts(value).unshaped;
    if (node.op == Op::reshape && earlier.shape() == value.shape()) return order_of(earlier);
    if (node.op == Op::conv || node.op == Op::conv_transpose) return channels_last(value.rank());
    if (node.op == Op::reshape && repeats_in_rows(node.inputs[0])) return row_major(value.rank());
    if (is_view(node.op)) return indexer_.order_after(node, order_of(node.inputs[0]));
    if (is_elementwise(node.op) || node.op == Op::concat) {
      // A layout other than row-major was chosen for a reason, so it spreads.
      for (const Value input : node.inputs) {
        const bool full = node.op == Op::concat || input.shape() == value.shape();
        if (full && order_of(input) != row_major(value.rank())) return order_of(input);
      }
    } else if (node.op == Op::pad || node.op == Op::pool || node.op == Op::reduce ||
               ((node.op == Op::softmax || node.op == Op::scan) &&
                node.inputs[0].is(Op::transpose)) ||
               (node.op == Op::gather && node.inputs[1].rank() == 1)) {
      return order_of(node.inputs[0]);
    }
    return row_major(value.rank());
  }

  /// Whether `node` adds or chooses among operands that each lack an axis of the result, as indices
  /// and masks are made. That takes less than to load the result.
  bool spans_operands(const Node& node) const {
    return (node.op == Op::add || node.op == Op::select) &&
           std::ranges::none_of(node.inputs, [&](Value input) {
             return indexer_.shape(input) == indexer_.shape(node.result());
           });
  }

  /// Whether `value` is spread over attention's mask, as it is or widened.
  bool is_spread_over_mask(Value value) const {
    return std::ranges::any_of(uses_.readers(value), [&](const Node* reader) {
      if (reader->op == Op::cast && is_half(value.dtype()) && !is_half(reader->types[0].dtype))
        return is_spread_over_mask(reader->result());
      const auto further = uses_.readers(reader->result());
      return spans_operands(*reader) && !further.empty() && further[0]->op == Op::attention;
    });
  }

  void place(const Node& node) {
    const Value value = node.result();
    Facts& own = facts(value);
    own.unshaped = unshaped(node);
    result_.orders[value.id()] = natural_order(node);
    for (const Value input : node.inputs) own.ready = std::max(own.ready, facts(input).ready);
    if (node.op == Op::input || node.op == Op::constant) return;
    if (is_heavy(node.op)) {
      if (!join_as_totals(node)) start_group(value, {++heavy_count_, 0});
      return;
    }
    for (const Value input : node.inputs) own.growth = std::max(own.growth, facts(input).growth);
    if (node.op == Op::reshape)
      own.growth *= longest(indexer_.source(node, 0, variables(indexer_.shape(value))));
    if (join(node)) return;

    own.inlined = node.op == Op::concat ? 2 * static_cast<int>(node.inputs.size()) : 1;
    own.costly = is_elementwise(node.op) && node.op != Op::cast && node.op != Op::check_index &&
                 !adds_scalar(node) && (own.repeated || !spans_operands(node));
    own.looks_up = node.op == Op::gather;
    own.joins = node.op == Op::concat;
    for (const Value input : node.inputs) {
      own.inlined += facts(input).inlined;
      own.costly |= facts(input).costly;
      own.looks_up |= facts(input).looks_up;
      own.joins |= facts(input).joins;
    }
    const bool is_bias = own.looks_up && is_spread_over_mask(value);
    if (is_bias) result_.orders[value.id()] = row_major(value.rank());
    const bool shared = own.repeated || uses_.count(value) > 1;
    // As the rotary tables of a model's layers are, where they are pieced together by axis.
    const bool is_joined_table = own.joins && own.repeated && uses_.count(value) > 2;
    if (uses_.is_output(value) || own.inlined > kMaxInlinedNodes || own.growth > kMaxGrowth ||
        (own.costly && shared) || is_bias || is_joined_table) {
      start_group(value, {own.ready.first, ++loop_count_});
    }
  }

  void start_group(Value root, Turn turn) {
    groups_[turn] = {
        .members = {root}, .heavy = is_heavy(root.op()), .order = result_.orders[root.id()]};
    facts(root) = {.ready = turn,
                   .member = true,
                   .index = variables(indexer_.shape(root)),
                   .unshaped = facts(root).unshaped};
  }

  /// Whether `member` lies as `root` does, whose epilogue can combine neighbouring columns.
  bool has_columns_of(Value member, Value root) {
    return root.is(Op::matmul) && demands_.takes_picks && demands_.takes_picks(root.node()) &&
           facts(member).index == facts(root).index && !facts(member).crop;
  }

  /// Whether `slice` takes every second or fourth column of a product.
  bool is_pick(const Node& slice, Value root) {
    const Value input = slice.inputs[0];
    const Ints& steps = slice.attributes.ints("steps");
    Shape widened = slice.types[0].shape;
    widened.back() = widened.back() * steps.back();
    return has_columns_of(input, root) && (steps.back() == 2 || steps.back() == 4) &&
           widened == input.shape() &&
           std::all_of(steps.begin(), steps.end() - 1, [](int64_t step) { return step == 1; }) &&
           slice.attributes.dims("starts").back().is_constant();
  }

  /// Whether `slice` steps over pixels on its way into a convolution's input, and would be copied.
  bool is_subsample(const Node& slice, const Group& group) const {
    constexpr int64_t kMaxStride = 8;  // Models write steps that no index can hold.
    const auto joins_for_conv = [&](const Node* reader) {
      const auto readers = uses_.readers(reader->result());
      return reader->op == Op::concat && readers.size() == 1 && readers[0]->op == Op::conv;
    };
    const auto [least, most] = std::ranges::minmax(slice.attributes.ints("steps"));
    return group.root().is(Op::conv) && least > 0 && most > 1 && most <= kMaxStride &&
           std::ranges::any_of(uses_.readers(slice.result()), joins_for_conv);
  }

  /// Whether `slice` is a subsample or all that is read of a product, and keeps or drops whole
  /// vectors.
  bool is_crop(const Node& slice, const Group& group) {
    const Value input = slice.inputs[0];
    const Value root = group.root();
    const bool is_all_read = (root.is(Op::matmul) || root.is(Op::conv)) &&
                             uses_.count(input) == 1 &&
                             slice.attributes.ints("steps") == Ints(input.rank(), 1);
    if (!(is_all_read || is_subsample(slice, group)) || group.columns_combined() > 1) return false;
    const Shape shape = indexer_.shape(root);
    const int64_t axis = group.order.back();
    const auto bounds_at = [&](const Dim& column) {
      Index index = variables(shape);
      index[axis] = column;
      const auto place = std::ranges::find(group.members, input) - group.members.begin();
      const Index inside = member_elements(group, indexer_, index)[place].index;
      return indexer_.bounds(slice, inside);
    };
    const Dim first = 8 * Dim::index("vector", ceil_div(shape[axis], 8));
    return bounds_at(first) == bounds_at(first + 1) && bounds_at(first) == bounds_at(first + 7);
  }

  bool join_as_totals(const Node& node) {
    if (node.op != Op::reduce || !demands_.takes_totals) return false;
    const Facts& source = facts(node.inputs[0]);
    if (!source.member || source.crop) return false;
    Group& group = groups_.at(source.ready);
    if (!group.heavy || group.totals || source.index != facts(group.root()).index ||
        !demands_.takes_totals(group.root().node(), node))
      return false;
    group.totals = node.result();
    return true;
  }

  /// Whether `node` scales a norm that a product reads unscaled. Its one reader can do that, and
  /// the norm is then stored only once.
  bool scales_stored_norm(const Node& node) const {
    const auto multiplies = [&](const Node* reader) {
      if (reader->op == Op::reshape && !uses_.readers(reader->result()).empty())
        reader = uses_.readers(reader->result())[0];
      return reader->op == Op::matmul;
    };
    return node.op == Op::mul && node.inputs[0].is(Op::normalize) &&
           node.inputs[1].is(Op::constant) && uses_.count(node.result()) == 1 &&
           std::ranges::any_of(uses_.readers(node.inputs[0]), multiplies);
  }

  /// Whether `node` is the straight term of a rotation, which stores and reads its operand anyway.
  bool starts_rotation(const Node& node) const {
    const auto readers = uses_.readers(node.result());
    return node.op == Op::mul && readers.size() == 1 && as_rotation(readers[0]->result());
  }

  /// Whether `node` is on its way to a reduction alone, from a value that is stored for a kernel.
  bool prepares_reduction(const Node& node) const {
    constexpr int kMostSteps = 4;
    const auto is_stored = [&](Value input) {
      return indexer_.shape(input) == indexer_.shape(node.result()) &&
             std::ranges::any_of(uses_.readers(input),
                                 [](const Node* reader) { return is_heavy(reader->op); });
    };
    const Node* step = &node;
    for (int i = 0; i < kMostSteps && is_elementwise(step->op); ++i) {
      const Value value = step->result();
      if (uses_.count(value) != 1 || uses_.is_output(value)) return false;
      step = uses_.readers(value)[0];
    }
    return step->op == Op::reduce && std::ranges::any_of(node.inputs, is_stored);
  }

  /// A node joins the last group that it depends on, if it needs only that group's current element.
  /// All else that it reads is then complete before the group starts.
  bool join(const Node& node) {
    Facts& own = facts(node.result());
    const bool is_slice = node.op == Op::slice && node.result().rank() > 0;
    const bool is_swap = swaps_neighbours(node);
    if (own.ready == kAtStart ||
        !(is_elementwise(node.op) || is_rearrangement(node.op) || is_slice || is_swap))
      return false;
    if (widens_narrow_data(node)) return false;
    Group& group = groups_.at(own.ready);
    if (group.members.size() >= kMaxMembers || scales_stored_norm(node) || starts_rotation(node) ||
        prepares_reduction(node))
      return false;
    if (group.heavy && !demands_.takes_epilogue(group.root().node())) return false;

    Value parent;
    for (const Value input : node.inputs) {
      if (facts(input).ready != own.ready) continue;
      if (!facts(input).member) return false;
      if (parent &&
          (facts(input).index != facts(parent).index || facts(input).crop != facts(parent).crop))
        return false;
      if (is_elementwise(node.op) && indexer_.shape(input) != indexer_.shape(node.result()))
        return false;
      parent = input;
    }
    Index index = facts(parent).index;
    const bool crops = is_slice && is_crop(node, group);
    if (is_slice && !crops && !is_pick(node, group.root())) return false;
    if (is_swap && !has_columns_of(parent, group.root())) return false;
    if (is_view(node.op)) {
      index = indexer_.destination(node, index);
      if (own.growth > kMaxGrowth || longest(index) > kMaxMemberIndex) return false;
    } else {
      own.growth = 1;
      result_.orders[node.result().id()] = result_.orders[parent.id()];
    }
    own.member = true;
    own.index = std::move(index);
    own.crop = crops ? node.result() : facts(parent).crop;
    group.members.push_back(node.result());
    return true;
  }

  const Demands& demands_;
  const Indexer& indexer_;
  Uses uses_;
  std::vector<Facts> facts_;
  std::map<Turn, Group> groups_;
  Fusion result_;
  int heavy_count_ = 0;
  int loop_count_ = 0;
};

}  // namespace

bool Fusion::can_store(const Group& group, Value member, const AxisOrder& order,
                       const Demands& demands) const {
  constexpr int64_t kLongestRow = 8192;
  constexpr int64_t kLeastCount = 1 << 18;
  if (!group.heavy) return true;
  const Value root = group.root();
  if (!demands.takes_epilogue(root.node())) return false;
  // A team that loads one row would store each element of it in a sector of its own.
  const bool takes_rows = (root.is(Op::normalize) || root.is(Op::softmax)) &&
                          orders[root.input(0).id()].back() == root.rank() - 1 &&
                          root.dim(-1).range().high <= kLongestRow;
  return !takes_rows || product(root.shape()).range().low < kLeastCount ||
         order.back() == orders[member.id()].back();
}

Fusion fuse(const Graph& graph, const Demands& demands, const Indexer& indexer) {
  return Fuser(graph, demands, indexer).take();
}

}  // namespace tk
