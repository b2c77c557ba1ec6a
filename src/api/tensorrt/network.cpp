#include "api/tensorrt/network.h"

#include <algorithm>
#include <cmath>

#include "api/tensorrt/layers/layer.h"
#include "network/lower.h"
#include "network/schedule.h"
#include "session/engine_summary.h"

namespace tk::api {
namespace {

Extents extents_of(const nv::Dims& dims) {
  const Ints sizes = from_dims(dims);
  Extents extents;
  for (const int64_t size : sizes) {
    if (size < -1) fail(Fault::invalid_argument, "the shape {} has a size below -1", sizes);
    extents.push_back({size});
  }
  return extents;
}

}  // namespace

class NetworkAdapter::Handle final : public nv::ITensor {
 public:
  Handle(NetworkAdapter& network, NetworkTensor& tensor)
      : network_(network), tensor_(tensor), reporter_(network.follower("ITensor")) {}

  const NetworkAdapter& network() const { return network_; }
  NetworkTensor& tensor() const { return tensor_; }

  void setName(const char* name) noexcept override {
    reporter_.succeeds([&] {
      const std::string text(checked_text(name, "the tensor's name"));
      network_.keep_inferred([&] { model().rename(tensor_, text); });
    });
  }
  const char* getName() const noexcept override { return tensor_.name.c_str(); }

  void setDimensions(const nv::Dims& dimensions) noexcept override {
    reporter_.succeeds([&] {
      Extents shape = extents_of(dimensions);
      if (tensor_.shape && tensor_.shape->size() == shape.size()) {
        for (size_t i = 0; i < shape.size(); ++i) shape[i].name = (*tensor_.shape)[i].name;
      }
      model().set_shape(tensor_, std::move(shape));
    });
  }

  nv::Dims getDimensions() const noexcept override {
    return reporter_.attempt(kNoDims, [&] {
      if (!isNetworkInput()) return to_dims(static_sizes(network_.type_of(tensor_).shape));
      Ints sizes;
      for (const Extent& extent : input_shape()) sizes.push_back(extent.size);
      return to_dims(sizes);
    });
  }

  void setDimensionName(int32_t index, const char* name) noexcept override {
    reporter_.succeeds([&] {
      Extents shape = input_shape();
      shape[checked_index(index, shape.size(), "dimension")].name = name ? name : "";
      model().set_shape(tensor_, std::move(shape));
    });
  }

  const char* getDimensionName(int32_t index) const noexcept override {
    return reporter_.attempt(nullptr, [&] {
      const Extents& shape = input_shape();
      const std::string& name = shape[checked_index(index, shape.size(), "dimension")].name;
      return name.empty() ? nullptr : name.c_str();
    });
  }

  void setType(nv::DataType type) noexcept override {
    reporter_.succeeds([&] { model().set_io_dtype(tensor_, from_data_type(type)); });
  }

  nv::DataType getType() const noexcept override {
    return reporter_.attempt(nv::DataType::kFLOAT, [&] {
      if (tensor_.io_dtype) return to_data_type(*tensor_.io_dtype);
      if (tensor_.dtype && isNetworkInput()) return to_data_type(*tensor_.dtype);
      return to_data_type(network_.type_of(tensor_).dtype);
    });
  }

  void setAllowedFormats(nv::TensorFormats formats) noexcept override {
    reporter_.succeeds([&] {
      if (formats == 0 || formats >> nv::EnumMax<nv::TensorFormat>() != 0) {
        fail(Fault::invalid_argument, "{:#x} is no mask of formats, for tensor '{}'", formats,
             tensor_.name);
      }
      tensor_.allowed_formats = formats;
    });
  }
  nv::TensorFormats getAllowedFormats() const noexcept override { return tensor_.allowed_formats; }

  bool isNetworkInput() const noexcept override { return model().is_input(tensor_); }
  bool isNetworkOutput() const noexcept override { return model().is_output(tensor_); }
  bool isShapeTensor() const noexcept override {
    if (tensor_.is_shape_output) return true;
    return reporter_.attempt(false, [&] { return network_.is_shape_input(tensor_); });
  }
  bool isExecutionTensor() const noexcept override { return !isShapeTensor(); }
  nv::TensorLocation getLocation() const noexcept override {
    return isShapeTensor() ? nv::TensorLocation::kHOST : nv::TensorLocation::kDEVICE;
  }
  void setLocation(nv::TensorLocation location) noexcept override {
    reporter_.succeeds([&] {
      if (checked_enum(location) == getLocation()) return;
      fail(Fault::unsupported,
           "tensor '{}' cannot move: shape tensors are on the host, and all others on the device",
           tensor_.name);
    });
  }

