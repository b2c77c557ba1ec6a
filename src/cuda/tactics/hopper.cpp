#include <algorithm>
#include <utility>

#include "cuda/driver/gpu.h"
#include "cuda/tactics/contraction.h"
#include "cuda/tactics/handover.h"
#include "cuda/tactics/hopper_schedule.h"
#include "cuda/tactics/tactics.h"
#include "cuda/tactics/tma.h"
#include "cuda/weights/weights.h"

namespace tk::cuda {
namespace {

using Operand = Contraction::Operand;

/// One spatial axis of a convolution's input.
struct WindowAxis {
  Dim size = 1, stride = 0;  ///< In memory.
  Dim results = 1;
  int64_t taps = 1, step = 1, dilation = 1, before = 0, after = 0;

  int64_t reach() const { return (taps - 1) * dilation; }
  /// Where taps share a tile, lines follow each other with their padding. That before the next one
  /// also serves as that after this one, but for this much.
  int64_t own_after() const { return std::max<int64_t>(after - std::min(before, reach()), 0); }
  Dim positions() const { return before + size + own_after(); }
};

/// How TMA reaches the operands. The boxes are left to the schedule.
struct Feed {
  TensorMap a;
  TensorMap b;
  int64_t channels = 0;  ///< In one tap, or the whole depth if there is no window.
  std::vector<WindowAxis> axes;

