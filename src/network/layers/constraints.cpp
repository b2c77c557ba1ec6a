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

std::optional<DType> followed(std::optional<DType> dtype, PrecisionConstraints mode) {
  return dtype && is_real(*dtype) && mode != PrecisionConstraints::ignore ? dtype : std::nullopt;
}

/// Only its own tensors can give a node a narrow type. int8 is left to calibration.
void check_met(std::optional<DType> dtype, const Operands& inputs, const Operands& results) {
  if (!dtype || bit_width(*dtype) > 8 || *dtype == DType::boolean || *dtype == DType::i8) return;
  const auto has_it = [&](const Operand& operand) {
    const auto* value = std::get_if<Value>(&operand);
    return value != nullptr && *value && value->dtype() == *dtype;
  };
  if (std::ranges::any_of(inputs, has_it) || std::ranges::any_of(results, has_it)) return;
  fail(Fault::unsupported,
       "it cannot be held to {}; put quantize and dequantize layers around it instead", *dtype);
}

/// Whether the inputs after the first give sizes, which must not be rounded.
bool has_real_sizes(const NetworkNode& node) {
  return node.op_type == "Resize" || node.op_type == "Upsample";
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
    : node_(node), mode_(mode), precision_(followed(node.precision, mode)) {
  if (!precision_) precision_ = inherited;
  for (const auto& dtype : node.output_types) output_types_.push_back(followed(dtype, mode));
}

bool NodeConstraints::keeps_precision() const {
  return precision_ || std::ranges::count(output_types_, DType::f32) > 0;
}

Operands NodeConstraints::compute(const Operands& inputs, const Lowering& lower) const {
  Operands results = precision_ && !names_its_type(node_) ? convert(inputs, lower) : lower(inputs);
  if (mode_ == PrecisionConstraints::obey) {
    check_met(node_.precision, inputs, results);
    for (const auto& dtype : node_.output_types) check_met(dtype, {}, results);
  }
  return results;
}

Operands NodeConstraints::convert(const Operands& inputs, const Lowering& lower) const {
  Operands converted = inputs;
  std::optional<DType> own;
  for (Operand& input : converted) {
    Value* value = real_value(input);
    if (value == nullptr) continue;
    if (!own) own = value->dtype();
    if (value->dtype() == *own) *value = cast(*value, *precision_);
    if (has_real_sizes(node_)) break;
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
