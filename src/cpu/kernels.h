#pragma once

// The CPU device's own kernels. Each may assume that the result has elements.

#include "cpu/schedule.h"
#include "eval/kernel.h"

namespace tk::cpu {

/// A step at known sizes. The addresses that its kernels get have the views' offsets added.
struct Problem {
  const Step& step;
  const Bindings& bindings;
  std::vector<Operand> inputs;
  Operand result;
  void* const* status = nullptr;  ///< Where the program keeps `Frame::status` during a run.

  const Node& node() const { return *step.group.nodes.front(); }
};

/// A way to compute a step.
struct Tactic {
  std::string name;
  host::Kernels kernels;
};

host::Kernel chain_kernel(const Problem& problem);
/// In float32 or int32. `a` and `result` have contiguous rows, and `b` may have any strides.
host::Kernel matmul_kernel(const Operand& a, const Operand& b, const Operand& result);
host::Kernel pool_kernel(const Problem& problem);
host::Kernel attention_kernel(const Problem& problem);

/// For a weighted group. Nothing where oneDNN is left out or has no fast code for the problem.
std::optional<Tactic> onednn_tactic(const Problem& problem);
/// For any weighted group.
Tactic unpacked_tactic(const Problem& problem);

inline const float* floats(const std::byte* data) { return reinterpret_cast<const float*>(data); }
inline float* floats(std::byte* data) { return reinterpret_cast<float*>(data); }

}  // namespace tk::cpu
