#include "network/shape_arithmetic.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "eval/eval.h"
#include "ir/derivation.h"
#include "ir/ops.h"

namespace tk {
namespace {

constexpr int64_t kMaxFolded = 512;
constexpr int64_t kMaxSymbolic = 128;
constexpr int kMaxResolveDepth = 24;
/// Well below what a `Dim` can hold, since the next node and the passes build on it.
constexpr int kMaxComplexity = 100;
/// Sizes times a multiple of 1 / this are exact in float32.
constexpr int64_t kMaxDenominator = 256;

bool has_at_most(Value value, int64_t limit) {
  int64_t size = 1;
  for (const Dim& dim : value.shape()) {
    if (!dim.is_constant() || dim.value() > limit) return false;
    size = std::min(size * dim.value(), limit + 1);
  }
  return size <= limit;
}

int longest(const Dims& dims) {
  int most = 0;
  for (const Dim& dim : dims) most = std::max(most, complexity(dim));
  return most;
}

/// Of the element count, which is the longest expression that a shape leads to, without forming it.
double count_complexity(const Shape& shape) {
  double parts = 0;
  double terms = 1;
  for (const Dim& size : shape) {
    const auto own_terms = static_cast<double>(size.terms().size() + (size.offset() != 0 ? 1 : 0));
    parts = parts * own_terms + terms * complexity(size);
    terms *= own_terms;
  }
  return parts;
}

Ints sizes_of(Value value) { return constant_shape(value.shape()).value(); }

bool is_wide_integer(DType dtype) { return dtype == DType::i64 || dtype == DType::i32; }
bool is_wide_float(DType dtype) { return dtype == DType::f32 || dtype == DType::f64; }
bool is_traced(DType dtype) {
  return is_wide_integer(dtype) || is_wide_float(dtype) || dtype == DType::boolean;
}

Fractions whole(const Dims& dims) {
  Fractions elements;
  for (const Dim& dim : dims) elements.push_back({dim});
  return elements;
}

std::optional<Fractions> fractions_of(const Tensor& tensor) {
  Fractions elements;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (!is_float(tensor.dtype())) {
      elements.push_back({tensor.integer(i)});
      continue;
    }
    int64_t denominator = 1;
    double scaled = tensor.real(i);
    for (; scaled != std::floor(scaled) && denominator <= kMaxDenominator; scaled *= 2) {
      denominator *= 2;
    }
    if (denominator > kMaxDenominator || std::abs(scaled) > 1 << 24) return std::nullopt;
    elements.push_back({static_cast<int64_t>(scaled), denominator});
  }
  return elements;
}

Dim magnitude(const Dim& a) { return max(a, -a); }

/// Rounds toward zero, where `Dim` rounds down.
Dim truncating_div(const Dim& a, const Dim& b) {
  if (b.range().low >= 0) return (a + less(a, 0) * (b - 1)) / b;
  return (1 - 2 * less(a, 0)) * (1 - 2 * less(b, 0)) * (magnitude(a) / magnitude(b));
}

std::optional<Dim> apply_to_integers(Op op, bool is_logical, const Dims& x) {
  switch (op) {
    case Op::neg: return -x[0];
    case Op::abs: return magnitude(x[0]);
    case Op::add: return x[0] + x[1];
    case Op::sub: return x[0] - x[1];
    case Op::mul: return x[0] * x[1];
    case Op::div: return truncating_div(x[0], x[1]);
    case Op::rem:
      if (x[0].range().low >= 0 && x[1].range().low >= 0) return x[0] % x[1];
      return (x[0] - x[1] * truncating_div(x[0], x[1])) * (1 - equal(x[1], 0));
    case Op::min: return min(x[0], x[1]);
    case Op::max: return max(x[0], x[1]);
    case Op::equal: return equal(x[0], x[1]);
    case Op::less: return less(x[0], x[1]);
    case Op::less_equal: return less_equal(x[0], x[1]);
    case Op::select: return select(x[0], x[1], x[2]);
    default: break;
  }
  if (!is_logical) return std::nullopt;
  switch (op) {
    case Op::bit_not: return 1 - x[0];
    case Op::bit_and: return min(x[0], x[1]);
    case Op::bit_or: return max(x[0], x[1]);
    case Op::bit_xor: return 1 - equal(x[0], x[1]);
    default: return std::nullopt;
  }
}

bool is_exact_in_float(const Fraction& x) {
  return x.denominator <= kMaxDenominator &&
         std::has_single_bit(static_cast<uint64_t>(x.denominator));
}

/// A quotient that a float would round, such as a third, can only be rounded to a whole number.
std::optional<Fraction> apply_to_reals(Op op, const Fractions& x) {
  const auto& [a, a_under] = x[0];
  if (op == Op::floor) return Fraction{a / a_under};
  if (op == Op::ceil) return Fraction{ceil_div(a, a_under)};
  if (op == Op::neg) return Fraction{-a, a_under};
  if (x.size() != 2 || !is_exact_in_float(x[0]) || !is_exact_in_float(x[1])) return std::nullopt;
  const auto& [b, b_under] = x[1];
  if (op == Op::mul) return Fraction{a * b, a_under * b_under};
  if (op == Op::div) {
    if (!b.is_constant() || b.value() <= 0 || b.value() > 1 << 24) return std::nullopt;
    return Fraction{a * b_under, a_under * b.value()};
  }
  if (op == Op::rem) return std::nullopt;
  const int64_t under = std::max(a_under, b_under);
  const auto result = apply_to_integers(op, false, {a * (under / a_under), b * (under / b_under)});
  if (!result) return std::nullopt;
  return Fraction{*result, is_comparison(op) ? 1 : under};
}

std::optional<Fraction> convert(const Fraction& x, DType to) {
  if (is_float(to)) return x;
  if (to == DType::boolean) return Fraction{1 - equal(x.numerator, 0)};
  return Fraction{truncating_div(x.numerator, x.denominator)};
}

std::optional<Fraction> trace_element(const Node& node, const Fractions& x) {
  const DType from = node.inputs.back().dtype();
  if (node.op == Op::cast) return convert(x[0], node.types[0].dtype);
  if (is_float(from)) return apply_to_reals(node.op, x);
  Dims operands;
  for (const Fraction& operand : x) operands.push_back(operand.numerator);
  const auto result = apply_to_integers(node.op, from == DType::boolean, operands);
  return result ? std::optional(Fraction{*result}) : std::nullopt;
}

/// The element of an input that broadcasts to element `position` of a result.
int64_t broadcast_source(int64_t position, const Ints& result, const Ints& input) {
  int64_t source = 0;
  int64_t stride = 1;
  for (size_t axis = result.size(); axis-- > 0; position /= result[axis]) {
    source += position % result[axis] % input[axis] * stride;
    stride *= input[axis];
  }
  return source;
}

std::optional<Fractions> trace_elementwise(const Node& node, const std::vector<Fractions>& inputs) {
  const Ints shape = sizes_of(node.result());
  Fractions elements;
  for (int64_t position = 0; position < element_count(shape); ++position) {
    Fractions operands;
    for (size_t i = 0; i < inputs.size(); ++i) {
      operands.push_back(inputs[i][broadcast_source(position, shape, sizes_of(node.inputs[i]))]);
    }
    const std::optional<Fraction> element = trace_element(node, operands);
    if (!element) return std::nullopt;
    // Sizes are taken to fit in an int32, but a constant that wraps is left to the device.
    const Dim& value = element->numerator;
    if (node.types[0].dtype == DType::i32 && value.is_constant() &&
        value.value() != static_cast<int32_t>(value.value())) {
      return std::nullopt;
    }
    elements.push_back(*element);
  }
  return elements;
}

/// Moves the elements' numbers with the real kernel, and looks them up again.
std::optional<Fractions> trace_movement(const Node& node, const std::vector<Fractions>& inputs) {
  if (node.op == Op::reshape) return inputs[0];
  if (node.op == Op::slice && !constant_shape(node.attributes.dims("starts"))) return std::nullopt;
  Fractions pool = {{0}};  // A gather gives zero for an index that is outside.
  Graph scratch;
  Values operands;
  std::vector<Tensor> tensors;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Ints numbers;
    for (const Fraction& element : inputs[i]) {
      const bool is_index = node.op == Op::gather && i == 1;
      if (is_index && !element.numerator.is_constant()) return std::nullopt;
      numbers.push_back(is_index ? element.numerator.value() : std::ssize(pool));
      pool.push_back(element);
    }
    tensors.push_back(Tensor::of_integers(DType::i64, sizes_of(node.inputs[i]), numbers));
    operands.push_back(constant(scratch, tensors.back()));
  }
  const Tensor moved = evaluate(scratch.add(node.op, operands, node.attributes), tensors);
  Fractions elements;
  for (int64_t i = 0; i < moved.size(); ++i) elements.push_back(pool.at(moved.integer(i)));
  return elements;
}

