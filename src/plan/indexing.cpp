#include "plan/indexing.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace tk {
namespace {

int64_t subtractions(const Dim& dim) {
  return std::count_if(dim.terms().begin(), dim.terms().end(),
                       [](const Term& term) { return term.coefficient < 0; });
}

/// Undoes what `unflatten` did where the parts meet again: (x / c) * c + x % c is x. The quotient
/// must cancel. A difference of large terms would hide the range, and could overflow in a kernel.
Dim rejoin(const Dim& position) {
  for (const Term& term : position.terms()) {
    for (size_t i = 0; i < term.factors.size(); ++i) {
      const Atom& atom = *term.factors[i];
      if (atom.kind != Atom::Kind::mod) continue;
      Term scale = term;
      scale.factors.erase(scale.factors.begin() + static_cast<int64_t>(i));
      const Dim& x = atom.operands[0];
      const Dim& c = atom.operands[1];
      const Dim joined = position - to_dim(term) + to_dim(scale) * (x - x / c * c);
      if (complexity(joined) < complexity(position) &&
          subtractions(joined) <= subtractions(position - to_dim(term) + to_dim(scale) * x)) {
        return rejoin(joined);
      }
    }
  }
  return position;
}

Dims permuted(const Dims& dims, const Ints& order) {
  Dims result;
  for (const int64_t axis : order) result.push_back(dims[axis]);
  return result;
}

Dims unpermuted(const Dims& dims, const Ints& order) {
  Dims result(dims.size());
  for (size_t i = 0; i < dims.size(); ++i) result[order[i]] = dims[i];
  return result;
}

Dims part(const Dims& dims, size_t skip_front, size_t skip_back) {
  return {dims.begin() + static_cast<int64_t>(skip_front),
          dims.end() - static_cast<int64_t>(skip_back)};
}

/// The axes that both shapes begin and end with pass through untouched.
Index reshaped(const Index& index, const Shape& from, const Shape& to) {
  const size_t common = std::min(from.size(), to.size());
  size_t front = 0;
  size_t back = 0;
  while (front < common && from[front] == to[front]) ++front;
  while (front + back < common && from[from.size() - 1 - back] == to[to.size() - 1 - back]) ++back;
  Index result =
      unflatten(flatten(part(index, front, back), part(from, front, back)), part(to, front, back));
  result.insert(result.begin(), index.begin(), index.begin() + static_cast<int64_t>(front));
  result.insert(result.end(), index.end() - static_cast<int64_t>(back), index.end());
  return result;
}

/// The axes of `shape` by falling stride, judged by how far one step along each moves `position`.
AxisOrder by_stride(const Shape& shape, const std::function<Dim(const Index&)>& position) {
  const auto typical = [](const Dim& dim) {
    return substitute(dim,
                      [](const Atom& atom) {
                        return std::clamp<int64_t>(64, atom.range.low, atom.range.high);
                      })
        .value();
  };
  const Index origin(shape.size(), 0);
  const int64_t start = typical(position(origin));
  Ints strides;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Index step = origin;
    step[axis] = 1;
    const int64_t stride = shape[axis] == 1 ? 0 : std::abs(typical(position(step)) - start);
    strides.push_back(stride == 0 ? Range::kUnbounded : stride);
  }
  AxisOrder order = row_major(static_cast<int>(shape.size()));
  std::stable_sort(order.begin(), order.end(),
                   [&](int64_t a, int64_t b) { return strides[a] > strides[b]; });
  return order;
}

}  // namespace

