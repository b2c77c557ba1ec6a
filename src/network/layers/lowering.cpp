#include "network/layers/lowering.h"

#include <algorithm>

namespace tk {

OperatorGroup layer_operators() {
  OperatorGroup group = {"Layers", kLayerDomain};
  for (const auto& rows : {arithmetic_layers(), spatial_layers(), movement_layers(),
                           quantization_layers(), attention_layers(), control_layers()}) {
    group.rows.insert(group.rows.end(), rows.begin(), rows.end());
  }
  return group;
}

size_t option(const Call& c, std::string_view name, size_t count) {
  const auto value = static_cast<size_t>(c.integer(name, 0));
  expect(value < count, "'{}' is {}, which means nothing", name, value);
  return value;
}

DType type_setting(const Call& c, std::string_view name, DType fallback) {
  return parse_dtype(c.text(name, "")).value_or(fallback);
}

Ints masked_axes(const Call& c, Value x) {
  const int64_t mask = c.integer("axes");
  expect(mask >> x.rank() == 0, "the mask {:#b} names an axis past rank {}", mask, x.rank());
  Ints axes = axes_between(0, x.rank());
  std::erase_if(axes, [&](int64_t axis) { return (mask >> axis & 1) == 0; });
  return axes;
}

Values of_one_type(const Call& c, size_t first) {
  Values values = c.tensors(first);
  const auto is_real = [](Value x) { return x.dtype() == DType::f32 || is_half(x.dtype()); };
  const auto is_other = [&](Value x) { return x.dtype() != c[first].dtype(); };
  if (std::ranges::all_of(values, is_real) && std::ranges::any_of(values, is_other)) {
    for (Value& value : values) value = widened(value);
  }
  return values;
}

void expect_one_rank(const Call& c, const Values& values) {
  if (c.flag("aligns_ranks")) return;
  for (const Value value : values) {
    expect(
        value.rank() == values[0].rank(),
        "its inputs have ranks {} and {}, which must be equal; add axes of size 1 with a shuffle",
        values[0].rank(), value.rank());
  }
}

Value shaped_weights(const Call& c, size_t input, std::string_view what, DType dtype,
                     const Shape& shape) {
  expect(c.has(input), "it has no {}", what);
  const Dim given = product(c[input].shape());
  const Dim needed = product(shape);
  expect(equal(given, needed) != 0, "its {} has {} values, but needs {} for the shape {}", what,
         given, needed, shape);
  return cast(reshape(c[input], shape), dtype);
}

Value onnx(const Call& c, std::string_view op_type, const Values& inputs,
           const NetworkAttributes& attributes) {
  return lower_as(c, op_type, inputs, attributes).at(0);
}

}  // namespace tk
