#include "eval/eval.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <mutex>

#include "base/error.h"
#include "base/pages.h"
#include "base/parts.h"
#include "base/vectorized.h"
#include "eval/kernel.h"
#include "eval/wide.h"
#include "ir/derivation.h"

namespace tk {
namespace {

bool has_type(const Tensor& tensor, const Type& type, const Bindings& bindings) {
  return tensor.dtype() == type.dtype && tensor.shape() == bindings.evaluate(type.shape);
}

Bindings bind_inputs(const Graph& graph, std::span<const Tensor> inputs) {
  if (inputs.size() != graph.inputs().size()) {
    fail(Fault::invalid_argument, "the graph takes {} inputs, but {} are given",
         graph.inputs().size(), inputs.size());
  }
  Bindings bindings;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Shape& shape = graph.inputs()[i].shape();
    for (size_t axis = 0; axis < std::min(shape.size(), inputs[i].shape().size()); ++axis) {
      const std::optional<int> symbol = shape[axis].symbol_id();
      if (symbol && !bindings.find(*symbol)) bindings.bind(*symbol, inputs[i].shape()[axis]);
    }
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value input = graph.inputs()[i];
    if (!has_type(inputs[i], input.type(), bindings)) {
      fail(Fault::invalid_argument, "input '{}' must be {}, but is {}{}",
           input.attributes().text("name"), input.type(), inputs[i].dtype(), inputs[i].shape());
    }
  }
  for (const Requirement& requirement : graph.requirements()) {
    if (bindings.try_evaluate(requirement.holds) == 0) {
      fail(Fault::invalid_argument, "{}", explain(requirement, bindings));
    }
  }
  return bindings;
}

/// Without their signs, the bit patterns of floats order as their magnitudes do.
KILN_VECTORIZED int32_t largest_finite_bits(const std::byte* floats, int64_t count) {
  constexpr int32_t kInfinity = 0x7f800000;
  int32_t largest = 0;
#pragma omp simd reduction(max : largest)
  for (int64_t i = 0; i < count; ++i) {
    int32_t bits = 0;
    std::memcpy(&bits, floats + i * sizeof bits, sizeof bits);
    bits &= 0x7fffffff;
    bits = bits < kInfinity ? bits : 0;
    largest = bits > largest ? bits : largest;
  }
  return largest;
}

}  // namespace

void evaluate(const Node& node, std::span<const Tensor> inputs, const Bindings& bindings,
              const Tensor& result) {
  const host::Kernels kernels = host::prepare(node, bindings);
  KILN_ASSERT(inputs.size() == node.inputs.size() && has_type(result, node.types[0], bindings));
  std::vector<const std::byte*> addresses(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    KILN_ASSERT(has_type(inputs[i], node.inputs[i].type(), bindings));
    addresses[i] = inputs[i].bytes().data();
  }
  host::run(kernels, addresses, result.bytes().mutable_data());
}

Tensor evaluate(const Node& node, std::span<const Tensor> inputs, const Bindings& bindings) {
  if (node.op == Op::constant) return node.attributes.tensor("value");
  KILN_ASSERT(!is_host_step(node.op) && inputs.size() == node.inputs.size());
  const Type& type = node.types[0];
  Ints shape = bindings.evaluate(type.shape);
  if (node.op == Op::reshape || node.op == Op::bitcast) {
    return derived({type.dtype, std::move(shape), inputs[0].bytes()}, node, inputs);
  }
  Tensor result(type.dtype, std::move(shape));
  advise_huge_pages(result.bytes().mutable_data(), result.bytes().size());
  evaluate(node, inputs, bindings, result);
  return derived(std::move(result), node, inputs);
}

bool is_finite(const Tensor& tensor) {
  const auto scan = [&]<class T>(T) {
    std::array<T, 1024> reals{};
    for (int64_t first = 0; first < tensor.size(); first += std::ssize(reals)) {
      const int64_t count = std::min(std::ssize(reals), tensor.size() - first);
      host::load(tensor.dtype(), tensor.bytes().data(), {first, count}, reals.data());
      if (!std::ranges::all_of(reals, [](T x) { return std::isfinite(x); })) return false;
    }
    return true;
  };
  return !is_float(tensor.dtype()) || (tensor.dtype() == DType::f64 ? scan(0.0) : scan(0.0F));
}

float largest_magnitude(const Tensor& tensor) {
  constexpr int64_t kFewestEach = 1 << 19;
  std::mutex mutex;
  int32_t largest = 0;
  in_parts(tensor.size(), kFewestEach, [&](int64_t begin, int64_t end) {
    const int32_t bits =
        largest_finite_bits(tensor.bytes().data() + begin * sizeof(float), end - begin);
    const std::scoped_lock lock(mutex);
    largest = std::max(largest, bits);
  });
  return std::bit_cast<float>(largest);
}

std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs) {
  const Bindings bindings = bind_inputs(graph, inputs);
  std::vector<Tensor> values(graph.value_count());
  for (size_t i = 0; i < inputs.size(); ++i) values[graph.inputs()[i].id()] = inputs[i];

  std::vector<int> reads_left(graph.value_count());
  for (const Node* node : graph.nodes()) {
    for (const Value input : node->inputs) ++reads_left[input.id()];
  }
  for (const Output& output : graph.outputs()) ++reads_left[output.value.id()];
  const auto take = [&](Value value) {
    Tensor& tensor = values[value.id()];
    return --reads_left[value.id()] == 0 ? std::move(tensor) : tensor;
  };

  for (const Node* node : graph.nodes()) {
    if (node->op == Op::input) continue;
    std::vector<Tensor> operands;
    operands.reserve(node->inputs.size());
    for (const Value input : node->inputs) operands.push_back(take(input));
    Tensor result = evaluate(*node, operands, bindings);
    values[node->first_value] = std::move(result);
  }
  std::vector<Tensor> outputs;
  outputs.reserve(graph.outputs().size());
  for (const Output& output : graph.outputs()) outputs.push_back(take(output.value));
  return outputs;
}

}  // namespace tk
