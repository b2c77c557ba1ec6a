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
host::Kernel copy_kernel(const Operand& from, const Operand& to);
/// Writes a dense tile of four-byte elements with these strides.
void store_tile(const std::byte* tile, int64_t height, int64_t width, std::byte* to, int64_t down,
                int64_t across);

/// For an iota whose other axes have size 1.
host::Kernel iota_kernel(const Problem& problem);
/// Throws what is wrong, and writes nothing.
host::Kernel check_kernel(const Problem& problem);
/// For one gather, or for two by lists along different axes.
host::Kernel gather_kernel(const Problem& problem);
host::Kernel gather_elements_kernel(const Problem& problem);
host::Kernel cut_kernel(const Problem& problem);
bool has_scatter_kernel(DType type, Reduction kind);
host::Kernels scatter_kernels(const Problem& problem);

/// In float32, int32 or int64.
host::Kernel scan_kernel(const Problem& problem);
/// For `sort` and `arg_reduce`. Operands are dense and row-major, unless rows have at most
/// `kShortRow` elements, or at most `kFewSelected` are wanted and the first of equals wins. Nothing
/// where the plain kernel is as good.
std::optional<Tactic> sort_tactic(const Problem& problem);

/// For a weighted group. Nothing where oneDNN is left out or has no fast code for the problem.
std::optional<Tactic> onednn_tactic(const Problem& problem);
/// For a convolution whose operands are known to be 8-bit integers. Nothing for other weighted
/// groups.
std::optional<Tactic> integer_conv_tactic(const Problem& problem);
/// The core of that: int32 sums from uint8 of shape `padded`, with no bias. Nothing unless it is
/// exact for weights whose magnitude is at most `largest`.
std::optional<Tactic> onednn_integer_tactic(const Problem& problem, const Ints& padded,
                                            int largest);
/// Whether a weighted group is a convolution with one filter for each channel.
bool is_depthwise(const Problem& problem);
host::Kernel depthwise_kernel(const Problem& problem);
/// Adds the bias of a weighted group to its result.
host::Kernel bias_kernel(const Problem& problem);
/// For any weighted group.
Tactic unpacked_tactic(const Problem& problem);
/// For a packed group.
Tactic packed_tactic(const Problem& problem);

constexpr int64_t kOutside = -1;
/// Counts a negative index from the end. Gives `kOutside` if it names no element.
inline int64_t resolve_index(int64_t index, int64_t size) {
  const auto is_inside = [size](int64_t i) {
    return static_cast<uint64_t>(i) < static_cast<uint64_t>(size);
  };
  if (is_inside(index)) [[likely]]
    return index;
  return index < 0 && is_inside(index + size) ? index + size : kOutside;
}

template <class T>
const T* elements(const std::byte* data) {
  return reinterpret_cast<const T*>(data);
}
template <class T>
T* elements(std::byte* data) {
  return reinterpret_cast<T*>(data);
}
inline const float* floats(const std::byte* data) { return reinterpret_cast<const float*>(data); }
inline float* floats(std::byte* data) { return reinterpret_cast<float*>(data); }

}  // namespace tk::cpu
