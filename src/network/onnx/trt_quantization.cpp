// What NVIDIA's Model Optimizer writes. These become the standard nodes, and so reach their
// kernels.

#include "network/layers/lowering.h"
#include "network/onnx/quantization.h"

namespace tk {
namespace {

/// Exporters without these types store their bits as uint8.
Value retyped(Value x, DType dtype) { return x.dtype() == DType::u8 ? bitcast(x, dtype) : x; }

/// Until Model Optimizer's last step, weights are still real where codes belong.
bool is_unquantized(Value x) { return is_float(x.dtype()) && !is_storage_only(x.dtype()); }

template <DType dtype>
Value lower_quantize(const Call& c) {
  const Value zero_point = full(c.graph(), dtype, c[1].shape(), 0);
  return lower_as(c, "QuantizeLinear", {c[0], c[1], zero_point}, c.attributes())[0];
}

Value dequantized(const Call& c, Value codes, Value scales) {
  return lower_as(c, "DequantizeLinear", {codes, scales}, c.attributes())[0];
}

Value lower_trt_dequantize(const Call& c) {
  if (!is_unquantized(c[0])) return lower_dequantize_linear(c);
  // Such weights come with one block to a row, whatever the attributes say.
  if (c[0].rank() > 1 && c[1].shape() == with_size(c[0].shape(), -1, 1)) {
    const Value codes = quantize(widened(c[0]), widened(c[1]), Value(), DType::i4);
    return cast(dequantize(codes, c[1], Value()), c[0].dtype());
  }
  return cast(dequantized(c, lower_quantize<DType::i4>(c), c[1]), c[0].dtype());
}

Ints blocks_of(const Call& c, int64_t fallback) {
  Ints block(c.of_rank_from(0, 1).rank(), 1);
  block[c.axis(c[0].rank(), -1)] = c.count("block_size", fallback);
  return block;
}

Values lower_fp4_dynamic_quantize(const Call& c) {
  const BlockQuantization result = quantize_blocks(
      c[0], blocks_of(c, 16), DType::f4e2m1, c.dtype("scale_type", DType::f8e4m3fn), c.scalar(1));
  return {result.codes, result.scales};
}

/// The scale of the scales is chosen so that the greatest block takes the greatest one.
Value lower_fp4_round_trip(const Call& c) {
  constexpr double kGreatest = 6 * 448;
  const Value peak = reduce(Reduction::max, unary(Op::abs, flatten(widened(c[0]))), {0});
  const Value unit = reshape(select(0 < peak, peak / kGreatest, 1), {});
  const BlockQuantization result =
      quantize_blocks(c[0], blocks_of(c, 16), DType::f4e2m1, DType::f8e4m3fn, unit);
  return cast(result.restored, c[0].dtype());
}

BlockQuantization quantize_mxfp8(const Call& c) {
  return quantize_blocks(c[0], blocks_of(c, 32), DType::f8e4m3fn, DType::f8e8m0, Value());
}

Values lower_mxfp8_dynamic_quantize(const Call& c) {
  expect(c.dtype("output_dtype", DType::f8e4m3fn) == DType::f8e4m3fn,
         "its codes must be float8e4m3fn");
  const BlockQuantization result = quantize_mxfp8(c);
  return {result.codes, result.scales};
}

Value lower_mxfp8_dequantize(const Call& c) {
  const DType dtype = c.dtype("output_dtype", DType::f32);
  if (is_unquantized(c[0])) return cast(quantize_mxfp8(c).restored, dtype);
  const int64_t axis = c.axis(c[0].rank(), -1);
  const Value scales =
      per_block(retyped(c[1], DType::f8e8m0), axis, c.count("block_size", 32), c[0].dim(axis));
  return cast(dequantize(retyped(c[0], DType::f8e4m3fn), scales, Value()), dtype);
}

}  // namespace

OperatorGroup trt_domain_operators() {
  std::vector<Operator> rows = {
      {"DequantizeLinear", lower_trt_dequantize, "Real weights are first rounded to INT4."},
      {"QuantizeLinear", lower_quantize_linear},
  };
  return {"Model Optimizer's Q/DQ", "trt", std::move(rows)};
}

OperatorGroup trt_quantization_operators() {
  std::vector<Operator> rows = {
      {"TRT_FP4DynamicQuantize", lower_fp4_dynamic_quantize},
      {"TRT_FP4QDQ", lower_fp4_round_trip},
      {"TRT_FP8DequantizeLinear",
       [](const Call& c) { return dequantized(c, retyped(c[0], DType::f8e4m3fn), c[1]); }},
      {"TRT_FP8QuantizeLinear", lower_quantize<DType::f8e4m3fn>},
      {"TRT_INT4DequantizeLinear", lower_trt_dequantize},
      {"TRT_INT4QuantizeLinear", lower_quantize<DType::i4>},
      {"TRT_MXFP8DequantizeLinear", lower_mxfp8_dequantize},
      {"TRT_MXFP8DynamicQuantize", lower_mxfp8_dynamic_quantize},
  };
  return {"Model Optimizer's formats", kAnyDomain, std::move(rows)};
}

}  // namespace tk
