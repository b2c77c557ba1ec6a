#include "network/operators.h"

#include <algorithm>

#include "network/custom_operator.h"
#include "network/layers/domain.h"
#include "network/lower.h"
#include "network/model_limits.h"
#include "network/onnx/tensor_proto.h"

namespace tk {
namespace {

const std::vector<OperatorGroup>& groups() {
  static const std::vector<OperatorGroup> all = {
      elementwise_operators(),
      activation_operators(),
      generator_operators(),
      reshaping_operators(),
      slicing_operators(),
      indexing_operators(),
      reduction_operators(),
      selection_operators(),
      matrix_operators(),
      convolution_operators(),
      normalization_operators(),
      attention_operators(),
      linear_attention_operators(),
      resize_operators(),
      sampling_operators(),
      quantization_operators(),
      packing_operators(),
      expert_operators(),
      recurrent_operators(),
      control_flow_operators(),
      sequence_operators(),
      signal_operators(),
      random_operators(),
      experimental_operators(),
      microsoft_attention_operators(),
      microsoft_cache_operators(),
      microsoft_packed_operators(),
      microsoft_position_operators(),
      microsoft_expert_operators(),
      microsoft_fused_operators(),
      microsoft_image_operators(),
      microsoft_quantization_operators(),
      microsoft_qlinear_operators(),
      microsoft_tensor_operators(),
      trt_domain_operators(),
      trt_quantization_operators(),
      trt_attention_operators(),
      detection_operators(),
      region_operators(),
      plugin_operators(),
      layer_operators(),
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

/// For the operators that stay out on purpose.
std::string advice_for(const NetworkNode& node) {
  const std::string& type = node.op_type;
  const bool is_microsoft = node.domain == kMicrosoftDomain;
  if (node.domain == "com.microsoft.nchwc") {
    return " (its weights are laid out for one CPU; save the model with ORT_ENABLE_EXTENDED)";
  }
  const bool is_search = is_microsoft && (type.ends_with("Search") || type == "Sampling");
  const bool is_text = node.domain.empty() ? type.starts_with("String") || type == "RegexFullMatch"
                                           : is_microsoft && type == "Tokenizer";
  if (!is_search && !is_text && node.domain != "ai.onnx.ml") return "";
  return std::string(kProviderAdvice);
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
not listed here is refused with a list of all such nodes. Strings, `ai.onnx.ml` and the operators
that hold a whole search, such as `BeamSearch`, are left to ONNX Runtime.

## Conformance

ONNX 1.24 has 2,132 node tests in the default domain with numeric inputs and outputs, less image
decoding and NumPy's random numbers. 2,129 pass on the CPU device. Two inverse DFTs give 0 where the
tests expect NumPy's rounding error of 2e-7. One dilated `AveragePool` expects what hangs over the
end under `ceil_mode` to count as padding, and ONNX Runtime gives our result. A Hopper GPU gives
the same verdicts.

Every attribute of every version of an operator is obeyed or refused, but for the few that change no
result; `WITHOUT_EFFECT` in `test_conformance.py` lists those.

| Command | Checks |
| --- | --- |
| `./dev test python tests/python/test_conformance.py` | ONNX's node tests, and `tests/cases` |
| `./dev test python tests/python/test_operators.py` | Dynamic sizes, control flow and `com.microsoft`, against ONNX Runtime |
| `./dev test python tests/python/test_exported_forms.py` | Loops, old versions and opset 29 at further sizes |
| `./dev test python tests/python/test_microsoft_operators.py` | The rest of `com.microsoft` |
| `./dev test python tests/python/test_plugin_operators.py` | Model Optimizer's nodes and the plugins, against standard nodes or their formulas |
| `./dev test python tests/python/test_optimized_models.py` | A BERT, a ResNet and a UNet after ONNX Runtime's optimizers and quantizers |
| `./dev parity` | GPT-2, T5, Whisper, DETR, DINOv2, Mask R-CNN, quantized MiniLM and Piper, against ONNX Runtime |

## Limits

| What | Limit |
| --- | --- |
| Element types | All but string, complex and float6 |
| Model inputs and outputs | Tensors; sequences and optional values work inside a model |
| An initializer that is also an input | A session that was opened from ONNX, and is not refittable, takes it: the first run that gives it builds a second engine. In an engine file it is a weight |
| Rank | {} |
| A rank that [depends on a size or a value](architecture.md#the-graph) | Not on what is computed inside a loop or a branch, and on 24 conditions at once. Past that, a run that needs another rank fails. An input that declares none needs a profile |
| A list of sizes or axes of dynamic length | 8 entries, or up to 16 with a profile. One that a loop or a branch cuts where the data says has one length in all runs |
| Input axes of one name | They may differ, unless the model broadcasts, multiplies or indexes one by the other, four inputs have the name at one axis, or they are the queries and keys of causal attention |
| Nodes | {}, also after functions are expanded |
| Nesting of subgraphs and functions | {} |
| A sparse constant, made dense | {} GiB |
| External data | Relative paths without `..`, which no symbolic link leads out of the model's folder or Hugging Face's cache |
)";

}  // namespace

Operands Operator::lower(const Call& call) const {
  return std::visit([&](auto function) { return to_operands(function(call)); }, lowering);
}

const Operator* find_operator(const NetworkNode& node) {
  if (const Operator* custom = find_custom_operator(node)) return custom;
  const Operator* row = find_row(node.domain, node.op_type);
  if (row == nullptr) return find_row(kAnyDomain, node.op_type);
  return has_known_version(node) ? row : nullptr;
}

bool stands_in_for_plugin(const NetworkNode& node) {
  static const std::vector<Operator> experimental = experimental_operators().rows;
  const auto is_named = [&](const Operator& row) { return row.name == node.op_type; };
  if (node.domain.empty() && std::ranges::any_of(experimental, is_named)) return true;
  return find_row(node.domain, node.op_type) == nullptr &&
         find_row(kAnyDomain, node.op_type) != nullptr;
}

Values lower_as(const Call& c, std::string_view op_type, const Values& inputs,
                const NetworkAttributes& attributes, std::string_view domain) {
  NetworkNode node = {c.node().name, std::string(op_type), std::string(domain), kNewestOpset};
  node.outputs = c.node().outputs;
  Operands operands(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i]) operands[i] = inputs[i];
  }
  const Operator* row = find_row(domain, op_type);
  KILN_ASSERT(row != nullptr);
  Values results;
  for (const Operand& result : row->lower(Call(c.scope(), node, attributes, operands))) {
    results.push_back(std::get<Value>(result));
  }
  return results;
}

std::string explain_unsupported(const NetworkNode& node) {
  const std::string advice = advice_for(node);
  if (!node.domain.empty()) {
    return str("operator {} of domain '{}' is not supported{}", node.op_type, node.domain, advice);
  }
  if (node.opset < 1) return "the model imports no version of the default domain";
  if (node.opset > kNewestOpset) {
    return str("opset {} is not supported; export to opset {} or lower", node.opset, kNewestOpset);
  }
  return str("operator {} is not supported{}", node.op_type, advice);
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
