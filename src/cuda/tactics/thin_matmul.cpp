// The product of few rows on tensor cores, whose time goes into reading the weights.

#include <algorithm>

#include "cuda/driver/gpu.h"
#include "cuda/tactics/contraction.h"
#include "cuda/tactics/quantized_weights.h"
#include "cuda/tactics/tactics.h"

namespace tk::cuda {
namespace {

using Operand = Contraction::Operand;

constexpr int kWarps = 8;
/// The registers of a multiprocessor hold two blocks, whether of one kernel or of two in a row.
constexpr int kBlocksPerMultiprocessor = 2;

/// `kernels/thin_matmul.cuh` has the meanings.
struct Tiling {
  int columns;  ///< Of a strip.
  int tiles = 1;
  int most_runs = 16;  ///< That a thread holds.
  int splits = 1;
  bool is_persistent = false;  ///< Otherwise each strip has a block of its own.

  int team() const { return kWarps * tiles * 16 / columns; }
  int blocks_per_sm() const { return most_runs > 16 ? 1 : kBlocksPerMultiprocessor; }
};

bool is_rounded_input(Value x) {
  return x.is(Op::cast) && is_half(x.dtype()) && x.input(0).is(Op::input) &&
         x.input(0).dtype() == DType::f32;
}

class ThinProduct {
 public:
  ThinProduct(const Contraction& problem, int64_t rows)
      : problem_(problem),
        quantized_(QuantizedWeights::of(problem.context())),
        run_(quantized_ ? 128 / quantized_->bits() : 8),
        rows_(power_of_two(rows, 1, 32)) {}

  bool is_quantized() const { return quantized_.has_value(); }
  int rows() const { return rows_; }
  bool rounds_rows() const {
    const Value a = problem_.value(Operand::a);
    return is_rounded_input(a) && !problem_.context().plan.buffer_read(problem_.context().group, a);
  }

  /// Whether the kernel can read both operands 16 bytes at a time.
  bool has_runs() const {
    return problem_.k % run_ == 0 && (quantized_ || has_rows(Operand::b)) &&
           (normalizes() || rounds_rows() || has_rows(Operand::a));
  }

  bool allows(const Tiling& tiling) const {
    const Gpu& gpu = problem_.context().gpu();
    if (tiling.team() < 1 || tiling.team() > kWarps ||
        shared_size(tiling) + (tiling.splits > 1 ? 4 * rows_ * tiling.columns : 0) + 2048 >
            gpu.shared_per_block)
      return false;
    if (normalizes()) return tiling.splits == 1 && staged_rounds(tiling) == rounds(tiling);
    const int owned = rows_ * tiling.columns / 4 / tiling.splits;
    return tiling.splits == 1 ||
           (tiling.splits <= gpu.arch().max_cluster && gpu.arch().wgmma && width() == 4 &&
            owned > 0 && owned <= 32 * kWarps && steps(tiling) >= tiling.team());
  }

  Dim strips(const Tiling& tiling) const { return ceil_div(problem_.columns, tiling.columns); }

  Dim blocks(const Tiling& tiling) const {
    return problem_.batch * ceil_div(problem_.rows, rows_) * stride(tiling) * tiling.splits;
  }

  std::string name(const Tiling& tiling) const {
    const int64_t passes = problem_.context().estimate(ceil_div(strips(tiling), stride(tiling)));
    return str("thin {}x{} in {} teams of {} x {}{}{}", rows_, tiling.columns,
               kWarps / tiling.team(), tiling.team(), held(tiling),
               tiling.splits > 1 ? str(", split {}", tiling.splits) : "",
               passes > 1 ? str(", {} strips", passes) : "");
  }

