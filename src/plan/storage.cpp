// The second half of `make_plan`. Nothing is stored until a reader asks for it, and a reader that
// needs a layout gets it from the producer's epilogue where it can, and from a copy where not. A
// concatenation that would be such a copy is instead written part by part, by their producers, and
// so is a value with a few zeros after each row.

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "ir/rewrite.h"
#include "plan/fusion.h"
#include "plan/prologues.h"
#include "plan/wholes.h"

namespace tk {
namespace {

using Home = Buffer::Home;

class Storer {
 public:
  Storer(const Graph& graph, const Demands& demands, const Indexer& indexer)
      : demands_(demands),
        indexer_(indexer),
        fusion_(fuse(graph, demands, indexer)),
        buffers_(graph.value_count()),
        producers_(graph.value_count(), -1),
        ports_(graph.value_count()) {
    int port = 0;
    for (const Value input : graph.inputs())
      add_buffer({input, row_major(input.rank()), Home::input, port++});
    port = 0;
    for (const Output& output : graph.outputs()) ports_[output.value.id()].push_back(port++);

    for (const Node* node : graph.nodes()) {
      const bool is_stored = node->op == Op::input || node->op == Op::constant;
      if (is_stored && !ports_[node->result().id()].empty())
        schedule({.members = {node->result()}, .order = fusion_.orders[node->result().id()]});
    }
    const Uses uses(graph);
    wholes_ = find_wholes(graph, uses, fusion_, demands);
    note_parts();
    prologues_ = take_prologues(fusion_, wholes_, uses, demands);
    for (Group& group : fusion_.groups) schedule(std::move(group));
    for (Group& group : plan_.groups) follow_store(group);
    for (int position = 0; position < std::ssize(plan_.groups); ++position) add_scratch(position);
  }

  Plan take() { return std::move(plan_); }

 private:
  struct Part {
    Value whole;
    int64_t start;
  };

  void note_parts() {
    for (const auto& [id, whole] : wholes_) {
      if (whole.within) continue;
      int64_t start = 0;
      for (const Value part : whole.parts) {
        parts_[part.id()].push_back({whole.value, start});
        start += part.dim(whole.axis).value();
      }
    }
  }

  /// Has the group at `position` write `value` into the concatenations that it is a part of.
  void store_parts(Value value, int position) {
    const auto pending = parts_.extract(value.id());
    if (!pending) return;
    for (const auto& [whole, start] : pending.mapped()) {
      const AxisOrder& order = wholes_.at(whole.id()).order;
      const int64_t axis = wholes_.at(whole.id()).axis;
      const auto [place, is_new] = whole_buffers_.emplace(whole.id(), plan_.buffers.size());
      const int memory = place->second;
      if (is_new) plan_.buffers.push_back({whole, order, Home::arena, 0, position});
      const int part =
          add_buffer({value, order, Home::part, 0, position, position, {}, memory, start, axis});
      plan_.buffers[memory].parts.push_back(part);
      plan_.buffers[memory].last = position;
    }
  }

  /// If `value` is stored in parts, copies those that no group gives, and lets readers find it.
  void complete(Value value) {
    const auto found = wholes_.find(value.id());
    if (found == wholes_.end() || !buffers_[value.id()].empty()) return;
    const Whole& whole = found->second;
    for (const Value part : whole.parts) {
      if (parts_.contains(part.id())) schedule({.members = {part}, .order = whole.order});
    }
    const int memory = whole_buffers_.at((whole.within ? whole.within : value).id());
    if (!whole.within) return buffers_[value.id()].push_back(memory);
    std::vector<int> parts = plan_.buffers[memory].parts;
    std::erase_if(parts, [&](int part) {
      return plan_.buffers[part].start >= value.dim(whole.axis).value();
    });
    add_buffer({.value = value,
                .order = whole.order,
                .home = Home::part,
                .whole = memory,
                .parts = parts});
  }

  int add_buffer(Buffer buffer) {
    const auto id = static_cast<int>(plan_.buffers.size());
    buffers_[buffer.value.id()].push_back(id);
    if (buffer.first >= 0) plan_.groups[buffer.first].writes.push_back(id);
    buffer.last = buffer.first;
    plan_.buffers.push_back(std::move(buffer));
    return id;
  }

  /// A new buffer for a constant, or for a member of a group that is already scheduled.
  int store(Value value, AxisOrder order) {
    if (value.is(Op::constant)) return add_buffer({value, std::move(order), Home::weight});
    return add_buffer({value, std::move(order), Home::arena, 0, producers_[value.id()]});
  }