  bool setDynamicRange(float min, float max) noexcept override {
    return reporter_.succeeds([&] {
      if (!std::isfinite(min) || !std::isfinite(max) || min > max) {
        fail(Fault::invalid_argument, "{} to {} is no range, for tensor '{}'", min, max,
             tensor_.name);
      }
      tensor_.dynamic_range = {min, max};
    });
  }
  bool dynamicRangeIsSet() const noexcept override { return tensor_.dynamic_range.has_value(); }
  void resetDynamicRange() noexcept override { tensor_.dynamic_range.reset(); }
  float getDynamicRangeMin() const noexcept override { return range().low; }
  float getDynamicRangeMax() const noexcept override { return range().high; }

  void setBroadcastAcrossBatch(bool broadcasts) noexcept override {
    reporter_.succeeds([&] {
      if (broadcasts) fail(Fault::unsupported, "no batch is implicit; give its axis a size of 1");
    });
  }
  bool getBroadcastAcrossBatch() const noexcept override { return false; }

 private:
  DynamicRange range() const { return tensor_.dynamic_range.value_or(DynamicRange{NAN, NAN}); }
  Network& model() const { return network_.model_; }

  const Extents& input_shape() const {
    if (!isNetworkInput()) fail(Fault::invalid_argument, "tensor '{}' is no input", tensor_.name);
    if (!tensor_.shape) {
      fail(Fault::invalid_argument, "input '{}' has no shape; give it one with setDimensions",
           tensor_.name);
    }
    return *tensor_.shape;
  }

