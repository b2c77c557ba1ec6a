#include "cuda/compile/variant.h"

#include <algorithm>

#include "runtime/runtime_cache.h"

namespace tk::cuda {

Request::Request(const DevicePlan& its_plan, const Bindings& all_sizes)
    : plan(&its_plan),
      sizes(its_plan.size_classes().exact(all_sizes)),
      size_class(its_plan.size_classes().typical(all_sizes)),
      index64(its_plan.needs_index64(all_sizes)) {}

Guard::Guard(const Request& request, Scope its_scope)
    : plan(request.plan), scope(its_scope), index64(request.index64), unaligned(request.unaligned) {
  if (scope != Scope::all) sizes = scope == Scope::point ? request.sizes : request.size_class;
}

double Guard::distance_to(const Request& request) const {
  return scope == Scope::size_class ? plan->size_classes().distance(sizes, request.size_class) : 0;
}

bool Guard::holds(const Request& request) const {
  constexpr double kFarthestNeighbour = 2;
  const auto is_positive = [](int64_t size) { return size > 0; };
  return plan == request.plan && index64 == request.index64 &&
         (scope != Scope::point || sizes == request.sizes) &&
         std::ranges::includes(unaligned, request.unaligned) &&
         distance_to(request) <= kFarthestNeighbour &&
         std::ranges::all_of(request.sizes.evaluate(positive), is_positive);
}

bool Variant::is_better_than(const Variant& other, const Request& request) const {
  const auto merit = [&](const Variant& variant) {
    const Guard& of = variant.guard;
    return std::tuple(of.scope, -of.distance_to(request), -std::ssize(of.unaligned),
                      variant.effort);
  };
  return merit(*this) > merit(other);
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
