#include "network/onnx/quantization.h"

#include <algorithm>

#include "network/layers/lowering.h"

namespace tk {
namespace {

/// The sizes of a block, with those of `x` for each -1.
Shape block_sizes(Value x, const Ints& block) {
  expect(std::ssize(block) == x.rank() && std::ranges::count(block, 0) == 0,
         "the block shape {} does not fit rank {}", block, x.rank());
  Shape sizes = x.shape();
  for (size_t axis = 0; axis < block.size(); ++axis) {
    if (block[axis] > 0) sizes[axis] = block[axis];
  }
  return sizes;
}

/// Input 1 or 2, so that it broadcasts to input 0.
Value spread_parameter(const Call& c, size_t input) {
  const Value x = c[0];
  Value parameter = c.optional(input);
  if (!parameter || product(parameter.shape()) == 1) return per_channel(parameter, 0, x.rank());
  const Ints block = c.ints("block", Ints());
  if (block.empty() && parameter.rank() == 1 && x.rank() > 1) {
    expect(c.integer("axis") >= 0, "it has a scale for each channel, so it needs setAxis");
    return placed(parameter, c.axis(x.rank()), x.rank());
  }
  c.of_rank(input, x.rank());
  const Shape sizes = block.empty() ? Shape() : block_sizes(x, block);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim count = parameter.dim(axis);
    const Dim size = block.empty() ? ceil_div(x.dim(axis), count) : sizes[axis];
    c.graph().require(equal(ceil_div(x.dim(axis), size), count),
                      "there are {} scales for an axis of size {} in blocks of {}",
                      {count, x.dim(axis), size});
    if (count == 1 || count == x.dim(axis)) continue;
    parameter = slice_axis(repeat_each(parameter, axis, size), axis, 0, x.dim(axis));
  }
  return parameter;
}

Value lower_quantize(const Call& c) {
  expect(is_float(c[0].dtype()), "its input must be real");
  const DType precision = c[0].dtype() == c[1].dtype() ? c[0].dtype() : DType::f32;
  const Value scale = cast(spread_parameter(c, 1), precision);
  const Value y =
      quantize(cast(c[0], precision), scale, spread_parameter(c, 2), type_setting(c, "to"));
  return reshape(y, c[0].shape());
}

Value lower_dequantize(const Call& c) {
  const Value scale = spread_parameter(c, 1);
  const Value y = reshape(dequantize(c[0], scale, spread_parameter(c, 2)), c[0].shape());
  return cast(y, type_setting(c, "to"));
}

Values lower_dynamic_quantize(const Call& c) {
  const Value x = c.of_rank_from(0, 1);
  Ints block = c.ints("block", Ints());
  if (block.empty()) {
    block.assign(x.rank(), 1);
    block[c.axis(x.rank())] = c.count("block_size");
  }
  const BlockQuantization result =
      quantize_blocks(x, block, type_setting(c, "to"), type_setting(c, "scale_type"),
                      c.has(1) ? c.scalar(1) : Value());
  return {result.codes, result.scales};
}

}  // namespace

BlockQuantization quantize_blocks(Value x, const Ints& block, DType dtype, DType scale_type,
                                  Value second_scale) {
  Shape counts;
  Shape split;
  Ints within;
  for (const Dim& size : block_sizes(x, block)) {
    const Dim& whole = x.dim(std::ssize(counts));
    x.graph().require(equal(whole % size, 0), "blocks of {} do not fill an axis of size {}",
                      {size, whole});
    counts.push_back(whole / size);
    split.insert(split.end(), {counts.back(), size});
    within.push_back(std::ssize(split) - 1);
  }
  const Value blocks = reshape(widened(x), split);
  const double greatest_code = dtype == DType::f4e2m1 ? 6 : dtype == DType::i8 ? 127 : 448;
  const Value ideal = reduce(Reduction::max, unary(Op::abs, blocks), within) / greatest_code;
  const Value unit = second_scale ? widened(second_scale) : scalar_like(ideal, 1);
  const Value scales = cast(ideal / unit, scale_type);
  const Value step = cast(scales, DType::f32) * unit;
  const Value codes = quantize(blocks, select(0 < step, step, 1), {}, dtype);
  return {reshape(codes, x.shape()), reshape(scales, counts),
          reshape(dequantize(codes, step, {}), x.shape())};
}

std::vector<Operator> quantization_layers() {
  return {
      {"Dequantize", lower_dequantize},
      {"DynamicQuantize", lower_dynamic_quantize},
      {"Quantize", lower_quantize},
  };
}

}  // namespace tk
