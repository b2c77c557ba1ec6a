// The two tiled contractions that need nothing of Hopper's.

#include <algorithm>

#include "cuda/driver/gpu.h"
#include "cuda/tactics/contraction.h"
#include "cuda/tactics/tactics.h"

namespace tk::cuda {
namespace {

using Operand = Contraction::Operand;

using Tile = MmaTile;

bool uses_tensor_cores(const Contraction& problem, DType dtype) {
  const GroupContext& context = problem.context();
  const bool is_byte = bit_width(dtype) == 8 && is_quantized(context.root());
  return context.gpu().has_mma(dtype) &&
         (is_half(dtype) || is_byte || (dtype == DType::f32 && problem.may_use_tf32()));
}

/// Completes a kernel that has its operands.
Launch launch(KernelWriter& kernel, const std::string& entry, const Contraction& problem,
              DType dtype, Tile tile, int blocks_per_sm = 1) {
  const bool tensor_cores = uses_tensor_cores(problem, dtype);
  const int stored_size = is_half(dtype) && !tensor_cores ? 4 : bit_width(dtype) / 8;
  problem.describe(kernel, dtype);
  kernel.join_waves();
  kernel.allow_reversal();
  kernel.flag("kTensorCores", tensor_cores);
  kernel.integer("kTileM", tile.m);
  kernel.integer("kTileN", tile.n);
  kernel.integer("kTileK", tile.row_size / (tensor_cores ? stored_size : std::max(stored_size, 2)));
  kernel.integer("kWarpM", tile.warp_m);
  kernel.integer("kWarpN", tile.warp_n);
  kernel.integer("kTeams", tile.teams);
  kernel.integer("kStages", tile.stages);
  problem.add_epilogue(kernel, vector_width(problem.columns, 8));
  return kernel.launch(
      entry + ".cuh", entry,
      {.blocks = problem.batch * ceil_div(problem.rows, tile.m) * ceil_div(problem.columns, tile.n),
       .threads = tile.threads(),
       .shared_size = tile.shared_size(),
       .blocks_per_sm = blocks_per_sm});
}

Launch tiled(const Contraction& problem, Tile tile) {
  // float16 holds every 8-bit value exactly.
  const DType dtype = is_quantized(problem.context().root()) ? DType::f16 : problem.dtype();
  KernelWriter kernel(problem.context());
  for (const auto& [operand, suffix] : {std::pair(Operand::a, "A"), std::pair(Operand::b, "B")}) {
    const auto view = problem.strided(operand);
    const int width = vector_width(problem.channels, vector_limit(dtype));
    kernel.integer(str("kWidth{}", suffix), width);
    kernel.flag(str("kKInnermost{}", suffix), !view || view->line_stride != 1);
    problem.add_reader(kernel, operand, width);
  }
  return launch(kernel, "tiled_matmul", problem, dtype, tile);
}

/// The run of 16 bytes along the depth that an operand has at (batch, line, step).
struct Run {
  Coordinates at;
  Location start;
  Dim exists = 1;
};

std::optional<Run> find_run(const Contraction& problem, Operand operand) {
  const GroupContext& context = problem.context();
  const int width = 128 / bit_width(problem.dtype());
  if (problem.channels % width != 0) return std::nullopt;
  Coordinates at;
  const Dim batch = at.add("batch", problem.batch);
  const Dim line = at.add("line", operand == Operand::a ? problem.rows : problem.columns);
  const Dim first = at.add("step", problem.k / width) * width;
  const Dim lane = Dim::index("lane", width);
  const Element element = problem.element(operand, batch, line, first);
  const auto find = [&](const Index& index) {
    return locate(context.plan, context.group, context.indexer(), problem.value(operand), index);
  };
  const auto start = find(element.index);
  const auto any = find(problem.element(operand, batch, line, first + lane).index);
  if (!start || !any || any->position != start->position + lane ||
      !context.is_aligned(start->buffer, start->position, width)) {
    return std::nullopt;
  }
  Run run{at, *start};
  for (const Dim& holds : element.conditions) run.exists = min(run.exists, holds);
  return run;
}

bool has_pipeline(const Contraction& problem) {
  const DType dtype = problem.dtype();
  if (!problem.context().gpu().has_mma(dtype)) return false;
  if (!is_quantized(problem.context().root())) return is_half(dtype) || dtype == DType::f32;
  return is_float(dtype) || problem.sums_fit_32_bits();
}

Launch pipelined(const Contraction& problem, const Run& a, const Run& b, Tile tile) {
  KernelWriter kernel(problem.context());
  kernel.flag("kAsync", problem.context().gpu().arch().cp_async);
  kernel.type("ElementB", problem.value(Operand::b).dtype());
  kernel.pointer("a", a.at, a.start);
  kernel.function("has_a", a.at, a.exists);
  kernel.pointer("b", b.at, b.start);
  // Two blocks share a multiprocessor if its 65,536 registers are twice what their sums take.
  return launch(kernel, "pipelined_matmul", problem, problem.dtype(), tile,
                tile.m * tile.n * tile.teams <= 128 * 128 ? 2 : 1);
}

/// The results that each multiprocessor gets.
int64_t share_of(const Contraction& problem) {
  const Dim results = problem.batch * problem.rows * problem.columns;
  return problem.context().estimate(results / problem.context().gpu().multiprocessors, 64 * 64);
}

/// With no more stages than the depth needs, and shallow enough for the GPU's shared memory.
std::optional<Tile> fitted(Tile tile, const Contraction& problem) {
  const int room = problem.context().gpu().shared_per_block;
  if (tile.shared_size() > room) tile.row_size /= 2;
  const Dim turns = ceil_div(problem.k * byte_size(problem.dtype(), 1), tile.row_size);
  tile.stages =
      static_cast<int>(std::clamp<int64_t>(known_or(turns + 1, INT64_MAX), 2, tile.stages));
  return tile.shared_size() <= room ? std::optional(tile) : std::nullopt;
}

}  // namespace

Candidates pipelined_candidates(const Contraction& general) {
  const GroupContext& context = general.context();
  const Contraction problem = general.in_stored_types();
  if (!has_pipeline(problem)) return {};
  const auto a = find_run(problem, Operand::a);
  const auto b = find_run(problem, Operand::b);
  if (!a || !b) return {};

  const std::span<const Tile> tiles = context.gpu().arch().tiles;
  const auto suits = [&](const Tile& tile) {
    return (tile.n <= 64 || context.estimate(problem.columns) > 64) &&
           (tile.warp_n == 32 || uses_tensor_cores(problem, problem.dtype()));
  };
  const auto count = std::ranges::find_if_not(tiles, suits) - tiles.begin();
  int best = 0;
  while (best + 1 < count && tiles[best + 1].least_share <= share_of(problem)) ++best;

  Candidates list;
  for (const int place : {best, best - 1, best + 1, best - 2}) {
    const auto tile = place >= 0 && place < count ? fitted(tiles[place], problem) : std::nullopt;
    if (!tile) continue;
    add_once(list, {str("pipelined {}x{} in {} warps, {} stages", tile->m, tile->n,
                        tile->threads() / 32, tile->stages),
                    [=, a = *a, b = *b, tile = *tile] {
                      return Tactic{pipelined(problem, a, b, tile)};
                    }});
  }
  return list;
}

Candidates tiled_candidates(const Contraction& problem) {
  const Tile large = {128, 128, 64};
  const Tile medium = {64, 64, 32};
  const Tile small = {32, 32, 16};
  std::vector<Tile> tiles = {medium, small};
  if (share_of(problem) < 32 * 32) tiles = {small, medium};
  if (share_of(problem) >= 128 * 128 && problem.context().estimate(problem.columns) > 64 &&
      bit_width(problem.dtype()) < 64)
    tiles = {large, medium};
  Candidates list;
  for (const Tile tile : tiles) {
    list.push_back(
        {str("tiled {}x{}", tile.m, tile.n), [=] { return Tactic{tiled(problem, tile)}; }});
  }
  return list;
}

}  // namespace tk::cuda
