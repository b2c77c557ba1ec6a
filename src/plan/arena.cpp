#include "plan/arena.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace tk {
namespace {

/// No machine has this much, and sums of such sizes stay far from overflowing.
constexpr size_t kMaxSize = size_t{1} << 48;

size_t aligned(size_t size) {
  if (size > kMaxSize) fail(Fault::out_of_memory, "a tensor needs {} bytes", size);
  return (size + kArenaAlignment - 1) / kArenaAlignment * kArenaAlignment;
}

}  // namespace

// Largest first, each into the lowest gap between the blocks that it meets in time.
ArenaPlan plan_arena(std::span<const Lifetime> blocks) {
  constexpr int kStepsInBucket = 32;
  std::vector<int> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](int a, int b) { return blocks[a].size > blocks[b].size; });

  ArenaPlan plan{std::vector<size_t>(blocks.size())};
  std::vector<std::vector<int>> placed;  // By time, so that a block looks only at its neighbours.
  std::vector<std::pair<size_t, size_t>> taken;
  for (const int index : order) {
    const Lifetime& block = blocks[index];
    const size_t size = aligned(block.size);
    if (size == 0) break;
    const size_t end = block.last / kStepsInBucket + 1;
    if (placed.size() < end) placed.resize(end);

    taken.clear();
    for (size_t bucket = block.first / kStepsInBucket; bucket < end; ++bucket) {
      for (const int other : placed[bucket]) {
        if (blocks[other].first <= block.last && block.first <= blocks[other].last) {
          taken.emplace_back(plan.offsets[other], aligned(blocks[other].size));
        }
      }
      placed[bucket].push_back(index);
    }
    std::sort(taken.begin(), taken.end());
    size_t offset = 0;
    for (const auto& [start, length] : taken) {
      if (start >= offset + size) break;
      offset = std::max(offset, start + length);
    }
    plan.offsets[index] = offset;
    plan.size = std::max(plan.size, aligned(offset + size));
  }
  return plan;
}

std::optional<size_t> max_byte_size(const Type& type) {
  size_t count = 1;
  for (const Dim& dim : type.shape) {
    const auto most = static_cast<size_t>(std::max<int64_t>(dim.range().high, 0));
    if (__builtin_mul_overflow(count, most, &count) || count > kMaxSize / 8) return std::nullopt;
  }
  return byte_size(type.dtype, static_cast<int64_t>(count));
}

}  // namespace tk
