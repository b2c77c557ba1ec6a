#pragma once

#include <atomic>
#include <mutex>

#include "runtime/refit.h"

namespace tk {

struct Schedule;

/// All that can change in an engine: the values of its weights, and how many of them stay on the
/// device. Safe to share between threads, but no run may overlap a refit.
class EngineWeights {
 public:
  EngineWeights(const EngineFile& file, Device& device, Schedule& schedule);

  /// For a context to hold while it lives, so that the budget stays. If none was set, the first
  /// call puts all weights on the device.
  std::shared_ptr<void> lease();

  /// Whether it was loaded without its weights, and has not been refitted since.
  bool is_stripped() const { return is_stripped_; }
  /// Whether the caller has yet to say that runs may read them.
  bool are_deferred() const { return are_deferred_; }
  void set_deferred(bool deferred) { are_deferred_ = deferred; }
  /// Fails if they are stripped or deferred. Takes no lock.
  void expect_weights() const;
  /// Ordered in `stream`. A failure leaves the old weights in force.
  void refit(const GivenWeights& given, const RefitOptions& options, Stream stream, bool waits);
  /// With the present weights, if it has them.
  Bytes serialize() const;
  Bytes serialize(FileContents contents) const;

  /// A graph of this engine with the present weights in place of those that it was made with.
  std::shared_ptr<const Graph> refitted(std::shared_ptr<const Graph> graph) const;
  /// Whether a context can have further modules loaded. Streamed weights are then placed anew,
  /// which would take them from under any other context.
  bool can_add() const { return leases_ <= 1 || streaming(0).streamable == 0; }
  void place_added();

  /// As they would be under that budget.
  StreamingSizes streaming(size_t budget) const;
  /// No more than the streamable weights take, which is the default.
  size_t budget() const;
  /// Fails unless the engine was built for streaming and has no context.
  void set_budget(size_t bytes);
  /// What fits in the device's free memory beside a context with this arena, and some to spare.
  size_t automatic_budget(size_t arena_size) const;

 private:
  DeviceWeights& device() const;
  void expect_streaming() const;
  void place(size_t budget);

  const EngineFile& file_;
  Device& device_;
  Schedule& schedule_;
  std::atomic<bool> is_stripped_;
  std::atomic<bool> are_deferred_ = false;
  std::atomic<int> leases_ = 0;

  mutable std::mutex mutex_;
  std::optional<std::vector<Tensor>> refitted_;  ///< The derived constants, after a refit.
  size_t budget_ = SIZE_MAX;
  bool is_placed_;  ///< Whether the device has the weights where the budget says.
};

}  // namespace tk
