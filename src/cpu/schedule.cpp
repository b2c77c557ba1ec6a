#include "cpu/schedule.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>
#include <utility>

#include "cpu/integer_math.h"
#include "cpu/join_repeats.h"
#include "cpu/kernels.h"
#include "cpu/split_batches.h"
#include "cpu/split_pools.h"
#include "cpu/split_work.h"
#include "cpu/widen_halves.h"
#include "eval/loops.h"
#include "ir/in_place.h"
#include "ir/ops.h"

namespace tk::cpu {
namespace {

using Kind = Step::Kind;
using Home = Buffer::Home;

Ints row_major(Value value) { return host::all_axes(value.rank()); }

bool has_short_rows(Value x) { return x.dim(-1).range().high <= kShortRow; }

bool selects_few(Value selection) {
  return selection.dim(-1).range().high <= kFewSelected &&
         !(selection.is(Op::arg_reduce) && selection.attributes().flag("last"));
}

/// The kind of step that computes a value from dense row-major inputs.
Kind dense_kind(Value value) {
  switch (value.op()) {
    case Op::check_index:
      return value.shape() == value.input(0).shape() ? Kind::check : Kind::plain;
    case Op::sort:
    case Op::arg_reduce: return Kind::sort;
    case Op::scatter:
      return has_scatter_kernel(value.dtype(), value.attributes().kind()) ? Kind::scatter
                                                                          : Kind::plain;
    case Op::iota:
      return product(value.shape()) == value.dim(value.attributes().integer("axis")) ? Kind::iota
                                                                                     : Kind::plain;
    default: return Kind::plain;
  }
}

class Scheduler {
 public:
  Scheduler(std::shared_ptr<const Graph> graph, WeightStore& store)
      : schedule_{std::move(graph)},
        store_(store),
        uses_(*schedule_.graph),
        views_(schedule_.graph->value_count()) {}

  Schedule run() && {
    const Graph& graph = *schedule_.graph;
    for (size_t port = 0; port < graph.inputs().size(); ++port) {
      const Value input = graph.inputs()[port];
      views_[input.id()] = {allocate({Home::input, input.type(), port}, row_major(input))};
    }
    for (const Group& group : find_groups(graph, uses_)) {
      if (group.result().is(Op::input)) continue;
      View result = place(group);
      views_[group.result().id()] = {std::move(result)};
      join_early(group.result());
    }
    for (size_t port = 0; port < graph.outputs().size(); ++port) {
      deliver(graph.outputs()[port].value, port);
    }
    return std::move(schedule_);
  }

 private:
  /// A concatenation, with the places of the parts that it still lacks.
  struct Joint {
    View whole;
    std::vector<std::optional<View>> gaps;
  };

  View allocate(Buffer buffer, const Ints& order) {
    schedule_.buffers.push_back(std::move(buffer));
    const int index = static_cast<int>(schedule_.buffers.size()) - 1;
    return View::dense(index, schedule_.buffers.back().type, order);
  }

  View temporary(Value value, const Ints& order) {
    return allocate({Home::arena, value.type()}, order);
  }

  View emit(Step step) {
    schedule_.steps.push_back(std::move(step));
    return schedule_.steps.back().result;
  }

  View copy(Value value, const View& from, View to) {
    return emit({Kind::copy, {.nodes = {&value.node()}}, {from}, std::move(to)});
  }

  View view_of(Value value) const { return views_[value.id()].front(); }

  /// The value without gaps in the given order, copied there if need be.
  View arranged(Value value, const Ints& order) {
    std::vector<View>& views = views_[value.id()];
    for (const View& view : views) {
      if (view.is_dense(order)) return view;
    }
    return views.emplace_back(copy(value, views.front(), temporary(value, order)));
  }

  View with_contiguous_rows(Value value) {
    const View view = view_of(value);
    return view.is_contiguous(value.rank() - 1) ? view : arranged(value, row_major(value));
  }

