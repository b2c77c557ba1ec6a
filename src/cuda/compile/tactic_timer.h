#pragma once

#include "cuda/compile/module.h"

namespace tk::cuda {

/// A module at one set of sizes on memory and a stream of its own, where tactics can be tried
/// without touching anything of the caller's. The GPU's context must be current.
class TacticTimer {
 public:
  /// Float inputs are noise, and all others are ones.
  TacticTimer(const CudaModule& module, const Bindings& bindings);

  /// Enqueues the tactics once.
  void run(const CompiledTactics& tactics);
  /// Runs one step's tactic over NaNs, and gives the buffers that the step writes.
  std::vector<Tensor> results(size_t step, const std::shared_ptr<const CompiledTactic>& tactic);
  /// The median milliseconds of `count` replays of each list of tactics as one graph. The lists
  /// take turns and each is compared with the first in its own round, because the clock falls as
  /// the GPU reaches its power limit.
  std::vector<float> time(const std::vector<CompiledTactics>& rivals, int count);

 private:
  Executable bound(const CompiledTactics& tactics) const;
  void* allocate(size_t size);
  Tensor host_tensor(const Type& type) const;

  const CudaModule& module_;
  const Bindings& bindings_;
  SharedStream stream_;
  std::vector<DeviceMemory> memory_;
  Placement placement_;
};

/// Whether two results differ by no more than rounding can explain, judged on a sample. Elements
/// that are not finite in `expected` say nothing.
bool agree(const std::vector<Tensor>& expected, const std::vector<Tensor>& actual);

}  // namespace tk::cuda
