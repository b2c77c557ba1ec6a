#include <algorithm>
#include <utility>

#include "cuda/driver/gpu.h"
#include "cuda/tactics/contraction.h"
#include "cuda/tactics/handover.h"
#include "cuda/tactics/hopper_feed.h"
#include "cuda/tactics/hopper_schedule.h"
#include "cuda/tactics/tactics.h"
#include "cuda/tactics/tma.h"

namespace tk::cuda {
namespace {

using Operand = Contraction::Operand;
using Columns = Feed::Columns;

/// The rows of the product if taps share a tile.
Dim shifted_rows(const Contraction& problem, const Feed& feed) {
  if (feed.shifts() == 1) return problem.rows;
  Shape shape = problem.context().shape(problem.context().group.root());
  shape[1] = 1;
  shape.back() = feed.axes[0].positions();
  return product(shape);
}

/// Tells the kernel where the window of a row begins, and how far from there each tap lies.
void describe_window(const Contraction& problem, const Feed& feed, KernelWriter& kernel) {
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
  const Dim group = at_row.add("group", problem.batch);
  kernel.function("image", at_row, feed.has_groups_apart ? group : row);
  kernel.function("first_channel", at_row, feed.has_groups_apart ? 0 : group * feed.channels);
}

/// Tells it where a matrix of the batch lies in an operand's map.
void describe_stacking(const Contraction& problem, char operand, const Stacking& stacking,
                       KernelWriter& kernel) {
  Coordinates at;
  const Dim matrix = at.add("batch", problem.batch);
  kernel.function(str("{}_minor", operand), at, stacking.moves_within ? matrix % stacking.size : 0);
  kernel.function(str("{}_major", operand), at,
                  stacking.moves_between ? matrix / stacking.size : 0);
}

void describe_maps(const Contraction& problem, Feed feed, const HopperProblem& sizes,
                   const HopperSchedule& s, KernelWriter& kernel) {
  const int64_t tile_k = feed.row_size / byte_size(problem.dtype(), 1);
  kernel.integer("kTileK", tile_k);
  feed.a.box = {tile_k, s.rows_of_a(sizes)};
  if (feed.a_stacking) {
    feed.a.box.resize(4, 1);
    describe_stacking(problem, 'a', *feed.a_stacking, kernel);
  }
  if (feed.b_stacking) describe_stacking(problem, 'b', *feed.b_stacking, kernel);
  const auto lay_out = [&](std::string_view columns, Ints box) {
    kernel.member(str("static constexpr Columns kColumns = Columns::{};", columns));
    feed.b.box = std::move(box);
  };
  switch (feed.columns) {
    case Columns::shuffled:
      lay_out("shuffled", {tile_k, 2, 4, 4, s.tile_n / 32 / s.multicast});
      break;
    case Columns::in_order: lay_out("in_order", {tile_k, s.tile_n, 1, 1}); break;
    case Columns::transposed: lay_out("transposed", {64, tile_k, 1, 1}); break;
  }
  kernel.tensor_map("a_map", feed.a);
  kernel.tensor_map("b_map", feed.b);
}

std::string_view wgmma_form(DType dtype, Columns columns) {
  if (columns == Columns::transposed) return "TRANSPOSED";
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
  kernel.flag("kBatched", problem.batch != 1);
  kernel.size("batches", problem.batch);
  kernel.type("Sum", is_float(dtype) ? DType::f32 : DType::i32);
  kernel.member(str("KILN_WGMMA_{}({}, {})", wgmma_form(dtype, feed.columns), s.tile_n,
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
  if (feed.a.im2col) describe_window(problem, feed, kernel);
  describe_maps(problem, feed, sizes, s, kernel);
  add_handovers_and_epilogue(kernel, problem, vector_width(problem.columns, 8));
  const Dim tiles = problem.batch * ceil_div(positions, s.tile_m * s.multicast) * s.multicast *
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
  const HopperProblem sizes{
      .batch = context.estimate(problem.batch),
      .rows = context.estimate(problem.rows),
      .columns = problem.columns.value(),
      .element_size = static_cast<int>(byte_size(problem.dtype(), 1)),
      .row_size = feed->row_size,
      .steps = (feed->taps() * ceil_div(tap_size, feed->row_size)).value(),
      .im2col = feed->a.im2col.has_value(),
      .shifts = feed->shifts(),
      .reach = feed->shifts() > 1 ? static_cast<int>(feed->axes[0].reach()) : 0,
      .shifted_rows = context.estimate(shifted_rows(problem, *feed)),
      .shuffled = feed->columns == Columns::shuffled,
      .column_step = feed->columns == Columns::transposed ? 64 : 32,
      .ragged = problem.columns % 8 != 0,
      .rewrites = taken != nullptr && !taken->is_of_norm(),
      .normalizes = taken != nullptr && taken->is_of_norm(),
      .measures = handover_as(&Handover::source, context) != nullptr,
      .epilogue_ops = epilogue_ops(context.group) + (feed->columns == Columns::shuffled ? 0 : 4),
      .is_exact = problem.batch.is_constant() && shifted_rows(problem, *feed).is_constant(),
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