AxisOrder row_major(int rank) {
  AxisOrder order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

AxisOrder channels_last(int rank) {
  AxisOrder order = row_major(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Dim flatten(const Index& index, const Shape& shape) {
  Dim position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    position = rejoin(position * shape[axis] + index[axis]);
  return position;
}

Index unflatten(const Dim& position, const Shape& shape) {
  const size_t outermost =
      std::find_if(shape.begin(), shape.end(), [](const Dim& dim) { return dim != 1; }) -
      shape.begin();
  Index index(shape.size(), 0);
  Dim rest = position;
  for (size_t axis = shape.size(); axis-- > outermost;) {
    index[axis] = axis == outermost ? rest : rest % shape[axis];
    rest = rest / shape[axis];
  }
  return index;
}

Dim flatten(const Index& index, const Shape& shape, const AxisOrder& order) {
  return flatten(permuted(index, order), permuted(shape, order));
}

Index unflatten(const Dim& position, const Shape& shape, const AxisOrder& order) {
  return unpermuted(unflatten(position, permuted(shape, order)), order);
}

Index variables(const Shape& shape) {
  Index index;
  for (const Dim& size : shape) index.push_back(Dim::index(str("i{}", index.size()), size));
  return index;
}

std::optional<Affine> as_affine(const Dim& position, const Dims& variables) {
  const auto at_unit = [&](const Atom* unit) {
    return substitute(position, [&](const Atom& atom) -> std::optional<Dim> {
      if (atom.kind != Atom::Kind::index) return std::nullopt;
      return unit != nullptr && unit->name == atom.name ? 1 : 0;
    });
  };
  Affine affine{at_unit(nullptr), {}};
  Dim rebuilt = affine.offset;
  for (const Dim& variable : variables) {
    affine.strides.push_back(at_unit(variable.atom()) - affine.offset);
    rebuilt = rebuilt + affine.strides.back() * variable;
  }
  if (rebuilt != position) return std::nullopt;
  return affine;
}

Dims Indexer::sizes(const Dims& dims) const {
  Dims result;
  for (const Dim& dim : dims) result.push_back(size(dim));
  return result;
}

Index Indexer::broadcast(Value value, const Shape& to, const Index& index) const {
  Index result = index;
  for (size_t axis = 0; axis < index.size(); ++axis) {
    const Dim from = size(value.shape()[axis]);
    if (from == 1 || from != size(to[axis])) result[axis] = select(equal(from, 1), 0, index[axis]);
  }
  return result;
}

Index Indexer::source(const Node& node, size_t position, const Index& index) const {
  const Value input = node.inputs[position];
  switch (node.op) {
    case Op::reshape: return reshaped(index, shape(node.result()), shape(input));
    case Op::transpose: return unpermuted(index, node.attributes.ints("order"));
    case Op::slice: {
      Index result = sizes(node.attributes.dims("starts"));
      const Ints& steps = node.attributes.ints("steps");
      for (size_t axis = 0; axis < index.size(); ++axis) {
        if (size(node.types[0].shape[axis]) != 1)
          result[axis] = result[axis] + index[axis] * steps[axis];
      }
      return result;
    }
    default: return broadcast(input, node.types[0].shape, index);
  }
}

Index Indexer::destination(const Node& node, const Index& index) const {
  if (node.op == Op::transpose) return permuted(index, node.attributes.ints("order"));
  if (node.op == Op::reshape) return reshaped(index, shape(node.inputs[0]), shape(node.result()));
  KILN_ASSERT(node.op == Op::slice);
  Index result = sizes(node.attributes.dims("starts"));
  const Ints& steps = node.attributes.ints("steps");
  for (size_t axis = 0; axis < index.size(); ++axis)
    result[axis] = index[axis] / steps[axis] - result[axis] / steps[axis];
  return result;
}

Dims Indexer::bounds(const Node& slice, const Index& index) const {
  const Dims starts = sizes(slice.attributes.dims("starts"));
  const Index place = destination(slice, index);
  Dims conditions;
  for (size_t axis = 0; axis < index.size(); ++axis) {
    const Dim length = size(slice.types[0].shape[axis]);
    const int64_t step = slice.attributes.ints("steps")[axis];
    if (step > 1) conditions.push_back(equal(index[axis] % step, starts[axis] % step));
    if (starts[axis] != 0) conditions.push_back(less_equal(0, place[axis]));
    if (starts[axis] + length * step != size(slice.inputs[0].shape()[axis]))
      conditions.push_back(less(place[axis], length));
  }
  return conditions;
}

AxisOrder Indexer::order_after(const Node& view, const AxisOrder& order) const {
  if (!is_rearrangement(view.op)) return order;
  const Shape input = shape(view.inputs[0]);
  return by_stride(shape(view.result()), [&](const Index& index) {
    return flatten(source(view, 0, index), input, order);
  });
}

AxisOrder Indexer::order_before(const Node& rearrangement, const AxisOrder& order) const {
  const Shape result = shape(rearrangement.result());
  return by_stride(shape(rearrangement.inputs[0]), [&](const Index& index) {
    return flatten(destination(rearrangement, index), result, order);
  });
}

}  // namespace tk
