#include "ir/index_check.h"
#include "network/onnx/fields.h"
#include "network/onnx/matrices.h"
#include "network/onnx/quantization.h"
#include "network/operators.h"

namespace tk {
namespace {

/// The `accuracy_level` that lets a product round its input to 8 bits.
constexpr int64_t kInt8Accuracy = 4;

/// The zero point of unsigned weights that have none.
Value middle_of(Graph& graph, int64_t bits) { return scalar(graph, DType::u8, 1 << (bits - 1)); }

Value lower_matmul_n_bits(const Call& c) {
  if (c.flag("weight_prepacked")) {
    fail(Fault::unsupported, "its weights are packed for one of ONNX Runtime's own kernels");
  }
  const int64_t rows = c.count("N");
  const int64_t depth = c.count("K");
  const int64_t bits = c.count("bits", 4);
  const int64_t block = c.count("block_size");
  const auto by_row = [&](Value x) { return reshape(x, {rows, product(x.shape()) / rows}); };
  const auto by_column = [&](Value parameter) {
    if (!c.has(4)) return per_block(parameter, 1, block, depth);
    return gather(parameter,
                  check_index(c.of_rank(4, 1), parameter.dim(1), Negative::refused, "a group"), 1);
  };
  const Value codes = slice_axis(by_row(unpack_bytes(c[1], bits)), 1, 0, depth);
  const Value zero_point =
      c.has(3) ? by_column(by_row(is_float(c[3].dtype()) ? c[3] : unpack_bytes(c[3], bits)))
               : middle_of(c.graph(), bits);
  const Value weights = cast(dequantize(codes, by_column(by_row(c[2])), zero_point), c[0].dtype());
  Value y = matrix_product(c[0], transposed(weights));
  if (c.integer("accuracy_level", 0) == kInt8Accuracy && y.is(Op::matmul)) {
    y = c.graph().add(Op::matmul, y.node().inputs, {{"in_bytes", int64_t{1}}}).result();
  }
  return c.has(5) ? y + c[5] : y;
}

/// What the sixteen codes of bitsandbytes stand for.
Tensor code_book(bool is_normal_float) {
  if (is_normal_float) {
    return Tensor::of_reals(
        DType::f32, {16},
        {-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0,
         0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1});
  }
  std::vector<double> values = {0, 1.0 / 192, 2.0 / 3, 1, 1.0 / 3, 0.5, 1.0 / 6, 0.25};
  for (int code = 0; code < 8; ++code) values.push_back(-values[code]);
  return Tensor::of_reals(DType::f32, {16}, values);
}

Value lower_matmul_bnb4(const Call& c) {
  const Shape shape = {c.count("N"), c.count("K")};
  const Value bytes = cast(flatten(c[1]), DType::i32);
  const Value pairs = stack({bytes / 16, bytes & scalar_like(bytes, 15)}, 1);
  const Value codes = slice_axis(flatten(pairs), 0, 0, product(shape));
  const Value book = cast(constant(c.graph(), code_book(c.flag("quant_type"))), c[0].dtype());
  const Value scales = per_block(flatten(c[2]), 0, c.count("block_size"), product(shape));
  const Value weights = reshape(gather(book, codes, 0) * scales, shape);
  return matrix_product(c[0], c.flag("transB", true) ? transposed(weights) : weights);
}

Value lower_gather_block_quantized(const Call& c) {
  const bool is_packed = c[0].dtype() == DType::u8;
  const int64_t bits = c.count("bits", 4);
  const auto unpacked = [&](size_t input) {
    return is_packed ? unpack_bytes(c[input], bits) : c[input];
  };
  const Value codes = unpacked(0);
  const int64_t along = normalize_axis(c.integer("gather_axis", 0), codes.rank());
  const int64_t blocked = normalize_axis(c.integer("quantize_axis", 1), codes.rank());
  const int64_t block =
      c.integer("block_size", 128) == 0 ? codes.dim(blocked).value() : c.count("block_size", 128);
  // The rows are picked first, so that the table itself stays small.
  const auto parameter = [&](Value x) {
    if (along != blocked && x.dim(along) == 1)
      x = expand(x, with_size(x.shape(), along, codes.dim(along)));
    if (along == blocked) return gather(x, wrap_index(c[1], codes.dim(along)) / Dim(block), along);
    const int64_t axis = blocked < along ? blocked : blocked + c[1].rank() - 1;
    return per_block(gather(x, c[1], along), axis, block, codes.dim(blocked));
  };
  Value zero_point = is_packed ? middle_of(c.graph(), bits) : Value();
  if (c.has(3)) zero_point = parameter(unpacked(3));
  const Value scale = parameter(c[2]);
  const Value indices = check_index(c[1], codes.dim(along), Negative::from_end);
  return cast(dequantize(gather(codes, indices, along), scale, zero_point), c[2].dtype());
}

Value scaled_product(Value sums, Value scale, Value bias) {
  const Value y = cast(cast(sums, DType::f32) * widened(scale), scale.dtype());
  return bias ? y + bias : y;
}

Value lower_dynamic_quantize_matmul(const Call& c) {
  const Values a = quantize_dynamically(c[0]);
  const Value sums = integer_product(a[0], a[2], c[1], c.optional(3));
  return scaled_product(sums, a[1] * c[2], c.optional(4));
}

/// As in ONNX Runtime, a vector of scales for either operand runs along the columns of the result.
Value lower_matmul_integer_to_float(const Call& c) {
  const Value sums = integer_product(c[0], c.optional(4), c[1], c.optional(5));
  return scaled_product(sums, c[2] * c[3], c.optional(6));
}

/// The weights are [directions, K, N], with a scale for each direction or for each of its columns.
Values lower_dynamic_quantize_lstm(const Call& c) {
  Values inputs = leading_inputs(c, 8);
  for (const size_t i : {0, 1}) {
    const Value codes = transposed(c.of_rank(1 + i, 3));
    const Value scale = placed(c[8 + 2 * i], 0, 3);
    inputs[1 + i] = dequantize(codes, scale, placed(c[9 + 2 * i], 0, 3));
  }
  return lower_as(c, "LSTM", inputs, c.attributes());
}

Values lower_quantized_embed_norm(const Call& c) {
  Values inputs = leading_inputs(c, 8);
  for (size_t i = 2; i < 7; ++i) {
    if (c.has(i)) inputs[i] = dequantize(c[i], c.scalar(i + 6), c.scalar(i + 11));
  }
  return lower_as(c, "EmbedLayerNormalization", inputs, c.attributes(), kMicrosoftDomain);
}

}  // namespace

OperatorGroup microsoft_quantization_operators() {
  std::vector<Operator> rows = {
      {"DequantizeLinear", lower_dequantize_linear},
      {"DynamicQuantizeLSTM", lower_dynamic_quantize_lstm, "The activations are not quantized."},
      {"DynamicQuantizeMatMul", lower_dynamic_quantize_matmul},
      {"GatherBlockQuantized", lower_gather_block_quantized},
      {"MatMulBnb4", lower_matmul_bnb4},
      {"MatMulInteger16", [](const Call& c) { return integer_product(c[0], {}, c[1], {}); }},
      {"MatMulIntegerToFloat", lower_matmul_integer_to_float},
      {"MatMulNBits", lower_matmul_n_bits,
       "2, 4 or 8 bits. The input is rounded to 8 bits only on the CPU, at `accuracy_level` 4."},
      {"QEmbedLayerNormalization", lower_quantized_embed_norm},
      {"QuantizeLinear", lower_quantize_linear},
  };
  return {"Quantized layers", "com.microsoft", std::move(rows)};
}

}  // namespace tk
