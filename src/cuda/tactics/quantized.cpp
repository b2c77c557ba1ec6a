// Products whose weights are stored in fewer bits than they are multiplied in. Few rows decode them
// in registers. Many rows decode the matrix once, and leave the rest to the other tactics.

#include <algorithm>
#include <cmath>

#include "cuda/driver/gpu.h"
#include "cuda/tactics/contraction.h"
#include "cuda/tactics/tactics.h"
#include "plan/block_quantized.h"

namespace tk::cuda {
namespace {

using Operand = Contraction::Operand;

/// Past this many rows the arithmetic outweighs storing the decoded matrix.
constexpr int64_t kMostRowsInRegisters = 64;

class QuantizedProduct {
 public:
  QuantizedProduct(const Contraction& problem, BlockQuantized weights)
      : problem_(problem),
        weights_(std::move(weights)),
        run_(128 / bit_width(weights_.codes.constant().dtype())),
        runs_(weights_.depth / run_) {}

  /// Whether the kernel can read the rows and the codes 16 bytes at a time.
  bool has_runs() const {
    const GroupContext& context = problem_.context();
    if (weights_.depth % run_ != 0) return false;
    const Dim column = Dim::index("column", weights_.columns);
    const Dim first = Dim::index("run", runs_) * run_;
    const Dim within = Dim::index("within", run_);
    const std::optional<Location> start = code_at(first, column);
    if (!start || !context.is_aligned(start->buffer, start->position, run_) ||
        code_at(first + within, column).value().position != start->position + within) {
      return false;
    }
    const auto a = problem_.strided(Operand::a);
    return normalizes() || (a && a->k_stride == 1 && context.is_aligned(a->buffer, a->offset, 8) &&
                            context.is_aligned(a->buffer, a->line_stride, 8));
  }

  int64_t steps() const { return (runs_ + 3) / 4; }

  struct Tiling {
    int tiles, row_tiles, team, held;
    int threads() const { return 32 * std::max(team, 4); }
    int columns() const { return threads() / 32 / team * tiles * 16; }
  };

  Dim blocks(const Tiling& tiling) const {
    return ceil_div(problem_.rows, 8 * tiling.row_tiles) *
           ceil_div(problem_.columns, tiling.columns());
  }

  Launch launch(const Tiling& tiling) const {
    KernelWriter kernel(problem_.context());
    problem_.describe(kernel, DType::f16);
    kernel.integer("kTiles", tiling.tiles);
    kernel.integer("kRowTiles", tiling.row_tiles);
    kernel.integer("kTeam", tiling.team);
    kernel.integer("kHeld", tiling.held);
    kernel.size("runs", runs_);
    add_codes(kernel);
    add_tables(kernel);
    kernel.flag("kNormalizes", normalizes());
    if (normalizes()) {
      kernel.integer("kWidth", 8);
      add_norm_prologue(kernel, problem_, 8);
    } else {
      const Contraction::Strided a = problem_.strided(Operand::a).value();
      Coordinates at;
      kernel.pointer("a", at, {a.buffer, a.offset + at.add("row", problem_.rows) * a.line_stride});
    }
    problem_.add_epilogue(kernel, 1);
    return kernel.launch("quantized_matmul.cuh", "quantized_matmul",
                         {blocks(tiling), tiling.threads()});
  }

 private:
  bool normalizes() const { return !problem_.context().group.prologue.empty(); }

  std::optional<Location> code_at(const Dim& depth, const Dim& column) const {
    const GroupContext& context = problem_.context();
    return locate(context.plan, context.group, context.indexer(), weights_.codes.constant(),
                  weights_.codes.index(depth, column));
  }

  void add_codes(KernelWriter& kernel) const {
    const DType dtype = weights_.codes.constant().dtype();
    kernel.type("Code", dtype);
    kernel.flag("kSigned", dtype == DType::i4 || dtype == DType::i8);
    Coordinates at;
    const Dim column = at.add("column", weights_.columns);
    const Location start = code_at(at.add("run", runs_) * run_, column).value();
    kernel.function("code_position", at, start.position);
    kernel.pointer("codes", {}, {start.buffer, 0});
  }

  void add_tables(KernelWriter& kernel) const {
    const int64_t block = std::min<int64_t>(weights_.block, run_);
    Coordinates at;
    const Dim column = at.add("column", weights_.columns);
    const Dim depth = at.add("block", weights_.depth / block) * block;
    kernel.integer("kScalesInRun", run_ / block);
    kernel.reader("scale", at, weights_.scales.constant(), {weights_.scales.index(depth, column)});
    const auto& zeros = weights_.zeros;
    kernel.flag("kHasZeros", zeros.has_value());
    kernel.flag("kWholeZeros", !zeros || is_whole(*zeros->constant().constant()));
    if (zeros) kernel.reader("zero", at, zeros->constant(), {zeros->index(depth, column)});
  }

