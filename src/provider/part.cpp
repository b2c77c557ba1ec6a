#include "provider/part.h"

#include <algorithm>
#include <string_view>

#include "provider/settings.h"
#include "provider/status.h"

namespace provider {
namespace {

size_t hash_of(const kiln::Tensor& tensor) {
  const std::string_view bytes(static_cast<const char*>(tensor.bytes()), tensor.byte_size());
  return std::hash<std::string_view>()(bytes);
}

kiln::ShapeRange any_of_rank(const std::string& input, const kiln::Shape& shape) {
  return {input, kiln::Shape(shape.size(), 0), shape, kiln::Shape(shape.size(), -1)};
}

}  // namespace

DefaultValue::DefaultValue(const kiln::Tensor& value)
    : shape_(value.shape()), hash_(hash_of(value)), address_(value.bytes()) {}

bool DefaultValue::matches(const kiln::Tensor& given) {
  if (given.shape() != shape_) return false;
  if (given.bytes() != address_) return hash_of(given) == hash_;
  if (!is_still_there_) is_still_there_ = hash_of(given) == hash_;
  return is_still_there_;
}

Part::Part(const ort::Graph* graph, const ort::Node* fused, const kiln::Options& options)
    : options_(options_for(ort::Graph_GetNodes(graph), options)) {
  const Nodes nodes = ort::Graph_GetNodes(graph);
  const std::vector<std::string> passed = names_of(ort::Node_GetInputs(fused));
  for (const ort::ValueInfo* value : values_entering(nodes)) {
    if (ort::ValueInfo_IsConstantInitializer(value)) continue;
    Input& input = inputs_.emplace_back();
    input.name = ort::GetValueInfoName(value);
    input.position = std::ranges::find(passed, input.name) - passed.begin();
    if (input.position == passed.size()) {
      fail(kiln::ErrorCode::internal, "ONNX Runtime does not pass the provider '{}'", input.name);
    }
    if (const ort::Value* initializer = ort::ValueInfo_GetInitializerValue(value)) {
      input.default_value.emplace(view_of(initializer));
    } else {
      input.has_rank = declared(value).value().shape ||
                       std::ranges::count(options_.shapes, input.name, &kiln::ShapeRange::name) > 0;
    }
  }
  const bool is_put_off = !std::ranges::all_of(inputs_, &Input::has_rank);
  model_ = write_model(graph, nodes, ort::Node_GetOutputs(fused), is_put_off);
  if (is_put_off) return;
  session_for({});
  std::string().swap(model_.bytes);
}

const kiln::Session& Part::session_for(const std::vector<kiln::ShapeRange>& ranges) {
  std::vector<size_t> ranks;
  for (const kiln::ShapeRange& range : ranges) ranks.push_back(range.opt.size());
  const std::lock_guard lock(mutex_);
  if (const auto found = sessions_.find(ranks); found != sessions_.end()) return found->second;
  kiln::Options options = options_;
  options.shapes.insert(options.shapes.end(), ranges.begin(), ranges.end());
  return sessions_.emplace(ranks, *kiln::Session::open(model_.model(), options)).first->second;
}

void Part::run(ort::KernelContext* context) {
  std::vector<kiln::InputView> views;
  std::vector<kiln::ShapeRange> ranges;
  for (Input& input : inputs_) {
    const ort::Value* value = nullptr;
    ort::check(ort::KernelContext_GetInput(context, input.position, &value));
    const kiln::Tensor tensor = view_of(value);
    if (input.default_value && input.default_value->matches(tensor)) continue;
    if (!input.has_rank) ranges.push_back(any_of_rank(input.name, tensor.shape()));
    views.push_back({input.name, tensor.type(), tensor.shape(), tensor.bytes()});
  }
  const auto memory = [context](size_t output, const kiln::Shape& shape) {
    ort::Value* value = nullptr;
    ort::check(ort::KernelContext_GetOutput(context, output, shape.data(), shape.size(), &value));
    return ort::GetTensorMutableData(value);
  };
  kiln::run_into(session_for(ranges), views, memory).value();
}

}  // namespace provider
