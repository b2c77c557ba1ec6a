#include "network/operators.h"

#include <algorithm>

#include "network/custom_operator.h"
#include "network/layers/domain.h"
#include "network/lower.h"
#include "network/model_limits.h"

namespace tk {
namespace {

const std::vector<OperatorGroup>& groups() {
  static const std::vector<OperatorGroup> all = {
      elementwise_operators(),      activation_operators(),
      generator_operators(),        reshaping_operators(),
      slicing_operators(),          indexing_operators(),
      reduction_operators(),        selection_operators(),
      matrix_operators(),           convolution_operators(),
      normalization_operators(),    attention_operators(),
      linear_attention_operators(), resize_operators(),
      sampling_operators(),         quantization_operators(),
      recurrent_operators(),        control_flow_operators(),
      sequence_operators(),         signal_operators(),
      random_operators(),           microsoft_attention_operators(),
      microsoft_fused_operators(),  microsoft_quantization_operators(),
      detection_operators(),        layer_operators(),
  };
  return all;
}

const Operator* find_row(std::string_view domain, std::string_view name) {
  static const auto rows = [] {
    std::map<std::pair<std::string_view, std::string_view>, const Operator*> index;
    for (const OperatorGroup& group : groups()) {
      for (const Operator& row : group.rows) index[{group.domain, row.name}] = &row;
    }
    return index;
  }();
  const auto found = rows.find({domain, name});
  return found == rows.end() ? nullptr : found->second;
}

bool has_known_version(const NetworkNode& node) {
  return !node.domain.empty() || (node.opset >= 1 && node.opset <= kNewestOpset);
}

Operands to_operands(Value value) { return {value}; }
Operands to_operands(const Values& values) { return {values.begin(), values.end()}; }
Operands to_operands(Operands operands) { return operands; }

std::string describe_group(const OperatorGroup& group) {
  std::vector<Operator> rows = group.rows;
  std::sort(rows.begin(), rows.end(), [](const auto& a, const auto& b) { return a.name < b.name; });
  std::vector<std::string_view> names;
  std::string notes = group.note.empty() ? "" : str("{}\n", group.note);
  for (const Operator& row : rows) {
    names.push_back(row.name);
    if (!row.note.empty()) notes += str("- **{}**: {}\n", row.name, row.note);
  }
  return str("\n### {}\n\n{}\n{}{}", group.topic, join(names), notes.empty() ? "" : "\n", notes);
}

constexpr std::string_view kIntroduction = R"(# Operators

<!-- Generated from the operator table: build/bin/describe_operators > docs/operators.md -->

Tensorkiln reads ONNX models up to opset {}, with each version's own semantics, and expands the
functions that a model defines. Every operator is lowered to the same few primitives, so all of them
run on both devices. Shapes, axes, pads and weights may be inputs. A model with operators that are
not listed here is refused with a list of all such nodes.

## Conformance

ONNX 1.23 has 1,788 node tests in the default domain with numeric inputs and outputs, less image
decoding and NumPy's random numbers. 1,786 pass on the CPU device, and on an H100 with TF32 off. Two
inverse DFTs give 0 where the tests expect NumPy's rounding error of 2e-7.

| Command | Checks |
| --- | --- |
| `./dev test python tests/python/test_conformance.py` | ONNX's node tests, and `tests/cases` |
| `./dev test python tests/python/test_operators.py` | Dynamic sizes, control flow and `com.microsoft`, against ONNX Runtime |
| `./dev parity` | GPT-2, T5, Whisper, DETR, DINOv2, Mask R-CNN, quantized MiniLM and Piper, against ONNX Runtime |

## Limits

| What | Limit |
| --- | --- |
| Element types | All but string, complex and float6 |
| Model inputs and outputs | Tensors; sequences and optional values work inside a model |
| Rank | {} |
| A rank that [depends on a size or a value](architecture.md#the-graph) | Not on what is computed inside a loop or a branch, and on 24 conditions at once. Past that, a run that needs another rank fails. An input that declares none needs a profile |
| A list of sizes or axes of dynamic length | 8 entries, or up to 16 with a profile |
| Nodes | {}, also after functions are expanded |
| Nesting of subgraphs and functions | {} |
| A sparse constant, made dense | {} GiB |
| External data | Relative paths without `..`; symbolic links are followed |
)";

}  // namespace

Operands Operator::lower(const Call& call) const {
  return std::visit([&](auto function) { return to_operands(function(call)); }, lowering);
}

const Operator* find_operator(const NetworkNode& node) {
  if (const Operator* custom = find_custom_operator(node)) return custom;
  const Operator* row = has_known_version(node) ? find_row(node.domain, node.op_type) : nullptr;
  return row != nullptr ? row : find_row(kAnyDomain, node.op_type);
}

std::string explain_unsupported(const NetworkNode& node) {
  if (!node.domain.empty()) {
    return str("operator {} of domain '{}' is not supported", node.op_type, node.domain);
  }
  if (node.opset < 1) return "the model imports no version of the default domain";
  if (node.opset > kNewestOpset) {
    return str("opset {} is not supported; export to opset {} or lower", node.opset, kNewestOpset);
  }
  return str("operator {} is not supported", node.op_type);
}

bool supports_operator(std::string_view op_type) {
  return std::any_of(groups().begin(), groups().end(), [&](const OperatorGroup& group) {
    return group.domain != kLayerDomain && find_row(group.domain, op_type) != nullptr;
  });
}

std::string describe_operators() {
  std::string text =
      str(kIntroduction, kNewestOpset, kMaxRank, kMaxNodes, kMaxNesting, kMaxDensifiedBytes >> 30);
  std::optional<std::string_view> domain;
  for (const OperatorGroup& group : groups()) {
    if (group.domain == kLayerDomain) continue;
    if (group.domain != domain) {
      text += str("\n## {}\n", group.domain.empty() ? "Default domain" : group.domain);
    }
    domain = group.domain;
    text += describe_group(group);
  }
  return text;
}

}  // namespace tk