  int64_t taps() const {
    int64_t count = 1;
    for (const WindowAxis& axis : axes) count *= axis.taps;
    return count;
  }
  /// The taps that can share a tile of the input.
  int shifts() const {
    return !axes.empty() && axes[0].step == 1 ? static_cast<int>(axes[0].taps) : 1;
  }
};

/// Rows are visited as 32 block + 8 t + 2 j + e, with j outside t; see the kernel for why.
std::optional<TensorMap> shuffled_columns(const Contraction& problem) {
  const auto b = problem.strided(Operand::b);
  if (!b || b->k_stride != 1 || !b->line_stride.is_constant() || !b->offset.is_constant())
    return std::nullopt;
  const int64_t k = problem.k.value();
  const int64_t pitch = stride_or(b->line_stride, problem.columns, k).value();
  const int64_t blocks = ceil_div(problem.columns, 32).value();
  // The last block is read whole. Weights have room behind them for that.
  const Buffer& buffer = problem.context().plan.buffers[b->buffer];
  const int64_t room = buffer.home == Buffer::Home::weight
                           ? padded_count(buffer)
                           : known_or(problem.context().indexer().count(buffer.value), 0);
  if (b->offset.value() + (blocks * 32 - 1) * pitch + k > room) return std::nullopt;
  return TensorMap{{b->buffer, b->offset.value()},
                   {k, 2, 4, 4, blocks},
                   {pitch, 8 * pitch, 2 * pitch, 32 * pitch}};
}

/// From the innermost out, and at least two. Empty unless the filter and the padding are constant.
std::vector<WindowAxis> window_axes(const Contraction& problem, const Affine& view) {
  const GroupContext& context = problem.context();
  const Window window = Window::of(context.root().attributes);
  const Shape image = context.shape(problem.value(Operand::a));
  const Shape filter = context.shape(problem.value(Operand::b));
  const Shape result = context.shape(context.group.root());
  std::vector<WindowAxis> axes;
  for (size_t i = window.strides.size(); i-- > 0;) {
    const Dims fixed = context.indexer().sizes({filter[i + 2], window.before[i], window.after[i]});
    if (!std::ranges::all_of(fixed, &Dim::is_constant)) return {};
    axes.push_back({image[i + 2], view.strides[i + 2], result[i + 2], fixed[0].value(),
                    window.strides[i], window.dilations[i], fixed[1].value(), fixed[2].value()});
  }
  if (axes.size() == 1) axes.emplace_back();
  return axes;
}

/// The input of a convolution in up to three dimensions.
bool add_im2col(const Contraction& problem, Feed& feed) {
  const GroupContext& context = problem.context();
  const Value x = problem.value(Operand::a);
  if (context.root().op != Op::conv || x.rank() > 5) return false;
  const Shape shape = context.shape(x);
  const Index loops = variables(shape);
  const auto location = locate(context.plan, context.group, context.indexer(), x, loops);
  const auto view = location ? as_affine(location->position, loops) : std::nullopt;
  if (!location || !view || view->strides[1] != 1 || !view->offset.is_constant() ||
      !shape[1].is_constant()) {
    return false;
  }
  feed.axes = window_axes(problem, *view);
  if (feed.axes.empty()) return false;
  feed.channels = shape[1].value();
  Dim inner = feed.channels;
  for (WindowAxis& axis : feed.axes) {
    axis.stride = stride_or(axis.stride, axis.size, inner);
    inner = axis.size * axis.stride;
  }

  // Where pixels are small and meet no padding, a row of the filter is one tap of overlapping
  // pixels.
  if (WindowAxis& row = feed.axes[0]; row.before == 0 && row.after == 0 && row.dilation == 1 &&
                                      row.stride == feed.channels &&
                                      byte_size(problem.dtype(), feed.channels) < 128) {
    feed.channels *= row.taps;
    row = {row.results, row.stride * row.step, row.results};
  }

  feed.a = {{location->buffer, view->offset.value()}, {feed.channels}, {}, {}, TensorMap::Im2col{}};
  const int64_t farthest = feed.axes.size() == 2 ? 127 : 15;
  for (size_t i = 0; i < feed.axes.size(); ++i) {
    const WindowAxis& axis = feed.axes[i];
    if (std::max({axis.before, axis.after, axis.reach()}) > farthest || axis.step > 8) return false;
    feed.a.im2col->lower.at(i) = static_cast<int>(-axis.before);
    feed.a.im2col->upper.at(i) = static_cast<int>(axis.after - axis.reach());
    feed.a.im2col->steps.at(i) = axis.step;
    feed.a.sizes.push_back(axis.size);
    feed.a.strides.push_back(axis.stride);
  }
  feed.a.sizes.push_back(shape[0]);
  feed.a.strides.push_back(stride_or(view->strides[0], shape[0], inner));
  return byte_size(problem.dtype(), feed.channels) % 16 == 0;
}

bool has_hopper_form(const Contraction& problem) {
  const GroupContext& context = problem.context();
  const bool is_tf32 = problem.dtype() == DType::f32 && problem.may_use_tf32();
  return is_on_hopper(context) &&
         (is_half(problem.dtype()) || is_tf32 || is_quantized(context.root())) &&
         problem.batch == 1 && known_or(problem.k, 0) > 0 && problem.columns.is_constant() &&
         (!is_integer(problem.dtype()) || problem.sums_fit_32_bits());
}

std::optional<Feed> find_feed(const Contraction& problem) {
  if (!has_hopper_form(problem)) return std::nullopt;
  Feed feed;
  if (const auto b = shuffled_columns(problem)) {
    feed.b = *b;
  } else {
    return std::nullopt;
  }
  if (const auto a = problem.strided(Operand::a);
      a && a->k_stride == 1 && a->offset.is_constant()) {
    feed.channels = problem.k.value();
    feed.a = {{a->buffer, a->offset.value()},
              {feed.channels, problem.rows},
              {stride_or(a->line_stride, problem.rows, feed.channels)}};
  } else if (!add_im2col(problem, feed)) {
    return std::nullopt;
  }
  if (!is_reachable(problem.context(), feed.a) || !is_reachable(problem.context(), feed.b))
    return std::nullopt;
  return feed;
}

/// The rows of the product if taps share a tile.
Dim shifted_rows(const Contraction& problem, const Feed& feed) {
  if (feed.shifts() == 1) return problem.rows;
  Shape shape = problem.context().shape(problem.context().group.root());
  shape[1] = 1;
  shape.back() = feed.axes[0].positions();
  return product(shape);
}

/// Tells the kernel where the window of a row begins, and how far from there each tap lies.
void describe_window(const Feed& feed, KernelWriter& kernel) {
  // A tile may begin past the last row, so the row has no extent.
  Coordinates at_row;
  Dim row = at_row.add("row", Range::kUnbounded);
  Coordinates at_tap;
  Dim tap = at_tap.add("tap", feed.taps());
  char name = 'x';
  for (const WindowAxis& axis : feed.axes) {
    kernel.function(str("corner_{}", name), at_row, row % axis.results * axis.step - axis.before);
    kernel.function(str("tap_{}", name++), at_tap, tap % axis.taps * axis.dilation);
    row = row / axis.results;
    tap = tap / axis.taps;
  }
  kernel.function("image", at_row, row);
}

std::string_view wgmma_form(DType dtype) {
  if (dtype == DType::f32) return "TF32";
  if (is_half(dtype)) return "HALF";
  return is_float(dtype) ? "FLOAT8" : "INT8";
}

Launch hopper(const Contraction& problem, Feed feed, const HopperProblem& sizes,
              const HopperSchedule& s) {
  const Group group = with_taken_loop(problem.context());
  const GroupContext context{problem.context().plan, group, problem.context().options};
  KernelWriter kernel(context);
  problem.describe(kernel, problem.dtype());
  kernel.join_waves();
  kernel.allow_reversal();
  kernel.integer("kTileM", s.tile_m);
  kernel.integer("kTileN", s.tile_n);
  const DType dtype = problem.dtype();
  const int64_t tile_k = sizes.row_size / byte_size(dtype, 1);
  kernel.integer("kTileK", tile_k);
  kernel.type("Sum", is_float(dtype) ? DType::f32 : DType::i32);
  kernel.member(str("KILN_WGMMA_{}({}, {})", wgmma_form(dtype), s.tile_n,
                    wgmma_types(dtype, problem.value(Operand::b).dtype())));
  kernel.integer("kStages", s.stages);
  kernel.integer("kSlotsA", s.slots_a);
  kernel.flag("kSumsInRing", s.sums_in_ring);
  kernel.integer("kGroups", s.groups);
  kernel.integer("kPingPong", s.ping_pong);
  kernel.integer("kSplitK", s.split_k);
  kernel.integer("kMulticast", s.multicast);
  kernel.integer("kAhead",
                 s.blocks_per_sm * s.groups > 2 || (s.blocks_per_sm > 1 && s.sums() > 64) ? 4 : 8);
  kernel.integer("kSteps", sizes.steps);
  kernel.integer("kStepsPerTap", sizes.steps / feed.taps());
  kernel.integer("kChannels", feed.channels);
  kernel.integer("kWindowAxes", std::ssize(feed.axes));
  kernel.integer("kShifts", s.shifts);
  kernel.integer("kShiftRows", s.shifts > 1 ? feed.axes[0].dilation : 0);
  const Dim positions = s.shifts > 1 ? shifted_rows(problem, feed) : problem.rows;
  kernel.size("positions", positions);
  if (s.shifts > 1) {
    WindowAxis& line = feed.axes[0];
    kernel.size("line_results", std::exchange(line.results, line.positions()));
    kernel.size("line_positions", line.positions());
    feed.a.im2col.value().upper[0] = static_cast<int>(line.own_after());
  }
  if (feed.a.im2col) describe_window(feed, kernel);
  feed.a.box = {tile_k, s.rows_of_a(sizes)};
  feed.b.box = {tile_k, 2, 4, 4, s.tile_n / 32 / s.multicast};
  kernel.tensor_map("a_map", feed.a);
  kernel.tensor_map("b_map", feed.b);
  add_handovers_and_epilogue(kernel, problem, vector_width(problem.columns, 8));
  const Dim tiles = ceil_div(positions, s.tile_m * s.multicast) * s.multicast *
                    ceil_div(problem.columns, s.tile_n);
  const Dim blocks = s.split_k > 1 ? tiles * s.split_k : min(tiles, s.most_blocks(context.gpu()));
  return kernel.launch(
      "hopper_matmul.cuh", "hopper_matmul",
      {blocks, s.threads(sizes), s.shared_size, s.split_k * s.multicast, s.blocks_per_sm});
}

int epilogue_ops(const Group& group) {
  int count = 0;
  for (const Value member : group.members) {
    if (is_elementwise(member.op()))
      count += member.op() >= Op::exp && member.op() <= Op::atanh ? 8 : 1;
  }
  return count;
}

}  // namespace

bool fits_hopper(const Contraction& problem) {
  return find_feed(problem.in_stored_types()).has_value();
}

Candidates hopper_candidates(const Contraction& general) {
  const GroupContext& context = general.context();
  const Contraction problem = general.in_stored_types();
  std::optional<Feed> feed = find_feed(problem);
  if (!feed) return {};
  const Handover* taken = handover_as(&Handover::taker, context);
  if (taken != nullptr) feed->a.base.buffer = taken->input;
  const int64_t tap_size = byte_size(problem.dtype(), feed->channels);
  const int row_size = power_of_two(tap_size, 32, 128);
  const HopperProblem sizes{
      .rows = context.estimate(problem.rows),
      .columns = problem.columns.value(),
      .row_size = row_size,
      .steps = (feed->taps() * ceil_div(tap_size, row_size)).value(),
      .im2col = feed->a.im2col.has_value(),
      .shifts = feed->shifts(),
      .reach = feed->shifts() > 1 ? static_cast<int>(feed->axes[0].reach()) : 0,
      .shifted_rows = context.estimate(shifted_rows(problem, *feed)),
      .ragged = problem.columns % 8 != 0,
      .rewrites = taken != nullptr && !taken->is_of_norm(),
      .normalizes = taken != nullptr && taken->is_of_norm(),
      .measures = handover_as(&Handover::source, context) != nullptr,
      .epilogue_ops = epilogue_ops(context.group),
      .fewest_rows = context.options.lowest
                         ? context.options.lowest->try_evaluate(problem.rows).value_or(0)
                         : 0};
  Candidates list;
  for (const HopperSchedule& schedule : hopper_schedules(sizes, context.gpu())) {
    list.push_back({to_string(schedule),
                    [=, feed = *feed] { return Tactic{hopper(problem, feed, sizes, schedule)}; }});
  }
  return list;
}

}  // namespace tk::cuda
