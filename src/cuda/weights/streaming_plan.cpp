#include "cuda/weights/streaming_plan.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace tk::cuda {

std::vector<bool> choose_resident(std::span<const StreamableWeight> weights, size_t budget) {
  std::vector<bool> resident(weights.size());
  size_t streamed = 0;
  for (const StreamableWeight& weight : weights) streamed += weight.size;
  const auto keep = [&](size_t i) {
    if (resident[i] || weights[i].size > budget) return false;
    budget -= weights[i].size;
    streamed -= weights[i].size;
    resident[i] = true;
    return true;
  };
  std::vector<size_t> by_size(weights.size());
  std::iota(by_size.begin(), by_size.end(), 0);
  std::ranges::stable_sort(by_size, std::greater(), [&](size_t i) { return weights[i].size; });

  // First those that would make the scratch memory large, as an embedding table would.
  size_t typical = 0;
  for (size_t i = 0, passed = 0; passed < streamed / 2; passed += typical) {
    typical = weights[by_size[i++]].size;
  }
  for (const size_t i : by_size) {
    if (weights[i].is_reused || weights[i].size > 2 * typical) keep(i);
  }
  // Then an even share along the run, so that there is always a copy to overlap the computation.
  const double share = static_cast<double>(budget) / static_cast<double>(streamed + 1);
  double credit = 0;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (resident[i]) continue;
    const auto size = static_cast<double>(weights[i].size);
    credit += share * size;
    if (credit >= size && keep(i)) credit -= size;
  }
  for (const size_t i : by_size) keep(i);
  return resident;
}

StreamingPlan plan_transfers(std::vector<Transfer> transfers) {
  std::ranges::stable_sort(transfers, {}, [](const Transfer& each) { return each.use.first; });
  std::vector<Lifetime> lifetimes;
  int batch = 0;
  int batch_before = 0;
  for (const Transfer& transfer : transfers) {
    if (transfer.use.first != batch) batch_before = std::exchange(batch, transfer.use.first);
    lifetimes.push_back({transfer.use.size, batch_before, transfer.use.last});
  }
  const ArenaPlan scratch = plan_arena(lifetimes);
  for (size_t i = 0; i < transfers.size(); ++i) transfers[i].offset = scratch.offsets[i];
  const size_t size = (scratch.size + kArenaAlignment - 1) / kArenaAlignment * kArenaAlignment;
  return {std::move(transfers), size};
}

}  // namespace tk::cuda
