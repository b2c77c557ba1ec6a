#include "parts.h"

namespace kiln::python::trt {
namespace {

using C = IExecutionContext;

bool execute(C& context, const std::vector<nb::handle>& bindings) {
  const int32_t wanted = context.getEngine().getNbIOTensors();
  if (count_of(bindings) < wanted) {
    PyErr_Format(PyExc_ValueError,
                 "%d bindings were given, but the engine has %d inputs and outputs",
                 count_of(bindings), wanted);
    throw nb::python_error();
  }
  std::vector<void*> addresses;
  for (const nb::handle binding : bindings) addresses.push_back(read<Address>(binding));
  const InUse use(context);
  return released([&] { return context.executeV2(addresses.data()); });
}

bool enqueue(C& context, Address stream) {
  const InUse use(context);
  return released([&] { return context.enqueueV3(stream); });
}

std::vector<std::string> infer_shapes(C& context) {
  std::vector<const char*> names(context.getEngine().getNbIOTensors());
  const int32_t count = context.inferShapes(count_of(names), names.data());
  if (count < 0) throw std::runtime_error("the shapes cannot be inferred; the logger was told why");
  return strings(names.data(), count);
}

/// Programs give a new one for each run, so the one that it replaces must go.
bool set_output_allocator(C& self, const char* name, IOutputAllocator* allocator) {
  const InUse use(self);
  if (!self.setOutputAllocator(name, allocator)) return false;
  hold_as(nb::find(self), std::string("allocator of ") + name, instance_of(allocator));
  return true;
}

void set_aux_streams(C& context, const std::vector<nb::handle>& handles) {
  std::vector<cudaStream_t> streams;
  for (const nb::handle handle : handles) streams.push_back(read<Address>(handle));
  context.setAuxStreams(streams.data(), count_of(streams));
}

void bind_context_itself(nb::module_& module) {
  nb::class_<C> type = define<C>(module, "IExecutionContext");
  define_error_recorder(type);
  define_callback(type, "profiler", &C::getProfiler, &C::setProfiler);
  define_callback(type, "temporary_allocator", &C::getTemporaryStorageAllocator,
                  &C::setTemporaryStorageAllocator);
  type.def("execute_v2", execute, "bindings"_a,
           nb::sig("def execute_v2(self, bindings: collections.abc.Sequence[typing.SupportsInt]) "
                   "-> bool"))
      .def("execute_async_v3", enqueue, "stream_handle"_a.none())
      .def(
          "is_stream_capturable",
          [](const C& self, Address stream) { return self.isStreamCapturable(stream); },
          "stream_handle"_a)
      .def(
          "set_optimization_profile_async",
          [](C& self, int32_t index, Address stream) {
            return self.setOptimizationProfileAsync(index, stream);
          },
          "profile_index"_a, "stream_handle"_a)
      .def_prop_ro("active_optimization_profile", &C::getOptimizationProfile)
      .def("set_input_shape", &C::setInputShape, "name"_a, "shape"_a)
      .def("get_tensor_shape", &C::getTensorShape, "name"_a)
      .def("get_tensor_strides", &C::getTensorStrides, "name"_a)
      .def("infer_shapes", infer_shapes)
      .def_prop_ro("all_binding_shapes_specified", &C::allInputDimensionsSpecified)
      .def_prop_ro("all_shape_inputs_specified", &C::allInputShapesSpecified)
      .def("get_max_output_size", &C::getMaxOutputSize, "name"_a)
      .def(
          "set_tensor_address",
          [](C& self, const char* name, Address memory) {
            return self.setTensorAddress(name, memory);
          },
          "name"_a, "memory"_a.none())
      .def(
          "get_tensor_address",
          [](const C& self, const char* name) { return Address{self.getTensorAddress(name)}; },
          "name"_a)
      .def("set_output_allocator", set_output_allocator, "name"_a, "output_allocator"_a.none())
      .def("get_output_allocator", &C::getOutputAllocator, "name"_a)
      .def("update_device_memory_size_for_shapes", &C::updateDeviceMemorySizeForShapes)
      .def(
          "set_device_memory",
          [](C& self, Address memory, int64_t size) { self.setDeviceMemoryV2(memory, size); },
          "memory"_a, "size"_a)
      .def_prop_rw("device_memory", unreadable,
                   [](C& self, Address memory) { self.setDeviceMemory(memory); })
      .def(
          "set_input_consumed_event",
          [](C& self, Address event) { return self.setInputConsumedEvent(event); },
          "event"_a.none())
      .def("get_input_consumed_event",
           [](const C& self) { return Address{self.getInputConsumedEvent()}; })
      .def("set_aux_streams", set_aux_streams, "aux_streams"_a)
      .def(
          "set_communicator",
          [](C& self, nb::handle communicator) {
            return self.setCommunicator(communicator.is_none() ? nullptr : communicator.ptr());
          },
          "communicator"_a.none())
      .def_prop_rw("persistent_cache_limit", &C::getPersistentCacheLimit,
                   &C::setPersistentCacheLimit)
      .def_prop_rw("nvtx_verbosity", &C::getNvtxVerbosity, &C::setNvtxVerbosity)
      .def_prop_rw("debug_sync", &C::getDebugSync, &C::setDebugSync)
      .def_prop_rw("enqueue_emits_profile", &C::getEnqueueEmitsProfile, &C::setEnqueueEmitsProfile)
      .def("report_to_profiler",
           [](C& self) {
             const InUse use(self);
             return released([&] { return self.reportToProfiler(); });
           })
      .def("set_debug_listener", &C::setDebugListener, "listener"_a.none(), kBorrows)
      .def("get_debug_listener", &C::getDebugListener)
      .def("set_tensor_debug_state", &C::setTensorDebugState, "name"_a, "flag"_a)
      .def("get_debug_state", &C::getDebugState, "name"_a)
      .def("set_all_tensors_debug_state", &C::setAllTensorsDebugState, "flag"_a)
      .def_prop_rw("unfused_tensors_debug_state", &C::getUnfusedTensorsDebugState,
                   &C::setUnfusedTensorsDebugState)
      .def_prop_rw("name", &C::getName, &C::setName)
      .def_prop_ro("engine", &C::getEngine)
      .def("get_runtime_config", &C::getRuntimeConfig, kPart);
}

void bind_runtime_config(nb::module_& module) {
  using Cache = IRuntimeCache;
  define<Cache>(module, "IRuntimeCache")
      .def("serialize", [](const Cache& self) { return created([&] { return self.serialize(); }); })
      .def(
          "deserialize",
          [](Cache& self, const BytesLike& serialized) {
            const Bytes bytes(serialized);
            return released([&] { return self.deserialize(bytes.data, bytes.size); });
          },
          "serialized_runtime_cache"_a)
      .def("reset", &Cache::reset);

  using R = IRuntimeConfig;
  define<R>(module, "IRuntimeConfig")
      .def("set_execution_context_allocation_strategy", &R::setExecutionContextAllocationStrategy,
           "strategy"_a = ExecutionContextAllocationStrategy::kSTATIC)
      .def("get_execution_context_allocation_strategy", &R::getExecutionContextAllocationStrategy)
      .def(
          "create_runtime_cache", [](const R& self) { return Owned(self.createRuntimeCache()); },
          kSibling)
      .def("set_runtime_cache", &R::setRuntimeCache, "cache"_a, kBorrows)
      .def("get_runtime_cache", &R::getRuntimeCache, kPart)
      .def_prop_rw("dynamic_shapes_kernel_specialization_strategy",
                   &R::getDynamicShapesKernelSpecializationStrategy,
                   &R::setDynamicShapesKernelSpecializationStrategy)
      .def_prop_rw("cuda_graph_strategy", &R::getCudaGraphStrategy, &R::setCudaGraphStrategy);
}

}  // namespace

void bind_context(nb::module_& module) {
  bind_context_itself(module);
  bind_runtime_config(module);
}

}  // namespace kiln::python::trt