  void add_scratch(int position) {
    Group& group = plan_.groups[position];
    if (!group.heavy) return;
    const auto add = [&](Value value, const AxisOrder& order, DType dtype, const Dim& count) {
      if (count == 0 || group.scratch) return;
      group.scratch = static_cast<int>(plan_.buffers.size());
      plan_.buffers.push_back(
          {value, order, Home::arena, 0, position, position, Type{dtype, {count}}});
    };
    if (demands_.scratch_size)
      add(group.root(), {0}, DType::u8, demands_.scratch_size(plan_, group));
    const Node& root = group.root().node();
    for (size_t i = 0; i < root.inputs.size(); ++i) {
      const Value input = root.inputs[i];
      const Need need = demands_.need(root, i);
      if (need.is_staged != 0 && !plan_.buffer_read(group, input))
        add(input, need.order, input.dtype(), indexer_.count(input) * need.is_staged);
    }
  }

  bool is_produced(Value value) const { return producers_[value.id()] >= 0; }

  /// Whether readers end at `value`. They look through a member that only rearranges another.
  bool is_origin(Value value) const {
    if (value.is(Op::constant)) return true;
    return is_produced(value) &&
           (!is_rearrangement(value.op()) || plan_.groups[producers_[value.id()]].root() == value);
  }

  /// Whether a member is a half value in a wider type, or the square of that. Readers load the
  /// half.
  bool is_widened(Value value) const {
    if (!is_produced(value) || plan_.groups[producers_[value.id()]].root() == value) return false;
    if (value.is(Op::mul) && value.input(0) == value.input(1)) return is_widened(value.input(0));
    if (is_rearrangement(value.op())) return is_widened(value.input(0));
    return value.is(Op::cast) && is_half(value.input(0).dtype()) && value.dtype() == DType::f32;
  }

  bool can_store(Value value, const AxisOrder& order) const {
    return is_produced(value)
               ? fusion_.can_store(plan_.groups[producers_[value.id()]], value, order, demands_)
               : value.is(Op::constant);
  }

  void schedule(Group group) {
    const Node& root = group.root().node();
    if (group.heavy) {
      // The strictest first, since a group reads each value from one buffer.
      std::vector<std::pair<Need, Value>> needs;
      for (size_t i = 0; i < root.inputs.size(); ++i) {
        const auto prologue = prologues_.of_operands.extract({&root, i});
        if (prologue) std::ranges::copy(prologue.mapped(), std::back_inserter(group.prologue));
        needs.emplace_back(prologue ? Need() : demands_.need(root, i), root.inputs[i]);
      }
      std::stable_sort(needs.begin(), needs.end(),
                       [](const auto& a, const auto& b) { return a.first.kind > b.first.kind; });
      for (const auto& [need, input] : needs) {
        const Value value = need.before_cast ? input.input(0) : input;
        need.kind >= Need::Kind::strided ? require(group, value, need)
                                         : read(group, value, need.order);
      }
    } else {
      if (auto norms = prologues_.of_loops.extract(group.root().id()))
        group.prologue = std::move(norms.mapped());
      read(group, group.root());
    }
    for (size_t i = 1; i < group.members.size(); ++i) {
      for (const Value input : group.members[i].node().inputs) {
        if (!group.has(input) && !group.is_swap(group.members[i])) read(group, input);
      }
    }

    const auto position = static_cast<int>(plan_.groups.size());
    for (const int buffer : group.reads) plan_.buffers[plan_.memory_of(buffer)].last = position;
    plan_.groups.push_back(std::move(group));
    for (const Value member : plan_.groups.back().members) {
      store_parts(member, position);
      if (is_produced(member)) continue;
      const bool copied = member.is(Op::input) || member.is(Op::constant);
      if (!copied) producers_[member.id()] = position;
      store_outputs(member, position);
    }
    for (const Value value : plan_.groups.back().prologue) store_outputs(value, position);
    if (const Value totals = plan_.groups.back().totals) {
      producers_[totals.id()] = position;
      store_outputs(totals, position);
    }
  }

  void store_outputs(Value value, int position) {
    for (const int port : std::exchange(ports_[value.id()], {}))
      add_buffer({value, row_major(value.rank()), Home::output, port, position});
  }