std::optional<Fractions> trace_reduction(const Node& node, const Fractions& input) {
  const Reduction kind = node.attributes.kind();
  if (is_float(node.types[0].dtype) || kind == Reduction::mean || input.empty() ||
      product(node.types[0].shape) != 1) {
    return std::nullopt;
  }
  const Op step = kind == Reduction::sum    ? Op::add
                  : kind == Reduction::prod ? Op::mul
                  : kind == Reduction::min  ? Op::min
                                            : Op::max;
  Dim total = input[0].numerator;
  for (size_t i = 1; i < input.size(); ++i) {
    total = apply_to_integers(step, false, {total, input[i].numerator}).value();
  }
  return Fractions{{total}};
}

/// Whether reading the inputs of this node is likely to give its result as an expression.
bool is_worth_entering(const Node& node) {
  const bool is_arithmetic = node.op == Op::add || node.op == Op::sub || node.op == Op::mul ||
                             node.op == Op::div || node.op == Op::neg || node.op == Op::min ||
                             node.op == Op::max || node.op == Op::cast;
  if (node.op == Op::gather && node.inputs[1].constant() == nullptr) return false;
  return (is_arithmetic || is_movement(node.op)) &&
         std::all_of(node.inputs.begin(), node.inputs.end(), [](Value input) {
           return is_wide_integer(input.dtype()) && has_at_most(input, 2 * int64_t{kMaxRank});
         });
}

}  // namespace

