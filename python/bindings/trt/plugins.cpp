#include "plugins.h"

#include <span>

#include "NvInferPlugin.h"
#include "parts.h"

namespace kiln::python::trt {
namespace {

using Tensors = std::vector<ITensor*>;

/// Registries only borrow creators, and engines may use one after it is deregistered.
nb::dict& creators() {
  static auto& adapters = *new nb::dict;
  return adapters;
}

IPluginCreatorInterface& creator_of(nb::handle creator) {
  if (nb::isinstance<IPluginCreatorInterface>(creator)) {
    return nb::cast<IPluginCreatorInterface&>(creator);
  }
  const nb::int_ identity(reinterpret_cast<uintptr_t>(creator.ptr()));
  if (!creators().contains(identity)) {
    creators()[identity] = nb::capsule(adapt_creator(creator).release());
  }
  return *static_cast<IPluginCreatorV3One*>(nb::cast<nb::capsule>(creators()[identity]).data());
}

nb::any instance_for(IPluginCreatorInterface* creator) {
  nb::object instance = instance_of(creator);
  if (creator && instance.is_none()) {
    const std::string_view kind = creator->getInterfaceInfo().kind;
    constexpr auto kLent = nb::rv_policy::reference;
    instance = kind == "PLUGIN CREATOR_V1"
                   ? nb::cast(static_cast<IPluginCreator*>(creator), kLent)
                   : nb::cast(static_cast<IPluginCreatorV3One*>(creator), kLent);
  }
  return nb::borrow<nb::any>(instance);
}

template <auto kList>
std::vector<nb::any> all_creators(IPluginRegistry& registry) {
  int32_t count = 0;
  const auto* const first = (registry.*kList)(&count);
  const std::vector<IPluginCreatorInterface*> found(first, first + count);
  std::vector<nb::any> instances;
  for (IPluginCreatorInterface* creator : found) instances.push_back(instance_for(creator));
  return instances;
}

nb::object own(IPluginV2* plugin) {
  if (!plugin) return nb::none();
  nb::object instance = nb::inst_reference(nb::type<IPluginV2>(), plugin);
  nb::keep_alive_cb(instance, plugin,
                    [](void* held) noexcept { static_cast<IPluginV2*>(held)->destroy(); });
  return instance;
}

template <class Creator>
nb::class_<Creator, IPluginCreatorInterface> define_creator(nb::module_& module, const char* name) {
  nb::class_<Creator, IPluginCreatorInterface> type(module, name);
  type.def_prop_ro("name", &Creator::getPluginName)
      .def_prop_ro("plugin_version", &Creator::getPluginVersion)
      .def_prop_ro("plugin_namespace", &Creator::getPluginNamespace)
      .def_prop_ro("field_names",
                   [](Creator& self) { return nb::borrow<nb::any>(write(self.getFieldNames())); });
  return type;
}

/// A plugin may point into its fields, so it holds them.
template <class Create>
nb::any with_fields(nb::handle given, const Create& create) {
  auto* const fields = new Fields(given);
  const nb::capsule owner(fields, [](void* held) noexcept { delete static_cast<Fields*>(held); });
  nb::object plugin = create(fields->collection());
  nb::keep_alive_obj(plugin, owner);
  return nb::borrow<nb::any>(plugin);
}

void bind_compiled_plugins(nb::module_& module) {
  nb::class_<IPluginV2>(module, "IPluginV2")
      .def_prop_ro("plugin_type", &IPluginV2::getPluginType)
      .def_prop_ro("plugin_version", &IPluginV2::getPluginVersion)
      .def_prop_ro("plugin_namespace", &IPluginV2::getPluginNamespace)
      .def_prop_ro("num_outputs", &IPluginV2::getNbOutputs)
      .def_prop_ro("serialization_size", &IPluginV2::getSerializationSize)
      .def("clone", [](const IPluginV2& self) { return own(self.clone()); })
      .def("serialize", [](const IPluginV2& self) {
        std::vector<char> bytes(self.getSerializationSize());
        self.serialize(bytes.data());
        return nb::bytes(bytes.data(), bytes.size());
      });
  nb::class_<IPluginV3>(module, "CompiledPluginV3").def("clone", [](IPluginV3& self) {
    return Owned(self.clone());
  });

  const nb::class_<IPluginCreatorInterface> base(module, "CompiledPluginCreator");
  define_creator<IPluginCreator>(module, "IPluginCreator")
      .def(
          "create_plugin",
          [](IPluginCreator& self, const char* name, nb::handle fields) {
            return with_fields(fields,
                               [&](auto* given) { return own(self.createPlugin(name, given)); });
          },
          "name"_a, "field_collection"_a)
      .def(
          "deserialize_plugin",
          [](IPluginCreator& self, const char* name, const BytesLike& serialized) {
            const Bytes bytes(serialized);
            return nb::borrow<nb::any>(own(self.deserializePlugin(name, bytes.data, bytes.size)));
          },
          "name"_a, "serialized_plugin"_a);
  define_creator<IPluginCreatorV3One>(module, "CompiledPluginCreatorV3One")
      .def(
          "create_plugin",
          [](IPluginCreatorV3One& self, const char* name, nb::handle fields, TensorRTPhase phase) {
            return with_fields(fields, [&](auto* given) {
              return nb::cast(Owned(self.createPlugin(name, given, phase)));
            });
          },
          "name"_a, "field_collection"_a, "phase"_a);
}

void bind_loans(nb::module_& module) {
  nb::class_<Expression>(module, "IDimensionExpr")
      .def("is_constant", [](const Expression& self) { return (*self).isConstant(); })
      .def("get_constant_value", [](const Expression& self) { return (*self).getConstantValue(); })
      .def("is_size_tensor", [](const Expression& self) { return (*self).isSizeTensor(); });

  using B = ExpressionBuilder;
  static constexpr auto lend = [](const B& builder, const IDimensionExpr* made) {
    if (!made) throw nb::value_error("the expression is not valid");
    return Expression{made, builder.term};
  };
  nb::class_<B>(module, "IExprBuilder")
      .def("constant",
           [](const B& self, int64_t value) { return lend(self, (*self).constant(value)); })
      .def("operation",
           [](const B& self, DimensionOperation op, const Expression& first,
              const Expression& second) {
             return lend(self, (*self).operation(op, *first, *second));
           })
      .def("declare_size_tensor",
           [](const B& self, int32_t output, const Expression& opt, const Expression& upper) {
             return lend(self, (*self).declareSizeTensor(output, *opt, *upper));
           });

  using A = Loan<IGpuAllocator>;
  nb::class_<A>(module, "PluginAllocator")
      .def(
          "allocate",
          [](const A& self, uint64_t size, uint64_t alignment, uint32_t flags) {
            return Address{(*self).allocate(size, alignment, flags)};
          },
          "size"_a, "alignment"_a, "flags"_a)
      .def(
          "deallocate", [](const A& self, Address memory) { return (*self).deallocate(memory); },
          "memory"_a);
  nb::class_<ResourceContext>(module, "IPluginResourceContext")
      .def_prop_ro("error_recorder",
                   [](const ResourceContext& self) { return (*self).getErrorRecorder(); })
      .def_prop_ro("gpu_allocator", [](const ResourceContext& self) {
        return A{(*self).getGpuAllocator(), self.term};
      });
}

void bind_registry(nb::module_& module) {
  using R = IPluginRegistry;
  nb::class_<R> type(module, "IPluginRegistry");
  // The registry outlives this instance of it, so what it is given is kept for good.
  type.def_prop_rw(
          "error_recorder", &R::getErrorRecorder,
          [](R& self, IErrorRecorder* recorder) {
            instance_of(recorder).release();
            self.setErrorRecorder(recorder);
          },
          nb::for_setter("value"_a.none()))
      .def_prop_rw("parent_search_enabled", &R::isParentSearchEnabled, &R::setParentSearchEnabled)
      .def_prop_ro("all_creators", all_creators<&R::getAllCreators>)
      .def_prop_ro("all_creators_recursive", all_creators<&R::getAllCreatorsRecursive>)
      .def_prop_ro("plugin_creator_list", all_creators<&R::getPluginCreatorList>)
      .def(
          "register_creator",
          [](R& self, nb::handle creator, const char* space) {
            return self.registerCreator(creator_of(creator), space);
          },
          "creator"_a, "plugin_namespace"_a = "")
      .def(
          "deregister_creator",
          [](R& self, nb::handle creator) { return self.deregisterCreator(creator_of(creator)); },
          "creator"_a)
      .def(
          "get_creator",
          [](R& self, const char* name, const char* version, const char* space) {
            return instance_for(self.getCreator(name, version, space));
          },
          "type"_a, "version"_a, "plugin_namespace"_a = "")
      .def(
          "get_plugin_creator",
          [](R& self, const char* name, const char* version, const char* space) {
            return instance_for(self.getPluginCreator(name, version, space));
          },
          "type"_a, "version"_a, "plugin_namespace"_a = "")
      .def(
          "load_library",
          [](R& self, nb::handle path) { return Address{self.loadLibrary(path_of(path).c_str())}; },
          "plugin_path"_a)
      .def(
          "deregister_library", [](R& self, Address library) { self.deregisterLibrary(library); },
          "handle"_a)
      .def(
          "acquire_plugin_resource",
          [](R& self, const char* key, nb::handle resource) {
            const std::unique_ptr<IPluginResource> adapter = adapt_resource(resource);
            return nb::borrow<nb::any>(instance_of(
                released([&] { return self.acquirePluginResource(key, adapter.get()); })));
          },
          "key"_a, "resource"_a)
      .def(
          "release_plugin_resource",
          [](R& self, const char* key) {
            return released([&] { return self.releasePluginResource(key); });
          },
          "key"_a);

  module.def("get_plugin_registry", getPluginRegistry, nb::rv_policy::reference);
  module.def("get_builder_plugin_registry", getBuilderPluginRegistry, nb::rv_policy::reference);
  module.def(
      "init_libnvinfer_plugins",
      [](ILogger* logger, const char* space) { return initLibNvInferPlugins(logger, space); },
      "logger"_a.none(), "namespace"_a);
  nb::borrow<nb::class_<IBuilder>>(nb::type<IBuilder>())
      .def("get_plugin_registry", &IBuilder::getPluginRegistry, kPart);
  nb::borrow<nb::class_<IRuntime>>(nb::type<IRuntime>())
      .def("get_plugin_registry", &IRuntime::getPluginRegistry, kPart);
}

IPluginV3Layer* add_plugin_v3(INetworkDefinition& network, const Tensors& inputs,
                              const Tensors& shapes, nb::handle given) {
  const bool compiled = nb::isinstance<IPluginV3>(given);
  IPluginV3* const plugin = compiled ? nb::cast<IPluginV3*>(given) : adapt_plugin(given).release();
  const auto drop = [](void* held) noexcept { delete static_cast<IPluginV3*>(held); };
  nb::keep_alive_obj(nb::find(network), compiled ? nb::borrow(given) : nb::capsule(plugin, drop));
  const InUse use(network);
  return released([&] {
    return network.addPluginV3(inputs.data(), count_of(inputs), shapes.data(), count_of(shapes),
                               *plugin);
  });
}

void bind_plugin_layers(nb::module_& module) {
  using N = INetworkDefinition;
  nb::class_<IPluginV2Layer, ILayer>(module, "IPluginV2Layer")
      .def_prop_ro("plugin", [](ILayer& self) {
        return self.getType() == LayerType::kPLUGIN_V2
                   ? &static_cast<IPluginV2Layer&>(self).getPlugin()
                   : nullptr;
      });
  nb::class_<IPluginV3Layer, ILayer>(module, "IPluginV3Layer")
      .def_prop_ro("plugin", [](nb::pointer_and_handle<ILayer> self) {
        if (self.p->getType() != LayerType::kPLUGIN_V3) return nb::borrow<nb::any>(nb::none());
        IPluginV3* const plugin = &static_cast<IPluginV3Layer*>(self.p)->getPlugin();
        nb::object instance = instance_of(plugin);
        return nb::borrow<nb::any>(instance.is_none() ? nb::cast(plugin, kPart, self.h) : instance);
      });
  nb::borrow<nb::class_<N>>(nb::type<N>())
      .def(
          "add_plugin_v2",
          [](N& self, const Tensors& inputs, IPluginV2& plugin) {
            return self.addPluginV2(inputs.data(), count_of(inputs), plugin);
          },
          "inputs"_a, "plugin"_a, kPart, kHolds<1, 3>)
      .def("add_plugin_v3", add_plugin_v3, "inputs"_a, "shape_inputs"_a, "plugin"_a, kPart);
}

}  // namespace

Fields::Fields(nb::handle fields) {
  for (const nb::handle field : from_package("plugins", "read_fields")(fields)) {
    names_.push_back(nb::cast<std::string>(field[0]));
    const Bytes bytes(field[1]);
    const char* const first = static_cast<const char*>(bytes.data);
    // Plugins read a text as far as its null, whatever its length says.
    data_.emplace_back(first, first + bytes.size).push_back('\0');
    if (bytes.size == 0 && nb::cast<PluginFieldType>(field[2]) != PluginFieldType::kCHAR)
      data_.back() = {};
    fields_.emplace_back(nullptr, nullptr, nb::cast<PluginFieldType>(field[2]),
                         nb::cast<int32_t>(field[3]));
  }
}

const PluginFieldCollection* Fields::collection() {
  for (size_t i = 0; i < fields_.size(); ++i) {
    fields_[i].name = names_[i].c_str();
    fields_[i].data = data_[i].empty() ? nullptr : data_[i].data();
  }
  collection_ = {count_of(fields_), fields_.data()};
  return &collection_;
}

nb::object write(const PluginFieldCollection* fields) {
  nb::object list = from_package("plugins", "PluginFieldCollection")();
  if (!fields) return list;
  for (const PluginField& field : std::span(fields->fields, fields->nbFields)) {
    list.attr("append")(from_package("plugins", "copy_field")(text(field.name), Address{field.data},
                                                              field.type, field.length));
  }
  return list;
}

nb::object write(const PluginTensorDesc& tensor) {
  return from_package("plugins", "PluginTensorDesc")(tensor.dims, tensor.type, tensor.format,
                                                     tensor.scale);
}

nb::object write(const DynamicPluginTensorDesc& tensor) {
  return from_package("plugins", "DynamicPluginTensorDesc")(write(tensor.desc), tensor.min,
                                                            tensor.opt, tensor.max);
}

void bind_plugins(nb::module_& module) {
  bind_compiled_plugins(module);
  bind_loans(module);
  bind_registry(module);
  bind_plugin_layers(module);
}

}  // namespace kiln::python::trt
