#pragma once

#include "cuda/compile/device_plan.h"
#include "cuda/run/launcher.h"

namespace tk::cuda {

/// A plan at one set of sizes on memory and a stream of its own, where tactics can be tried without
/// touching anything of the caller's. The GPU's context must be current.
class TacticTimer {
 public:
  /// Float inputs are noise, and all others are ones. In the background it takes turns with the
  /// engine's runs, does not call the caller's allocator, and leaves most of the free memory alone.
  /// Fails with `Fault::out_of_memory`.
  TacticTimer(const DevicePlan& plan, const Bindings& sizes, Urgency urgency);
  TacticTimer(const TacticTimer&) = delete;
  TacticTimer& operator=(const TacticTimer&) = delete;
  ~TacticTimer();

  /// Whether the step's result has any elements at these sizes.
  bool has_results(size_t step) const;
  /// Whether runs are coming, and wait for its trials.
  bool is_in_the_way() const;

  /// Enqueues the tactics once.
  void run(const CompiledTactics& tactics);
  /// Runs one step's tactic over NaNs, and gives the buffers that the step writes, or pieces of
  /// those that are large.
  std::vector<Tensor> results(size_t step, const std::shared_ptr<const CompiledTactic>& tactic);
  /// The fewest milliseconds of `count` replays as one graph, since a host that is busy loading
  /// kernels may hold up most of them.
  float time(const CompiledTactics& tactics, int count);
  /// The median milliseconds of each list. They take turns and each is compared with the first in
  /// its own round, because the clock falls as the GPU reaches its power limit.
  std::vector<float> compare(const std::vector<CompiledTactics>& rivals);

 private:
  /// The milliseconds of each replay, round after round.
  std::vector<float> take_turns(const std::vector<CompiledTactics>& rivals, int count);
  Launcher bound(CompiledTactics tactics) const;
  size_t size_of(const Type& type) const;
  void* allocate(size_t size);
  Tensor host_tensor(const Type& type) const;
  Tensor sample(int buffer);

  const DevicePlan& plan_;
  const Environment& environment_;
  const Bindings& sizes_;
  const StreamAssignment one_stream_;
  std::shared_ptr<void> turns_;  ///< Held in the background.
  SharedStream stream_;
  std::vector<DeviceMemory> memory_;
  Placement placement_;
  void* kept_ = nullptr;             ///< Room for the concatenations that one step writes into.
  std::vector<const void*> caches_;  ///< The outputs that are inputs too.
};

/// Whether two results differ by no more than rounding can explain, judged on a sample. Elements
/// that are not finite in `expected` say nothing.
bool agree(const std::vector<Tensor>& expected, const std::vector<Tensor>& actual);

}  // namespace tk::cuda
