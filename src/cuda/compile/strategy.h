#pragma once

#include "cuda/compile/variants.h"

namespace tk::cuda {

/// When a module's variants are asked for, under each `Specialization`. Safe to share between
/// threads.
class Strategy {
 public:
  /// `plans` are all that the module has.
  Strategy(Variants& variants, const std::deque<DevicePlan>& plans)
      : variants_(variants), plans_(plans) {}

  /// What a program knows of its own use.
  struct Use {
    const Request& request;
    const Variant* current;  ///< May be null, or no longer serve the request.
    int64_t runs;            ///< With the one to come.
    bool is_captured;
  };

  /// Whether `advance` may have anything to do, if only the number of runs has changed since the
  /// last call. Takes no lock.
  static bool is_due(const Use& use, Specialization specialization);
  /// Comes before a run. Afterwards some variant serves the request.
  void advance(const Use& use, const ProgramOptions& options);

 private:
  void plan_ahead(const Use& use, const ProgramOptions& options);
  void plan_classes(const Use& use, const ProgramOptions& options);

  Variants& variants_;
  const std::deque<DevicePlan>& plans_;
  std::atomic<bool> has_generic_plans_ = false;
  std::atomic<int> modelled_points_ = 0;
  std::atomic<int> timed_points_ = 0;
  std::atomic<int> timed_classes_ = 0;

  std::mutex mutex_;
  std::optional<Bindings> only_sizes_;  ///< While no others have come.
  std::vector<std::pair<Bindings, int>> class_visits_, fine_class_visits_;
};

}  // namespace tk::cuda