  void read(Group& group, Value value, const AxisOrder& preferred = {}) {
    if (plan_.buffer_read(group, value)) return;
    const Tensor* tensor = value.constant();
    if (tensor != nullptr && tensor->size() == 1 && !tensor->derivation()) return;  // A literal.
    const std::vector<int>& stored = buffers_[value.id()];
    if (!stored.empty()) {
      group.reads.push_back(stored.front());
    } else if (is_origin(value) && !is_widened(value)) {
      group.reads.push_back(store(value, value.is(Op::constant) && !preferred.empty()
                                             ? preferred
                                             : fusion_.orders[value.id()]));
    } else {
      AxisOrder order = value.is(Op::gather) ? AxisOrder() : preferred;
      if (!order.empty() && is_rearrangement(value.op()))
        order = indexer_.order_before(value.node(), order);
      for (const Value input : value.node().inputs)
        read(group, input, input.rank() == std::ssize(order) ? order : AxisOrder());
    }
  }

  /// Whether `views`, the first of which is wanted, meet `need` when `base` lies in `order`, by
  /// itself or within `whole`.
  bool meets(const Need& need, const Values& views, Value base, const AxisOrder& order,
             Value whole = {}) const {
    const Shape shape = indexer_.shape(views.empty() ? base : views.front());
    const Shape inner = {shape[need.order.back()]};
    Dims loops = variables(shape);
    Index index = loops;
    if (need.kind != Need::Kind::strided) {
      loops = variables({product(shape) / inner[0], inner[0]});
      index = unflatten(loops[0] * inner[0] + loops[1], shape, need.order);
    }
    for (const Value view : views) index = indexer_.source(view.node(), 0, index);
    const auto affine =
        as_affine(flatten(index, indexer_.shape(whole ? whole : base), order), loops);
    if (!affine) return false;
    const size_t last = need.kind == Need::Kind::strided ? need.order.back() : 1;
    if (need.or_transposed && affine->strides[need.order.end()[-2]] == 1) return true;
    if (loops[last] != 0 && affine->strides[last] != 1) return false;
    return need.kind != Need::Kind::dense || loops[0] == 0 || affine->strides[0] == inner[0];
  }

  void require(Group& group, Value value, const Need& need) {
    if (plan_.buffer_read(group, value)) return;
    const auto use = [&](int buffer) {
      if (!plan_.buffer_read(group, plan_.buffers[buffer].value)) group.reads.push_back(buffer);
    };
    Values views;
    AxisOrder wanted = need.order;
    for (Value base = value;; base = base.input(0)) {
      complete(base);
      for (const int buffer : buffers_[base.id()]) {
        const Buffer& memory = plan_.buffers[plan_.memory_of(buffer)];
        if (meets(need, views, base, memory.order, memory.value)) return use(buffer);
      }
      if (is_origin(base)) {
        const AxisOrder& natural = fusion_.orders[base.id()];
        if (meets(need, views, base, natural)) return use(store(base, natural));
        if (can_store(base, wanted) && meets(need, views, base, wanted))
          return use(store(base, wanted));
        break;
      }
      if (!is_view(base.op())) break;
      if (is_rearrangement(base.op())) wanted = indexer_.order_before(base.node(), wanted);
      views.push_back(base);
    }
    if (is_produced(value) && can_store(value, need.order)) return use(store(value, need.order));
    // A loop with a norm keeps its rows in their order, in which the heads of a token share tables.
    const AxisOrder& order =
        prologues_.of_loops.contains(value.id()) ? fusion_.orders[value.id()] : need.order;
    schedule({.members = {value}, .order = order});
    use(add_buffer({value, order, Home::arena, 0, static_cast<int>(plan_.groups.size()) - 1}));
  }

  /// A loop without a norm can run in any order, so it takes the one that makes its first store
  /// contiguous.
  void follow_store(Group& group) const {
    if (group.heavy || !group.prologue.empty() || group.writes.empty()) return;
    const Buffer& buffer = plan_.buffers[group.writes.front()];
    group.order = buffer.order;
    for (Value value = buffer.value; value != group.root();) {
      const Node& node = value.node();
      if (is_rearrangement(node.op)) group.order = indexer_.order_before(node, group.order);
      value = *std::find_if(node.inputs.begin(), node.inputs.end(),
                            [&](Value input) { return group.has(input); });
    }
  }

  const Demands& demands_;
  const Indexer& indexer_;
  Fusion fusion_;
  Plan plan_;
  // By value.
  std::vector<std::vector<int>> buffers_;
  std::vector<int> producers_;
  std::vector<std::vector<int>> ports_;  ///< The outputs that are yet to be written.
  Prologues prologues_;                  ///< Those that wait for their reader.
  std::map<int, Whole> wholes_;
  std::map<int, int> whole_buffers_;        ///< From when the first part is stored.
  std::map<int, std::vector<Part>> parts_;  ///< Those that are yet to be stored.
};

}  // namespace

Plan make_plan(const Graph& graph, const Demands& demands, const Indexer& indexer) {
  return Storer(graph, demands, indexer).take();
}

}  // namespace tk
