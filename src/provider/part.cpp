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

size_t position_of(const std::string& name, const std::vector<std::string>& passed) {
  const auto found = std::ranges::find(passed, name);
  if (found == passed.end()) {
    fail(kiln::ErrorCode::internal, "ONNX Runtime does not pass the provider '{}'", name);
  }
  return found - passed.begin();
}

kiln::Tensor input_at(const ort::KernelContext* context, size_t position) {
  const ort::Value* value = nullptr;
  ort::check(ort::KernelContext_GetInput(context, position, &value));
  return view_of(value);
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

Part::Part(const ort::Graph* graph, const ort::Node* fused, const kiln::Options& options,
           AddedWeights& added)
    : options_(options_for(ort::Graph_GetNodes(graph), options)) {
  const Nodes nodes = ort::Graph_GetNodes(graph);
  const std::vector<std::string> passed = names_of(ort::Node_GetInputs(fused));
  const Values entering = values_entering(nodes);
  const Values replaced = added.among(entering);
  for (const std::string& name : names_of(replaced)) awaited_[name] = position_of(name, passed);
  for (const ort::ValueInfo* value : entering) {
    if (ort::ValueInfo_IsConstantInitializer(value)) continue;
    Input& input = inputs_.emplace_back();
    input.name = ort::GetValueInfoName(value);
    input.position = position_of(input.name, passed);
    if (const ort::Value* initializer = ort::ValueInfo_GetInitializerValue(value)) {
      input.default_value.emplace(view_of(initializer));
    } else {
      input.has_rank = declared(value).value().shape ||
                       std::ranges::count(options_.shapes, input.name, &kiln::ShapeRange::name) > 0;
    }
  }
  const bool is_put_off = !knows_ranks() || !awaited_.empty();
  model_ = write_model(graph, nodes, ort::Node_GetOutputs(fused), is_put_off, replaced);
  if (!is_put_off) session_for({}, nullptr);
}

bool Part::knows_ranks() const { return std::ranges::all_of(inputs_, &Input::has_rank); }

const kiln::Session& Part::session_for(const std::vector<kiln::ShapeRange>& ranges,
                                       const ort::KernelContext* context) {
  std::vector<size_t> ranks;
  for (const kiln::ShapeRange& range : ranges) ranks.push_back(range.opt.size());
  const std::lock_guard lock(mutex_);
  if (const auto found = sessions_.find(ranks); found != sessions_.end()) return found->second;
  if (!awaited_.empty()) {
    kiln::Tensors weights;
    for (const auto& [name, position] : awaited_)
      weights.push_back({name, input_at(context, position)});
    model_ = with_weights(model_, weights);
    awaited_.clear();
  }
  kiln::Options options = options_;
  options.shapes.insert(options.shapes.end(), ranges.begin(), ranges.end());
  const auto built = sessions_.emplace(ranks, *kiln::Session::open(model_.model(), options)).first;
  if (knows_ranks()) std::string().swap(model_.bytes);
  return built->second;
}

void Part::run(ort::KernelContext* context) {
  std::vector<kiln::InputView> views;
  std::vector<kiln::ShapeRange> ranges;
  for (Input& input : inputs_) {
    const kiln::Tensor tensor = input_at(context, input.position);
    if (input.default_value && input.default_value->matches(tensor)) continue;
    if (!input.has_rank) ranges.push_back(any_of_rank(input.name, tensor.shape()));
    views.push_back({input.name, tensor.type(), tensor.shape(), tensor.bytes()});
  }
  const auto memory = [context](size_t output, const kiln::Shape& shape) {
    ort::Value* value = nullptr;
    ort::check(ort::KernelContext_GetOutput(context, output, shape.data(), shape.size(), &value));
    return ort::GetTensorMutableData(value);
  };
  kiln::run_into(session_for(ranges, context), views, memory).value();
}

}  // namespace provider