  View place(const Group& group) {
    if (group.kind == Group::Kind::chain) return place_chain(group);
    if (group.kind == Group::Kind::weighted) return place_weighted(group);
    if (group.kind == Group::Kind::packed) return place_dense(Kind::packed, group);
    if (group.kind == Group::Kind::elements) return place_dense(Kind::elements, group);
    if (group.kind == Group::Kind::cut) return place_dense(Kind::cut, group);
    if (group.kind == Group::Kind::gathers) return place_gathers(group);
    const Value result = group.result();
    if (result.is(Op::constant)) {
      return allocate({.home = Home::weights,
                       .type = result.type(),
                       .weights = store_.find_or_add(schedule_.graph, result, Op::constant)},
                      row_major(result));
    }
    if (std::optional<View> view = place_movement(result)) return *std::move(view);
    if (std::optional<View> view = place_contraction(group)) return *std::move(view);
    if (std::optional<View> view = place_lanes(group)) return *std::move(view);
    return place_dense(dense_kind(result), group);
  }

  View place_dense(Kind kind, const Group& group) {
    const Value result = group.result();
    Step step{kind, group};
    for (const Value input : group.inputs) step.inputs.push_back(arranged(input, row_major(input)));
    step.order = row_major(group.inputs.empty() ? result : group.inputs[0]);
    step.result = kind == Kind::check ? step.inputs[0] : temporary(result, row_major(result));
    return emit(std::move(step));
  }

  /// Rows that are computed side by side stay where they are, and the result takes their layout.
  std::optional<View> place_lanes(const Group& group) {
    const Value result = group.result();
    if (!result.is(Op::scan) && dense_kind(result) != Kind::sort) return std::nullopt;
    const Value x = group.inputs[0];
    const View view = view_of(x);
    const Ints order = view.order();
    const bool suits = result.is(Op::scan)
                           ? (x.dtype() == DType::f32 || is_index_type(x.dtype())) &&
                                 !view.is_contiguous(x.rank() - 1) && view.is_dense(order)
                           : has_short_rows(x) || selects_few(result);
    if (!suits) return std::nullopt;
    const Kind kind = result.is(Op::scan) ? Kind::scan : Kind::sort;
    return emit({kind, group, {view}, temporary(result, order), order});
  }

  std::optional<View> place_movement(Value value) {
    if (value.is(Op::reshape)) {
      const Value x = value.input(0);
      const std::optional<View> view = view_of(x).reshaped(value.shape());
      return view ? view : arranged(x, row_major(x)).reshaped(value.shape());
    }
    if (value.is(Op::bitcast)) {
      View view = view_of(value.input(0));
      view.type.dtype = value.dtype();
      return view;
    }
    // Packed elements have no addresses, so they stay dense.
    if (bit_width(value.dtype()) < 8) return std::nullopt;
    switch (value.op()) {
      case Op::transpose:
        return view_of(value.input(0)).transposed(value.attributes().ints("order"));
      case Op::expand: return view_of(value.input(0)).expanded(value.shape());
      case Op::slice: return place_slice(value);
      case Op::concat: return place_concat(value);
      case Op::pad: return place_pad(value);
      default: return std::nullopt;
    }
  }

  /// With lists of indices it keeps any layout, so resizing an image copies whole pixels.
  View place_gathers(const Group& group) {
    const View x = view_of(group.inputs[0]);
    const Ints order = x.order();
    if (group.inputs[1].rank() != 1 || !x.is_dense(order)) return place_dense(Kind::gather, group);
    Step step{Kind::gather, group, {x}, {}, order};
    for (const Value list : std::span(group.inputs).subspan(1)) {
      step.inputs.push_back(arranged(list, {0}));
    }
    step.result = temporary(group.result(), order);
    return emit(std::move(step));
  }

  std::optional<View> place_slice(Value value) const {
    // Models write steps as large as int64 allows, which would overflow a stride.
    constexpr int64_t kMaxStep = 1 << 16;
    const Ints& steps = value.attributes().ints("steps");
    for (const int64_t step : steps) {
      if (step < -kMaxStep || step > kMaxStep) return std::nullopt;
    }
    return view_of(value.input(0)).sliced(value.attributes().dims("starts"), steps, value.shape());
  }

  View place_concat(Value value) {
    for (size_t part = 0; part < value.node().inputs.size(); ++part) join(value, part);
    return joints_.at(value.id()).whole;
  }

