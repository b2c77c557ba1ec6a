#include "plan/cost.h"

#include <algorithm>

namespace tk {
namespace {

/// Of the axes from `first` on. As a double, since products of counts can pass 64 bits.
double count_of(Value value, const Bindings& bindings, int first = 0) {
  double count = 1;
  for (int axis = first; axis < value.rank(); ++axis) {
    count *= static_cast<double>(bindings.evaluate(value.dim(axis)));
  }
  return count;
}

double attention_flops(const Node& node, const Bindings& bindings) {
  const auto size = [&](size_t input, int axis) {
    return static_cast<double>(bindings.evaluate(node.inputs[input].dim(axis)));
  };
  const double keys = size(1, 2);
  double pairs = size(0, 2) * keys;
  if (node.attributes.integer("causal") != 0) {
    const double queries = std::min(size(0, 2), keys);  // The others see no key.
    pairs = queries * keys - queries * (queries - 1) / 2;
  }
  return 2 * size(0, 0) * size(0, 1) * pairs * (size(0, 3) + size(2, 3));
}

}  // namespace

double count_flops(const Node& node, const Bindings& bindings) {
  const Values& inputs = node.inputs;
  switch (node.op) {
    case Op::matmul:
      return 2 * count_of(node.result(), bindings) *
             count_of(inputs[0], bindings, inputs[0].rank() - 1);
    case Op::conv: return 2 * count_of(node.result(), bindings) * count_of(inputs[1], bindings, 1);
    case Op::conv_transpose:
      return 2 * count_of(inputs[0], bindings) * count_of(inputs[1], bindings, 1);
    case Op::attention: return attention_flops(node, bindings);
    default: return 0;
  }
}

DType factor_type(const Node& node) {
  const auto is_narrow = [](Value value) {
    return value.is(Op::cast) && bit_width(value.input(0).dtype()) == 8;
  };
  const Values& inputs = node.inputs;
  return is_narrow(inputs[0]) && is_narrow(inputs[1]) ? inputs[0].input(0).dtype()
                                                      : inputs[0].dtype();
}

int64_t elements_read(const Node& node, size_t position, int64_t wanted, const Bindings& bindings) {
  const Value input = node.inputs[position];
  const int64_t all = element_count(bindings.evaluate(input.shape()));
  if (is_elementwise(node.op) || is_movement(node.op)) return std::min(all, wanted);
  if (node.op != Op::conv || position != 0) return all;
  // A filter that is smaller than its stride skips pixels.
  const double seen = count_of(node.result(), bindings, 2) * count_of(node.inputs[1], bindings, 2);
  const double pixels = count_of(input, bindings, 2);
  return seen < pixels ? static_cast<int64_t>(static_cast<double>(all) * seen / pixels) : all;
}

}  // namespace tk
