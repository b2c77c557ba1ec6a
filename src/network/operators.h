#pragma once

#include "network/call.h"

namespace tk {

/// A row of the operator table. Its function gives one tensor, several, or any operands.
struct Operator {
  using Lowering = std::variant<Value (*)(const Call&), Values (*)(const Call&),  //
                                Operands (*)(const Call&)>;
  std::string_view name;
  Lowering lowering;
  std::string_view note;  ///< For the manual: a limit, or where it departs from the standard.

  Operands lower(const Call& call) const;
};

/// The domain of a group whose operators are known by their names alone.
constexpr std::string_view kAnyDomain = "Any domain";
constexpr std::string_view kMicrosoftDomain = "com.microsoft";

/// The rows of one source file.
struct OperatorGroup {
  std::string_view topic;
  std::string_view domain;
  std::vector<Operator> rows;
  std::string_view note;  ///< For the manual: what holds for all of them.
};

/// Null if the node's operator, or its version, has no lowering.
const Operator* find_operator(const NetworkNode& node);
/// Why `find_operator` has none.
std::string explain_unsupported(const NetworkNode& node);

/// Whether TensorRT would look for a plugin where the table has a row. A registered one then wins.
bool stands_in_for_plugin(const NetworkNode& node);

/// Lowers the node of `c` as the newest version of another operator, whose outputs are wanted where
/// the node's own are. Inputs that are none are left out.
Values lower_as(const Call& c, std::string_view op_type, const Values& inputs,
                const NetworkAttributes& attributes = {}, std::string_view domain = "");

OperatorGroup elementwise_operators();
OperatorGroup activation_operators();
OperatorGroup generator_operators();
OperatorGroup reshaping_operators();
OperatorGroup slicing_operators();
OperatorGroup indexing_operators();
OperatorGroup reduction_operators();
OperatorGroup selection_operators();
OperatorGroup matrix_operators();
OperatorGroup convolution_operators();
OperatorGroup normalization_operators();
OperatorGroup attention_operators();
OperatorGroup linear_attention_operators();
OperatorGroup resize_operators();
OperatorGroup sampling_operators();
OperatorGroup quantization_operators();
OperatorGroup packing_operators();
OperatorGroup expert_operators();
OperatorGroup recurrent_operators();
OperatorGroup control_flow_operators();
OperatorGroup sequence_operators();
OperatorGroup signal_operators();
OperatorGroup random_operators();
OperatorGroup experimental_operators();
OperatorGroup microsoft_attention_operators();
OperatorGroup microsoft_cache_operators();
OperatorGroup microsoft_packed_operators();
OperatorGroup microsoft_position_operators();
OperatorGroup microsoft_expert_operators();
OperatorGroup microsoft_fused_operators();
OperatorGroup microsoft_image_operators();
OperatorGroup microsoft_quantization_operators();
OperatorGroup microsoft_qlinear_operators();
OperatorGroup microsoft_tensor_operators();
OperatorGroup trt_quantization_operators();
OperatorGroup trt_attention_operators();
OperatorGroup trt_domain_operators();
OperatorGroup detection_operators();
OperatorGroup region_operators();
OperatorGroup plugin_operators();

}  // namespace tk
