// The product of few rows, whose time goes into reading the weights.

#include <algorithm>

#include "cuda/tactics/contraction.h"
#include "cuda/tactics/tactics.h"

namespace tk::cuda {
namespace {

using Operand = Contraction::Operand;

Launch gemv(const Contraction& problem, int width, int team, int rows, int least_threads) {
  const int combined = problem.context().group.columns_combined();
  const int threads = std::max(team * combined, least_threads);
  const bool normalizes = !problem.context().group.prologue.empty();
  const int64_t steps = problem.k.value() / width;
  KernelWriter kernel(problem.context());
  problem.describe(kernel, problem.dtype());
  kernel.join_waves();
  kernel.integer("kWidth", width);
  kernel.integer("kTeam", team);
  kernel.integer("kRows", rows);
  kernel.integer("kHeld", std::clamp<int64_t>((steps + team - 1) / team, 1, 6));
  kernel.size("steps", steps);
  kernel.flag("kNormalizes", normalizes);
  normalizes ? add_norm_prologue(kernel, problem, width)
             : problem.add_reader(kernel, Operand::a, width);
  problem.add_reader(kernel, Operand::b, width);
  problem.add_epilogue(kernel, combined);
  return kernel.launch(
      "gemv.cuh", "gemv",
      {problem.batch * ceil_div(problem.rows, rows) * ceil_div(problem.columns, threads / team),
       threads});
}

}  // namespace

void add_norm_prologue(KernelWriter& kernel, const Contraction& problem, int width) {
  const Value norm = problem.context().group.prologue.front();
  Coordinates at;
  Index index(norm.rank(), 0);
  index.back() = at.add_vector("step", problem.k, width);
  kernel.integer("kSteps", problem.k.value() / width);
  kernel.real("kEpsilon", norm.attributes().real("epsilon"));
  kernel.flag("kCenter", norm.attributes().flag("center"));
  kernel.reader("x", at, norm.input(0), {index});
  kernel.prologue(at, index);
}

bool gemv_takes_prologue(const Node& matmul, const Group& producer, const Indexer& indexer) {
  // Each block repeats the work, and holds the row in shared memory.
  constexpr int64_t kMostColumns = 16384;
  const Value norm = producer.root();
  const DType dtype = matmul.types[0].dtype;
  // Float32 has no `thin_matmul`, and a block of `gemv` takes few columns of a deep product.
  const int64_t most_depth = is_half(dtype) ? 8192 : dtype == DType::f32 ? 1024 : 0;
  const Shape weights = indexer.shape(matmul.inputs[1]);
  const Dim& k = weights[weights.size() - 2];
  const auto keeps_order = [](Value member) { return !member.is(Op::transpose); };
  return norm.is(Op::normalize) &&
         (is_half(norm.dtype()) ? is_half(dtype) : norm.dtype() == dtype) &&
         is_one_matrix(matmul.inputs[1]) && known_or(weights.back(), INT64_MAX) <= kMostColumns &&
         known_or(k, 0) > 0 && k.value() <= most_depth && indexer.shape(norm).back() == k &&
         indexer.count(norm) == k && std::ranges::all_of(producer.members, keeps_order);
}

Candidates gemv_candidates(const Contraction& problem) {
  if (known_or(problem.k, 0) == 0) return {};
  const int64_t rows = problem.context().estimate(problem.rows, INT64_MAX);
  // More rows are worth it only while the whole product is too small to keep tiles busy.
  const bool is_batch_of_tiles = rows >= 16 && problem.batch != 1;
  const Dim work = (is_batch_of_tiles ? 8 * problem.batch : 1) * problem.columns * problem.k;
  if (rows > 4 && (rows > 64 || problem.context().estimate(work, INT64_MAX) > (8 << 20) / rows))
    return {};
  const int width = vector_width(problem.channels, vector_limit(problem.in_stored_types().dtype()));
  const int64_t steps = problem.k.value() / width;
  const int at_once = static_cast<int>(rows > 4 ? 2 : std::max<int64_t>(rows, 1));
  Candidates list;
  int previous = 0;
  for (const int each : {3, 1, 6}) {
    const int team = power_of_two((steps + each - 1) / each, 1,
                                  512 / problem.context().group.columns_combined());
    if (team == previous || (each == 6 && steps <= 3)) continue;
    previous = team;
    // Larger blocks repeat a prologue less often.
    for (const int threads : {256, 128}) {
      if (threads > 128 && (team >= threads || problem.context().group.prologue.empty())) continue;
      list.push_back({str("gemv {}{}", team, threads > 128 ? str(" of {}", threads) : ""),
                      [=] { return Tactic{gemv(problem, width, team, at_once, threads)}; }});
    }
  }
  return list;
}

}  // namespace tk::cuda
