#include "cuda/driver/gpu.h"
#include "cuda/tactics/launches.h"
#include "cuda/tactics/tiled_attention.h"

namespace tk::cuda {
namespace {

struct Tiling {
  int warps, slabs, keys, stages;
  int queries() const { return warps * slabs * 16; }
};

class FlashAttention : public TiledAttention {
 public:
  using TiledAttention::TiledAttention;

  /// Whether each row of q, k and v is contiguous and aligned, as `cp.async` needs.
  bool has_rows() const {
    for (size_t operand = 0; operand < 3; ++operand) {
      Coordinates at;
      if (!row(operand, at)) return false;
    }
    return true;
  }

  /// In registers and in shared memory.
  bool fits(const Tiling& tiling) const {
    const int held = has_wide_heads() ? 0 : head_size() * bit_width(dtype()) / 32;
    return tiling.slabs * (slice_size() + held + tiling.keys) <= (tiling.keys > 32 ? 320 : 448) &&
           shared_size(tiling) <= context_.gpu().shared_per_block;
  }

  Launch launch(const Tiling& tiling) const {
    KernelWriter kernel = describe_tiled(tiling.keys);
    kernel.integer("kSlabs", tiling.slabs);
    kernel.integer("kStages", tiling.stages);
    kernel.flag("kHoldsQueries", !has_wide_heads());
    for (size_t operand = 0; operand < 3; ++operand) {
      Coordinates at;
      if (const auto start = row(operand, at))
        kernel.pointer(str("{}_row", kOperands.at(operand)), at, *start);
    }
    return kernel.launch("flash_attention.cuh", "flash_attention",
                         {blocks(tiling.queries()), 32 * tiling.warps, shared_size(tiling)});
  }

 private:
  int shared_size(const Tiling& tiling) const {
    const auto pitch = [&](int features) {
      return (features * bit_width(dtype()) / 8 + 31) / 32 * 32 + 16;
    };
    return tiling.queries() * pitch(head_size()) +
           tiling.stages * tiling.keys * (pitch(head_size()) + pitch(slice_size()));
  }

  std::optional<Location> row(size_t operand, Coordinates& at) const {
    const Value value = node_.inputs[operand];
    Index index = row_index(operand, at);
    index.emplace_back(0);
    auto first = locate(context_.plan, context_.group, context_.indexer(), value, index);
    index.back() = Dim::index("feature", value.dim(3));
    const auto any = locate(context_.plan, context_.group, context_.indexer(), value, index);
    if (!first || !any || any->position != first->position + index.back() ||
        !context_.is_aligned(first->buffer, first->position, vector_limit(dtype()))) {
      return std::nullopt;
    }
    return first;
  }
};

}  // namespace

Candidates flash_tilings(const GroupContext& context) {
  const FlashAttention attention(context);
  if (!attention.has_rows()) return {};
  const bool few = attention.has_few_queries();
  Candidates list;
  std::vector<Tiling> tilings = {{4, 1, 64, 2}, {4, 2, 64, 2}};
  if (few) tilings = {{4, 1, 64, 3}, {2, 1, 64, 3}};
  tilings.insert(tilings.end(), {{4, 1, 32, 2}, {4, 2, 32, 2}, {4, 1, 16, 2}, {2, 1, 16, 2}});
  for (const Tiling& tiling : tilings) {
    if (!attention.fits(tiling)) continue;
    // The smallest are for where no other fits.
    if ((tiling.keys == 16 && !list.empty()) ||
        (tiling.keys == 32 && tiling.slabs > 1 && (few || is_half(attention.dtype()))))
      continue;
    list.push_back({str("flash {}x{} in {} warps, {} stages", tiling.queries(), tiling.keys,
                        tiling.warps, tiling.stages),
                    [=] { return Tactic{attention.launch(tiling)}; }});
  }
  return list;
}

}  // namespace tk::cuda
