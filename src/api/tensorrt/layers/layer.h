#pragma once

// A layer is a view of one node of the network. Its settings are the node's attributes, which
// `network/layers/` lowers, and its weights are inputs of the node that the caller does not see.

#include <span>

#include "api/tensorrt/network.h"
#include "boundary/arguments.h"
#include "network/layers/domain.h"

namespace tk::api {

/// What the layers of one class have in common.
struct LayerKind {
  nv::LayerType type;
  const char* op_type;
  /// `setInput` takes the indices below this, and those of the inputs that the layer has.
  int settable_inputs = 0;
  NetworkAttributes defaults;
  int outputs = 1;
  std::string domain = kLayerDomain;
};

struct LayerSite {
  NetworkAdapter& network;
  NetworkNode& node;
  LayerKind kind;
};

/// All of a layer that does not depend on its interface. Its setters report a failure under the
/// name of their caller, and tell whether they succeeded.
class LayerCore {
 public:
  explicit LayerCore(const LayerSite& site);
  virtual ~LayerCore();

  virtual nv::ILayer& as_layer() noexcept = 0;
  NetworkAdapter& network() const { return network_; }
  NetworkNode& node() const { return node_; }
  const LayerKind& kind() const { return kind_; }
  const Reporter& reporter() const { return reporter_; }
  /// Whether a setter has ever failed.
  bool has_failed() const { return has_failed_; }

  using Method = const char*;
  using Types = std::initializer_list<nv::DataType>;

  /// Runs `work`, which changes the node or fails.
  template <class Work>
  bool edit(const Work& work, Method method = __builtin_FUNCTION()) noexcept {
    try {
      work();
      network_.note_edit(node_);
      return true;
    } catch (...) {
      return refuse(method);
    }
  }
  /// For the work of `edit`. A parsed node becomes the layer that it is shown as.
  NetworkAttributes& settings_to_edit();

  bool set_integer(const char* name, int64_t value, Range range = Range::any(),
                   Method method = __builtin_FUNCTION()) noexcept;
  template <class Enum>
  bool set_enum(const char* name, Enum value, Method method = __builtin_FUNCTION()) noexcept {
    return set_integer(name, static_cast<int64_t>(value), {0, nv::EnumMax<Enum>() - 1}, method);
  }
  /// A mask with one bit.
  bool set_axis_bit(const char* name, uint32_t mask, Method method = __builtin_FUNCTION()) noexcept;
  bool set_real(const char* name, double value, Method method = __builtin_FUNCTION()) noexcept;
  bool set_dims(const char* name, const nv::Dims& dims, int64_t lowest = -Range::kUnbounded,
                Method method = __builtin_FUNCTION()) noexcept;
  /// Any type, if none is listed.
  bool set_type(const char* name, nv::DataType type, Types allowed = {},
                Method method = __builtin_FUNCTION()) noexcept;
  /// Empty weights remove those that were there, but not a tensor.
  bool set_weights(size_t input, LayerRole role, const nv::Weights& weights,
                   Method method = __builtin_FUNCTION()) noexcept;
  /// An optional input, which null removes.
  bool connect(size_t input, nv::ITensor* tensor, Method method = __builtin_FUNCTION()) noexcept;

  /// A setting that is missing reads as 0, as `kNoDims` or as empty.
  const NetworkAttribute* find(const char* name) const noexcept;
  int64_t integer(const char* name) const noexcept;
  template <class T>
  T get(const char* name) const noexcept {
    return static_cast<T>(integer(name));
  }
  double real(const char* name) const noexcept;
  nv::Dims dims(const char* name) const noexcept;
  /// `kNoDims` if the input that can stand for the setting is there.
  nv::Dims dims_unless(size_t input, const char* name) const noexcept;
  const char* text(const char* name) const noexcept;
  nv::DataType type(const char* name) const noexcept;
  nv::Weights weights(size_t input, Method method = __builtin_FUNCTION()) const noexcept;
  /// Null if it is left out or holds the layer's weights.
  nv::ITensor* input(size_t index) const noexcept;
  /// The setting, or else the channel axis that the rank of input 0 implies.
  int32_t axis_or_default(const char* name, Method method = __builtin_FUNCTION()) const noexcept;