  /// Made on first use. It has the layout of its first part, or that of the caller's memory.
  Joint& joint_of(Value concat) {
    if (const auto found = joints_.find(concat.id()); found != joints_.end()) return found->second;
    const Ints order =
        uses_.is_output(concat) ? row_major(concat) : view_of(concat.input(0)).order();
    Joint joint{temporary(concat, order)};
    const int64_t axis = concat.attributes().integer("axis");
    Dims starts(concat.rank());
    for (const Value part : concat.node().inputs) {
      joint.gaps.emplace_back(joint.whole.sliced(starts, Ints(concat.rank(), 1), part.shape()));
      starts[axis] = starts[axis] + part.dim(axis);
    }
    return joints_[concat.id()] = std::move(joint);
  }

  void join(Value concat, size_t part) {
    const View from = view_of(concat.input(part));
    const std::optional<View> gap = std::exchange(joint_of(concat).gaps[part], std::nullopt);
    if (gap && (gap->buffer != from.buffer)) copy(concat, from, *gap);
  }

  /// The concatenation that alone reads a value, and which of its parts that is.
  std::optional<std::pair<Value, size_t>> sole_joiner(Value value) const {
    if (uses_.count(value) != 1 || uses_.is_output(value) || bit_width(value.dtype()) < 8)
      return std::nullopt;
    const Node& reader = *uses_.readers(value).front();
    if (reader.op != Op::concat) return std::nullopt;
    return {{reader.result(), std::ranges::find(reader.inputs, value) - reader.inputs.begin()}};
  }

  /// Moves a part while it is in the cache, which also frees its memory for the next.
  void join_early(Value value) {
    const auto joiner = sole_joiner(value);
    if (!joiner || schedule_.buffers[view_of(value).buffer].home != Home::arena) return;
    const auto [concat, part] = *joiner;
    if (part == 0 || joints_.contains(concat.id())) join(concat, part);
  }

  View place_pad(Value value) {
    const View x = view_of(value.input(0));
    const View fill = *view_of(value.input(1)).reshaped(Shape(value.rank(), 1));
    const View result = copy(value, fill.expanded(value.shape()), temporary(value, x.order()));
    const Dims& before = value.attributes().dims("before");
    copy(value, x, result.sliced(before, Ints(value.rank(), 1), x.type.shape));
    return result;
  }

  /// A chain keeps the layout of an input, so that channels stay last between convolutions.
  View place_chain(const Group& group) {
    const Value result = group.result();
    const Shape& shape = result.is(Op::reduce) ? result.input(0).shape() : result.shape();
    Step step{.kind = Kind::chain, .group = group, .order = row_major(result)};
    bool gathers_rows = false;
    for (const Value input : group.inputs) {
      const auto gather = std::ranges::find_if(group.nodes, [&](const Node* node) {
        return node->op == Op::gather && node->inputs[0] == input && input.rank() > 1;
      });
      const bool is_table = gather != group.nodes.end();
      const bool has_rows = is_table && (*gather)->inputs[1].rank() > 1;
      step.inputs.push_back(has_rows ? with_contiguous_rows(input) : view_of(input));
      if (is_table && !has_rows) step.order = step.inputs.back().order();
      gathers_rows |= has_rows;
    }
    if (gathers_rows) step.order = row_major(result);

    const auto leader = std::find_if(step.inputs.begin(), step.inputs.end(), [&](const View& view) {
      return view.type.shape == shape && !view.repeats();
    });
    if (leader != step.inputs.end() && !gathers_rows) step.order = leader->order();
    if (std::any_of(group.nodes.begin(), group.nodes.end(),
                    [](const Node* node) { return needs_whole_rows(node->op); })) {
      std::erase(step.order, result.rank() - 1);
      step.order.push_back(result.rank() - 1);
      // A row with one element in each cache line is read faster through a transposition in tiles.
      constexpr int64_t kLineElements = 16;
      if (leader != step.inputs.end() && !has_short_rows(result) &&
          leader->strides.back().range().low > kLineElements) {
        *leader = arranged(group.inputs[leader - step.inputs.begin()], step.order);
      }
    }
    step.result = place_of_result(step);
    return emit(std::move(step));
  }

