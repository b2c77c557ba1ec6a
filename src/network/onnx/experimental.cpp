// The operators that ONNX called experimental and dropped before opset 10. Old exporters wrote
// them.

#include "network/onnx/activations.h"
#include "network/onnx/fields.h"
#include "network/operators.h"

namespace tk {
namespace {

Value lower_image_scaler(const Call& c) {
  const Value scaled = c.of_rank_from(0, 2) * c.real("scale", 1);
  if (c.reals("bias").empty()) return scaled;
  return scaled + placed(listed_vector(c, "bias", scaled.dtype()), 1, scaled.rank());
}

Value lower_crop(const Call& c) {
  Value x = c.of_rank(0, 4);
  const Ints border = c.ints("border", 4, 0);  // Left, top, right, bottom.
  const bool has_size = !c.ints("scale", Ints()).empty();
  for (const int i : {0, 1}) {
    const Dim size =
        has_size ? c.ints("scale", 2, 0)[i] : x.dim(2 + i) - border[1 - i] - border[3 - i];
    x = slice_axis(x, 2 + i, border[1 - i], size);
  }
  return x;
}

Shape filled_shape(const Call& c) {
  if (!c.has(0)) return to_shape(c.ints("shape", Ints()));
  return joined(c.flag("input_as_shape") ? c.dims(0) : c[0].shape(),
                to_shape(c.ints("extra_shape", Ints())));
}

Value lower_constant_fill(const Call& c) {
  return full(c.graph(), c.dtype("dtype", DType::f32), filled_shape(c), number(c, "value", 0));
}

/// Caffe2's, whose gates are those of reset, update and output.
Value lower_gru_unit(const Call& c) {
  const Value hidden = c.of_rank_from(0, 2);
  const auto gate = [&](int i) { return slice_axis(c[1], -1, i * hidden.dim(-1), hidden.dim(-1)); };
  const Value update = unary(Op::sigmoid, gate(1));
  const Value next = hidden * update + unary(Op::tanh, gate(2)) * (1.0 - update);
  const Value is_live = cast(c.scalar(3), c[2].dtype()) < unsqueeze(flatten(c[2]), 1);
  return select(is_live, next, c.flag("drop_states") ? scalar_like(hidden, 0) : hidden);
}

}  // namespace

OperatorGroup experimental_operators() {
  std::vector<Operator> rows = {
      {"Affine", [](const Call& c) { return c[0] * c.real("alpha", 1) + c.real("beta", 0); }},
      {"ConstantFill", lower_constant_fill},
      {"Crop", lower_crop},
      {"DynamicSlice", [](const Call& c) { return lower_as(c, "Slice", leading_inputs(c, 4)); }},
      {"GRUUnit", lower_gru_unit},
      {"GivenTensorFill",
       [](const Call& c) {
         return reshape(listed_vector(c, "values", DType::f32), filled_shape(c));
       }},
      {"ImageScaler", lower_image_scaler},
      {"ParametricSoftplus",
       [](const Call& c) { return softplus(c[0] * c.real("beta")) * c.real("alpha"); }},
      {"Scale", [](const Call& c) { return c[0] * c.real("scale", 1); }},
      {"ScaledTanh",
       [](const Call& c) { return unary(Op::tanh, c[0] * c.real("beta")) * c.real("alpha"); }},
  };
  return {"Former experimental operators", "", std::move(rows)};
}

}  // namespace tk