  NetworkAdapter& network_;
  NetworkTensor& tensor_;
  Reporter reporter_;
};

NetworkAdapter::NetworkAdapter(nv::IBuilder& builder, std::shared_ptr<const Registry> registry,
                               const Reporter& creator, nv::NetworkDefinitionCreationFlags flags)
    : Adapter("INetworkDefinition", creator),
      builder_(builder),
      registry_(std::move(registry)),
      flags_(flags) {
  if (flags >> nv::EnumMax<nv::NetworkDefinitionCreationFlag>() != 0) {
    fail(Fault::invalid_argument, "the flags {:#x} have a bit that means nothing", flags);
  }
}

NetworkAdapter::~NetworkAdapter() = default;

nv::ITensor* NetworkAdapter::handle(NetworkTensor& tensor) const {
  std::unique_ptr<Handle>& handle = handles_[&tensor];
  // TensorRT hands out editable tensors from a const network.
  if (!handle) handle = std::make_unique<Handle>(const_cast<NetworkAdapter&>(*this), tensor);
  return handle.get();
}

NetworkTensor& NetworkAdapter::own_tensor(const nv::ITensor& tensor) const {
  const auto& handle = static_cast<const Handle&>(tensor);
  if (&handle.network() != this) {
    fail(Fault::invalid_argument, "tensor '{}' belongs to another network", tensor.getName());
  }
  return handle.tensor();
}

NetworkAdapter::Inferred& NetworkAdapter::inferred() const {
  if (inferred_.revision != model_.revision()) inferred_ = {model_.revision()};
  return inferred_;
}

void NetworkAdapter::note_edit(const NetworkNode& node) {
  keep_inferred([&] { model_.note_edit(); });
  inferred_.output_types.clear();
  if (inferred_.inner_types && !inferred_.inner_types->forget(node)) inferred_.inner_types.reset();
}

const Type& NetworkAdapter::type_of(NetworkTensor& tensor) const {
  Inferred& known = inferred();
  // Outputs get the types that a build gives them. Callers walk through them, so one lowering
  // serves them all. If it fails, the fault may lie with another output.
  if (!known.output_types.contains(&tensor) && model_.is_output(tensor)) {
    if (const auto types = capture([&] { return infer_types(model_, model_.outputs()); })) {
      for (size_t i = 0; i < types->size(); ++i)
        known.output_types[model_.outputs()[i]] = (*types)[i];
    }
  }
  if (known.output_types.contains(&tensor)) return known.output_types.at(&tensor);
  if (!known.inner_types) known.inner_types = std::make_unique<TypeInference>(model_);
  return known.inner_types->type_of(tensor);
}

bool NetworkAdapter::is_shape_input(const NetworkTensor& tensor) const {
  const bool is_candidate = tensor.dtype && is_integer(*tensor.dtype) && model_.is_input(tensor);
  if (!is_candidate || model_.outputs().empty()) return false;
  auto& names = inferred().shape_inputs;
  if (!names) {
    const std::vector<Port> ports = ports_of(*lower(model_));
    names.emplace();
    for (const Port& port : ports) {
      if (port.is_shape_input) names->insert(port.name);
    }
  }
  return names->contains(tensor.name);
}

nv::ITensor* NetworkAdapter::addInput(const char* name, nv::DataType type,
                                      const nv::Dims& dimensions) noexcept {
  return attempt(nullptr, [&] {
    return handle(model_.add_input(std::string(checked_text(name, "the input's name")),
                                   from_data_type(type), extents_of(dimensions)));
  });
}

int32_t NetworkAdapter::getNbInputs() const noexcept {
  return static_cast<int32_t>(model_.inputs().size());
}

nv::ITensor* NetworkAdapter::getInput(int32_t index) const noexcept {
  return attempt(nullptr, [&] {
    return handle(*model_.inputs()[checked_index(index, model_.inputs().size(), "input")]);
  });
}

void NetworkAdapter::markOutput(nv::ITensor& tensor) noexcept {
  succeeds([&] { keep_inferred([&] { model_.mark_output(own_tensor(tensor)); }); });
}

void NetworkAdapter::unmarkOutput(nv::ITensor& tensor) noexcept {
  succeeds([&] {
    model_.unmark_output(own_tensor(tensor));
    own_tensor(tensor).is_shape_output = false;
  });
}

int32_t NetworkAdapter::getNbOutputs() const noexcept {
  return static_cast<int32_t>(model_.outputs().size());
}

nv::ITensor* NetworkAdapter::getOutput(int32_t index) const noexcept {
  return attempt(nullptr, [&] {
    return handle(*model_.outputs()[checked_index(index, model_.outputs().size(), "output")]);
  });
}

int32_t NetworkAdapter::getNbLayers() const noexcept {
  return static_cast<int32_t>(model_.nodes().size());
}

void NetworkAdapter::setName(const char* name) noexcept {
  succeeds([&] { model_.name = checked_text(name, "the name"); });
}

bool NetworkAdapter::getFlag(nv::NetworkDefinitionCreationFlag flag) const noexcept {
  return flags_ & bits(flag);
}

void NetworkAdapter::removeTensor(nv::ITensor& tensor) noexcept {
  succeeds([&] {
    NetworkTensor& own = own_tensor(tensor);
    for (const NetworkNode* node : model_.nodes()) {
      if (std::ranges::count(reads_of(*node), &own) + std::ranges::count(node->outputs, &own) > 0) {
        return log()(Severity::warning,
                     str("removeTensor: tensor '{}' stays, as layer '{}' reads or gives it",
                         own.name, node->name));
      }
    }
    model_.unmark_output(own);
    model_.remove_input(own);
  });
}

bool NetworkAdapter::markOutputForShapes(nv::ITensor& tensor) noexcept {
  return succeeds([&] {
    NetworkTensor& own = own_tensor(tensor);
    if (model_.is_output(own) || model_.is_input(own)) {
      fail(Fault::invalid_argument, "tensor '{}' is an input or an output already", own.name);
    }
    model_.mark_output(own);
    own.is_shape_output = true;
  });
}

bool NetworkAdapter::unmarkOutputForShapes(nv::ITensor& tensor) noexcept {
  return succeeds([&] {
    if (!own_tensor(tensor).is_shape_output) {
      fail(Fault::invalid_argument, "tensor '{}' is no output for shapes", tensor.getName());
    }
    unmarkOutput(tensor);
  });
}

bool NetworkAdapter::markDebug(nv::ITensor& tensor) noexcept {
  return succeeds([&] { own_tensor(tensor).is_debug = true; });
}

bool NetworkAdapter::unmarkDebug(nv::ITensor& tensor) noexcept {
  return succeeds([&] { own_tensor(tensor).is_debug = false; });
}

bool NetworkAdapter::isDebugTensor(const nv::ITensor& tensor) const noexcept {
  return attempt(false, [&] { return own_tensor(tensor).is_debug; });
}

bool NetworkAdapter::markUnfusedTensorsAsDebugTensors() noexcept {
  model_.debugs_unfused_tensors = true;
  return true;
}

bool NetworkAdapter::unmarkUnfusedTensorsAsDebugTensors() noexcept {
  model_.debugs_unfused_tensors = false;
  return true;
}

}  // namespace tk::api
