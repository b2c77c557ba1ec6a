#include "passes/simplify/positions.h"

#include <algorithm>
#include <cstdlib>

#include "base/text.h"
#include "ir/derivation.h"
#include "ir/index_check.h"
#include "passes/patterns.h"

namespace tk {
namespace {

constexpr int kStepsPerQuery = 200;
constexpr int kMaxComplexity = 64;
constexpr int64_t kLongestUnrolledSum = 8;
/// Tensors wrap around and expressions do not. Sizes times coefficients this small never wrap.
constexpr int64_t kLargestCoefficient = int64_t{1} << 31;

bool is_small(int64_t value) { return value > -kLargestCoefficient && value < kLargestCoefficient; }

bool is_exact_in(const Dim& dim, DType dtype) {
  const auto small_term = [](const Term& term) { return is_small(term.coefficient); };
  if (complexity(dim) > kMaxComplexity || !is_small(dim.offset()) ||
      !std::all_of(dim.terms().begin(), dim.terms().end(), small_term)) {
    return false;
  }
  if (dtype == DType::i64 || dtype == DType::boolean) return true;
  const int bits = std::min(bit_width(dtype), 32) - (is_unsigned(dtype) ? 0 : 1);
  const int64_t limit = int64_t{1} << bits;
  return dim.range().low >= (is_unsigned(dtype) ? 0 : -limit) && dim.range().high < limit;
}

Dims before_reshape(const Shape& from, const Shape& to, const Dims& at) {
  Dims source(from.size());
  for (const AxisGroup& group : axis_groups(from, to)) {
    Dim position = 0;
    for (int64_t i = group.to_begin; i < group.to_end; ++i) position = position * to[i] + at[i];
    int64_t outermost = group.from_begin;
    while (outermost < group.from_end && from[outermost] == 1) ++outermost;
    for (int64_t i = group.from_end; i-- > outermost;) {
      source[i] = i == outermost ? position : position % from[i];
      position = position / from[i];
    }
  }
  return source;
}

/// The flat index of coordinates that are constants inside a constant shape.
std::optional<int64_t> flat_index(const Dims& at, const Shape& shape) {
  for (size_t i = 0; i < at.size(); ++i) {
    if (!at[i].is_constant() || at[i].value() < 0 || at[i].value() >= shape[i].value()) {
      return std::nullopt;
    }
  }
  return linear_position(at, shape).value();
}

std::optional<Dim> formula(Value x, const Dims& operands) {
  const Dim& a = operands.front();
  const Dim& b = operands.back();
  const bool logical = x.dtype() == DType::boolean;
  const bool natural = a.range().low >= 0 && b.range().low > 0;
  switch (x.op()) {
    case Op::neg: return -a;
    case Op::abs: return max(a, -a);
    case Op::add: return a + b;
    case Op::sub: return a - b;
    case Op::mul: return a * b;
    case Op::div: return natural ? std::optional(a / b) : std::nullopt;
    case Op::rem: return natural ? std::optional(a % b) : std::nullopt;
    case Op::min: return min(a, b);
    case Op::max: return max(a, b);
    case Op::equal: return equal(a, b);
    case Op::less: return less(a, b);
    case Op::less_equal: return less_equal(a, b);
    case Op::bit_not: return logical ? std::optional(1 - a) : std::nullopt;
    case Op::bit_and: return logical ? std::optional(a * b) : std::nullopt;
    case Op::bit_or: return logical ? std::optional(a + b - a * b) : std::nullopt;
    case Op::check_index:
      return always_passes(x.attributes(), a, b) ? std::optional(a) : std::nullopt;
    case Op::select: return select(a, operands[1], b);
    case Op::cast:
      if (!logical || (a.range().low >= 0 && a.range().high <= 1)) return a;
      return 1 - equal(a, 0);
    default: return std::nullopt;
  }
}

}  // namespace

Dim with_index(const Dim& dim, const Dim& index, const Dim& value) {
  if (index.is_constant()) return dim;
  return substitute(dim, [&](const Atom& atom) {
    const bool match = atom.kind == Atom::Kind::index && atom.name == index.atom()->name;
    return match ? std::optional(value) : std::nullopt;
  });
}

bool depends_on(const Dim& dim, const Dim& index) {
  bool found = false;
  if (index.is_constant()) return false;
  for_each_variable(dim, [&](const Atom& atom) {
    found = found || (atom.kind == Atom::Kind::index && atom.name == index.atom()->name);
  });
  return found;
}

Dim linear_position(const Dims& at, const Shape& shape) {
  Dim position = 0;
  for (size_t i = 0; i < at.size(); ++i) position = position * shape[i] + at[i];
  return position;
}

Dims Positions::indices(const Shape& shape) {
  Dims at;
  for (const Dim& size : shape) at.push_back(Dim::index(str("i{}", index_count_++), size));
  return at;
}

std::optional<Dim> Positions::element(Value x, const Dims& at) {
  steps_left_ = kStepsPerQuery;
  filled_ = x.shape();
  std::erase_if(filled_, [](const Dim& dim) {
    return !dim.symbol_id() || dim.range().low != 0 || dim.range().high == 0;
  });
  const std::optional<Dim> found = trace(x, at);
  return found ? std::optional(with_filled_from(*found, 0)) : std::nullopt;
}

Dim Positions::with_filled_from(const Dim& dim, int64_t low) const {
  if (filled_.empty() || dim.is_constant()) return dim;
  return substitute(dim, [&](const Atom& atom) -> std::optional<Dim> {
    const auto is_it = [&](const Dim& symbol) { return symbol.symbol_id() == atom.id; };
    if (atom.kind != Atom::Kind::symbol || std::none_of(filled_.begin(), filled_.end(), is_it)) {
      return std::nullopt;
    }
    return Dim::symbol(atom.id, atom.name, {low, atom.range.high});
  });
}

Shape Positions::shape_of(Value x) const {
  Shape shape = x.shape();
  for (Dim& dim : shape) dim = assumed(dim);
  return shape;
}

std::optional<Dim> Positions::trace(Value x, const Dims& at) {
  if (is_float(x.dtype()) || x.dtype() == DType::u64 || --steps_left_ < 0) return std::nullopt;
  const std::optional<Dim> found = of_node(x, at);
  return found && is_exact_in(*found, x.dtype()) ? found : std::nullopt;
}

std::optional<Dim> Positions::of_node(Value x, Dims at) {
  if (is_elementwise(x.op())) return of_elementwise(x, at);
  const Attributes& attributes = x.attributes();
  switch (x.op()) {
    case Op::constant: return of_constant(x, at);
    case Op::iota: return at[attributes.integer("axis")];
    case Op::dims: {
      const std::optional<int64_t> flat = flat_index(at, x.shape());
      return flat ? std::optional(assumed(attributes.dims("values")[*flat])) : std::nullopt;
    }
    case Op::reshape:
      return trace(x.input(0), before_reshape(shape_of(x.input(0)), shape_of(x), at));
    case Op::expand: return broadcast_element(x.input(0), x, at);
    case Op::transpose: {
      Dims source(at.size());
      for (size_t i = 0; i < at.size(); ++i) source[attributes.ints("order")[i]] = at[i];
      return trace(x.input(0), source);
    }
    case Op::slice:
      for (size_t i = 0; i < at.size(); ++i) {
        at[i] = assumed(attributes.dims("starts")[i]) + at[i] * attributes.ints("steps")[i];
      }
      return trace(x.input(0), at);
    case Op::concat: return of_concat(x, at);
    case Op::gather: return of_gather(x, at);
    case Op::reduce:
    case Op::scan: return attributes.kind() == Reduction::sum ? of_sum(x, at) : std::nullopt;
    default: return std::nullopt;
  }
}

/// Exporters fold ranges and triangles into constants, so their forms have to be found again.
std::optional<Positions::Table> Positions::fit(const Tensor& tensor) {
  const Ints& shape = tensor.shape();
  if (tensor.size() == 0 || !is_small(tensor.integer(0))) return std::nullopt;
  const auto holds = [&](const Table& table) {
    Ints at(shape.size());
    for (int64_t flat = 0; flat < tensor.size(); ++flat) {
      __int128 expected = table.offset;
      for (size_t i = 0; i < at.size(); ++i) expected += __int128{at[i]} * table.strides[i];
      if (table.rise != 0 && at.back() > at[at.size() - 2] + table.diagonal) expected += table.rise;
      if (tensor.integer(flat) != expected) return false;
      for (size_t i = at.size(); i-- > 0 && ++at[i] == shape[i];) at[i] = 0;
    }
    return true;
  };

  const Table level{tensor.integer(0), Ints(shape.size())};
  Table ramp = level;
  int64_t pitch = 1;
  for (size_t i = shape.size(); i-- > 0; pitch *= shape[i]) {
    if (shape[i] == 1) continue;
    if (!is_small(tensor.integer(pitch))) return std::nullopt;
    ramp.strides[i] = tensor.integer(pitch) - level.offset;
  }
  if (holds(ramp)) return ramp;

  for (int64_t column = 1; shape.size() >= 2 && column < shape.back(); ++column) {
    if (!is_small(tensor.integer(column))) break;
    const Table triangle{level.offset, level.strides, tensor.integer(column) - level.offset,
                         column - 1};
    if (triangle.rise != 0) return holds(triangle) ? std::optional(triangle) : std::nullopt;
  }
  return std::nullopt;
}

std::optional<Dim> Positions::of_constant(Value x, const Dims& at) {
  if (is_refittable(*x.constant())) return std::nullopt;
  if (const auto flat = flat_index(at, x.shape())) return x.constant()->integer(*flat);
  const auto [entry, is_new] = tables_.try_emplace(x.id());
  if (is_new) entry->second = fit(*x.constant());
  if (!entry->second) return std::nullopt;
  const Table& table = *entry->second;
  Dim value = table.offset;
  for (size_t i = 0; i < at.size(); ++i) value = value + at[i] * table.strides[i];
  if (table.rise == 0) return value;
  return value + table.rise * less(at[at.size() - 2] + table.diagonal, at.back());
}

std::optional<Dim> Positions::broadcast_element(Value input, Value reader, Dims at) {
  for (int axis = 0; axis < input.rank(); ++axis) {
    const Dim size = assumed(input.dim(axis));
    if (size == 1 || size != assumed(reader.dim(axis))) {
      at[axis] = select(equal(size, 1), 0, at[axis]);
    }
  }
  return trace(input, at);
}

std::optional<Dim> Positions::of_elementwise(Value x, const Dims& at) {
  Dims operands;
  for (const Value input : x.node().inputs) {
    const std::optional<Dim> operand = broadcast_element(input, x, at);
    if (!operand) return std::nullopt;
    operands.push_back(*operand);
  }
  return formula(x, operands);
}

std::optional<Dim> Positions::of_concat(Value x, Dims at) {
  const int64_t axis = x.attributes().integer("axis");
  const Values& parts = x.node().inputs;
  const Dim wanted = at[axis];
  for (const Value part : parts) {
    if (--steps_left_ < 0) return std::nullopt;
    if (provably_at_most(0, at[axis]) && provably_at_most(at[axis] + 1, assumed(part.dim(axis)))) {
      return trace(part, at);
    }
    at[axis] = at[axis] - assumed(part.dim(axis));
  }
  // One element in front of a sequence, as a difference needs, may continue the sequence's form.
  if (parts.size() != 2 || assumed(parts[0].dim(axis)) != 1) return std::nullopt;
  const Dim index = indices({assumed(x.dim(axis))})[0];
  at[axis] = 0;
  const std::optional<Dim> first = trace(parts[0], at);
  at[axis] = index - 1;
  const std::optional<Dim> rest = trace(parts[1], at);
  if (!first || !rest || with_index(*rest, index, 0) != *first) return std::nullopt;
  return with_index(*rest, index, wanted);
}

std::optional<Dim> Positions::of_gather(Value x, const Dims& at) {
  const Value data = x.input(0);
  const int64_t axis = x.attributes().integer("axis");
  const auto first = at.begin() + axis;
  const auto last = first + x.input(1).rank();
  const std::optional<Dim> index = trace(x.input(1), Dims(first, last));
  const bool inside =
      index && provably_at_most(0, *index) && provably_at_most(*index + 1, assumed(data.dim(axis)));
  Dims source(at.begin(), first);
  source.push_back(inside ? *index : indices({assumed(data.dim(axis))})[0]);
  source.insert(source.end(), last, at.end());
  // An index that is outside gives 0, so no index matters where all the data is 0.
  const std::optional<Dim> value = trace(data, source);
  return inside || (value && *value == 0) ? value : std::nullopt;
}

std::optional<Dim> Positions::of_sum(Value x, Dims at) {
  const Value terms = x.input(0);
  if (x.is(Op::scan)) {
    const Dim count = at.back() + 1;
    at.back() = indices({assumed(x.dim(-1))})[0];
    const std::optional<Dim> term = trace(terms, at);
    return term && !depends_on(*term, at.back()) ? std::optional(*term * count) : std::nullopt;
  }
  const Ints& axes = x.attributes().ints("axes");
  if (axes.size() != 1) return std::nullopt;
  const Dim& count = terms.dim(axes[0]);
  if (!count.is_constant() || count.value() > kLongestUnrolledSum) return std::nullopt;
  Dim sum = 0;
  for (int64_t i = 0; i < count.value(); ++i) {
    at[axes[0]] = i;
    const std::optional<Dim> term = trace(terms, at);
    if (!term) return std::nullopt;
    sum = sum + *term;
  }
  return sum;
}

}  // namespace tk