  // The methods of `ILayer`.
  bool set_name(const char* name) noexcept;
  int32_t input_count() const noexcept;
  nv::ITensor* checked_input(int32_t index) const noexcept;
  nv::ITensor* checked_output(int32_t index) const noexcept;
  bool set_input(int32_t index, nv::ITensor& tensor) noexcept;
  void set_precision(std::optional<nv::DataType> type) noexcept;
  nv::DataType precision() const noexcept;
  void set_output_type(int32_t index, std::optional<nv::DataType> type) noexcept;
  nv::DataType output_type(int32_t index) const noexcept;
  bool has_output_type(int32_t index) const noexcept;
  bool set_metadata(const char* metadata) noexcept;
  bool set_ranks(int32_t count) noexcept;

 private:
  struct View;

  /// Reports the exception that is being handled. Gives false.
  bool refuse(Method method) noexcept;
  bool is_parsed() const { return node_.domain != kind_.domain; }
  const View& view() const;
  void put_input(size_t index, NetworkTensor* tensor);

  NetworkAdapter& network_;
  NetworkNode& node_;
  LayerKind kind_;
  Reporter reporter_;
  mutable std::unique_ptr<View> view_;
  bool has_failed_ = false;
};

/// The base of each class of layers, which also has a `static LayerKind describe()`.
template <class Interface>
class LayerAdapter : public Interface, public LayerCore {
 public:
  using LayerCore::LayerCore;

  nv::ILayer& as_layer() noexcept final { return *this; }

  nv::LayerType getType() const noexcept final { return kind().type; }
  void setName(const char* name) noexcept final { set_name(name); }
  const char* getName() const noexcept final { return node().name.c_str(); }
  int32_t getNbInputs() const noexcept final { return input_count(); }
  nv::ITensor* getInput(int32_t index) const noexcept final { return checked_input(index); }
  int32_t getNbOutputs() const noexcept final {
    return static_cast<int32_t>(node().outputs.size());
  }
  nv::ITensor* getOutput(int32_t index) const noexcept final { return checked_output(index); }
  void setInput(int32_t index, nv::ITensor& tensor) noexcept final { set_input(index, tensor); }
  void setPrecision(nv::DataType type) noexcept final { set_precision(type); }
  nv::DataType getPrecision() const noexcept final { return precision(); }
  bool precisionIsSet() const noexcept final { return node().precision.has_value(); }
  void resetPrecision() noexcept final { set_precision({}); }
  void setOutputType(int32_t index, nv::DataType type) noexcept final {
    set_output_type(index, type);
  }
  nv::DataType getOutputType(int32_t index) const noexcept final { return output_type(index); }
  bool outputTypeIsSet(int32_t index) const noexcept final { return has_output_type(index); }
  void resetOutputType(int32_t index) noexcept final { set_output_type(index, {}); }
  void setMetadata(const char* metadata) noexcept final { set_metadata(metadata); }
  const char* getMetadata() const noexcept final { return node().metadata.c_str(); }
  bool setNbRanks(int32_t count) noexcept final { return set_ranks(count); }
  int32_t getNbRanks() const noexcept final { return 1; }
};

/// How to make the layers of one class.
struct LayerClass {
  LayerKind (*describe)();
  LayerCore* (*make)(const LayerSite&);
};
template <class Layer>
constexpr LayerClass kClassOf = {
    Layer::describe, [](const LayerSite& site) -> LayerCore* { return new Layer(site); }};

/// The classes of each file that a parsed node may be shown as.
std::vector<LayerClass> arithmetic_classes();
std::vector<LayerClass> movement_classes();
std::vector<LayerClass> quantization_classes();
std::vector<LayerClass> spatial_classes();

/// The tensors that a new layer reads, as the caller gave them.
struct LayerInputs {
  LayerInputs(std::initializer_list<nv::ITensor*> listed)
      : LayerInputs(listed.begin(), static_cast<int32_t>(listed.size())) {}
  LayerInputs(nv::ITensor* const* first, int32_t size) : tensors(first), count(size) {}

  nv::ITensor* const* tensors;
  int32_t count;
};

template <class Layer, class Configure>
Layer* NetworkAdapter::add_layer(const LayerInputs& inputs, const Configure& configure,
                                 const char* method) noexcept {
  auto* const layer = static_cast<Layer*>(draft_layer(kClassOf<Layer>, inputs, method));
  if (layer == nullptr) return nullptr;
  configure(*layer);
  return commit_layer(*layer, method) ? layer : nullptr;
}

/// For `add_layer`, where the defaults are all there is to set.
inline void keep_defaults(LayerCore&) {}

}  // namespace tk::api
