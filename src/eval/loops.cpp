#include "eval/loops.h"

#include <numeric>

namespace tk::host {

Ints dense_strides(const Ints& shape) {
  Ints strides(shape.size());
  int64_t stride = 1;
  for (size_t i = shape.size(); i-- > 0; stride *= shape[i]) {
    strides[i] = shape[i] == 1 ? 0 : stride;
  }
  return strides;
}

Ints all_axes(size_t rank) {
  Ints axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Loops::Loops(const Ints& shape, const std::vector<Ints>& strides, const Ints& order)
    : operands(strides.size()) {
  for (const int64_t position : order) {
    Axis axis{shape[position], Ints(operands)};
    if (axis.size == 1) continue;
    bool joins = !axes.empty();
    for (size_t i = 0; i < operands; ++i) {
      axis.strides[i] = strides[i][position];
      joins = joins && axes.back().strides[i] == axis.strides[i] * axis.size;
    }
    if (joins) axis.size *= pop().size;
    axes.push_back(std::move(axis));
  }
}

Loops::Loops(const Ints& shape, const std::vector<Ints>& strides)
    : Loops(shape, strides, all_axes(shape.size())) {}

Loops::Axis Loops::pop() {
  if (axes.empty()) return {1, Ints(operands)};
  Axis axis = std::move(axes.back());
  axes.pop_back();
  return axis;
}

int64_t Loops::count() const {
  int64_t count = 1;
  for (const Axis& axis : axes) count *= axis.size;
  return count;
}

}  // namespace tk::host
