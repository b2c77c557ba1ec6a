#include "api/tensorrt/layers/layer.h"

#include <algorithm>
#include <bit>

#include "api/tensorrt/layers/parsed.h"

namespace tk::api {
namespace {

bool is_own_weights(const NetworkTensor* tensor) {
  return tensor != nullptr && tensor->role != LayerRole::none;
}

template <class T>
const T* held(const NetworkAttribute* setting) {
  return setting != nullptr ? std::get_if<T>(setting) : nullptr;
}

/// A parsed node that is only an `ILayer`.
struct OpaqueLayer final : LayerAdapter<nv::ILayer> {
  using LayerAdapter::LayerAdapter;
  static LayerKind describe() { return {nv::LayerType::kPLUGIN, ""}; }
};

LayerClass class_of(nv::LayerType type) {
  static const auto classes = [] {
    std::map<nv::LayerType, LayerClass> by_type;
    for (const auto list :
         {arithmetic_classes, movement_classes, quantization_classes, spatial_classes}) {
      for (const LayerClass& each : list()) by_type.emplace(each.describe().type, each);
    }
    by_type.emplace(nv::LayerType::kPLUGIN, kClassOf<OpaqueLayer>);
    return by_type;
  }();
  return classes.at(type);
}

}  // namespace

struct LayerCore::View : ParsedSettings {};

LayerCore::LayerCore(const LayerSite& site)
    : network_(site.network),
      node_(site.node),
      kind_(site.kind),
      reporter_(site.network.follower("ILayer")) {}

LayerCore::~LayerCore() = default;

bool LayerCore::refuse(Method method) noexcept {
  has_failed_ = true;
  const kiln::Error error = current_error();
  const auto named = capture([&] { return str("layer '{}': {}", node_.name, error.what()); });
  reporter_.report(method, named ? kiln::Error(error.code(), *named) : error);
  return false;
}

const LayerCore::View& LayerCore::view() const {
  if (!view_) {
    view_ = std::make_unique<View>(View{parsed_settings(network_, node_)});
    view_->settings.insert(kind_.defaults.begin(), kind_.defaults.end());
  }
  return *view_;
}

NetworkAttributes& LayerCore::settings_to_edit() {
  if (!is_parsed()) return node_.attributes;
  if (!view().inputs) {
    fail(Fault::unsupported,
         "no one layer computes this {} node, so it has no settings to change; add layers in its "
         "place, and give their result to its readers with setInput",
         node_.op_type);
  }
  node_.inputs.resize(*view().inputs);
  node_.attributes = view().settings;
  node_.op_type = kind_.op_type;
  node_.domain = kind_.domain;
  return node_.attributes;
}

bool LayerCore::set_integer(const char* name, int64_t value, Range range, Method method) noexcept {
  const auto work = [&] {
    if (value < range.low) {
      fail(Fault::invalid_argument, "'{}' must be at least {}, not {}", name, range.low, value);
    }
    if (value > range.high) {
      fail(Fault::invalid_argument, "'{}' must be at most {}, not {}", name, range.high, value);
    }
    settings_to_edit()[name] = value;
  };
  return edit(work, method);
}

bool LayerCore::set_axis_bit(const char* name, uint32_t mask, Method method) noexcept {
  const auto work = [&] {
    if (!std::has_single_bit(mask)) {
      fail(Fault::invalid_argument, "the mask {:#b} must name exactly one axis", mask);
    }
    settings_to_edit()[name] = int64_t{std::countr_zero(mask)};
  };
  return edit(work, method);
}

bool LayerCore::set_real(const char* name, double value, Method method) noexcept {
  return edit([&] { settings_to_edit()[name] = value; }, method);
}

bool LayerCore::set_dims(const char* name, const nv::Dims& dims, int64_t lowest,
                         Method method) noexcept {
  const auto work = [&] {
    const Ints values = from_dims(dims);
    if (std::ranges::any_of(values, [&](int64_t value) { return value < lowest; })) {
      fail(Fault::invalid_argument, "'{}' is {}, but each must be at least {}", name, values,
           lowest);
    }
    settings_to_edit()[name] = values;
  };
  return edit(work, method);
}

bool LayerCore::set_type(const char* name, nv::DataType type, Types allowed,
                         Method method) noexcept {
  const auto work = [&] {
    const DType dtype = from_data_type(type);
    if (allowed.size() > 0 && std::ranges::count(allowed, type) == 0) {
      std::vector<DType> options;
      for (const nv::DataType option : allowed) options.push_back(from_data_type(option));
      fail(Fault::invalid_argument, "the type must be one of {}, not {}", options, dtype);
    }
    settings_to_edit()[name] = std::string(to_string(dtype));
  };
  return edit(work, method);
}

void LayerCore::put_input(size_t index, NetworkTensor* tensor) {
  NetworkTensors& inputs = node_.inputs;
  if (inputs.size() <= index) inputs.resize(index + 1);
  // The caller may free weights that the layer has let go of.
  if (is_own_weights(inputs[index])) *inputs[index] = {};
  inputs[index] = tensor;
  while (!inputs.empty() && inputs.back() == nullptr) inputs.pop_back();
  view_.reset();
}

bool LayerCore::set_weights(size_t index, LayerRole role, const nv::Weights& weights,
                            Method method) noexcept {
  const auto work = [&] {
    if (weights.count < 0 || (weights.count > 0 && weights.values == nullptr)) {
      fail(Fault::invalid_argument, "the weights have a count of {}{}", weights.count,
           weights.count > 0 ? ", but null values" : "");
    }
    const DType dtype = from_data_type(weights.type);
    settings_to_edit();
    if (weights.count == 0 && role != LayerRole::constant) {
      const NetworkTensor* old = index < node_.inputs.size() ? node_.inputs[index] : nullptr;
      if (old != nullptr && old->weights) put_input(index, nullptr);
      return;
    }
    const Bytes bytes = Bytes::borrow(weights.values, byte_size(dtype, weights.count));
    NetworkTensor& tensor = network_.model().new_tensor("");
    tensor.weights = Tensor(dtype, {weights.count}, bytes);
    tensor.role = role;
    put_input(index, &tensor);
  };
  return edit(work, method);
}

bool LayerCore::connect(size_t index, nv::ITensor* tensor, Method method) noexcept {
  const auto work = [&] {
    NetworkTensor* const own = tensor != nullptr ? &network_.own_tensor(*tensor) : nullptr;
    settings_to_edit();
    put_input(index, own);
  };
  return edit(work, method);
}

const NetworkAttribute* LayerCore::find(const char* name) const noexcept {
  const auto work = [&]() -> const NetworkAttribute* {
    const NetworkAttributes& settings = is_parsed() ? view().settings : node_.attributes;
    const auto found = settings.find(name);
    return found == settings.end() ? nullptr : &found->second;
  };
  return reporter_.attempt(nullptr, work, name);
}

int64_t LayerCore::integer(const char* name) const noexcept {
  const auto* value = held<int64_t>(find(name));
  return value != nullptr ? *value : 0;
}

double LayerCore::real(const char* name) const noexcept {
  const auto* value = held<double>(find(name));
  return value != nullptr ? *value : 0;
}

nv::Dims LayerCore::dims(const char* name) const noexcept {
  const auto* values = held<Ints>(find(name));
  return reporter_.attempt(kNoDims, [&] { return values ? to_dims(*values) : kNoDims; }, name);
}

nv::Dims LayerCore::dims_unless(size_t index, const char* name) const noexcept {
  return input(index) != nullptr ? kNoDims : dims(name);
}

const char* LayerCore::text(const char* name) const noexcept {
  const auto* value = held<std::string>(find(name));
  return value != nullptr ? value->c_str() : "";
}

nv::DataType LayerCore::type(const char* name) const noexcept {
  return to_data_type(parse_dtype(text(name)).value_or(DType::f32));
}

nv::Weights LayerCore::weights(size_t index, Method method) const noexcept {
  constexpr nv::Weights kEmpty = {nv::DataType::kFLOAT, nullptr, 0};
  const auto work = [&]() -> nv::Weights {
    if (is_parsed() && !view().inputs) {
      fail(Fault::unsupported, "'{}' is a parsed {} node; its weights are among its inputs",
           node_.name, node_.op_type);
    }
    const NetworkTensor* given = index < node_.inputs.size() ? node_.inputs[index] : nullptr;
    const Tensor* tensor =
        given != nullptr && given->weights ? &*given->weights : held<Tensor>(find("value"));
    if (tensor == nullptr) return kEmpty;
    return {to_data_type(tensor->dtype()), tensor->bytes().data(), tensor->size()};
  };
  return reporter_.attempt(kEmpty, work, method);
}

nv::ITensor* LayerCore::input(size_t index) const noexcept {
  NetworkTensor* const tensor = index < node_.inputs.size() ? node_.inputs[index] : nullptr;
  if (tensor == nullptr || is_own_weights(tensor)) return nullptr;
  return reporter_.attempt(nullptr, [&] { return network_.handle(*tensor); }, "getInput");
}

int32_t LayerCore::axis_or_default(const char* name, Method method) const noexcept {
  if (find(name) != nullptr) return get<int32_t>(name);
  const auto work = [&] {
    return default_channel_axis(std::ssize(network_.type_of(*node_.inputs.at(0)).shape));
  };
  return static_cast<int32_t>(reporter_.attempt(0, work, method));
}

bool LayerCore::set_name(const char* name) noexcept {
  return edit([&] { node_.name = checked_text(name, "the name"); }, "setName");
}

int32_t LayerCore::input_count() const noexcept {
  size_t count = node_.inputs.size();
  while (count > 0 && (!node_.inputs[count - 1] || is_own_weights(node_.inputs[count - 1])))
    --count;
  return static_cast<int32_t>(count);
}

nv::ITensor* LayerCore::checked_input(int32_t index) const noexcept {
  const auto work = [&] {
    return input(checked_index(index, std::max(input_count(), kind_.settable_inputs), "input"));
  };
  return reporter_.attempt(nullptr, work, "getInput");
}

nv::ITensor* LayerCore::checked_output(int32_t index) const noexcept {
  const auto work = [&] {
    NetworkTensor* tensor = node_.outputs[checked_index(index, node_.outputs.size(), "output")];
    return tensor != nullptr ? network_.handle(*tensor) : nullptr;
  };
  return reporter_.attempt(nullptr, work, "getOutput");
}

bool LayerCore::set_input(int32_t index, nv::ITensor& tensor) noexcept {
  const auto work = [&] {
    checked_index(index, std::max(input_count(), kind_.settable_inputs), "input");
    NetworkTensor& own = network_.own_tensor(tensor);
    // An input that a parsed node has keeps ONNX's meaning.
    if (index >= input_count()) settings_to_edit();
    put_input(index, &own);
  };
  return edit(work, "setInput");
}

void LayerCore::set_precision(std::optional<nv::DataType> type) noexcept {
  edit([&] { node_.precision = type ? std::optional(from_data_type(*type)) : std::nullopt; },
       "setPrecision");
}

nv::DataType LayerCore::precision() const noexcept {
  return to_data_type(node_.precision.value_or(DType::f32));
}

void LayerCore::set_output_type(int32_t index, std::optional<nv::DataType> type) noexcept {
  const auto work = [&] {
    const size_t at = checked_index(index, node_.outputs.size(), "output");
    const std::optional<DType> dtype = type ? std::optional(from_data_type(*type)) : std::nullopt;
    // Before `setToType` existed, this was the way to choose the type of a conversion.
    const bool is_identity = kind_.type == nv::LayerType::kIDENTITY;
    const bool converts = is_identity || (!is_parsed() && kind_.defaults.contains("to"));
    if (converts && at == 0 && dtype) settings_to_edit()["to"] = std::string(to_string(*dtype));
    if (is_identity && !dtype) node_.attributes.erase("to");
    node_.output_types.resize(node_.outputs.size());
    node_.output_types[at] = dtype;
  };
  edit(work, type ? "setOutputType" : "resetOutputType");
}

nv::DataType LayerCore::output_type(int32_t index) const noexcept {
  const auto work = [&] {
    const size_t at = checked_index(index, node_.outputs.size(), "output");
    if (has_output_type(index)) return to_data_type(*node_.output_types[at]);
    if (node_.outputs[at] == nullptr) fail(Fault::invalid_argument, "output {} is left out", at);
    return to_data_type(network_.type_of(*node_.outputs[at]).dtype);
  };
  return reporter_.attempt(nv::DataType::kFLOAT, work, "getOutputType");
}

bool LayerCore::has_output_type(int32_t index) const noexcept {
  const auto work = [&] {
    const size_t at = checked_index(index, node_.outputs.size(), "output");
    return at < node_.output_types.size() && node_.output_types[at].has_value();
  };
  return reporter_.attempt(false, work, "outputTypeIsSet");
}

bool LayerCore::set_metadata(const char* metadata) noexcept {
  return edit([&] { node_.metadata = checked_text(metadata, "the metadata"); }, "setMetadata");
}

bool LayerCore::set_ranks(int32_t count) noexcept {
  const auto work = [&] {
    if (count != 1) fail(Fault::unsupported, "a network runs on 1 device, not on {}", count);
  };
  return edit(work, "setNbRanks");
}

LayerCore* NetworkAdapter::draft_layer(const LayerClass& layer_class, const LayerInputs& inputs,
                                       const char* method) noexcept {
  const auto work = [&] {
    const LayerKind kind = layer_class.describe();
    NetworkNode draft = {str("(Unnamed Layer* {}) [{}]", model_.nodes().size(), kind.op_type),
                         kind.op_type, kind.domain, 1, kind.defaults};
    if (inputs.count < 0) fail(Fault::invalid_argument, "there cannot be {} inputs", inputs.count);
    for (int32_t i = 0; i < inputs.count; ++i) {
      if (!inputs.tensors || !inputs.tensors[i])
        fail(Fault::invalid_argument, "input {} is null", i);
      draft.inputs.push_back(&own_tensor(*inputs.tensors[i]));
    }
    NetworkNode& node = model_.new_node(std::move(draft));
    node.outputs.resize(kind.outputs);
    std::unique_ptr<LayerCore> layer(layer_class.make({*this, node, kind}));
    return (layers_[&node] = std::move(layer)).get();
  };
  return attempt(nullptr, work, method);
}

bool NetworkAdapter::commit_layer(LayerCore& layer, const char* method) noexcept {
  NetworkNode& node = layer.node();
  const auto work = [&] {
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const std::string suffix = node.outputs.size() == 1 ? "" : str("_{}", i + 1);
      node.outputs[i] = &model_.new_tensor(str("{}_output{}", node.name, suffix));
    }
    keep_inferred([&] { model_.append({.nodes = {&node}}); });
  };
  if (!layer.has_failed() && succeeds(work, method)) return true;
  for (NetworkTensor* input : node.inputs) {
    if (is_own_weights(input)) *input = {};
  }
  layers_.erase(&node);
  return false;
}

nv::ILayer* NetworkAdapter::getLayer(int32_t index) const noexcept {
  return attempt(nullptr, [&] {
    NetworkNode& node = *model_.nodes()[checked_index(index, model_.nodes().size(), "layer")];
    std::unique_ptr<LayerCore>& layer = layers_[&node];
    if (!layer) {
      const LayerClass found = class_of(parsed_layer_type(node));
      // TensorRT hands out editable layers from a const network.
      layer.reset(found.make({const_cast<NetworkAdapter&>(*this), node, found.describe()}));
    }
    return &layer->as_layer();
  });
}

}  // namespace tk::api
