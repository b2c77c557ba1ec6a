#pragma once

// How TMA reaches the operands of `kernels/hopper_matmul.cuh`.

#include "cuda/tactics/contraction.h"

namespace tk::cuda {

/// One spatial axis of a convolution's input.
struct WindowAxis {
  Dim size = 1, stride = 0;  ///< In memory.
  Dim results = 1;
  int64_t taps = 1, step = 1, dilation = 1, before = 0, after = 0;

  int64_t reach() const { return (taps - 1) * dilation; }
  /// Where taps share a tile, lines follow each other with their padding. That before the next one
  /// also serves as that after this one, but for this much.
  int64_t own_after() const { return std::max<int64_t>(after - std::min(before, reach()), 0); }
  Dim positions() const { return before + size + own_after(); }
};

/// Where a matrix of the batch lies on the two outer axes of a map.
struct Stacking {
  Dim size = 1;
  bool moves_within = false, moves_between = false;  ///< An operand that is broadcast does not.
};

/// The boxes are left to the schedule.
struct Feed {
  /// As in `kernels/hopper_feed.cuh`.
  enum class Columns : uint8_t { shuffled, in_order, transposed };

  TensorMap a, b;
  std::optional<Stacking> a_stacking, b_stacking;
  Columns columns = Columns::shuffled;
  int row_size = 0;      ///< The bytes of depth in one step.
  int64_t channels = 0;  ///< In one tap, or the whole depth if there is no window.
  std::vector<WindowAxis> axes;
  bool has_groups_apart = false;  ///< They lie along the last axis of `a`, and not along its first.

  int64_t taps() const {
    int64_t count = 1;
    for (const WindowAxis& axis : axes) count *= axis.taps;
    return count;
  }
  /// The taps that can share a tile of the input.
  int shifts() const {
    return !axes.empty() && axes[0].step == 1 ? static_cast<int>(axes[0].taps) : 1;
  }
};

/// None if TMA cannot reach an operand, or `wgmma` cannot multiply them.
std::optional<Feed> find_feed(const Contraction& problem);

}  // namespace tk::cuda
