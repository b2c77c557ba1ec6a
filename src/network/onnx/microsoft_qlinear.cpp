// ONNX Runtime's operators whose inputs and outputs are quantized.

#include "network/onnx/activations.h"
#include "network/onnx/matrices.h"
#include "network/onnx/quantization.h"
#include "network/operators.h"

namespace tk {
namespace {

/// Inputs come as a tensor, its scale and its zero point.
Value real_input(const Call& c, size_t first) {
  return dequantize(c[first], c.scalar(first + 1), per_channel(c.optional(first + 2), 0, 1));
}

Value quantized_output(const Call& c, Value y, size_t scale) {
  const DType dtype = c[c.has(scale + 1) ? scale + 1 : 0].dtype();
  return quantize(y, c.scalar(scale), per_channel(c.optional(scale + 1), 0, 1), dtype);
}

template <Op op>
Value lower_qlinear_binary(const Call& c) {
  const Value a = real_input(c, 0);
  return quantized_output(c, binary(op, a, real_input(c, 3)), 6);
}

Value lower_qlinear_global_pool(const Call& c) {
  const int64_t first = c.flag("channels_last") ? 1 : 2;
  const Ints axes = axes_between(first, first + c[0].rank() - 2);
  return quantized_output(c, reduce(Reduction::mean, real_input(c, 0), axes), 3);
}

Value lower_qlinear_concat(const Call& c) {
  Values parts;
  for (size_t first = 2; first < c.operands().size(); first += 3) {
    parts.push_back(real_input(c, first));
  }
  return quantized_output(c, concat(parts, c.integer("axis")), 0);
}

Value lower_qgemm(const Call& c) {
  const Value a = c.flag("transA") ? transposed(c[0]) : c[0];
  Value sums = integer_product(a, c[2], c.flag("transB") ? transposed(c[3]) : c[3], c[5]);
  if (c.has(6)) sums = sums + c[6];
  const Value y = dequantize(sums, c.scalar(1) * c[4] * c.real("alpha", 1), Value());
  return c.has(7) ? quantized_output(c, y, 7) : y;
}

/// Lowers the node as `op_type`, which wants the channels of its first input at axis 1.
Value in_channel_order(const Call& c, std::string_view op_type, Values inputs) {
  const int64_t channels = c.flag("channels_last") ? -1 : 1;
  inputs[0] = move_axis(inputs[0], channels, 1);
  return move_axis(lower_as(c, op_type, inputs, c.attributes())[0], 1, channels);
}

Value lower_qlinear_conv(const Call& c) {
  return in_channel_order(c, "QLinearConv",
                          {c[0], c[1], c[2], c[3], c[4], c[5], c[6], c[7], c.optional(8)});
}

Value lower_qlinear_pool(const Call& c) {
  return quantized_output(c, in_channel_order(c, "AveragePool", {real_input(c, 0)}), 3);
}

Value lower_qlinear_mean(const Call& c) {
  return quantized_output(c, lower_as(c, "ReduceMean", {real_input(c, 0)}, c.attributes())[0], 3);
}

Value lower_qlinear_softmax(const Call& c) {
  const Value x = real_input(c, 0);
  const int64_t axis = c.axis(x.rank(), -1);
  const Value rows = c.integer("opset") < 13 ? merge_axes(x, axis, x.rank()) : x;
  return quantized_output(c, reshape(softmax(rows, axis), x.shape()), 3);
}

Value lower_qlinear_where(const Call& c) {
  const Value a = real_input(c, 1);
  return quantize(select(c[0], a, real_input(c, 4)), c.scalar(7), c.scalar(8), c[8].dtype());
}

}  // namespace

OperatorGroup microsoft_qlinear_operators() {
  std::vector<Operator> rows = {
      {"QGemm", lower_qgemm},
      {"QLinearAdd", lower_qlinear_binary<Op::add>},
      {"QLinearAveragePool", lower_qlinear_pool},
      {"QLinearConcat", lower_qlinear_concat},
      {"QLinearConv", lower_qlinear_conv},
      {"QLinearGlobalAveragePool", lower_qlinear_global_pool},
      {"QLinearLeakyRelu",
       [](const Call& c) {
         return quantized_output(c, leaky_relu(real_input(c, 0), c.real("alpha", 0.01)), 3);
       }},
      {"QLinearMul", lower_qlinear_binary<Op::mul>},
      {"QLinearReduceMean", lower_qlinear_mean},
      {"QLinearSigmoid",
       [](const Call& c) { return quantized_output(c, unary(Op::sigmoid, real_input(c, 0)), 3); }},
      {"QLinearSoftmax", lower_qlinear_softmax},
      {"QLinearWhere", lower_qlinear_where},
  };
  return {"Layers with quantized results", kMicrosoftDomain, std::move(rows)};
}

}  // namespace tk
