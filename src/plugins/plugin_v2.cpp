#include <algorithm>
#include <bit>

#include "api/binary/thunks.h"
#include "boundary/arguments.h"
#include "ir/ops.h"
#include "plugins/plugin.h"

namespace tk::api {
namespace {

using Kind = nv::PluginVersion;

struct Destroy {
  void operator()(nv::IPluginV2* plugin) const { plugin->destroy(); }
};
using Owned = std::unique_ptr<nv::IPluginV2, Destroy>;

Kind kind_of(const nv::IPluginV2& plugin) {
  return static_cast<Kind>(plugin.getTensorRTVersion() >> 24 & ~nv::kPLUGIN_VERSION_PYTHON_BIT);
}

// The overloads that each kind adds.
using Dynamic = nv::IPluginV2DynamicExt;
using Descs = const nv::PluginTensorDesc*;
using Bounded = const nv::DynamicPluginTensorDesc*;
constexpr auto kOutputShape = Taking<int32_t, const nv::DimsExprs*, int32_t, nv::IExprBuilder&>::of(
    &Dynamic::getOutputDimensions);
constexpr auto kConfigureDynamic =
    Taking<Bounded, int32_t, Bounded, int32_t>::of(&Dynamic::configurePlugin);
constexpr auto kWorkspaceSize =
    Taking<Descs, int32_t, Descs, int32_t>::of(&Dynamic::getWorkspaceSize);
constexpr auto kEnqueue =
    Taking<Descs, Descs, const void* const*, void* const*, void*, cudaStream_t>::of(
        &Dynamic::enqueue);
constexpr auto kConfigureEach =
    Taking<Descs, int32_t, Descs, int32_t>::of(&nv::IPluginV2IOExt::configurePlugin);

/// That of the headers that it was compiled against.
int32_t version_of(const nv::IPluginV2& plugin) { return plugin.getTensorRTVersion() & 0xffffff; }

/// What the four older kinds have in common.
class PluginV2 : public Plugin {
 public:
  PluginV2(Owned plugin, PluginId id)
      : Plugin(std::move(id)),
        plugin_(std::move(plugin)),
        kind_(kind_of(*plugin_)),
        is_for_10_(is_10(*family_of_version(version_of(*plugin_)))) {}

  ~PluginV2() override {
    if (is_attached_) call(&nv::IPluginV2Ext::detachFromContext);
    if (is_started_) plugin_->terminate();
  }

  int generation() const override { return 2; }
  std::unique_ptr<Plugin> clone() const override { return adopt(plugin_->clone(), id()); }
  int output_count() const override { return plugin_->getNbOutputs(); }

  std::vector<nv::DataType> output_types(const std::vector<nv::DataType>& inputs) const override {
    std::vector<nv::DataType> types(output_count(), inputs.empty() ? nv::DataType{} : inputs[0]);
    for (int i = 0; kind_ != Kind::kV2 && i < output_count(); ++i) {
      types[i] = as<nv::IPluginV2Ext>().getOutputDataType(i, inputs.data(),
                                                          static_cast<int32_t>(inputs.size()));
    }
    return types;
  }

  Fields state() override {
    const Bytes bytes = Bytes::allocate(plugin_->getSerializationSize());
    std::fill_n(bytes.mutable_data(), bytes.size(), std::byte{0});  // It may skip its padding.
    plugin_->serialize(bytes.mutable_data());
    Fields fields;
    fields.add(kSerializedField, nv::PluginFieldType::kUNKNOWN, std::ssize(bytes), bytes);
    return fields;
  }

  void start() override {
    check(plugin_->initialize(), "initialize", Fault::device);
    is_started_ = true;
  }

  std::unique_ptr<Plugin> attach(nv::IPluginResourceContext& resources,
                                 const LibrarySources& sources) const override {
    std::unique_ptr<Plugin> copy = clone();
    auto& attached = static_cast<PluginV2&>(*copy);
    if (attached.kind_ != Kind::kV2) {
      const LibraryHandles& handles = attached.handles_ = LibraryHandles::create(sources);
      attached.call(&nv::IPluginV2Ext::attachToContext, handles.cudnn.get(), handles.cublas.get(),
                    resources.getGpuAllocator());
      attached.is_attached_ = true;
    }
    return copy;
  }

