#include <algorithm>

#include "cuda/codegen/kernel_writer.h"
#include "cuda/driver/gpu.h"
#include "cuda/tactics/tactics.h"

namespace tk::cuda {
namespace {

constexpr int kMaxDepth = 256;
constexpr std::array<const char*, 3> kOperands = {"q", "k", "v"};

class Attention {
 public:
  explicit Attention(const Step& step)
      : step_(step),
        node_(step.root()),
        q_(step.shape(node_.inputs[0])),
        v_(step.shape(node_.inputs[2])) {}

  Dim pairs() const { return q_[0] * q_[1]; }
  Dim queries() const { return q_[2]; }
  Dim keys() const { return v_[2]; }
  int depth() const { return static_cast<int>(q_[3].value()); }
  int value_depth() const { return static_cast<int>(v_[3].value()); }

  /// Whether each row of q, k and v is contiguous and aligned, as `cp.async` needs.
  bool has_rows() const {
    for (size_t operand = 0; operand < 3; ++operand) {
      Coordinates at;
      if (!row(operand, at)) return false;
    }
    return true;
  }

  Launch by_query(int threads) const {
    const int team = power_of_two(std::max(depth(), value_depth()) / 8, 1, 32);
    KernelWriter kernel = describe(1);
    kernel.integer("kTeam", team);
    kernel.integer("kBatch", threads > 512 ? 2 : 4);
    for (size_t operand = 0; operand < 3; ++operand) {
      Coordinates at;
      Index index = row_index(operand, at);
      index.push_back(at.add_vector("part", operand == 2 ? v_[3] : q_[3], 8));
      kernel.reader(kOperands.at(operand), at, node_.inputs[operand], {index});
    }
    return kernel.launch("attention.cuh", "query_attention", {pairs() * queries(), threads});
  }

  struct Tiling {
    int warps, slabs, keys, stages;
    int queries() const { return warps * slabs * 16; }
  };

  int shared_size(const Tiling& tiling) const {
    const auto pitch = [](int features) { return 2 * ((features + 15) / 16 * 16 + 8); };
    return tiling.queries() * pitch(std::max(depth(), value_depth())) +
           tiling.stages * tiling.keys * (pitch(depth()) + pitch(value_depth()));
  }

  Launch flash(const Tiling& tiling) const {
    KernelWriter kernel = describe(vector_width(keys(), 2));
    kernel.integer("kSlabs", tiling.slabs);
    kernel.integer("kTileKeys", tiling.keys);
    kernel.integer("kStages", tiling.stages);
    for (size_t operand = 0; operand < 3; ++operand) {
      Coordinates at;
      if (const auto start = row(operand, at))
        kernel.pointer(str("{}_row", kOperands.at(operand)), at, *start);
    }
    return kernel.launch(
        "attention.cuh", "flash_attention",
        {pairs() * ceil_div(queries(), tiling.queries()), 32 * tiling.warps, shared_size(tiling)});
  }

 private:
  /// The first three axes of an operand, at (pair, position).
  Index row_index(size_t operand, Coordinates& at) const {
    Index index = unflatten(at.add("pair", pairs()), {q_[0], q_[1]});
    if (operand != 0) index[1] = index[1] / (q_[1] / v_[1]);
    index.push_back(at.add("position", operand == 0 ? queries() : keys()));
    return index;
  }

  std::optional<Location> row(size_t operand, Coordinates& at) const {
    const Value value = node_.inputs[operand];
    Index index = row_index(operand, at);
    index.emplace_back(0);
    auto first = locate(step_.plan, step_.group, step_.indexer(), value, index);
    index.back() = Dim::index("feature", value.dim(3));
    const auto any = locate(step_.plan, step_.group, step_.indexer(), value, index);
    if (!first || !any || any->position != first->position + index.back() ||
        !step_.is_aligned(first->buffer, first->position, 8)) {
      return std::nullopt;
    }
    return first;
  }

  KernelWriter describe(int mask_width) const {
    KernelWriter kernel(step_);
    kernel.type("Element", node_.inputs[0].dtype());
    kernel.integer("kDepth", depth());
    kernel.integer("kValueDepth", value_depth());
    kernel.real("kScale", node_.attributes.real("scale"));
    kernel.flag("kCausal", node_.attributes.flag("causal"));
    kernel.flag("kZeroMasked", node_.attributes.flag("zero_masked"));
    kernel.flag("kMasked", node_.inputs.size() == 4);
    kernel.size("queries", queries());
    kernel.size("keys", keys());
    if (node_.inputs.size() == 4) {
      const Value mask = node_.inputs[3];
      Coordinates at;
      Index index = row_index(0, at);
      index.push_back(at.add_vector("key", keys(), mask_width));
      kernel.integer("kMaskWidth", mask_width);
      kernel.reader("mask", at, mask,
                    {step_.indexer().broadcast(mask, {q_[0], q_[1], queries(), keys()}, index)});
    }
    Coordinates at;
    Index index = row_index(0, at);
    index.push_back(at.add_vector("part", v_[3], 8));
    kernel.epilogue(at, index);
    return kernel;
  }

  const Step& step_;
  const Node& node_;
  Shape q_;
  Shape v_;
};

}  // namespace

bool has_attention_kernel(const Node& node, const Gpu& gpu) {
  const auto fits = [](const Dim& depth) {
    return depth.is_constant() && depth.value() > 0 && depth.value() <= kMaxDepth && depth % 8 == 0;
  };
  return gpu.capability >= 80 && is_half(node.inputs[0].dtype()) && fits(node.inputs[0].dim(3)) &&
         fits(node.inputs[2].dim(3));
}

Candidates attention_candidates(const Step& step) {
  const Attention attention(step);
  const int64_t queries = known_or(attention.queries(), 64);
  const auto by_query = [&](int threads) -> Candidate {
    return {str("query attention {}", threads),
            [=] { return Tactic{attention.by_query(threads)}; }};
  };
  Candidates list;
  if (queries <= 4) list = {by_query(512), by_query(1024)};
  if (attention.has_rows()) {
    using Tiling = Attention::Tiling;
    const bool few = known_or(attention.pairs() * queries, INT64_MAX) <
                     int64_t{128} * step.gpu().multiprocessors;
    std::vector<Tiling> tilings = {{4, 1, 64, 2}, {4, 2, 64, 2}, {8, 1, 64, 3},
                                   {4, 1, 64, 3}, {7, 1, 64, 3}, {7, 2, 32, 3}};
    if (few) tilings = {{2, 1, 64, 3}, {4, 1, 64, 3}, {4, 1, 128, 3}, {2, 1, 128, 3}};
    tilings.push_back({4, 1, 32, 2});
    for (const Tiling& tiling : tilings) {
      // The sums and the scores must fit in registers.
      if (tiling.slabs * (attention.value_depth() + attention.depth() / 2 + tiling.keys) >
              (tiling.keys > 32 ? 320 : 448) ||
          attention.shared_size(tiling) > step.gpu().shared_per_block) {
        continue;
      }
      list.push_back({str("flash {}x{} in {} warps, {} stages", tiling.queries(), tiling.keys,
                          tiling.warps, tiling.stages),
                      [=] { return Tactic{attention.flash(tiling)}; }});
    }
  }
  if (list.empty() || queries <= 4) list.push_back(by_query(256));
  return list;
}

}  // namespace tk::cuda
