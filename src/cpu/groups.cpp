#include "cpu/groups.h"

#include <algorithm>

#include "cpu/integer_math.h"
#include "cpu/weights.h"

namespace tk::cpu {
namespace {

bool computes_in_float(DType type) { return type == DType::f32 || is_half(type); }

/// Whether going through float32 changes nothing: it neither rounds twice nor has to wrap around.
bool casts_through_float(DType from, DType to) {
  if (bit_width(to) < 8) return false;
  if (is_integer(from)) {
    return to == DType::f32 || to == DType::boolean || (is_float(to) && bit_width(from) <= 16);
  }
  return from != DType::f64 || to == DType::f32;
}

/// Whether it looks each index up in a vector, which a chain does like an elementwise function. The
/// vector's lower rank keeps it apart from the chain's own values.
bool looks_up(const Node& node) {
  if (node.op != Op::gather) return false;
  const Value table = node.inputs[0];
  return (table.dtype() == DType::f32 || table.dtype() == DType::i64) && table.rank() == 1 &&
         node.inputs[1].rank() > 1;
}

/// Whether a reduction counts booleans, which a chain's floats do exactly.
bool counts(const Node& node) {
  const Value x = node.inputs[0];
  return node.attributes.kind() == Reduction::sum && x.dtype() == DType::i64 && x.is(Op::cast) &&
         x.input(0).dtype() == DType::boolean;
}

bool can_chain(const Node& node) {
  if (node.inputs.empty()) return false;
  if (looks_up(node)) return true;
  const DType type = node.inputs.back().dtype();
  if (node.op == Op::cast) {
    const DType to = node.types[0].dtype;
    const bool is_exact = is_index_type(type) || (is_integer(type) && bit_width(type) <= 16);
    return (is_exact && is_index_type(to)) || casts_through_float(type, to);
  }
  if (is_index_type(type) && node.op == Op::reduce) return counts(node);
  if (is_index_type(type)) return has_integer_loop(node.op);
  if (node.op == Op::bitcast) return false;
  if (is_elementwise(node.op)) return computes_in_float(type) || type == DType::boolean;
  if (node.op == Op::reduce) {
    return computes_in_float(type) && node.attributes.kind() != Reduction::prod;
  }
  return needs_whole_rows(node.op) && computes_in_float(type);
}

/// Whether a chain can read through a gather by a list, as it does each tap of a resize. Its table
/// and its list must play no other part there, and two such gathers in a row have their own kernel.
bool gathers_by_list(const Node& node, const Uses& uses) {
  if (node.op != Op::gather) return false;
  const Value table = node.inputs[0];
  const Shape& shape = node.types[0].shape;
  const auto is_alike = [&](const Node* reader) {
    return reader->op == Op::gather && reader->inputs[0].rank() > 1 &&
           reader->inputs[1].rank() == 1 &&
           reader->attributes.integer("axis") == node.attributes.integer("axis");
  };
  const auto is_alike_or_apart = [&](const Node* reader) {
    return is_alike(reader) || (reader->op == Op::gather && reader->types[0].shape != shape);
  };
  return is_alike(&node) && table.dtype() == DType::f32 && !table.is(Op::gather) &&
         table.shape() != shape && std::ranges::all_of(uses.readers(table), is_alike) &&
         std::ranges::all_of(uses.readers(node.inputs[1]), is_alike_or_apart);
}

/// Whether a chain can read the rows where they lie.
bool gathers_long_rows(const Node& node) {
  if (node.op != Op::gather || node.attributes.integer("axis") != 0) return false;
  const Value table = node.inputs[0];
  return computes_in_float(table.dtype()) && node.inputs[1].rank() > 1 && table.rank() > 1 &&
         table.dim(-1).range().low >= kShortRow;
}

bool is_weighted(const Node& node) {
  const bool is_conv = node.op == Op::conv || node.op == Op::conv_transpose;
  if ((!is_conv && node.op != Op::matmul) || node.types[0].dtype != DType::f32) return false;
  const Value weight = node.inputs[1];
  if (!is_weight(weight) || product(weight.shape()) == 0) return false;
  return is_conv ? weight.rank() <= 5 : product(weight.shape()) == weight.dim(-2) * weight.dim(-1);
}

std::optional<Group> packed_product(const Node& node) {
  if (node.op != Op::matmul || node.types[0].dtype != DType::f32) return std::nullopt;
  std::optional<PackedMatrix> matrix = as_packed_matrix(node.inputs[1]);
  if (!matrix) return std::nullopt;
  Values inputs = matrix->constants();
  inputs.insert(inputs.begin(), node.inputs[0]);
  return Group{
      Group::Kind::packed, {&node}, inputs, std::make_shared<PackedMatrix>(*std::move(matrix))};
}

std::optional<Group> cut_ending_at(const Node& node) {
  if (node.op != Op::select || !node.inputs[0].is(Op::less_equal)) return std::nullopt;
  const Value x = node.inputs[1];
  if (x.rank() == 0 || x.dim(-1).range().low < 4 * kShortRow || bit_width(x.dtype()) != 32 ||
      x.shape() != node.types[0].shape || can_chain(x.node()) ||
      product(node.inputs[2].shape()) != 1) {
    return std::nullopt;
  }
  const Node& comparison = node.inputs[0].node();
  for (const int side : {0, 1}) {
    const Value columns = comparison.inputs[side];
    const Value limits = comparison.inputs[1 - side];
    if (columns.is(Op::iota) && columns.attributes().integer("axis") == x.rank() - 1 &&
        columns.dim(-1) == x.dim(-1) && limits.dim(-1) == 1) {
      return Group{Group::Kind::cut, {&comparison, &node}, {limits, x, node.inputs[2]}};
    }
  }
  return std::nullopt;
}

std::optional<Group> elements_ending_at(const Node& node) {
  if (node.op != Op::gather || node.inputs[0].rank() != 1 || !node.inputs[1].is(Op::add) ||
      node.inputs[1].dtype() != DType::i64 || bit_width(node.types[0].dtype) < 8) {
    return std::nullopt;
  }
  const Value places = node.inputs[1];
  for (const int side : {0, 1}) {
    const Value starts = places.input(side);
    const Value wrapped = places.input(1 - side);
    if (!wrapped.is(Op::select) || starts.rank() < 2 || starts.dim(-1) != 1) continue;
    const Value x = wrapped.input(2);
    const auto takes_scalar = [&](Value part, Op op) {
      return part.is(op) && part.input(0) == x && product(part.input(1).shape()) == 1;
    };
    if (x.is(Op::check_index) && x.input(0).shape() == places.shape() &&
        takes_scalar(wrapped.input(0), Op::less) && takes_scalar(wrapped.input(1), Op::add)) {
      return Group{Group::Kind::elements,
                   {&x.node(), &node},
                   {node.inputs[0], starts, x.input(0), x.input(1), wrapped.input(0).input(1),
                    wrapped.input(1).input(1)}};
    }
  }
  return std::nullopt;
}

/// Whether `bias` has one element for each channel or column of a weighted node's result.
bool is_bias(Value bias, Value result) {
  Shape shape(result.rank(), 1);
  const int axis = result.is(Op::matmul) ? result.rank() - 1 : 1;
  shape[axis] = result.dim(axis);
  return bias.shape() == shape;
}

/// Walks from the outputs back, so that each node finds the groups of its readers complete.
class Grouper {
 public:
  Grouper(const Graph& graph, const Uses& uses)
      : uses_(uses), reader_(graph.nodes().size(), kNone) {
    for (const Output& output : graph.outputs()) reader_[output.value.node().id] = kMany;
    for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) place(**node);
  }