 protected:
  Kind kind() const { return kind_; }
  template <class Interface = nv::IPluginV2>
  Interface& as() const {
    return static_cast<Interface&>(*plugin_);
  }

  /// For every method that is declared after `getOutputDataType`, where TensorRT 10 has two more.
  template <class Method, class Interface, class... Args>
  std::invoke_result_t<Method Interface::*, Interface&, Args...> call(Method Interface::* method,
                                                                      Args&&... args) const {
    // A pointer to a virtual method starts with the offset of its slot.
    auto words = std::bit_cast<std::array<uintptr_t, 2>>(method);
    if (is_for_10_) words[0] += 2 * sizeof(void*);
    return (as<Interface>().*std::bit_cast<decltype(method)>(words))(std::forward<Args>(args)...);
  }

 private:
  LibraryHandles handles_;  ///< They outlive the plugin.
  Owned plugin_;
  Kind kind_;
  bool is_for_10_;
  bool is_started_ = false;
  bool is_attached_ = false;
};

class DynamicPlugin final : public PluginV2 {
 public:
  using PluginV2::PluginV2;

  std::vector<Shape> output_shapes(const std::vector<Shape>& inputs,
                                   const std::vector<Dims>& /*values*/,
                                   Expressions& expressions) override {
    const std::vector<nv::DimsExprs> given = expressions.wrap(inputs);
    const auto count = static_cast<int32_t>(given.size());
    std::vector<Shape> shapes;
    for (int i = 0; i < output_count(); ++i) {
      shapes.push_back(
          expressions.unwrap(call(kOutputShape, i, given.data(), count, expressions), i));
    }
    return shapes;
  }

  bool supports(int position, const Signature& t) override {
    return call(&Dynamic::supportsFormatCombination, position, t.plain(), t.inputs(), t.outputs());
  }

  void configure(const Signature& t) override {
    call(kConfigureDynamic, t.dynamic(), t.inputs(), t.dynamic() + t.inputs(), t.outputs());
  }

  size_t workspace_size(const Signature& t) const override {
    std::vector<nv::PluginTensorDesc> largest(t.plain(), t.plain() + t.size());
    for (int i = 0; i < t.size(); ++i) largest[i].dims = t.dynamic()[i].max;
    return call(kWorkspaceSize, largest.data(), t.inputs(), largest.data() + t.inputs(),
                t.outputs());
  }

  Abilities abilities(bool /*is_configured*/) override { return {}; }
  void prepare(const Signature& t, int /*tactic*/) override { configure(t); }

  void enqueue(const Signature& t, const Frame& frame) override {
    check(call(kEnqueue, t.plain(), t.plain() + t.inputs(), frame.inputs.data(),
               frame.outputs.data(), frame.arena, static_cast<cudaStream_t>(frame.stream)),
          "enqueue", Fault::device);
  }
};

/// One that is told of a single item of the batch.
class BatchPlugin final : public PluginV2 {
 public:
  using PluginV2::PluginV2;

  std::vector<Shape> output_shapes(const std::vector<Shape>& inputs,
                                   const std::vector<Dims>& /*values*/,
                                   Expressions& expressions) override {
    if (inputs.empty()) fail(Fault::invalid_model, "{} needs an input to tell the batch", id());
    std::vector<nv::Dims> items;
    for (const Shape& shape : inputs) {
      const auto item =
          shape.empty() ? std::nullopt : constant_shape(Shape(shape.begin() + 1, shape.end()));
      if (!item) {
        fail(Fault::invalid_model,
             "{} takes a batch and then constant sizes, not {}; an IPluginV3 takes any", id(),
             shape);
      }
      expressions.graph().require(equal(shape[0], inputs[0][0]),
                                  "the plugin's inputs have batches of {} and {}",
                                  {inputs[0][0], shape[0]});
      items.push_back(to_dims(*item));
    }
    std::vector<Shape> shapes;
    for (int i = 0; i < output_count(); ++i) {
      const auto count = static_cast<int32_t>(items.size());
      Shape& shape = shapes.emplace_back(
          to_shape(from_dims(as().getOutputDimensions(i, items.data(), count))));
      shape.insert(shape.begin(), inputs[0][0]);
    }
    return shapes;
  }

