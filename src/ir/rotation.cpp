#include "ir/rotation.h"

#include "ir/ops.h"

namespace tk {
namespace {

/// The value whose first or second half `part` is, or none.
Value whole_of(Value part, int64_t half) {
  if (!part.is(Op::slice) || part.rank() == 0 || !part.dim(-1).is_constant()) return {};
  Shape shape = part.shape();
  Dims starts(part.rank());
  starts.back() = half * shape.back();
  shape.back() = 2 * shape.back();
  const bool is_half = shape == part.input(0).shape() &&
                       starts == part.attributes().dims("starts") &&
                       part.attributes().ints("steps") == Ints(part.rank(), 1);
  return is_half ? part.input(0) : Value();
}

bool joins_two(Value x) {
  return x.is(Op::concat) && x.node().inputs.size() == 2 &&
         x.attributes().integer("axis") == x.rank() - 1;
}

/// What `product` multiplies by a value that `is_wanted`, or none.
template <class Predicate>
Value other_factor(Value product, const Predicate& is_wanted) {
  for (int side = 0; side < 2 && product.is(Op::mul); ++side) {
    if (is_wanted(product.input(side))) return product.input(1 - side);
  }
  return {};
}

/// x * cos + concat(-b, a) * sin
Rotation as_sum(Value straight, Value crossed) {
  Value x;
  const Value sin = other_factor(crossed, [&](Value turned) {
    if (!joins_two(turned) || !turned.input(0).is(Op::neg)) return false;
    x = whole_of(turned.input(1), 0);
    return x && x == whole_of(turned.input(0).input(0), 1);
  });
  return {x, other_factor(straight, [&](Value factor) { return factor == x; }), sin};
}

/// concat(a * cos - b * sin, a * sin + b * cos)
Rotation as_halves(Value first, Value second) {
  if (!first.is(Op::sub) || !second.is(Op::add)) return {};
  Value x;
  const auto factor_of = [&](Value product, int64_t half) {
    return other_factor(product, [&](Value part) {
      const Value whole = whole_of(part, half);
      if (!x) x = whole;
      return whole && whole == x;
    });
  };
  const Value cos = factor_of(first.input(0), 0);
  const Value sin = factor_of(first.input(1), 1);
  for (const int side : {0, 1}) {
    if (factor_of(second.input(side), 0) == sin && factor_of(second.input(1 - side), 1) == cos)
      return {x, cos, sin};
  }
  return {};
}

}  // namespace

std::optional<Rotation> as_rotation(Value y) {
  Rotation found;
  if (joins_two(y)) found = as_halves(y.input(0), y.input(1));
  for (int side = 0; side < 2 && y.is(Op::add) && !found.sin; ++side)
    found = as_sum(y.input(side), y.input(1 - side));
  if (!found.cos || !found.sin || found.x.shape() != y.shape()) return std::nullopt;
  const Dim length = y.is(Op::add) ? y.dim(-1) : y.dim(-1) / 2;
  return found.cos.dim(-1) == length && found.sin.dim(-1) == length ? std::optional(found)
                                                                    : std::nullopt;
}

Value swap_neighbours(Value x) {
  Tensor places(DType::i32, {x.dim(-1).value()});
  for (int64_t i = 0; i < places.size(); ++i) places.set_integer(i, i ^ 1);
  return gather(x, constant(x.graph(), places), -1);
}

bool swaps_neighbours(const Node& node) {
  if (node.op != Op::gather) return false;
  const Value x = node.inputs[0];
  const Tensor* places = node.inputs[1].constant();
  if (places == nullptr || places->derivation() || node.inputs[1].rank() != 1 ||
      node.attributes.integer("axis") != x.rank() - 1 || x.dim(-1) != places->size())
    return false;
  for (int64_t i = 0; i < places->size(); ++i) {
    if (places->integer(i) != (i ^ 1)) return false;
  }
  return true;
}

}  // namespace tk
