#include <array>
#include <map>
#include <span>

#include "implementation.h"
#include "plugins.h"

namespace kiln::python::trt {
namespace {

using nvinfer1::DataType;

nb::handle checked(nb::handle object, const char* type) {
  if (!nb::isinstance(object, from_package("plugins", type))) {
    PyErr_Format(PyExc_TypeError, "expected an %s, not %R", type, object.ptr());
    throw nb::python_error();
  }
  return object;
}

template <class T>
nb::list list_of(const T* items, int32_t count) {
  nb::list list;
  for (int32_t i = 0; i < count; ++i) list.append(write(items[i]));
  return list;
}

nb::list addresses(const void* const* pointers, int32_t count) {
  nb::list list;
  for (int32_t i = 0; i < count; ++i) list.append(Address{pointers[i]});
  return list;
}

/// Unlike a callback, which its user keeps alive, a plugin is owned by the library.
template <class Interface>
class Holder : public Interface, public Implementation {
 public:
  explicit Holder(nb::handle instance)
      : Implementation(this, instance), held_(share(nb::borrow(instance))) {}
  APILanguage getAPILanguage() const noexcept override { return APILanguage::kPYTHON; }

 protected:
  template <class T>
  T attribute(T failure, const char* name) const noexcept {
    with(name, [&](nb::handle value) { failure = as<T>(value, name); });
    return failure;
  }

  /// Valid until the attribute changes.
  const char* string(const char* name) const noexcept {
    const char* result = "";
    with(name, [&](nb::handle value) {
      std::string& kept = strings_[name];
      if (auto now = as<std::string>(value, name); now != kept) kept = std::move(now);
      result = kept.c_str();
    });
    return result;
  }

  int32_t status(const char* method, const std::function<void(nb::handle)>& use) const noexcept {
    return with(method, use) ? 0 : -1;
  }

  /// The answer as a list, if it has `count` items.
  nb::list exactly(int32_t count, nb::handle answer, const char* method) const {
    if (!PySequence_Check(answer.ptr()) || std::cmp_not_equal(nb::len(answer), count)) {
      refuse(answer, method);
    }
    return nb::list(answer);
  }

 private:
  std::shared_ptr<const nb::object> held_;
  mutable std::map<std::string, std::string> strings_;
};

class Core final : public Holder<IPluginV3OneCore> {
 public:
  using Holder::Holder;
  const char* getPluginName() const noexcept override { return string("plugin_name"); }
  const char* getPluginVersion() const noexcept override { return string("plugin_version"); }
  const char* getPluginNamespace() const noexcept override { return string("plugin_namespace"); }
};

class Build final : public Holder<IPluginV3OneBuildV2> {
 public:
  using Holder::Holder;
  using Desc = DynamicPluginTensorDesc;

  int32_t getNbOutputs() const noexcept override { return attribute(-1, "num_outputs"); }

  int32_t getOutputDataTypes(DataType* outputs, int32_t nbOutputs, const DataType* inputs,
                             int32_t nbInputs) const noexcept override {
    const char* const method = "get_output_data_types";
    return status(method, [&](nb::handle call) {
      const nb::list types =
          exactly(nbOutputs, call(std::vector(inputs, inputs + nbInputs)), method);
      for (int32_t i = 0; i < nbOutputs; ++i) outputs[i] = as<DataType>(types[i], method);
    });
  }

