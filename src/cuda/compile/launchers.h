#pragma once

#include <map>

#include "cuda/compile/device_plan.h"
#include "cuda/run/launcher.h"

namespace tk::cuda {

/// The launchers of one variant, and with them its CUDA graphs, which take several runs' time to
/// make. Safe to share between threads. The GPU's context must be current.
class Launchers : public std::enable_shared_from_this<Launchers> {
 public:
  Launchers(const DevicePlan& plan, CompiledTactics tactics, bool sizes_vary)
      : plan_(plan), tactics_(std::move(tactics)), patching_{sizes_vary} {}

  /// Comes before any is lent. Leaves one ready for the first run, with the kernels that `sizes`
  /// call for and grids that suffice for `largest`.
  void record(const Bindings& sizes, const Bindings& largest, const JitOptions& jit);

  /// The programs of one context share one. A context is known by its launch options; without any,
  /// the launcher is the caller's alone.
  std::shared_ptr<Launcher> lend(const LaunchOptions* context);

 private:
  std::unique_ptr<Launcher> make() const;

  const DevicePlan& plan_;
  CompiledTactics tactics_;
  Patching patching_;

  std::mutex mutex_;
  std::map<const LaunchOptions*, std::weak_ptr<Launcher>> lent_;
  /// The one that was recorded, or that came back last. Its runs may not have ended, so only the
  /// same context gets it again.
  std::unique_ptr<Launcher> spare_;
  const LaunchOptions* spare_of_ = nullptr;
};

}  // namespace tk::cuda