const ShapeArithmetic::Fact& ShapeArithmetic::fact(Value value) {
  KILN_ASSERT(&value.graph() == &graph_);
  facts_.resize(graph_.value_count());
  for (; std::cmp_less_equal(next_node_, value.node().id); ++next_node_) {
    const Node& node = *graph_.nodes()[next_node_];
    if (node.types.size() == 1) facts_[node.first_value] = derive(node);
  }
  return facts_[value.id()];
}

std::optional<Fractions> ShapeArithmetic::elements(Value value) {
  const Fact& known = facts_[value.id()];
  if (!known.tensor) return known.elements;
  if (known.tensor->size() > kMaxSymbolic || !is_traced(value.dtype())) return std::nullopt;
  return fractions_of(*known.tensor);
}

ShapeArithmetic::Fact ShapeArithmetic::derive(const Node& node) {
  const Value result = node.result();
  if (const Tensor* tensor = result.constant()) return {*tensor};
  if (node.op == Op::input || node.op > Op::scan || !has_at_most(result, kMaxFolded)) return {};
  if (node.op == Op::dims) return {.elements = whole(node.attributes.dims("values"))};
  try {
    std::vector<Tensor> tensors;
    for (const Value input : node.inputs) {
      const std::optional<Tensor>& tensor = facts_[input.id()].tensor;
      if (tensor && tensor->size() <= kMaxFolded) tensors.push_back(tensor->aligned());
    }
    if (tensors.size() == node.inputs.size() &&
        (node.op != Op::slice || constant_shape(node.attributes.dims("starts")))) {
      return {evaluate(node, tensors)};
    }
    if (!is_traced(result.dtype()) || !has_at_most(result, kMaxSymbolic)) return {};
    std::vector<Fractions> inputs;
    for (const Value input : node.inputs) {
      std::optional<Fractions> known = elements(input);
      if (!known) return {};
      inputs.push_back(std::move(*known));
    }
    for (const Value input : node.inputs) {
      if (const std::optional<Tensor>& tensor = facts_[input.id()].tensor) fix(*tensor);
    }
    if (is_elementwise(node.op)) return {.elements = trace_elementwise(node, inputs)};
    if (is_movement(node.op)) return {.elements = trace_movement(node, inputs)};
    if (node.op == Op::reduce) return {.elements = trace_reduction(node, inputs[0])};
    return {};
  } catch (const Error&) {
    // An expression overflowed or grew too large. A device can still compute the value.
    return {};
  }
}

std::optional<Tensor> ShapeArithmetic::folded(Value value) { return fact(value).tensor; }

std::optional<Tensor> ShapeArithmetic::tensor(Value value) {
  std::optional<Tensor> known = folded(value);
  if (known) fix(*known);
  return known;
}