  std::vector<Group> finish() && {
    std::reverse(groups_.begin(), groups_.end());
    for (Group& group : groups_) {
      if (group.kind != Group::Kind::chain) continue;
      std::reverse(group.nodes.begin(), group.nodes.end());
      list_inputs(group);
    }
    return std::move(groups_);
  }

 private:
  static constexpr int kNone = -1;
  static constexpr int kMany = -2;

  void place(const Node& node) {
    const int reader = reader_[node.id];
    if (reader == kNone) return;
    if (std::optional<Group> weighted = weighted_ending_at(node)) return add(*std::move(weighted));
    if (std::optional<Group> elements = elements_ending_at(node)) return add(*std::move(elements));
    const bool fuses = can_chain(node) || gathers_long_rows(node) || gathers_by_list(node, uses_);
    if (fuses && reader != kMany && can_join(node, groups_[reader])) {
      groups_[reader].nodes.push_back(&node);
      return note_reads(node.inputs, reader);
    }
    if (std::optional<Group> cut = cut_ending_at(node)) return add(*std::move(cut));
    if (node.op == Op::gather && !looks_up(node) && bit_width(node.types[0].dtype) >= 8) {
      return add(gathers_ending_at(node));
    }
    add({can_chain(node) ? Group::Kind::chain : Group::Kind::single, {&node}, node.inputs});
  }

