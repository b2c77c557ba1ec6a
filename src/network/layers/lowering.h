#pragma once

// What the lowerings of layers share.

#include "network/layers/domain.h"
#include "network/operators.h"

namespace tk {

/// The setting, which must be one of the first `count` values of its enum. 0 if it is missing.
size_t option(const Call& c, std::string_view name, size_t count);
/// The entry of a table that lists the values of an enum in order.
template <class T, size_t count>
const T& choose(const Call& c, std::string_view name, const T (&table)[count]) {
  return table[option(c, name, count)];
}
DType type_setting(const Call& c, std::string_view name, DType fallback = DType::f32);
/// The axes of `x` that the mask "axes" names.
Ints masked_axes(const Call& c, Value x);

/// The inputs from `first` on, in float32 if they are real and their types differ.
Values of_one_type(const Call& c, size_t first = 0);
/// Unless the layer stands for an ONNX node, which broadcasts as NumPy does.
void expect_one_rank(const Call& c, const Values& values);
/// Input `input` in the type and the shape that the layer needs. Fails if the count differs.
Value shaped_weights(const Call& c, size_t input, std::string_view what, DType dtype,
                     const Shape& shape);

/// The first result of `lower_as`.
Value onnx(const Call& c, std::string_view op_type, const Values& inputs,
           const NetworkAttributes& attributes = {});

/// The quantized values and their scales. `second_scale`, if any, quantizes the scales.
struct BlockQuantization {
  Value codes;
  Value scales;
  Value restored;  ///< float32.
};
BlockQuantization quantize_blocks(Value x, const Ints& block, DType dtype, DType scale_type,
                                  Value second_scale);

std::vector<Operator> arithmetic_layers();
std::vector<Operator> spatial_layers();
std::vector<Operator> movement_layers();
std::vector<Operator> quantization_layers();
std::vector<Operator> attention_layers();
std::vector<Operator> control_layers();

}  // namespace tk
