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

/// Adds the norm that gives the one row of `a`, and what follows it.
void add_prologue(KernelWriter& kernel, const Contraction& problem, int width) {
  const Value norm = problem.step().group.absorbed.front();
  Coordinates at;
  Index index(norm.rank(), 0);
  index.back() = at.add_vector("step", problem.depth, width);
  kernel.integer("kSteps", problem.depth.value() / width);
  kernel.real("kEpsilon", norm.attributes().real("epsilon"));
  kernel.flag("kCenter", norm.attributes().flag("center"));
  kernel.reader("x", at, norm.input(0), {index});
  kernel.prologue(at, index);
}

Launch gemv(const Contraction& problem, int width, int team, int rows, int least_threads) {
  const int threads = std::max(team, least_threads);
  const bool normalizes = !problem.step().group.absorbed.empty();
  const int64_t steps = problem.depth.value() / width;
  KernelWriter kernel(problem.step());
  problem.describe(kernel, problem.dtype());
  kernel.integer("kWidth", width);
  kernel.integer("kTeam", team);
  kernel.integer("kRows", rows);
  kernel.integer("kHeld", std::clamp<int64_t>((steps + team - 1) / team, 1, 6));
  kernel.size("steps", steps);
  kernel.flag("kNormalizes", normalizes);
  normalizes ? add_prologue(kernel, problem, width) : problem.add_reader(kernel, Operand::a, width);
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
  const int64_t each =
      problem.step().estimate(results / problem.step().gpu().multiprocessors, 64 * 64);
  std::vector<Tile> tiles = {medium, small};
  if (each < 32 * 32) tiles = {small, medium};
  if (each >= 128 * 128 && problem.step().estimate(problem.columns) > 64 &&
      bit_width(problem.dtype()) < 64)
    tiles = {large, medium};
  Candidates list;
  for (const Tile tile : tiles) {
    list.push_back(
        {str("tiled {}x{}", tile.m, tile.n), [=] { return Tactic{tiled(problem, tile)}; }});
  }
  return list;
}

bool gemv_absorbs(const Node& matmul, const Group& producer, const Indexer& indexer) {
  // Each block repeats the work, and holds the row in shared memory.
  constexpr int64_t kMostColumns = 16384;
  constexpr int64_t kMostDepth = 8192;
  const Value norm = producer.root();
  const Shape weights = indexer.shape(matmul.inputs[1]);
  const Dim& depth = weights[weights.size() - 2];
  const auto keeps_order = [](Value member) { return !member.is(Op::transpose); };
  return norm.is(Op::normalize) && is_half(norm.dtype()) && is_half(matmul.types[0].dtype) &&
         is_one_matrix(matmul.inputs[1]) && known_or(weights.back(), INT64_MAX) <= kMostColumns &&
         known_or(depth, 0) > 0 && depth.value() <= kMostDepth &&
         indexer.shape(norm).back() == depth && indexer.count(norm) == depth &&
         std::ranges::all_of(producer.members, keeps_order);
}

Candidates gemv_candidates(const Contraction& problem) {
  if (known_or(problem.depth, 0) == 0) return {};
  const int64_t rows = problem.step().estimate(problem.rows, INT64_MAX);
  // More rows are worth it only while the whole product is too small to keep tiles busy.
  if (rows > 4 && (rows > 64 || problem.step().estimate(problem.columns * problem.depth * rows,
                                                        INT64_MAX) > (8 << 20)))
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
    // Larger blocks repeat a prologue less often.
    for (const int threads : {256, 128}) {
      if (threads > 128 && (team >= threads || problem.step().group.absorbed.empty())) continue;
      list.push_back({str("gemv {}{}", team, threads > 128 ? str(" of {}", threads) : ""),
                      [=] { return Tactic{gemv(problem, width, team, at_once, threads)}; }});
    }
  }
  return list;
}

}  // namespace tk::cuda