  std::optional<Group> weighted_ending_at(const Node& node) const {
    if (std::optional<Group> packed = packed_product(node)) return packed;
    if (is_weighted(node)) return Group{Group::Kind::weighted, {&node}, {node.inputs[0]}};
    if (node.op != Op::add) return std::nullopt;
    for (const int side : {0, 1}) {
      const Value sum = node.inputs[side];
      const Value bias = node.inputs[1 - side];
      if (uses_.count(sum) == 1 && is_weighted(sum.node()) && is_bias(bias, sum) &&
          !packed_product(sum.node())) {
        return Group{Group::Kind::weighted, {&sum.node(), &node}, {sum.input(0), bias}};
      }
    }
    return std::nullopt;
  }

  Group gathers_ending_at(const Node& node) const {
    const Value x = node.inputs[0];
    if (x.is(Op::gather) && uses_.count(x) == 1 && node.inputs[1].rank() == 1 &&
        x.input(1).rank() == 1 &&
        x.attributes().integer("axis") != node.attributes.integer("axis")) {
      return {Group::Kind::gathers, {&x.node(), &node}, {x.input(0), x.input(1), node.inputs[1]}};
    }
    return {Group::Kind::gathers, {&node}, node.inputs};
  }

  static bool can_join(const Node& node, const Group& group) {
    if (group.kind != Group::Kind::chain || group.nodes.size() == kMaxChain) return false;
    const Node& last = *group.nodes.front();
    const bool reduces = last.op == Op::reduce;
    if (node.op == Op::reduce || (reduces && needs_whole_rows(node.op))) return false;
    return node.types[0].shape == (reduces ? last.inputs[0].shape() : last.types[0].shape);
  }

  void add(Group group) {
    note_reads(group.inputs, static_cast<int>(groups_.size()));
    groups_.push_back(std::move(group));
  }

  void note_reads(const Values& values, int group) {
    for (const Value value : values) {
      int& reader = reader_[value.node().id];
      reader = reader == kNone || reader == group ? group : kMany;
    }
  }

  static void list_inputs(Group& chain) {
    chain.inputs.clear();
    for (const Node* node : chain.nodes) {
      for (const Value input : node->inputs) {
        if (std::count(chain.nodes.begin(), chain.nodes.end(), &input.node()) == 0 &&
            std::count(chain.inputs.begin(), chain.inputs.end(), input) == 0) {
          chain.inputs.push_back(input);
        }
      }
    }
  }

  const Uses& uses_;
  std::vector<int> reader_;  ///< For each node, the one group that reads it.
  std::vector<Group> groups_;
};

}  // namespace

std::vector<Group> find_groups(const Graph& graph, const Uses& uses) {
  return Grouper(graph, uses).finish();
}

}  // namespace tk::cpu
