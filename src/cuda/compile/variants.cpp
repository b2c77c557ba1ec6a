#include "cuda/compile/variants.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/error.h"
#include "cuda/compile/tuner.h"

namespace tk::cuda {
namespace {

using Clock = std::chrono::steady_clock;

TacticOptions options_for(const Guard& guard, Specialization specialization) {
  TacticOptions options = guard.scope == Scope::point ? guard.plan->specialized_options(guard.sizes)
                                                      : guard.plan->generic_options();
  if (guard.scope == Scope::size_class) {
    options.typical = guard.sizes;
    options.lowest = guard.plan->size_classes().lowest(guard.sizes);
  }
  // The first run waits for these, and better ones soon replace them.
  options.shares_kernels = guard.scope == Scope::all && specialization != Specialization::none;
  options.index64 = guard.index64;
  options.unaligned = guard.unaligned;
  return options;
}

DimProgram open_extents(const CompiledTactics& tactics) {
  DimProgram open;
  for (const auto& tactic : tactics) {
    for (const Dim& extent : tactic ? tactic->extents() : Dims()) {
      if (extent.range().low <= 0) open.add(extent);
    }
  }
  return open;
}

bool is_same_kind(const Guard& a, const Guard& b) {
  return a.plan == b.plan && a.scope == b.scope && a.sizes == b.sizes && a.index64 == b.index64 &&
         a.unaligned == b.unaligned;
}

}  // namespace

/// A variant that has been asked for.
struct Variants::Order {
  /// Guarded by the mutex of all. A class is timed at the largest that has asked for it, since
  /// tiles that suit a size also suit those a little below, but often not those above.
  Request request;
  Guard guard;
  Effort effort;

  std::mutex building;
  std::atomic<bool> is_asked = false;
  std::atomic<bool> is_done = false;
  std::atomic<Clock::time_point> put_off_until = Clock::time_point();
  SharedVariant variant;  ///< Guarded by the mutex of all. Dropped once a timed one replaces it.
};

SharedVariant Variants::best(const Request& request, Scope narrowest, SharedVariant current) const {
  if (current && !current->guard.holds(request)) current = nullptr;
  std::optional<Variant::Merit> most;
  if (current) most = current->merit_for(request);
  const std::scoped_lock lock(mutex_);
  for (const auto& order : orders_) {
    const SharedVariant& variant = order->variant;
    if (!variant || variant->guard.scope > narrowest || variant->guard.plan != request.plan)
      continue;
    const Variant::Merit merit = variant->merit_for(request);
    if (merit > most && variant->guard.holds(request))
      std::tie(current, most) = std::pair(variant, merit);
  }
  return current;
}

std::shared_ptr<Variants::Order> Variants::find_or_add(const Request& request, Scope scope,
                                                       Effort effort) {
  constexpr size_t kMostOrders = 512;
  Guard guard(request, scope);
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(orders_, [&](const auto& order) {
    return order->effort == effort && is_same_kind(order->guard, guard);
  });
  if (found != orders_.end()) {
    const auto room = [&](const Request& in) {
      return in.plan->size_classes().distance(in.sizes, in.size_class);
    };
    if (scope == Scope::size_class && room(request) < room((*found)->request))
      (*found)->request = request;
    return *found;
  }

  // The oldest goes. A program that uses its variant keeps it.
  const auto is_spare = [](const auto& order) {
    return order->is_done && order->guard.scope != Scope::all;
  };
  const auto spare = std::ranges::find_if(orders_, is_spare);
  if (orders_.size() >= kMostOrders && spare != orders_.end()) orders_.erase(spare);
  return orders_.emplace_back(new Order{request, std::move(guard), effort});
}

bool Variants::improve(const Request& request, Scope scope, Effort effort, Urgency urgency,
                       const ProgramOptions& options) {
  // Streamed weights are not there to time with, and their copies take longer than any kernel.
  const bool streams = urgency == Urgency::urgent
                           ? !request.plan->streaming().transfers.empty()
                           : request.plan->environment().options.streams_weights;
  if (streams) effort = Effort::modelled;

  const std::shared_ptr<Order> order = find_or_add(request, scope, effort);
  if (urgency == Urgency::urgent) {
    build(*order, urgency, options);
    return !order->is_asked.exchange(true);
  }
  if (Clock::now() < order->put_off_until.load() || order->is_asked.exchange(true)) return false;
  background_.add([this, order, options] { build_in_background(*order, options); },
                  effort == Effort::timed);
  return true;
}

void Variants::build(Order& order, Urgency urgency, const ProgramOptions& options) {
  const std::scoped_lock lock(order.building);
  if (order.is_done) return;
  const DevicePlan& plan = *order.guard.plan;
  const ContextScope scope(*plan.environment().gpu);
  const RelaxedCapture relaxed;

  const Request request = [&] {
    const std::scoped_lock of_all(mutex_);
    return order.request;
  }();
  const Choosing choosing{plan, options_for(order.guard, options.specialization), options, urgency};
  Variant variant{.guard = order.guard, .effort = order.effort, .cache = options.cache};
  if (order.effort == Effort::timed) {
    const auto generic = [&] {
      improve(request, Scope::all, Effort::modelled, Urgency::urgent, options);
      return best(request, Scope::all)->tactics;
    };
    const auto checkpoint = [&] {
      if (urgency == Urgency::background) background_.checkpoint();
    };
    if (urgency == Urgency::urgent) plan.settle_weights(options);
    std::tie(variant.tactics, variant.choices) =
        timed_tactics(choosing, {request.sizes, generic, checkpoint, stopwatch_});
  } else {
    variant.tactics = modelled_tactics(choosing);
    if (urgency == Urgency::urgent) plan.settle_weights(options);  // While the kernels compile.
  }
  await_tactics(variant.tactics, options.progress);
  variant.guard.positive = open_extents(variant.tactics);
  const bool is_point = order.guard.scope == Scope::point;
  variant.launchers = std::make_shared<Launchers>(plan, variant.tactics, !is_point);
  if (urgency == Urgency::background && options.cuda_graphs && variant.guard.holds(request))
    variant.launchers->record(request.sizes, order.guard.sizes, choosing.jit());
  publish(order, std::move(variant));
}

void Variants::build_in_background(Order& order, ProgramOptions options) noexcept {
  try {
    options.progress = [this](const std::string&, int, int) { background_.checkpoint(); };
    build(order, Urgency::background, options);
  } catch (const Abandoned&) {
    order.put_off_until = Clock::now() + std::chrono::seconds(10);
    order.is_asked = false;
  } catch (const std::exception& error) {
    const std::scoped_lock lock(mutex_);
    warnings_.push_back(str("staying on slower kernels: {}", error.what()));
    ++generation_;
  }
}

void Variants::publish(Order& order, Variant variant) {
  std::vector<SharedVariant> replaced;  // Their kernels are unloaded once the lock is free.
  const std::scoped_lock lock(mutex_);
  order.variant = std::make_shared<const Variant>(std::move(variant));
  order.is_done = true;
  for (const auto& other : orders_) {
    if (other->effort < order.effort && is_same_kind(other->guard, order.guard))
      replaced.push_back(std::exchange(other->variant, nullptr));
  }
  ++generation_;
}

std::vector<std::string> Variants::take_warnings() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(warnings_, {});
}

}  // namespace tk::cuda