  int32_t getOutputShapes(const DimsExprs* inputs, int32_t nbInputs, const DimsExprs* shapeInputs,
                          int32_t nbShapeInputs, DimsExprs* outputs, int32_t nbOutputs,
                          IExprBuilder& builder) noexcept override {
    const char* const method = "get_output_shapes";
    const auto term = std::make_shared<bool>();
    const auto lend = [&](const DimsExprs* shapes, int32_t count) {
      nb::list list;
      for (const DimsExprs& shape : std::span(shapes, count)) {
        nb::list sizes;
        for (int i = 0; i < shape.nbDims; ++i) sizes.append(Expression{shape.d[i], term});
        list.append(from_package("plugins", "DimsExprs")(sizes));
      }
      return list;
    };
    return status(method, [&](nb::handle call) {
      const nb::object answer = call(lend(inputs, nbInputs), lend(shapeInputs, nbShapeInputs),
                                     ExpressionBuilder{&builder, term});
      const nb::list shapes = exactly(nbOutputs, answer, method);
      for (int32_t i = 0; i < nbOutputs; ++i) {
        const auto sizes = as<std::vector<Expression>>(shapes[i], method);
        if (sizes.size() > Dims::MAX_DIMS) refuse(answer, method);
        outputs[i].nbDims = count_of(sizes);
        for (size_t axis = 0; axis < sizes.size(); ++axis) outputs[i].d[axis] = &*sizes[axis];
      }
    });
  }

  bool supportsFormatCombination(int32_t position, const Desc* tensors, int32_t nbInputs,
                                 int32_t nbOutputs) noexcept override {
    bool supported = false;
    with("supports_format_combination", [&](nb::handle call) {
      supported = as<bool>(call(position, list_of(tensors, nbInputs + nbOutputs), nbInputs), "");
    });
    return supported;
  }

  int32_t configurePlugin(const Desc* in, int32_t nbInputs, const Desc* out,
                          int32_t nbOutputs) noexcept override {
    return status("configure_plugin",
                  [&](nb::handle call) { call(list_of(in, nbInputs), list_of(out, nbOutputs)); });
  }

  size_t getWorkspaceSize(const Desc* in, int32_t nbInputs, const Desc* out,
                          int32_t nbOutputs) const noexcept override {
    size_t size = 0;
    with("get_workspace_size", [&](nb::handle call) {
      size = as<size_t>(call(list_of(in, nbInputs), list_of(out, nbOutputs)), "get_workspace_size");
    });
    return size;
  }

  int32_t getNbTactics() noexcept override {
    tactics_ = ask(std::vector<int32_t>(), "get_valid_tactics");
    return count_of(tactics_);
  }
  int32_t getValidTactics(int32_t* tactics, int32_t count) noexcept override {
    if (count != count_of(tactics_)) return -1;
    std::copy(tactics_.begin(), tactics_.end(), tactics);
    return 0;
  }

  int32_t getAliasedInput(int32_t output) noexcept override {
    return ask(-1, "get_aliased_input", output);
  }
  const char* getMetadataString() noexcept override {
    const char* const metadata = string("metadata_string");
    return *metadata != '\0' ? metadata : nullptr;
  }

 private:
  std::vector<int32_t> tactics_;
};

class Run final : public Holder<IPluginV3OneRuntime> {
 public:
  using Holder::Holder;
  using Desc = PluginTensorDesc;

  int32_t setTactic(int32_t tactic) noexcept override {
    return tell("set_tactic", tactic) ? 0 : -1;
  }

  int32_t onShapeChange(const Desc* in, int32_t nbInputs, const Desc* out,
                        int32_t nbOutputs) noexcept override {
    inputs_ = nbInputs;
    outputs_ = nbOutputs;
    return status("on_shape_change",
                  [&](nb::handle call) { call(list_of(in, inputs_), list_of(out, outputs_)); });
  }

  int32_t enqueue(const Desc* in, const Desc* out, const void* const* inputs, void* const* outputs,
                  void* workspace, cudaStream_t stream) noexcept override {
    return status("enqueue", [&](nb::handle call) {
      call(list_of(in, inputs_), list_of(out, outputs_), addresses(inputs, inputs_),
           addresses(outputs, outputs_), Address{workspace}, Address{stream});
    });
  }

  IPluginV3* attachToContext(IPluginResourceContext* context) noexcept override;

  const PluginFieldCollection* getFieldsToSerialize() noexcept override {
    const bool given =
        with("get_fields_to_serialize", [&](nb::handle call) { fields_ = Fields(call()); });
    return given ? fields_.collection() : nullptr;
  }