  Launch launch(const Tiling& tiling) const {
    KernelWriter kernel(problem_.context());
    problem_.describe(kernel, problem_.dtype());
    kernel.integer("kRows", rows_);
    kernel.integer("kColumns", tiling.columns);
    kernel.integer("kTiles", tiling.tiles);
    kernel.integer("kTeam", tiling.team());
    kernel.integer("kHeld", held(tiling));
    kernel.integer("kRounds", rounds(tiling));
    kernel.integer("kStagedRounds", staged_rounds(tiling));
    kernel.integer("kSplits", tiling.splits);
    kernel.integer("kRuns", problem_.k.value() / run_);
    kernel.size("batch", problem_.batch);
    kernel.size("stride", stride(tiling));
    kernel.flag("kScalesSums", quantized_ && rows_ <= 2 && quantized_->block() >= run_);
    kernel.flag("kQuantized", is_quantized());
    quantized_ ? quantized_->describe(kernel) : add_rows(kernel, Operand::b);
    kernel.flag("kNormalizes", normalizes());
    kernel.flag("kRoundsRows", rounds_rows());
    if (normalizes()) {
      add_norm_prologue(kernel, problem_, 8);
    } else if (rounds_rows()) {
      Coordinates at;
      const Dim line = at.add("line", problem_.batch * problem_.rows);
      kernel.unrounded_reader("a", at, problem_.value(Operand::a),
                              element(Operand::a, line, at.add_vector("eight", problem_.k, 8)));
    } else {
      add_rows(kernel, Operand::a);
    }
    kernel.integer("kWidth", 8);
    problem_.add_epilogue(kernel, width());
    const std::string entry = tiling.splits > 1 ? "split_thin_matmul" : "thin_matmul";
    return kernel.launch(entry + ".cuh", entry,
                         {.blocks = blocks(tiling),
                          .threads = 32 * kWarps,
                          .shared_size = shared_size(tiling),
                          .cluster = tiling.splits,
                          .blocks_per_sm = tiling.blocks_per_sm()});
  }

 private:
  bool normalizes() const { return !problem_.context().group.prologue.empty(); }
  int width() const { return vector_width(problem_.columns, 4); }

  /// Lines are counted through the whole batch.
  Dim lines(Operand operand) const {
    return operand == Operand::a ? problem_.rows : problem_.columns;
  }
  Element element(Operand operand, const Dim& line, const Dim& depth) const {
    const Index apart = unflatten(line, {problem_.batch, lines(operand)});
    return problem_.element(operand, apart[0], apart[1], depth);
  }

  /// Where a row of a, or a column of b, starts.
  std::optional<Location> row(Operand operand, Coordinates& at) const {
    const GroupContext& context = problem_.context();
    const Dim line = at.add("line", problem_.batch * lines(operand));
    const auto place = [&](const Dim& depth) {
      return locate(context.plan, context.group, context.indexer(), problem_.value(operand),
                    element(operand, line, depth).index);
    };
    const Dim depth = Dim::index("depth", problem_.k);
    const std::optional<Location> first = place(0);
    const bool is_row = first && place(depth).value().position == first->position + depth &&
                        context.is_aligned(first->buffer, first->position, 8);
    return is_row ? first : std::nullopt;
  }

  bool has_rows(Operand operand) const {
    Coordinates at;
    return row(operand, at).has_value();
  }

  void add_rows(KernelWriter& kernel, Operand operand) const {
    Coordinates at;
    const Location start = row(operand, at).value();
    kernel.pointer(operand == Operand::a ? "a" : "b", at, start);
  }

  /// Of one block.
  int64_t steps(const Tiling& tiling) const {
    return ceil_div(problem_.k, 4 * run_ * tiling.splits).value();
  }

  /// A round's part of the rows must fit in shared memory.
  int64_t most_staged_steps() const {
    const int64_t room = std::min(problem_.context().gpu().shared_per_block / 2, 64 << 10);
    return std::max<int64_t>(room / (rows_ * 8 * run_), 1);
  }
  int64_t rounds(const Tiling& tiling) const {
    const int64_t most = std::clamp<int64_t>(most_staged_steps() / tiling.team(), 1,
                                             tiling.most_runs / (2 * tiling.tiles));
    return ceil_div(steps(tiling), tiling.team() * most).value();
  }
  int64_t held(const Tiling& tiling) const {
    return ceil_div(steps(tiling), tiling.team() * rounds(tiling)).value();
  }
  int64_t staged_rounds(const Tiling& tiling) const {
    return std::clamp<int64_t>(most_staged_steps() / (tiling.team() * held(tiling)), 1,
                               rounds(tiling));
  }

  int shared_size(const Tiling& tiling) const {
    const int64_t eights = staged_rounds(tiling) * tiling.team() * held(tiling) * run_ / 2;
    return static_cast<int>(
        rows_ * (16 * (eights | 4) + int64_t{4} * tiling.team() * (tiling.columns + 4)));
  }

