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
OperatorGroup recurrent_operators();
OperatorGroup control_flow_operators();
OperatorGroup sequence_operators();
OperatorGroup signal_operators();
OperatorGroup random_operators();
OperatorGroup microsoft_attention_operators();
OperatorGroup microsoft_fused_operators();
OperatorGroup microsoft_quantization_operators();
OperatorGroup detection_operators();

}  // namespace tk
