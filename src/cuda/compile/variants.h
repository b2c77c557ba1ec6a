#pragma once

// All the kernels of one module. `best` is the one place that picks those for a run, and `improve`
// the one place that makes more. `Strategy` says when.

#include <atomic>

#include "cuda/compile/variant.h"
#include "cuda/jit/background.h"

namespace tk::cuda {

using SharedVariant = std::shared_ptr<const Variant>;

/// Shared by a module's contexts, and safe to share between threads.
class Variants {
 public:
  explicit Variants(const Environment& environment) : background_(environment.options.threads) {}

  /// Of `current` and those that are ready, with a scope no narrower than `narrowest`. Null if none
  /// serves the request.
  SharedVariant best(const Request& request, Scope narrowest, SharedVariant current = {}) const;
  /// Changes whenever `best` may have a new answer. Takes no lock.
  uint64_t generation() const { return generation_; }

  /// Makes the variant for the request unless it is there: at once if that is urgent, and else in
  /// the background. False if it has been asked for before.
  bool improve(const Request& request, Scope scope, Effort effort, Urgency urgency,
               const ProgramOptions& options);

  /// What went wrong in the background, where the caller's logger is not called.
  std::vector<std::string> take_warnings();

 private:
  struct Order;

  std::shared_ptr<Order> find_or_add(const Request& request, Scope scope, Effort effort);
  void build(Order& order, Urgency urgency, const ProgramOptions& options);
  void build_in_background(Order& order, ProgramOptions options) noexcept;
  void publish(Order& order, Variant variant);

  mutable std::mutex mutex_;  ///< Never held while anything compiles.
  std::vector<std::shared_ptr<Order>> orders_;
  std::vector<std::string> warnings_;
  std::atomic<uint64_t> generation_ = 0;
  std::mutex stopwatch_;
  Background background_;  ///< Last, so that its jobs end before what they read does.
};

}  // namespace tk::cuda