  /// A chain writes straight into an output or its part of one, if need be transposing its tiles.
  /// That spares a copy and its memory.
  View place_of_result(const Step& chain) {
    const Value result = chain.group.result();
    Value delivered = result;
    Ints order = row_major(result);
    if (uses_.count(result) == 1 && !uses_.is_output(result) &&
        uses_.readers(result).front()->op == Op::transpose) {
      delivered = uses_.readers(result).front()->result();
      order = delivered.attributes().ints("order");
    }
    const bool transposes = can_transpose(chain) && order.back() == chain.order[result.rank() - 2];
    if (transposes && uses_.is_output(delivered)) return temporary(result, order);
    if (const auto joiner = sole_joiner(delivered); joiner && uses_.is_output(joiner->first)) {
      const View gap =
          joint_of(joiner->first).gaps[joiner->second]->transposed(inverse_order(order));
      if (transposes || gap.is_dense(chain.order)) return gap;
    }
    return temporary(result, chain.order);
  }

  bool can_transpose(const Step& chain) const {
    const Value result = chain.group.result();
    const auto has_fixed_tiles = [](const Node* node) {
      return node->op == Op::reduce || needs_whole_rows(node->op);
    };
    return result.dtype() == DType::f32 && result.rank() >= 2 && uses_.count(result) == 1 &&
           !is_index_type(result.input(0).dtype()) &&
           std::ranges::none_of(chain.group.nodes, has_fixed_tiles);
  }

  View place_weighted(const Group& group) {
    const Node& node = *group.nodes.front();
    const Value result = group.result();
    const Ints order = node.op == Op::matmul ? row_major(result) : channels_last(result.rank());
    Step step{Kind::weighted, group};
    for (const Value input : group.inputs) step.inputs.push_back(arranged(input, order));
    step.result = temporary(result, order);
    step.weights = store_.find_or_add(schedule_.graph, node.inputs[1], node.op);
    return emit(std::move(step));
  }

  /// Planes stay as they are if their rows are worth sliding along in vectors.
  View place_pool(const Group& group) {
    constexpr int64_t kShortestRow = 24;
    const Value x = group.inputs[0];
    const Value result = group.result();
    const bool keeps_planes = view_of(x).is_dense(row_major(x)) &&
                              result.dim(-1).range().high >= kShortestRow &&
                              Window::of(result.attributes()).strides.back() <= 2;
    const Ints order = keeps_planes ? row_major(x) : channels_last(x.rank());
    return emit({Kind::pool, group, {arranged(x, order)}, temporary(result, order), order});
  }

  std::optional<View> place_contraction(const Group& group) {
    const Value result = group.result();
    const Values& inputs = group.inputs;
    for (const Value input : inputs) {
      const bool is_quantized = result.is(Op::matmul) && input.dtype() == DType::i32;
      const bool is_widened = result.is(Op::attention) && input.dtype() != DType::f64;
      if (input.dtype() != DType::f32 && !is_quantized && !is_widened) return std::nullopt;
    }
    switch (result.op()) {
      case Op::matmul:
        return emit({Kind::matmul,
                     group,
                     {with_contiguous_rows(inputs[0]), view_of(inputs[1])},
                     temporary(result, order_for_reader(result))});
      case Op::pool: return place_pool(group);
      case Op::attention: {
        Step step{Kind::attention, group};
        for (const Value input : inputs) step.inputs.push_back(with_contiguous_rows(input));
        step.result = temporary(result, order_for_reader(result));
        return emit(std::move(step));
      }
      default: return std::nullopt;
    }
  }

  /// Where rows may be written anywhere: the order that leaves a following transpose dense.
  Ints order_for_reader(Value value) const {
    while (uses_.count(value) == 1 && !uses_.is_output(value)) {
      const Node& reader = *uses_.readers(value).front();
      if (reader.op == Op::transpose &&
          reader.attributes.ints("order").back() == value.rank() - 1) {
        return reader.attributes.ints("order");
      }
      if (reader.op != Op::cast) break;
      value = reader.result();
    }
    return row_major(value);
  }

