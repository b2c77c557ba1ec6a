#include "cuda/compile/strategy.h"

#include <algorithm>
#include <bit>

namespace tk::cuda {
namespace {

/// A shape earns its own kernels by repeating. Each one that has them raises the price for the
/// next, so that however many shapes come, compiling and timing stay in proportion to the work.
struct Price {
  int64_t first, step;
  bool is_met(int64_t runs, int bought) const { return runs >= first + step * bought; }
};
constexpr Price kModelledPoint = {2, 1};
constexpr Price kTimedPoint = {3, 8};
/// These count a fine class's shapes. Timing one gains little, and holds runs up meanwhile.
constexpr int kShapesForFineClass = 3;
constexpr Price kTimedClass = {16, 2};

/// How often a class has come. 0 if there have been too many others.
int visit(std::vector<std::pair<Bindings, int>>& visits, const Bindings& size_class) {
  constexpr size_t kMostClasses = 192;
  const auto found = std::ranges::find(visits, size_class, &std::pair<Bindings, int>::first);
  if (found != visits.end()) return found->second = std::min(found->second + 1, 1 << 20);
  return visits.size() == kMostClasses ? 0 : visits.emplace_back(size_class, 1).second;
}

bool has_reached(const Strategy::Use& use, Effort effort) {
  return use.current != nullptr && use.current->guard.scope == Scope::point &&
         use.current->effort >= effort && use.current->guard.unaligned == use.request.unaligned;
}

}  // namespace

bool Strategy::is_due(const Use& use, Specialization specialization) {
  if (specialization == Specialization::none || has_reached(use, Effort::timed)) return false;
  // Each of the first runs counts, and then four in each doubling.
  const auto runs = static_cast<uint64_t>(use.runs);
  return specialization == Specialization::eager || use.is_captured || runs < 8 ||
         runs % (std::bit_floor(runs) / 4) == 0;
}

void Strategy::advance(const Use& use, const ProgramOptions& options) {
  const auto wait_for = [&](const Request& request, Scope scope, Effort effort) {
    variants_.improve(request, scope, effort, Urgency::urgent, options);
  };
  const bool is_lazy = options.specialization == Specialization::lazy;
  const bool is_eager = options.specialization == Specialization::eager;
  if (is_eager || (is_lazy && use.is_captured)) {
    // The caller's graph keeps these kernels for good, but nothing can be timed during a capture.
    const Effort effort = use.is_captured ? Effort::modelled : Effort::timed;
    if (!has_reached(use, effort)) wait_for(use.request, Scope::point, effort);
    if (variants_.best(use.request, Scope::point)) return;
  }
  if (!variants_.best(use.request, is_lazy ? Scope::point : Scope::all))
    wait_for(use.request, Scope::all, Effort::modelled);
  if (!is_lazy) return;

  // So that a decoder's first token after its prompt does not wait for the compiler.
  if (!has_generic_plans_ && plans_.size() > 1) {
    Request other = use.request;
    other.unaligned.clear();
    other.index64 = false;
    for (const DevicePlan& plan : plans_) {
      other.plan = &plan;
      wait_for(other, Scope::all, Effort::modelled);
    }
    has_generic_plans_ = true;
  }
  plan_ahead(use, options);
}

void Strategy::plan_ahead(const Use& use, const ProgramOptions& options) {
  const auto ask = [&](Scope scope, Effort effort) {
    return variants_.improve(use.request, scope, effort, Urgency::background, options);
  };
  if (has_reached(use, Effort::timed)) return;
  plan_classes(use, options);
  if (!has_reached(use, Effort::modelled) && kModelledPoint.is_met(use.runs, modelled_points_))
    modelled_points_ += ask(Scope::point, Effort::modelled) ? 1 : 0;
  if (kTimedPoint.is_met(use.runs, timed_points_))
    timed_points_ += ask(Scope::point, Effort::timed) ? 1 : 0;
}

void Strategy::plan_classes(const Use& use, const ProgramOptions& options) {
  const Request& request = use.request;
  std::unique_lock lock(mutex_);
  if (class_visits_.empty()) {
    if (!only_sizes_) only_sizes_ = request.sizes;
    if (request.sizes == *only_sizes_) return;
  }
  const int visits = request.index64 ? 0 : visit(class_visits_, request.size_class);
  if (visits == 0) return;
  const bool is_new_shape = use.runs == 1;
  const int fine_visits = is_new_shape ? visit(fine_class_visits_, request.fine_class) : 0;
  lock.unlock();

  Request narrowest = request;
  const auto ask = [&](Effort effort) {
    return variants_.improve(narrowest, Scope::size_class, effort, Urgency::background, options);
  };
  ask(Effort::modelled);
  if (fine_visits >= kShapesForFineClass) {
    narrowest.size_class = request.fine_class;
    ask(Effort::modelled);
  }
  // Where there are too many fine classes, the whole one is timed.
  if (is_new_shape && kTimedClass.is_met(fine_visits > 0 ? fine_visits : visits, timed_classes_))
    timed_classes_ += ask(Effort::timed) ? 1 : 0;
}

}  // namespace tk::cuda
