#include "provider/graph.h"

#include <unordered_set>

#include "provider/status.h"

namespace provider {
namespace {

/// ONNX Runtime numbers the types as ONNX does, up to float4.
std::optional<kiln::DataType> numeric_type(const ort::TensorInfo* info) {
  const auto type = static_cast<kiln::DataType>(ort::GetTensorElementType(info));
  if (type > kiln::DataType::float4e2m1 || kiln::bit_width(type) == 0) return std::nullopt;
  return type;
}

}  // namespace

std::optional<Declared> declared(const ort::ValueInfo* value) {
  constexpr int kTensor = 1;
  const ort::TypeInfo* const type_info = ort::GetValueInfoTypeInfo(value);
  if (!type_info || ort::GetOnnxTypeFromTypeInfo(type_info) != kTensor) return std::nullopt;
  const ort::TensorInfo* const info = ort::CastTypeInfoToTensorInfo(type_info);
  const std::optional<kiln::DataType> type = numeric_type(info);
  if (!type) return std::nullopt;
  if (!ort::TensorTypeAndShape_HasShape(info)) return Declared{*type};
  Declared result{*type, ort::GetDimensions(info)};
  result.names.resize(result.shape->size(), "");
  ort::check(ort::GetSymbolicDimensions(info, result.names.data(), result.names.size()));
  return result;
}

kiln::Tensor view_of(const ort::Value* tensor) {
  const ort::OwnedTensorTypeAndShapeInfo info(ort::GetTensorTypeAndShape(tensor));
  const std::optional<kiln::DataType> type = numeric_type(info.get());
  if (!type) fail(kiln::ErrorCode::unsupported, "it has a tensor that is not of a numeric type");
  return kiln::Tensor::view(*type, ort::GetDimensions(info.get()), ort::GetTensorData(tensor),
                            ort::GetTensorSizeInBytes(tensor));
}

Values values_read(const ort::Node* node) {
  Values values = ort::Node_GetInputs(node);
  std::erase(values, nullptr);
  for (const ort::ValueInfo* value : ort::Node_GetImplicitInputs(node)) values.push_back(value);
  return values;
}

Values values_written(const ort::Node* node) {
  Values values = ort::Node_GetOutputs(node);
  std::erase(values, nullptr);
  return values;
}

Values values_entering(const Nodes& nodes) {
  Values entering;
  std::unordered_set<const ort::ValueInfo*> known;
  for (const ort::Node* node : nodes) {
    for (const ort::ValueInfo* value : values_read(node)) {
      if (known.insert(value).second) entering.push_back(value);
    }
    for (const ort::ValueInfo* value : values_written(node)) known.insert(value);
  }
  return entering;
}

std::vector<Subgraph> subgraphs_of(const ort::Node* node) {
  const size_t count = ort::Node_GetNumSubgraphs(node);
  if (count == 0) return {};
  std::vector<const ort::Graph*> graphs(count);
  std::vector<const char*> names(count);
  ort::check(ort::Node_GetSubgraphs(node, graphs.data(), count, names.data()));
  std::vector<Subgraph> subgraphs(count);
  for (size_t i = 0; i < count; ++i) subgraphs[i] = {names[i], graphs[i]};
  return subgraphs;
}

std::vector<std::string> names_of(const Values& values) {
  std::vector<std::string> names;
  for (const ort::ValueInfo* value : values) names.emplace_back(ort::GetValueInfoName(value));
  return names;
}

std::string describe(const ort::Node* node) {
  std::string name = ort::Node_GetName(node);
  const Values outputs = values_written(node);
  if (name.empty() && !outputs.empty()) name = ort::GetValueInfoName(outputs.front());
  return fmt::format("'{}' ({})", name, ort::Node_GetOperatorType(node));
}

}  // namespace provider