  /// Has the value computed straight into the caller's memory where its layout allows.
  void deliver(Value value, size_t port) {
    const View view = view_of(value);
    Buffer& buffer = schedule_.buffers[view.buffer];
    if (buffer.home == Home::arena && view.whole && view.is_dense(row_major(value))) {
      buffer.home = Home::output;
      buffer.port = port;
    } else {
      copy(value, view, allocate({Home::output, value.type(), port}, row_major(value)));
    }
  }

  Schedule schedule_;
  WeightStore& store_;
  Uses uses_;
  std::vector<std::vector<View>> views_;  ///< For each value: where it was made, then its copies.
  std::map<int, Joint> joints_;
};

void find_lifetimes(Schedule& schedule) {
  for (int index = 0; index < std::ssize(schedule.steps); ++index) {
    const Step& step = schedule.steps[index];
    const auto touch = [&](const View& view) {
      Buffer& buffer = schedule.buffers[view.buffer];
      if (buffer.first < 0) buffer.first = index;
      buffer.last = index;
    };
    std::for_each(step.inputs.begin(), step.inputs.end(), touch);
    touch(step.result);
  }
}

/// Whether a chain can write each element over the one that it has just read from `input`.
bool can_overwrite(const Step& step, const View& input) {
  return input.whole && step.result.whole && input.type == step.result.type &&
         input.is_dense(step.order) && step.result.is_dense(step.order) &&
         std::all_of(step.inputs.begin(), step.inputs.end(), [&](const View& other) {
           return other.buffer != input.buffer || other == input;
         });
}

/// Lets chains work in the memory of an input that dies there, which is still in the cache. If the
/// result is an output, that input is made there.
void work_in_place(Schedule& schedule) {
  std::vector<int> replacement(schedule.buffers.size());
  std::iota(replacement.begin(), replacement.end(), 0);
  for (int index = 0; index < std::ssize(schedule.steps); ++index) {
    Step& step = schedule.steps[index];
    for (View& input : step.inputs) input.buffer = replacement[input.buffer];
    step.result.buffer = replacement[step.result.buffer];
    Buffer& result = schedule.buffers[step.result.buffer];
    if (step.kind != Kind::chain || step.group.result().is(Op::reduce)) continue;
    for (const View& input : step.inputs) {
      Buffer& source = schedule.buffers[input.buffer];
      if (source.home != Home::arena || source.last != index || !can_overwrite(step, input))
        continue;
      source.home = result.home;
      source.port = result.port;
      source.last = result.last;
      result.first = result.last = -1;
      replacement[step.result.buffer] = input.buffer;
      step.result.buffer = input.buffer;
      break;
    }
  }
}

/// Until an output is written, its memory holds temporaries of its size.
void borrow_outputs(Schedule& schedule) {
  const std::vector<std::optional<size_t>> caches = updated_inputs(*schedule.graph);
  for (const Buffer& output : std::vector(schedule.buffers)) {
    if (output.home != Home::output || output.first < 0 || caches[output.port]) continue;
    int busy_from = output.first;
    for (Buffer& buffer : schedule.buffers | std::views::reverse) {
      if (buffer.home != Home::arena || buffer.first < 0 || buffer.last >= busy_from ||
          buffer.type.dtype != output.type.dtype ||
          product(buffer.type.shape) != product(output.type.shape))
        continue;
      buffer.home = Home::output;
      buffer.port = output.port;
      busy_from = buffer.first;
    }
  }
}

}  // namespace

Schedule make_schedule(std::shared_ptr<const Graph> graph, WeightStore& store, int threads) {
  // A few such temporaries fit a core's second-level cache.
  constexpr int64_t kPieceSize = 128 << 10;
  graph = split_pools(split_batches(join_repeats(widen_halves(std::move(graph)))));
  Schedule schedule = Scheduler(split_work(std::move(graph), kPieceSize * threads), store).run();
  find_lifetimes(schedule);
  work_in_place(schedule);
  borrow_outputs(schedule);
  return schedule;
}

}  // namespace tk::cpu
