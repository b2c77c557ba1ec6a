#include "parts.h"

namespace kiln::python::trt {
namespace {

using R = IRefitter;

std::vector<std::string> names(const std::function<int32_t(int32_t, const char**)>& list) {
  std::vector<const char*> found(std::max(list(0, nullptr), 0));
  return strings(found.data(), list(count_of(found), found.data()));
}

template <auto kList>
auto layers_and_roles(R& refitter) {
  std::vector<WeightsRole> roles;
  auto layers = names([&](int32_t size, const char** found) {
    roles.resize(size);
    return (refitter.*kList)(size, found, roles.data());
  });
  return std::pair(std::move(layers), std::move(roles));
}

template <auto kList>
std::vector<std::string> weights_names(R& refitter) {
  return names([&](int32_t size, const char** found) { return (refitter.*kList)(size, found); });
}

/// Weights are held only until others take their place, so that repeated refits do not pile up.
bool hold_if(bool accepted, R& self, nb::handle key, nb::handle weights) {
  if (accepted) hold_as(nb::find(self), nb::repr(key).c_str(), weights);
  return accepted;
}

nb::object describe(const Weights& weights) {
  return from_package("values", "Weights")(weights.type, Address{weights.values}, weights.count);
}

}  // namespace

void bind_refitter(nb::module_& module) {
  nb::class_<R> type = define<R>(module, "Refitter");
  define_error_recorder(type);
  type.def(nb::new_([](ICudaEngine& engine, ILogger& logger) {
             return required(Owned(createInferRefitter(engine, logger)),
                             "the engine is not refittable; build it with BuilderFlag.REFIT");
           }),
           "engine"_a, "logger"_a, kHolds<0, 2>, kHolds<0, 3>)
      .def(
          "set_weights",
          [](R& self, const char* layer, WeightsRole role, nb::handle weights) {
            return hold_if(self.setWeights(layer, role, read<Weights>(weights)), self,
                           nb::make_tuple(layer, role), weights);
          },
          "layer_name"_a, "role"_a, "weights"_a)
      .def(
          "set_named_weights",
          [](R& self, const char* name, nb::handle weights, TensorLocation location) {
            return hold_if(self.setNamedWeights(name, read<Weights>(weights), location), self,
                           text(name), weights);
          },
          "name"_a, "weights"_a, "location"_a = TensorLocation::kHOST)
      .def(
          "unset_named_weights",
          [](R& self, const char* name) {
            return hold_if(self.unsetNamedWeights(name), self, text(name), nb::none());
          },
          "weights_name"_a)
      .def(
          "get_named_weights",
          [](const R& self, const char* name) {
            const Weights weights = self.getNamedWeights(name);
            if (!weights.values || self.getWeightsLocation(name) != TensorLocation::kHOST) {
              return describe(weights);
            }
            return from_package("values", "Weights")(write(weights));
          },
          "weights_name"_a,
          nb::sig(
              "def get_named_weights(self, weights_name: str) -> tensorkiln._trt.values.Weights"))
      .def(
          "get_weights_prototype",
          [](const R& self, const char* name) { return describe(self.getWeightsPrototype(name)); },
          "weights_name"_a,
          nb::sig("def get_weights_prototype(self, weights_name: str) -> "
                  "tensorkiln._trt.values.Weights"))
      .def("get_weights_location", &R::getWeightsLocation, "weights_name"_a)
      .def("get_all", layers_and_roles<&R::getAll>)
      .def("get_missing", layers_and_roles<&R::getMissing>)
      .def("get_all_weights", weights_names<&R::getAllWeights>)
      .def("get_missing_weights", weights_names<&R::getMissingWeights>)
      .def("refit_cuda_engine",
           [](R& self) {
             const InUse use(self);
             return released([&] { return self.refitCudaEngine(); });
           })
      .def(
          "refit_cuda_engine_async",
          [](R& self, Address stream) {
            const InUse use(self);
            return released([&] { return self.refitCudaEngineAsync(stream); });
          },
          "stream_handle"_a)
      .def("get_tensors_with_dynamic_range", weights_names<&R::getTensorsWithDynamicRange>)
      .def(
          "get_dynamic_range",
          [](const R& self, const char* name) {
            return std::pair(self.getDynamicRangeMin(name), self.getDynamicRangeMax(name));
          },
          "tensor_name"_a)
      .def(
          "set_dynamic_range",
          [](R& self, const char* name, std::pair<float, float> range) {
            return self.setDynamicRange(name, range.first, range.second);
          },
          "tensor_name"_a, "range"_a)
      .def_prop_rw("weights_validation", &R::getWeightsValidation, &R::setWeightsValidation)
      .def_prop_rw("max_threads", &R::getMaxThreads, &R::setMaxThreads)
      .def_prop_ro("logger", &R::getLogger);
}

}  // namespace kiln::python::trt