std::optional<Dims> ShapeArithmetic::find(Value value) {
  const Fact& known = fact(value);
  Dims dims;
  if (known.tensor) {
    fix(*known.tensor);
    for (int64_t i = 0; i < known.tensor->size(); ++i) dims.emplace_back(known.tensor->integer(i));
    return dims;
  }
  if (!known.elements) return std::nullopt;
  for (const Fraction& element : *known.elements) {
    if (element.denominator != 1) return std::nullopt;
    dims.push_back(element.numerator);
  }
  return dims;
}

Dims ShapeArithmetic::read_symbols(Value value) {
  const int64_t count = element_count(sizes_of(value));
  const bool is_input = value.is(Op::input);
  const std::string name = is_input                  ? value.attributes().text("name")
                           : graph_.origin().empty() ? "size"
                                                     : graph_.origin().back()->name;
  const auto ranges = is_input ? ranges_.find(name) : ranges_.end();
  const bool has_ranges = ranges != ranges_.end() && std::ssize(ranges->second) == count;
  const Range fallback = value.dtype() == DType::boolean ? Range{0, 1} : Range::any();
  Dims symbols;
  for (int64_t i = 0; i < count; ++i) {
    symbols.push_back(graph_.new_symbol(count == 1 ? name : str("{}[{}]", name, i),
                                        has_ranges ? ranges->second[i] : fallback));
  }
  if (count > 0) graph_.add(Op::read_dims, {cast(value, DType::i64)}, {{"symbols", symbols}});
  return symbols;
}

void ShapeArithmetic::resolve(Value value, int depth) {
  if (find(value)) return;
  if (depth < kMaxResolveDepth && is_worth_entering(value.node())) {
    for (const Value input : value.node().inputs) resolve(input, depth + 1);
    facts_[value.id()] = derive(value.node());
    if (find(value)) return;
  }
  const Dims symbols = read_symbols(value);
  facts_[value.id()].elements = whole(symbols);
}

Dims ShapeArithmetic::read(Value value) {
  if (value.constant() == nullptr && !has_at_most(value, kMaxFolded)) {
    fail(Fault::unsupported,
         "sizes or axes come as a tensor of shape {}, which must be short and here of a fixed "
         "length; fix the input dimensions that it depends on",
         value.shape());
  }
  resolve(value, 0);
  return find(value).value();
}

Dims ShapeArithmetic::abbreviate(Dims dims) {
  Dims meanings;
  Dims symbols;
  for (Dim& dim : dims) {
    if (complexity(dim) <= 1) continue;
    const auto [entry, is_new] = abbreviations_.try_emplace(dim);
    if (is_new) {
      entry->second = graph_.new_symbol(str("size#{}", graph_.symbols().size()), dim.range());
      meanings.push_back(dim);
      symbols.push_back(entry->second);
    }
    dim = entry->second;
  }
  if (symbols.empty()) return dims;
  const Value values = dims_tensor(graph_, meanings, {std::ssize(meanings)});
  graph_.add(Op::read_dims, {values}, {{"symbols", symbols}});
  return dims;
}

Value ShapeArithmetic::abbreviate(Value value) {
  if (!constant_shape(value.shape())) {
    Shape shape = value.shape();
    for (Dim& size : shape) size = complexity(size) > 1 ? max(size, 0) : size;
    return slice(value, Dims(value.rank(), 0), Ints(value.rank(), 1), abbreviate(shape));
  }
  if (is_float(value.dtype()) || folded(value)) return value;
  const std::optional<Dims> dims = find(value);
  return dims && longest(*dims) > 1 ? from_elements(value, abbreviate(*dims)) : value;
}

Value ShapeArithmetic::from_elements(Value like, const Dims& dims) {
  if (const auto numbers = constant_shape(dims)) {
    return constant(graph_, Tensor::of_integers(like.dtype(), sizes_of(like), *numbers));
  }
  const Value result = cast(dims_tensor(graph_, dims, sizes_of(like)), like.dtype());
  fact(result);
  facts_[result.id()].elements = whole(dims);
  return result;
}

Value ShapeArithmetic::simplify(Value value) {
  if (!has_at_most(value, kMaxSymbolic)) {
    return count_complexity(value.shape()) > kMaxComplexity ? abbreviate(value) : value;
  }
  if (is_float(value.dtype()) || is_source(value.op())) return value;
  if (const std::optional<Tensor> known = folded(value)) return constant(graph_, *known);
  const std::optional<Dims> dims = find(value);
  if (!dims) return value;
  return from_elements(value, longest(*dims) > kMaxComplexity ? abbreviate(*dims) : *dims);
}

}  // namespace tk
