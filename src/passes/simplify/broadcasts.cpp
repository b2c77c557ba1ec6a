// An expand moves toward the outputs, so that the work it passes is done on the small tensor, until
// it meets a reader that broadcasts anyway and is dropped.

#include "ir/ops.h"
#include "passes/patterns.h"
#include "passes/simplify/rules.h"

namespace tk {
namespace {

/// reshape(expand(a)) = expand(reshape(a)), unless it mixes a repeated axis with a real one.
Value reshape_small(Value x, Value small) {
  const Value big = x.input(0);
  Shape shape = x.shape();
  for (const AxisGroup& group : axis_groups(big.shape(), shape)) {
    bool repeated = false;
    bool real = false;
    for (int64_t axis = group.from_begin; axis < group.from_end; ++axis) {
      repeated = repeated || small.dim(axis) != big.dim(axis);
      real = real || small.dim(axis) != 1;
    }
    if (repeated && real) return {};
    for (int64_t axis = group.to_begin; repeated && axis < group.to_end; ++axis) shape[axis] = 1;
  }
  return reshape(small, std::move(shape));
}

/// slice(expand(a)) = expand(slice(a))
Value slice_small(Value x, Value small) {
  Dims starts = x.attributes().dims("starts");
  Ints steps = x.attributes().ints("steps");
  Shape shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (small.dim(axis) != 1) continue;
    starts[axis] = 0;
    steps[axis] = 1;
    shape[axis] = 1;
  }
  return slice(small, std::move(starts), std::move(steps), std::move(shape));
}

bool keeps_last_axes(Value big, Value small, int count) {
  for (int axis = 1; axis <= count; ++axis) {
    if (big.dim(-axis) != small.dim(-axis)) return false;
  }
  return true;
}

/// The result of the node before its final expand, if it has an expanded input.
Value on_small_inputs(Value x) {
  const Values& inputs = x.node().inputs;
  Values small;
  for (const Value input : inputs) small.push_back(unexpanded(input));
  if (small == inputs) return {};
  if (is_elementwise(x.op())) return with_inputs(x, small);
  switch (x.op()) {
    case Op::expand: return small[0];
    case Op::reshape: return reshape_small(x, small[0]);
    case Op::slice: return slice_small(x, small[0]);
    case Op::transpose: return with_inputs(x, small);
    case Op::gather: {
      const int64_t axis = x.attributes().integer("axis");
      if (small[0].dim(axis) != inputs[0].dim(axis)) small[0] = inputs[0];
      break;
    }
    case Op::softmax:
    case Op::normalize:
    case Op::scan:
      if (!keeps_last_axes(inputs[0], small[0], 1)) return {};
      break;
    case Op::matmul:
      for (const size_t side : {0, 1}) {
        if (!keeps_last_axes(inputs[side], small[side], 2)) small[side] = inputs[side];
      }
      break;
    default: return {};
  }
  return small == inputs ? Value() : with_inputs(x, small);
}

}  // namespace

Value unexpanded(Value x) {
  if (!x.is(Op::expand)) return x;
  const Value source = x.input(0);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (source.dim(axis) != 1 && source.dim(axis) != x.dim(axis)) return x;
  }
  return source;
}

/// f(expand(a), b) = expand(f(a, b))
Value simplify_broadcasts(Value x) {
  const Value small = on_small_inputs(x);
  return small ? expand(small, x.shape()) : Value();
}

}  // namespace tk