  /// Whether float16 holds the zero points exactly beside 1024.
  static bool is_whole(const Tensor& zeros) {
    if (!is_float(zeros.dtype())) return bit_width(zeros.dtype()) <= 8;
    return zeros.size() == 1 && !zeros.derivation() && std::abs(zeros.real(0)) <= 256 &&
           zeros.real(0) == std::floor(zeros.real(0));
  }

  Contraction problem_;
  BlockQuantized weights_;
  int run_;
  int64_t runs_;
};

Candidates decoding_in_registers(const Contraction& problem, int64_t rows) {
  const GroupContext& context = problem.context();
  const Value matrix = problem.value(Operand::b);
  if (problem.dtype() != DType::f16 || !context.gpu().has_mma(DType::f16) ||
      !context.is_fixed(matrix))
    return {};
  const std::optional<BlockQuantized> weights = as_block_quantized(matrix);
  if (!weights || weights->scales.constant().dtype() != DType::f16) return {};
  const QuantizedProduct product(problem, *weights);
  if (!product.has_runs()) return {};

  const int row_tiles = power_of_two((rows + 7) / 8, 1, 4);
  Candidates list;
  // Wider tiles read the rows less often, which matters once there are several.
  for (const int tiles : rows > 4 ? std::array{4, 2, 1} : std::array{1, 2, 4}) {
    for (const int most_held : {4 / tiles, 2 / tiles}) {
      if (most_held == 0 || tiles * row_tiles > 8) continue;
      const int team = power_of_two((product.steps() + most_held - 1) / most_held, 1,
                                    tiles * row_tiles > 2 ? 8 : 16);
      const auto held =
          static_cast<int>(std::min<int64_t>((product.steps() + team - 1) / team, most_held));
      const QuantizedProduct::Tiling tiling = {tiles, row_tiles, team, held};
      if (tiles > 1 &&
          8 * context.estimate(product.blocks(tiling)) < 7 * context.gpu().multiprocessors)
        continue;
      add_once(list, {str("quantized {}x{} in teams of {} x {}", 8 * row_tiles, tiling.columns(),
                          team, held),
                      [=] { return Tactic{product.launch(tiling)}; }});
    }
  }
  return list;
}

/// A group as two: one that stores its right operand in its scratch buffer, and one that reads it.
struct Staging {
  Staging(const GroupContext& whole, int buffer)
      : storing_group{.members = {whole.plan.buffers[buffer].value},
                      .reads = whole.group.reads,
                      .writes = {buffer},
                      .order = whole.plan.buffers[buffer].order},
        reading_group(whole.group),
        storing{whole.plan, storing_group, whole.options},
        reading{whole.plan, reading_group, whole.options} {
    reading_group.reads.push_back(buffer);
  }

  Group storing_group;
  Group reading_group;
  GroupContext storing;
  GroupContext reading;
};

Candidates decoding_first(const GroupContext& context) {
  if (!context.group.scratch) return {};
  // The buffer is empty at some sizes. A class of sizes can leave those to other kernels.
  const Dim room =
      context.indexer().size(context.plan.buffers[*context.group.scratch].type().shape[0]);
  if (room == 0 || (!room.is_constant() && !context.options.typical)) return {};
  const auto staging = std::make_shared<const Staging>(context, *context.group.scratch);
  const Contraction problem(staging->reading);
  Candidates list;
  for (const auto family : {hopper_candidates, pipelined_candidates}) {
    for (const Candidate& product : family(problem)) {
      list.push_back({"decode, then " + product.name, [=] {
                        Tactic tactic = product.make();
                        Launch decode =
                            copy_launch(staging->storing, staging->storing_group.root());
                        decode.positive = {room};
                        tactic.insert(tactic.begin(), std::move(decode));
                        return tactic;
                      }});
    }
  }
  return list;
}

}  // namespace

Dim may_decode_first(const Node& matmul, const Indexer& indexer) {
  // A class of sizes whose typical product has many rows also holds some with a quarter of them.
  const Shape a = indexer.shape(matmul.inputs[0]);
  return less(kMostRowsInRegisters / 4, product(Shape(a.begin(), a.end() - 1)));
}

Candidates quantized_candidates(const Contraction& problem) {
  const GroupContext& context = problem.context();
  if (!context.group.root().is(Op::matmul) || known_or(problem.k, 0) == 0) return {};
  const int64_t rows = context.estimate(problem.rows, INT64_MAX);
  if (rows > kMostRowsInRegisters) return decoding_first(context);
  return decoding_in_registers(problem, rows);
}

}  // namespace tk::cuda