  bool supports(int position, const Signature& t) override {
    const std::vector<nv::PluginTensorDesc> items = items_of(t);
    if (kind() == Kind::kV2_IOEXT) {
      return call(&nv::IPluginV2IOExt::supportsFormatCombination, position, items.data(),
                  t.inputs(), t.outputs());
    }
    const nv::PluginTensorDesc& tensor = items[position];
    if (!is_negotiated(tensor)) return tensor.format == nv::TensorFormat::kLINEAR;
    const nv::PluginTensorDesc& lead = lead_of(items);
    return tensor.type == lead.type && tensor.format == lead.format &&
           as().supportsFormat(tensor.type, tensor.format);
  }

  void configure(const Signature& t) override {
    const std::vector<nv::PluginTensorDesc> items = items_of(t);
    const int inputs = t.inputs();
    if (kind() == Kind::kV2_IOEXT) {
      return call(kConfigureEach, items.data(), inputs, &items[inputs], t.outputs());
    }
    std::vector<nv::Dims> dims;
    std::vector<nv::DataType> types;
    for (const nv::PluginTensorDesc& item : items) {
      dims.push_back(item.dims);
      types.push_back(item.type);
    }
    const nv::PluginTensorDesc& lead = lead_of(items);
    if (kind() == Kind::kV2) {
      return as().configureWithFormat(dims.data(), inputs, &dims[inputs], t.outputs(), lead.type,
                                      lead.format, largest_batch(t));
    }
    const auto no_broadcast = std::make_unique<bool[]>(items.size());
    call(&nv::IPluginV2Ext::configurePlugin, dims.data(), inputs, &dims[inputs], t.outputs(),
         types.data(), &types[inputs], no_broadcast.get(), no_broadcast.get(), lead.format,
         largest_batch(t));
  }

  size_t workspace_size(const Signature& t) const override {
    return as().getWorkspaceSize(largest_batch(t));
  }

  /// It is configured once, and must serialize what it was told.
  Abilities abilities(bool is_configured) override { return {.needs_bounds = !is_configured}; }
  void prepare(const Signature& /*tensors*/, int /*tactic*/) override {}

  void enqueue(const Signature& t, const Frame& frame) override {
    check(as().enqueue(largest_batch(t), frame.inputs.data(), frame.outputs.data(), frame.arena,
                       static_cast<cudaStream_t>(frame.stream)),
          "enqueue", Fault::device);
  }

 private:
  int32_t largest_batch(const Signature& t) const {
    const int64_t batch = t.dynamic()[0].max.d[0];
    if (batch > INT32_MAX) fail(Fault::invalid_model, "{} cannot take a batch of {}", id(), batch);
    return static_cast<int32_t>(batch);
  }

  static std::vector<nv::PluginTensorDesc> items_of(const Signature& t) {
    std::vector<nv::PluginTensorDesc> items(t.plain(), t.plain() + t.size());
    for (nv::PluginTensorDesc& item : items) {
      item.dims = to_dims(Ints(item.dims.d + 1, item.dims.d + item.dims.nbDims));
    }
    return items;
  }

  /// Whether it is among the tensors that share the one type and format.
  bool is_negotiated(const nv::PluginTensorDesc& tensor) const {
    return kind() == Kind::kV2 || is_float(from_data_type(tensor.type));
  }

  const nv::PluginTensorDesc& lead_of(const std::vector<nv::PluginTensorDesc>& items) const {
    const auto found = std::ranges::find_if(items, [&](auto& item) { return is_negotiated(item); });
    return found != items.end() ? *found : items[0];
  }
};

}  // namespace

std::unique_ptr<Plugin> adopt(nv::IPluginV2* plugin, PluginId id) {
  Owned owned(plugin);
  if (!owned) fail(Fault::invalid_model, "{} could not be made: its own code gave null", id);
  if (const int32_t version = version_of(*owned); !family_of_version(version)) {
    fail(Fault::unsupported, "{} {}", id, describe_unserved(version));
  }
  owned->setPluginNamespace(lasting(id.space));
  const Kind kind = kind_of(*owned);
  if (kind > Kind::kV2_DYNAMICEXT) {
    fail(Fault::unsupported, "{} is of the unknown kind {}", id, static_cast<int>(kind));
  }
  if (kind != Kind::kV2_DYNAMICEXT) return std::make_unique<BatchPlugin>(std::move(owned), id);
  return std::make_unique<DynamicPlugin>(std::move(owned), id);
}

}  // namespace tk::api
