#include "cuda/compile/variant.h"

#include <algorithm>

#include "runtime/runtime_cache.h"

namespace tk::cuda {

Request::Request(const DevicePlan& its_plan, const Bindings& all_sizes)
    : plan(&its_plan),
      sizes(its_plan.size_classes().exact(all_sizes)),
      size_class(its_plan.size_classes().typical(all_sizes)),
      fine_class(its_plan.size_classes().finely_typical(all_sizes)),
      index64(its_plan.needs_index64(all_sizes)) {}

Guard::Guard(const Request& request, Scope its_scope)
    : plan(request.plan), scope(its_scope), index64(request.index64), unaligned(request.unaligned) {
  if (scope != Scope::all) sizes = scope == Scope::point ? request.sizes : request.size_class;
}

bool Guard::holds(const Request& request) const {
  constexpr double kFarthestNeighbour = 2;
  const auto is_near = [&] {
    return sizes == request.fine_class ||
           plan->size_classes().distance(sizes, request.size_class) <= kFarthestNeighbour;
  };
  const auto has_extents = [&] {
    Ints values;
    positive.evaluate(request.sizes, values);
    return std::ranges::all_of(positive.results(), [&](auto slot) { return values[slot] > 0; });
  };
  return plan == request.plan && index64 == request.index64 &&
         (scope != Scope::point || sizes == request.sizes) &&
         std::ranges::includes(unaligned, request.unaligned) &&
         (scope != Scope::size_class || is_near()) && has_extents();
}

Variant::Merit Variant::merit_for(const Request& request) const {
  const SizeClasses& classes = guard.plan->size_classes();
  const bool is_class = guard.scope == Scope::size_class;
  // The grids of a class that covers the request seldom have to grow for it.
  return {guard.scope, is_class && classes.covers(guard.sizes, request.sizes),
          is_class ? -classes.distance(guard.sizes, request.fine_class) : 0,
          -std::ssize(guard.unaligned), effort};
}

void Variant::share_with(const std::shared_ptr<RuntimeCache>& other) const {
  if (!other || other == cache.lock()) return;
  for (const auto& [key, choice] : choices) other->insert(key, choice);
  for (const auto& tactic : tactics) {
    if (!tactic) continue;
    for (const Kernel& kernel : tactic->kernels) kernel.share_with(other);
  }
}

}  // namespace tk::cuda
