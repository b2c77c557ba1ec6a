#include <algorithm>
#include <utility>

#include "cuda/driver/gpu.h"
#include "cuda/tactics/contraction.h"
#include "cuda/tactics/hopper_schedule.h"
#include "cuda/tactics/tactics.h"
#include "cuda/tactics/tma.h"
#include "cuda/weights/weights.h"

namespace tk::cuda {
namespace {

using Operand = Contraction::Operand;

/// How TMA reaches the operands. The boxes are left to the schedule.
struct Feed {
  TensorMap a;
  TensorMap b;
  int64_t channels = 0;  ///< In one tap, or the whole depth if there is no window.
  Shape filter = {1, 1};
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

/// The input of a convolution in one or two dimensions.
bool add_im2col(const Contraction& problem, Feed& feed) {
  const GroupContext& context = problem.context();
  const Value x = problem.value(Operand::a);
  if (context.root().op != Op::conv || x.rank() > 4) return false;
  Shape shape = context.shape(x);
  const Index loops = variables(shape);
  const auto location = locate(context.plan, context.group, context.indexer(), x, loops);
  auto view = location ? as_affine(location->position, loops) : std::nullopt;
  if (!location || !view || view->strides[1] != 1 || !view->offset.is_constant()) return false;

  Window window = Window::of(context.root().attributes);
  const Shape weights = context.shape(problem.value(Operand::b));
  feed.filter = {x.rank() == 4 ? weights[2] : 1, weights.back()};
  if (x.rank() == 3) {
    shape.insert(shape.begin() + 2, 1);
    view->strides.insert(view->strides.begin() + 2, 0);
    window = {{1, window.strides[0]},
              {1, window.dilations[0]},
              {0, window.before[0]},
              {0, window.after[0]}};
  }
  const Dims before = context.indexer().sizes(window.before);
  const Dims after = context.indexer().sizes(window.after);
  const Dims fixed = {shape[1],  feed.filter[0], feed.filter[1], before[0],
                      before[1], after[0],       after[1]};
  if (!std::ranges::all_of(fixed, &Dim::is_constant)) return false;
  feed.channels = shape[1].value();
  Dim width = shape[3];
  Dim pixel = stride_or(view->strides[3], width, feed.channels);
  const Dim row = stride_or(view->strides[2], shape[2], width * pixel);
  const Dim image = stride_or(view->strides[0], shape[0], shape[2] * row);

  // Where a row of the filter is short and meets no padding, it is one tap of overlapping pixels.
  const int64_t span = feed.filter[1].value() * feed.channels;
  if (before[1] == 0 && after[1] == 0 && window.dilations[1] == 1 && pixel == feed.channels &&
      byte_size(problem.dtype(), span) <= 128) {
    feed.channels = span;
    feed.filter[1] = 1;
    width = context.shape(context.group.root()).back();
    pixel = pixel * std::exchange(window.strides[1], 1);
  }

  TensorMap::Im2col im2col{};
  for (const int axis : {0, 1}) {
    const int64_t reach = (feed.filter[axis].value() - 1) * window.dilations[axis];
    if (std::max({before[axis].value(), after[axis].value(), reach}) > 127 ||
        window.strides[axis] > 8)
      return false;
    im2col.lower[1 - axis] = static_cast<int>(-before[axis].value());
    im2col.upper[1 - axis] = static_cast<int>(after[axis].value() - reach);
    im2col.steps[1 - axis] = window.strides[axis];
  }
  feed.a = {{location->buffer, view->offset.value()},
            {feed.channels, width, shape[2], shape[0]},
            {pixel, row, image},
            {},
            im2col};
  return byte_size(problem.dtype(), feed.channels) % 16 == 0;
}

std::optional<Feed> find_feed(const Contraction& problem) {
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

/// Tells the kernel where the window of a row begins, and how far from there each tap lies.
void describe_window(const Contraction& problem, const Feed& feed, const TensorMap::Im2col& im2col,
                     KernelWriter& kernel) {
  const Shape shape = problem.context().shape(problem.context().group.root());
  Ints dilations = Window::of(problem.context().root().attributes).dilations;
  dilations.insert(dilations.begin(), 2 - dilations.size(), 1);
  // A tile may begin past the last row, so the row has no extent.
  Coordinates row;
  const Dim number = row.add("row", Range::kUnbounded);
  const Dim height = shape.size() == 4 ? shape[2] : 1;
  kernel.function("corner_x", row, number % shape.back() * im2col.steps[0] + im2col.lower[0]);
  kernel.function("corner_y", row,
                  number / shape.back() % height * im2col.steps[1] + im2col.lower[1]);
  kernel.function("image", row, number / (shape.back() * height));
  Coordinates at;
  const Index tap = unflatten(at.add("tap", product(feed.filter)), feed.filter);
  kernel.function("tap_x", at, tap[1] * dilations[1]);
  kernel.function("tap_y", at, tap[0] * dilations[0]);
}

Launch hopper(const Contraction& problem, Feed feed, const HopperProblem& sizes,
              const HopperSchedule& s) {
  KernelWriter kernel(problem.context());
  problem.describe(kernel, problem.dtype());
  kernel.integer("kTileM", s.tile_m);
  kernel.integer("kTileN", s.tile_n);
  const DType dtype = problem.dtype();
  const int64_t tile_k = sizes.row_size / byte_size(dtype, 1);
  kernel.integer("kTileK", tile_k);
  kernel.type("Sum", is_float(dtype) ? DType::f32 : DType::i32);
  kernel.member(str("KILN_WGMMA_{}({}, {})",
                    is_half(dtype)    ? "HALF"
                    : is_float(dtype) ? "FLOAT8"
                                      : "INT8",
                    s.tile_n, wgmma_types(dtype, problem.value(Operand::b).dtype())));
  kernel.integer("kStages", s.stages);
  kernel.integer("kGroups", s.groups);
  kernel.integer("kPingPong", s.ping_pong);
  kernel.integer("kSplitK", s.split_k);
  kernel.integer("kMulticast", s.multicast);
  kernel.integer("kAhead",
                 s.blocks_per_sm * s.groups > 2 || (s.blocks_per_sm > 1 && s.sums() > 64) ? 4 : 8);
  kernel.integer("kSteps", sizes.steps);
  kernel.integer("kStepsPerTap", sizes.steps / product(feed.filter).value());
  kernel.integer("kChannels", feed.channels);
  kernel.flag("kIm2col", feed.a.im2col.has_value());
  if (feed.a.im2col) describe_window(problem, feed, *feed.a.im2col, kernel);
  feed.a.box = {tile_k, s.tile_m};
  feed.b.box = {tile_k, 2, 4, 4, s.tile_n / 32 / s.multicast};
  kernel.tensor_map("a_map", feed.a);
  kernel.tensor_map("b_map", feed.b);
  problem.add_epilogue(kernel, vector_width(problem.columns, 8));
  const Dim tiles = ceil_div(problem.rows, s.tile_m * s.multicast) * s.multicast *
                    ceil_div(problem.columns, s.tile_n);
  const Dim blocks =
      s.split_k > 1 ? tiles * s.split_k : min(tiles, s.most_blocks(problem.context().gpu()));
  return kernel.launch(
      "hopper_matmul.cuh", "hopper_matmul",
      {blocks, s.threads(), s.shared_size, s.split_k * s.multicast, s.blocks_per_sm});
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

Candidates hopper_candidates(const Contraction& general) {
  const GroupContext& context = general.context();
  const Contraction problem = general.in_stored_types();
  if (!is_on_hopper(context) || !(is_half(problem.dtype()) || is_quantized(context.root())) ||
      problem.batch != 1 || known_or(problem.k, 0) == 0 || !problem.columns.is_constant()) {
    return {};
  }
  if (is_integer(problem.dtype()) && !problem.sums_fit_32_bits()) return {};
  const auto feed = find_feed(problem);
  if (!feed) return {};
  const int64_t tap_size = byte_size(problem.dtype(), feed->channels);
  const int row_size = power_of_two(tap_size, 32, 128);
  const HopperProblem sizes{.rows = context.estimate(problem.rows),
                            .columns = problem.columns.value(),
                            .row_size = row_size,
                            .steps = (product(feed->filter) * ceil_div(tap_size, row_size)).value(),
                            .im2col = feed->a.im2col.has_value(),
                            .ragged = problem.columns % 8 != 0,
                            .epilogue_ops = epilogue_ops(context.group)};
  Candidates list;
  for (const HopperSchedule& schedule : hopper_schedules(sizes, context.gpu())) {
    list.push_back({to_string(schedule),
                    [=, feed = *feed] { return Tactic{hopper(problem, feed, sizes, schedule)}; }});
  }
  return list;
}

}  // namespace tk::cuda
