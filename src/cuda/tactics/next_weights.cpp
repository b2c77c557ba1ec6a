#include "cuda/tactics/next_weights.h"

#include <algorithm>

#include "cuda/driver/gpu.h"

namespace tk::cuda {

void add_next_weights(KernelWriter& kernel, const GroupContext& context, int products,
                      int64_t size) {
  constexpr size_t kLeastSize = 64 << 10;
  const Plan& plan = context.plan;
  if (size == 0 || !context.gpu().arch().pdl) products = 0;
  std::vector<std::pair<int, size_t>> weights;
  size_t total = 0;
  auto group = std::ranges::find(plan.groups, context.group.root(), &Group::root);
  while (products > 0 && group != plan.groups.end() && ++group != plan.groups.end()) {
    if (!group->root().is(Op::matmul)) continue;
    --products;
    for (const int id : group->reads) {
      const Buffer& buffer = plan.buffers[id];
      if (buffer.home != Buffer::Home::weight) continue;
      const size_t own = byte_size(buffer.dtype(), product(buffer.value.shape()).value());
      if (own < kLeastSize) continue;
      weights.emplace_back(id, own);
      total += own;
    }
  }

  kernel.size("ahead", size >> 10);
  std::string calls;
  for (size_t i = 0; i < weights.size(); ++i) {
    kernel.pointer(str("next{}", i), {}, {weights[i].first, 0});
    calls +=
        str(" prefetch_spread(next{}(0), {}, ahead() / {}.f);", i, weights[i].second, total >> 10);
  }
  kernel.member(str("KILN_INLINE void prefetch_next_weights() const {{{} }}", calls));
}

}  // namespace tk::cuda