  /// From a block's strip to its next. All blocks get as nearly as many as can be.
  Dim stride(const Tiling& tiling) const {
    if (tiling.splits > 1 || !tiling.is_persistent) return strips(tiling);
    const int most = tiling.blocks_per_sm() * problem_.context().gpu().multiprocessors;
    return ceil_div(strips(tiling), ceil_div(strips(tiling), most));
  }

  Contraction problem_;
  std::optional<QuantizedWeights> quantized_;
  int run_;
  int rows_;  ///< Of a block.
};

/// The likeliest to be fastest first. Weights stream best where each multiprocessor has two blocks.
std::vector<Tiling> tilings(const ThinProduct& product, const GroupContext& context) {
  const int64_t sms = context.gpu().multiprocessors;
  const auto blocks = [&](const Tiling& tiling) {
    return context.estimate(product.blocks(tiling));
  };
  const bool is_wide = blocks({16}) > 3 * sms;
  const int runs = product.is_quantized() ? 8 : 16;  // Beside the sums of many rows.
  std::vector<Tiling> list;
  if (product.rows() <= 4) {
    list = {{16}, {32, 2}, {16, 1, 8}};
    if (is_wide) list = {{16}, {64, 1, 16, 1, true}, {32, 2, 16, 1, true}, {128, 1, 8, 1, true}};
    // Wider strips pay where they make one wave of blocks.
    const bool fits_one_wave =
        is_wide ? blocks({64}) <= 2 * sms : product.is_quantized() && blocks({16}) > sms;
    if (fits_one_wave) std::swap(list[0], list[1]);
    // Decoding keeps more warps busy than a block for each multiprocessor has.
    if (product.is_quantized() && blocks({16}) <= sms) list.push_back({16, 1, 8, 2});
  } else if (is_wide) {
    list = {{64, 1, runs, 1, true}, {32, 2, 8, 1, true}, {128, 1, 8, 1, true}};
    // One block for a multiprocessor reads the rows half as often as two.
    if (product.is_quantized()) list.insert(list.begin() + 1, {128, 2, 32, 1, true});
  } else {
    // Every block reads its part of all the rows, so wide strips and a split depth move least.
    list = {{128, 1, 16, 8}, {64, 1, 16, 4}, {64, 1, 8, 8}, {32, 1, 16, 2}, {16}, {32}};
  }
  std::erase_if(
      list, [&](const Tiling& tiling) { return tiling.columns > 32 && 2 * blocks(tiling) < sms; });
  return list;
}

}  // namespace

bool rounds_as_it_reads(const Node& matmul, const Indexer& indexer) {
  // Each block reads all the rows, at twice the size.
  constexpr int64_t kMostElements = 1 << 15;
  const Value a = matmul.inputs[0];
  const Dim rows = is_one_matrix(matmul.inputs[1]) ? indexer.count(a) / indexer.size(a.dim(-1))
                                                   : indexer.size(a.dim(-2));
  return is_rounded_input(a) && provably_at_most(rows, 32) &&
         provably_at_most(rows * a.dim(-1), kMostElements);
}

Candidates thin_candidates(const Contraction& problem) {
  const GroupContext& context = problem.context();
  const int64_t rows = context.estimate(problem.rows, INT64_MAX);
  if (!context.group.root().is(Op::matmul) || !problem.batch.is_constant() ||
      known_or(problem.k, 0) == 0 || !problem.columns.is_constant() || !is_half(problem.dtype()) ||
      !context.gpu().has_mma(problem.dtype()) || !context.is_fixed(problem.value(Operand::b)) ||
      rows > kMostThinRows) {
    return {};
  }
  const ThinProduct product(problem, rows);
  // Small plain weights stay in the cache, and `gemv` spreads them over more of the GPU.
  const bool is_worthwhile = product.is_quantized() || (rows > 4 && product.rounds_rows()) ||
                             (rows <= 32 && (problem.batch * problem.k * problem.columns).value() >=
                                                8192 * context.gpu().multiprocessors);
  if (product.is_quantized() && problem.batch != 1) return {};
  if (!is_worthwhile || !product.has_runs()) return {};
  Candidates list;
  for (const Tiling& tiling : tilings(product, context)) {
    if (product.allows(tiling))
      add_once(list, {product.name(tiling), [=] { return Tactic{product.launch(tiling)}; }});
  }
  return list;
}

}  // namespace tk::cuda
