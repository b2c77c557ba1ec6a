// Hopper's product of many rows and weights of 4 bits, which it decodes in registers.

#include <algorithm>

#include "cuda/driver/gpu.h"
#include "cuda/tactics/contraction.h"
#include "cuda/tactics/quantized_weights.h"
#include "cuda/tactics/tactics.h"
#include "cuda/tactics/tma.h"

namespace tk::cuda {
namespace {

constexpr int kColumns = 128;
constexpr int kStepDepth = 128;

struct Tiling {
  int rows, splits;

  int stages() const { return rows == 256 ? 5 : 6; }
  int shared_size() const { return stages() * rows * 128 + 8192 + 128; }
  /// Of one block.
  int64_t steps(const Contraction& problem) const {
    return ceil_div(problem.k, kStepDepth * splits).value();
  }
  Dim blocks(const Contraction& problem) const {
    return ceil_div(problem.rows, rows) * ceil_div(problem.columns, kColumns) * splits;
  }

  /// In cycles. Decoding takes as long as multiplying about 96 rows, and a block has to start and
  /// to store.
  int64_t cost(const Contraction& problem) const {
    const GroupContext& context = problem.context();
    const int64_t waves =
        ceil_div(context.estimate(blocks(problem)), context.gpu().multiprocessors).value();
    return waves * (steps(problem) * 8 * std::max(rows + 16, 96) + 3000 + 8 * rows +
                    (splits > 1 ? 2000 : 0));
  }
};

Launch launch(const Contraction& problem, const QuantizedWeights& weights, TensorMap rows,
              const Tiling& tiling) {
  const int64_t steps = tiling.steps(problem);
  KernelWriter kernel(problem.context());
  problem.describe(kernel, DType::f16);
  weights.describe(kernel);
  kernel.integer("kTileRows", tiling.rows);
  kernel.integer("kStages", tiling.stages());
  kernel.integer("kSplits", tiling.splits);
  kernel.integer("kSteps", steps);
  kernel.integer("kAhead", vector_width(steps, tiling.rows == 256 ? 2 : 4));
  kernel.integer("kRuns", problem.k.value() / 32);
  kernel.member(
      str("KILN_WGMMA_HELD_BY_ROWS({}, {})", tiling.rows, wgmma_types(DType::f16, DType::f16)));
  rows.box = {64, tiling.rows};
  kernel.tensor_map("a_map", rows);
  problem.add_epilogue(kernel, 8);
  return kernel.launch("hopper_quantized.cuh", "hopper_quantized",
                       {tiling.blocks(problem), 384, tiling.shared_size(), tiling.splits});
}

}  // namespace

Candidates hopper_quantized_candidates(const Contraction& problem) {
  constexpr size_t kMostOffered = 4;
  const GroupContext& context = problem.context();
  if (!is_on_hopper(context) || problem.batch != 1 || problem.columns % 8 != 0) return {};
  const std::optional<QuantizedWeights> weights = QuantizedWeights::of(context);
  const auto a = problem.strided(Contraction::Operand::a);
  if (!weights || weights->bits() != 4 || weights->block() < 32 || !a || a->k_stride != 1 ||
      !a->offset.is_constant()) {
    return {};
  }
  const TensorMap rows = {{a->buffer, a->offset.value()},
                          {problem.k, problem.rows},
                          {stride_or(a->line_stride, problem.rows, problem.k)}};
  if (!is_reachable(context, rows)) return {};

  std::vector<Tiling> tilings;
  for (const int tile_rows : {256, 128, 64}) {
    for (const int splits : {1, 2}) {
      const Tiling tiling = {tile_rows, splits};
      if (tiling.shared_size() <= context.gpu().shared_per_block &&
          problem.k.value() >= kStepDepth * splits / 2)
        tilings.push_back(tiling);
    }
  }
  std::ranges::stable_sort(tilings, {}, [&](const Tiling& tiling) { return tiling.cost(problem); });
  tilings.resize(std::min(tilings.size(), kMostOffered));
  Candidates list;
  for (const Tiling& tiling : tilings) {
    list.push_back({str("wgmma decoding {}x{}{}", tiling.rows, kColumns,
                        tiling.splits > 1 ? str(" split {}", tiling.splits) : ""),
                    [=] { return Tactic{launch(problem, *weights, rows, tiling)}; }});
  }
  return list;
}

}  // namespace tk::cuda
