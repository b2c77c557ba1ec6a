// GELU is x/2 (1 + erf(x / sqrt 2)), or x/2 (1 + tanh(sqrt(2/pi) (x + 0.044715 x^3))). Models
// associate and distribute these in every way, so they are compared as polynomials.

#include <array>
#include <cmath>
#include <numbers>

#include "ir/ops.h"
#include "passes/passes.h"
#include "passes/patterns.h"

namespace tk {
namespace {

constexpr int kMaxDepth = 6;
constexpr size_t kPowers = 4;

/// The coefficients of x^i, then those of x^i * gate, for i below `kPowers`.
using Polynomial = std::array<double, 2 * kPowers>;

bool is_arithmetic(Value x) { return x.op() >= Op::add && x.op() <= Op::div; }

std::optional<Polynomial> multiply(const Polynomial& a, const Polynomial& b) {
  Polynomial result{};
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < b.size(); ++j) {
      if (a[i] == 0 || b[j] == 0) continue;
      if (i % kPowers + j % kPowers >= kPowers || i + j >= result.size()) return std::nullopt;
      result[i + j] += a[i] * b[j];
    }
  }
  return result;
}

/// Adds the nodes that it passes to `parts`.
std::optional<Polynomial> expanded(Value value, Value x, Value gate, Values& parts, int depth = 0) {
  if (value == x) return Polynomial{0, 1};
  if (value == gate) return Polynomial{0, 0, 0, 0, 1};
  if (const auto k = uniform(value)) return Polynomial{*k};
  if (!is_arithmetic(value) || depth == kMaxDepth) return std::nullopt;
  parts.push_back(value);
  auto a = expanded(value.input(0), x, gate, parts, depth + 1);
  const auto b = a ? expanded(value.input(1), x, gate, parts, depth + 1) : std::nullopt;
  if (!b) return std::nullopt;
  if (value.is(Op::mul)) return multiply(*a, *b);
  if (value.is(Op::div))
    return uniform(value.input(1)) ? multiply(*a, {1 / (*b)[0]}) : std::nullopt;
  for (size_t i = 0; i < a->size(); ++i) (*a)[i] += value.is(Op::add) ? (*b)[i] : -(*b)[i];
  return a;
}

/// Within what writing a constant with five digits, or storing a few in `dtype`, can change.
bool is_close(const std::optional<Polynomial>& found, const Polynomial& wanted, DType dtype) {
  const double tolerance = dtype == DType::f64   ? 1e-14
                           : dtype == DType::f32 ? 2e-5
                           : dtype == DType::f16 ? 1e-3
                                                 : 8e-3;
  for (size_t i = 0; found && i < wanted.size(); ++i) {
    if (!(std::abs((*found)[i] - wanted[i]) <= tolerance * wanted[i])) return false;
  }
  return found.has_value();
}

/// `value` and what it is computed from by a few steps of arithmetic.
void collect(Value value, int depth, Values& found) {
  found.push_back(value);
  if (!is_arithmetic(value) || depth == 0) return;
  for (const Value input : value.node().inputs) collect(input, depth - 1, found);
}

Value gelu_through(Value root, Value gate, Rewriter& into) {
  const double slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Polynomial argument = gate.is(Op::erf) ? Polynomial{0, 1 / std::numbers::sqrt2}
                                               : Polynomial{0, slope, 0, slope * 0.044715};
  Values candidates;
  collect(gate.input(0), 3, candidates);
  for (const Value x : candidates) {
    Values parts = {gate};
    if (x.shape() == root.shape() &&
        is_close(expanded(gate.input(0), x, {}, parts), argument, x.dtype()) &&
        is_close(expanded(root, x, gate, parts), {0, 0.5, 0, 0, 0, 0.5}, x.dtype())) {
      for (const Value part : parts) into.absorb(part.node());
      return unary(gate.is(Op::erf) ? Op::gelu : Op::gelu_tanh, into[x]);
    }
  }
  return {};
}

}  // namespace

std::shared_ptr<Graph> recognize_gelu(const Graph& graph) {
  return rewrite_if_needed(graph, [](const Node& old, Rewriter& into) {
    Values operands;
    if (is_arithmetic(old.result())) collect(old.result(), 3, operands);
    for (const Value gate : operands) {
      if (!gate.is(Op::erf) && !gate.is(Op::tanh)) continue;
      if (const Value gelu = gelu_through(old.result(), gate, into)) return gelu;
    }
    return Value();
  });
}

}  // namespace tk