 private:
  int32_t inputs_ = 0;
  int32_t outputs_ = 0;
  Fields fields_;
};

class Plugin final : public Holder<IPluginV3> {
 public:
  explicit Plugin(nb::handle instance, std::shared_ptr<void> term = nullptr)
      : Holder(checked(instance, "IPluginV3")), term_(std::move(term)) {}
  ~Plugin() override { tell("destroy"); }

  IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override {
    IPluginCapability* found = nullptr;
    with("get_capability_interface", [&](nb::handle call) {
      std::unique_ptr<IPluginCapability>& capability = capabilities_.at(static_cast<int>(type));
      if (!capability) capability = adapt(type, call(type));
      found = capability.get();
    });
    return found;
  }

  IPluginV3* clone() noexcept override {
    IPluginV3* copy = nullptr;
    with("clone", [&](nb::handle call) { copy = new Plugin(call()); });
    return copy;
  }

 private:
  static std::unique_ptr<IPluginCapability> adapt(PluginCapabilityType type, nb::handle given) {
    using enum PluginCapabilityType;
    if (given.is_none()) return nullptr;
    if (type == kCORE) return std::make_unique<Core>(checked(given, "IPluginV3OneCore"));
    if (type == kRUNTIME) return std::make_unique<Run>(checked(given, "IPluginV3OneRuntime"));
    return std::make_unique<Build>(checked(given, "IPluginV3OneBuild"));
  }

  std::shared_ptr<void> term_;  ///< Of the resource context, if it is attached to one.
  std::array<std::unique_ptr<IPluginCapability>, 3> capabilities_;
};

IPluginV3* Run::attachToContext(IPluginResourceContext* context) noexcept {
  IPluginV3* copy = nullptr;
  const auto term = std::make_shared<bool>();
  with("attach_to_context",
       [&](nb::handle call) { copy = new Plugin(call(ResourceContext{context, term}), term); });
  return copy;
}

class Creator final : public Holder<IPluginCreatorV3One> {
 public:
  using Holder::Holder;
  const char* getPluginName() const noexcept override { return string("name"); }
  const char* getPluginVersion() const noexcept override { return string("plugin_version"); }
  const char* getPluginNamespace() const noexcept override { return string("plugin_namespace"); }

  // Read once, as several threads may be using the list.
  const PluginFieldCollection* getFieldNames() noexcept override {
    with("field_names", [&](nb::handle names) {
      if (!names_) names_ = fields_.emplace(names).collection();
    });
    return names_;
  }

  IPluginV3* createPlugin(const char* name, const PluginFieldCollection* fields,
                          TensorRTPhase phase) noexcept override {
    IPluginV3* plugin = nullptr;
    with("create_plugin", [&](nb::handle call) {
      const nb::object made = call(text(name), write(fields), phase);
      if (!made.is_none()) plugin = new Plugin(made);
    });
    return plugin;
  }

 private:
  std::optional<Fields> fields_;
  const PluginFieldCollection* names_ = nullptr;
};

class Resource final : public Holder<IPluginResource> {
 public:
  using Holder::Holder;
  int32_t release() noexcept override { return tell("release") ? 0 : -1; }
  IPluginResource* clone() noexcept override {
    IPluginResource* copy = nullptr;
    with("clone", [&](nb::handle call) { copy = adapt_resource(call()).release(); });
    return copy;
  }
};

}  // namespace

std::unique_ptr<IPluginV3> adapt_plugin(nb::handle plugin) {
  return std::make_unique<Plugin>(plugin);
}

std::unique_ptr<IPluginCreatorV3One> adapt_creator(nb::handle creator) {
  return std::make_unique<Creator>(checked(creator, "IPluginCreatorV3One"));
}

std::unique_ptr<IPluginResource> adapt_resource(nb::handle resource) {
  return std::make_unique<Resource>(checked(resource, "IPluginResource"));
}

}  // namespace kiln::python::trt
