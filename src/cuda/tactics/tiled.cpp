// The two contraction kernels that run on every GPU.

#include <algorithm>

#include "cuda/driver/gpu.h"
#include "cuda/tactics/contraction.h"
#include "cuda/tactics/tactics.h"

namespace tk::cuda {
namespace {

using Operand = Contraction::Operand;

struct Tile {
  int m, n, warp_m;
};

Launch tiled(const Contraction& problem, Tile tile) {
  const Step& step = problem.step();
  // float16 holds every 8-bit value exactly.
  const DType dtype = is_quantized(step.root()) ? DType::f16 : problem.dtype();
  const bool tensor_cores =
      step.gpu().capability >= 80 && (is_half(dtype) || (dtype == DType::f32 && step.setting.tf32));
  const int stored_size = is_half(dtype) && !tensor_cores ? 4 : bit_width(dtype) / 8;
  const int tile_k = std::min(64 / stored_size, 32);

  KernelWriter kernel(step);
  problem.describe(kernel, dtype);
  kernel.flag("kTensorCores", tensor_cores);
  kernel.integer("kTileM", tile.m);
  kernel.integer("kTileN", tile.n);
  kernel.integer("kTileK", tile_k);
  kernel.integer("kWarpM", tile.warp_m);
  for (const auto& [operand, suffix] : {std::pair(Operand::a, "A"), std::pair(Operand::b, "B")}) {
    const auto view = problem.strided(operand);
    const int width = vector_width(problem.channels, vector_limit(dtype));
    kernel.integer(str("kWidth{}", suffix), width);
    kernel.flag(str("kDepthInnermost{}", suffix), !view || view->line_stride != 1);
    problem.add_reader(kernel, operand, width);
  }
  problem.add_epilogue(kernel, vector_width(problem.columns, 8));
  return kernel.launch(
      "tiled_matmul.cuh", "tiled_matmul",
      {.blocks = problem.batch * ceil_div(problem.rows, tile.m) * ceil_div(problem.columns, tile.n),
       .threads = tile.m / tile.warp_m * tile.n,
       .shared_size = 2 * (tile.m + tile.n) * (tile_k * stored_size + 16)});
}

Launch gemv(const Contraction& problem, int width, int team, int rows) {
  const int threads = std::max(team, 128);
  const int64_t steps = problem.depth.value() / width;
  KernelWriter kernel(problem.step());
  problem.describe(kernel, problem.dtype());
  kernel.integer("kWidth", width);
  kernel.integer("kTeam", team);
  kernel.integer("kRows", rows);
  kernel.integer("kHeld", std::clamp<int64_t>((steps + team - 1) / team, 1, 6));
  kernel.size("steps", steps);
  problem.add_reader(kernel, Operand::a, width);
  problem.add_reader(kernel, Operand::b, width);
  problem.add_epilogue(kernel, 1);
  return kernel.launch(
      "gemv.cuh", "gemv",
      {problem.batch * ceil_div(problem.rows, rows) * ceil_div(problem.columns, threads / team),
       threads});
}

}  // namespace

Candidates tiled_candidates(const Contraction& problem) {
  const Tile large = {128, 128, 64};
  const Tile medium = {64, 64, 32};
  const Tile small = {32, 32, 16};
  const Dim results = problem.batch * problem.rows * problem.columns;
  const int64_t each = known_or(results / problem.step().gpu().multiprocessors, 64 * 64);
  std::vector<Tile> tiles = {medium, small};
  if (each < 32 * 32) tiles = {small, medium};
  if (each >= 128 * 128 && known_or(problem.columns, 0) > 64 && bit_width(problem.dtype()) < 64)
    tiles = {large, medium};
  Candidates list;
  for (const Tile tile : tiles) {
    list.push_back(
        {str("tiled {}x{}", tile.m, tile.n), [=] { return Tactic{tiled(problem, tile)}; }});
  }
  return list;
}

Candidates gemv_candidates(const Contraction& problem) {
  if (!problem.rows.is_constant() || !problem.depth.is_constant() || problem.depth == 0) return {};
  const int64_t rows = problem.rows.value();
  // More rows are worth it only while the whole product is too small to keep tiles busy.
  if (rows > 4 &&
      (rows > 64 || known_or(problem.columns * problem.depth * rows, INT64_MAX) > (8 << 20)))
    return {};
  const int width = vector_width(problem.channels, vector_limit(problem.in_stored_types().dtype()));
  const int64_t steps = problem.depth.value() / width;
  const int at_once = static_cast<int>(rows > 4 ? 2 : std::max<int64_t>(rows, 1));
  Candidates list;
  int previous = 0;
  for (const int each : {3, 1, 6}) {
    const int team = power_of_two((steps + each - 1) / each, 1, 512);
    if (team == previous || (each == 6 && steps <= 3)) continue;
    previous = team;
    list.push_back(
        {str("gemv {}", team), [=] { return Tactic{gemv(problem, width, team, at_once)}; }});
  }
  return list;
}

}  // namespace tk::cuda
