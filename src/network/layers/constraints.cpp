#include "network/layers/constraints.h"

#include <algorithm>

#include "base/error.h"
#include "ir/ops.h"

namespace tk {
namespace {

bool is_real(DType dtype) { return dtype == DType::f32 || is_half(dtype); }

Value* real_value(Operand& operand) {
  Value* value = std::get_if<Value>(&operand);
  return value != nullptr && *value && is_real(value->dtype()) ? value : nullptr;
}

/// Integer and bool constraints are met by the layers that have such tensors anyway.
std::optional<DType> followed(std::optional<DType> dtype, const NetworkNode& node,
                              PrecisionConstraints mode) {
  if (!dtype || mode == PrecisionConstraints::ignore) return std::nullopt;
  if (is_real(*dtype)) return dtype;
  const bool is_quantized = *dtype != DType::boolean && bit_width(*dtype) <= 8;
  if (mode == PrecisionConstraints::obey && is_quantized &&
      node.op_type.find("uantize") == std::string::npos) {
    fail(Fault::unsupported,
         "it cannot be held to {}; put quantize and dequantize layers around it instead", *dtype);
  }
  return std::nullopt;
}

/// Whether an attribute, and no input, gives the type of the results.
bool names_its_type(const NetworkNode& node) {
  return std::ranges::any_of(
             std::initializer_list<std::string_view>{"to", "dtype", "output_dtype"},
             [&](std::string_view name) { return node.attributes.contains(name); }) ||
         node.op_type == "CastLike";
}

}  // namespace

NodeConstraints::NodeConstraints(const NetworkNode& node, std::optional<DType> inherited,
                                 PrecisionConstraints mode)
    : node_(node), precision_(followed(node.precision, node, mode)) {
  if (!precision_) precision_ = inherited;
  for (const auto& dtype : node.output_types) output_types_.push_back(followed(dtype, node, mode));
}

bool NodeConstraints::keeps_precision() const {
  return precision_ || std::ranges::count(output_types_, DType::f32) > 0;
}

Operands NodeConstraints::compute(const Operands& inputs,
                                  const std::function<Operands(const Operands&)>& lower) const {
  if (!precision_ || names_its_type(node_)) return lower(inputs);
  Operands converted = inputs;
  std::optional<DType> own;
  for (Operand& input : converted) {
    Value* value = real_value(input);
    if (value == nullptr) continue;
    if (!own) own = value->dtype();
    // An input of another type is a parameter, such as the scales of a resize.
    if (value->dtype() == *own) *value = cast(*value, *precision_);
  }
  Operands results = lower(converted);
  for (Operand& result : results) {
    Value* value = real_value(result);
    if (own && value != nullptr && value->dtype() == *precision_) *value = cast(*value, *own);
  }
  return results;
}

void NodeConstraints::round(Operands& results) const {
  for (size_t i = 0; i < std::min(results.size(), output_types_.size()); ++i) {
    Value* value = real_value(results[i]);
    if (value == nullptr || !output_types_[i] || !is_half(*output_types_[i])) continue;
    *value = cast(cast(*value, *output_types_[i]), value->dtype());
  }
}

}  // namespace tk
