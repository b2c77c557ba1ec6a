#include "cuda/tactics/launches.h"

#include <algorithm>
#include <climits>

namespace tk::cuda {

Dim only_if(const Dim& condition, const Dim& size) {
  return condition.is_constant() ? condition * size : min(size, condition * (int64_t{1} << 56));
}

void append_where(Tactic& tactic, const Dim& condition, const std::function<Tactic()>& make) {
  if (condition == 0) return;
  for (Launch& launch : make()) {
    launch.blocks = only_if(condition, launch.blocks);
    tactic.push_back(std::move(launch));
  }
}

Dim round_number() { return Dim::symbol(INT_MAX, "round"); }

Launch in_round(Launch launch, int round) {
  const auto fixed = [&](const Dim& size) {
    return substitute(size, [&](const Atom& atom) {
      return atom.id == INT_MAX ? std::optional<Dim>(round) : std::nullopt;
    });
  };
  launch.blocks = fixed(launch.blocks);
  std::ranges::transform(launch.sizes, launch.sizes.begin(), fixed);
  return launch;
}

Dim scratch_room(const GroupContext& context) {
  const std::optional<int> buffer = context.group.scratch;
  return buffer ? context.indexer().size(context.plan.buffers[*buffer].type().shape[0]) : 0;
}

Dim aligned_size(const Dim& bytes) { return ceil_div(bytes, 16) * 16; }

int computed_size(DType dtype) { return std::max(bit_width(dtype) / 8, is_float(dtype) ? 4 : 1); }

Dim likely(const GroupContext& context, const Dim& size) {
  // Typical sizes may be too small for a window that all real ones hold.
  return context.options.typical ? max(context.options.typical->evaluate(size), 0) : size;
}

Dim power_of_two_from(const Dim& value, int high) {
  Dim power = 1;
  for (int below = 1; below < high; below *= 2) power = power + below * less(below, value);
  return power;
}

}  // namespace tk::cuda
