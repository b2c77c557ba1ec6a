#include "cpu/view.h"

#include <algorithm>

#include "eval/loops.h"

namespace tk::cpu {

View View::dense(int buffer, const Type& type, const Ints& order) {
  View view{buffer, type, 0, Dims(order.size()), Ints(order.size())};
  Dim stride = 1;
  for (size_t depth = order.size(); depth-- > 0;) {
    view.strides[order[depth]] = stride;
    view.depths[order[depth]] = static_cast<int64_t>(depth);
    if (depth > 0) stride = stride * type.shape[order[depth]];
  }
  return view;
}

Ints View::order() const {
  Ints axes = host::all_axes(depths.size());
  std::sort(axes.begin(), axes.end(), [&](int64_t a, int64_t b) {
    return std::pair(depths[a], a) < std::pair(depths[b], b);
  });
  return axes;
}

bool View::is_dense(const Ints& order) const {
  const View expected = dense(buffer, type, order);
  return std::all_of(order.begin(), order.end(), [&](int64_t axis) {
    return type.shape[axis] == 1 || strides[axis] == expected.strides[axis];
  });
}

bool View::is_contiguous(size_t axis) const { return type.shape[axis] == 1 || strides[axis] == 1; }

bool View::repeats() const {
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (strides[axis] == 0 && type.shape[axis] != 1) return true;
  }
  return false;
}

View View::transposed(const Ints& order) const {
  View view = *this;
  for (size_t axis = 0; axis < order.size(); ++axis) {
    view.type.shape[axis] = type.shape[order[axis]];
    view.strides[axis] = strides[order[axis]];
    view.depths[axis] = depths[order[axis]];
  }
  return view;
}

View View::expanded(const Shape& shape) const {
  View view{buffer, {type.dtype, shape}, offset, strides, depths, false};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Dim& size = type.shape[axis];
    if (size != shape[axis]) view.strides[axis] = select(equal(size, 1), 0, strides[axis]);
  }
  return view;
}

View View::sliced(const Dims& starts, const Ints& steps, const Shape& shape) const {
  View view{buffer, {type.dtype, shape}, offset, strides, depths, false};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    view.offset = view.offset + starts[axis] * strides[axis];
    view.strides[axis] = strides[axis] * steps[axis];
  }
  return view;
}

// The old axes fall into runs that memory crosses evenly, and the new axes must split each run.
std::optional<View> View::reshaped(const Shape& shape) const {
  struct Run {
    Dim size;
    Dim stride;
    int64_t depth;
  };
  std::vector<Run> runs;  // The innermost first.
  for (size_t axis = strides.size(); axis-- > 0;) {
    const Dim& size = type.shape[axis];
    if (size == 1) continue;
    if (!runs.empty() && strides[axis] == runs.back().stride * runs.back().size) {
      runs.back().size = runs.back().size * size;
    } else {
      runs.push_back({size, strides[axis], depths[axis]});
    }
  }
  if (runs.empty()) runs.push_back({1, 1, 0});

  View view{buffer, {type.dtype, shape}, offset, Dims(shape.size()), Ints(shape.size()), whole};
  auto run = runs.begin();
  Dim covered = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    view.strides[axis] = run->stride * covered;
    view.depths[axis] = run->depth;
    covered = covered * shape[axis];
    if (run + 1 != runs.end() && covered == run->size) {
      ++run;
      covered = 1;
    }
  }
  // The outermost run needs no proof, because the two shapes have as many elements.
  if (run + 1 != runs.end()) return std::nullopt;
  return view;
}

Operand View::at(const Bindings& bindings) const {
  Operand operand{type.dtype, bindings.evaluate(type.shape), Ints(strides.size())};
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (operand.shape[axis] > 1) operand.strides[axis] = bindings.evaluate(strides[axis]);
  }
  return operand;
}

Ints channels_last(size_t rank) {
  Ints order = host::all_axes(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

}  // namespace tk::cpu
