#pragma once

#include <algorithm>

#include "cpu/kernels.h"
#include "eval/loops.h"

namespace tk::cpu {

/// The rows of a step that works along its last axis, in blocks that lie side by side, so that each
/// row can take one lane of a vector.
class Lanes {
 public:
  /// Where the first row of a block starts, and how many rows it has.
  struct Block {
    int64_t from;
    int64_t to;
    int64_t count;
  };

  Lanes(const Problem& problem, int64_t most) : most_(most) {
    const Operand& x = problem.inputs[0];
    Ints others = problem.step.order;
    std::erase(others, std::ssize(x.shape) - 1);
    outer_ = host::Loops(x.shape, {x.strides, problem.result.strides}, others);
    across_ = outer_.pop();
  }

  int64_t blocks() const { return outer_.count() * host::blocks_of(most_, across_.size); }
  int64_t width() const { return std::min(most_, across_.size); }
  /// From one row of a block to the next, in the input and in the result.
  int64_t from_stride() const { return across_.strides[0]; }
  int64_t to_stride() const { return across_.strides[1]; }

  Block operator[](int64_t index) const {
    const int64_t across = host::blocks_of(most_, across_.size);
    const int64_t first = index % across * most_;
    return {outer_.offset(0, index / across) + first * from_stride(),
            outer_.offset(1, index / across) + first * to_stride(),
            std::min(most_, across_.size - first)};
  }

 private:
  int64_t most_;
  host::Loops outer_;
  host::Loops::Axis across_;
};

}  // namespace tk::cpu
