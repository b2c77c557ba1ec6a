#include "parts.h"

namespace kiln::python::trt {
namespace {

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  const IHostMemory& memory = *nb::inst_ptr<IHostMemory>(self);
  return PyBuffer_FillInfo(view, self, memory.data(), static_cast<Py_ssize_t>(memory.size()), 0,
                           flags);
}

/// A reader in Python fills only host memory. One that cannot skip is asked for no more than the
/// header, which goes there.
class HeaderReader final : public IStreamReaderV2 {
 public:
  explicit HeaderReader(IStreamReaderV2& reader) : reader_(reader) {}

  int64_t read(void* destination, int64_t size, cudaStream_t stream) noexcept override {
    return reader_.read(destination, size, stream);
  }
  bool seek(int64_t offset, SeekPosition where) noexcept override {
    return where == SeekPosition::kSET && reader_.seek(offset, where);
  }

 private:
  IStreamReaderV2& reader_;
};

void bind_serialization(nb::module_& module) {
  static const std::array<PyType_Slot, 2> slots = {
      {{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)}, {0, nullptr}}};
  nb::class_<IHostMemory> memory(module, "IHostMemory", nb::type_slots(slots.data()));
  allow_with(memory);
  memory.def_prop_ro("dtype", &IHostMemory::type).def_prop_ro("nbytes", &IHostMemory::size);
#if PY_VERSION_HEX < 0x030c0000  // For type checkers. Later releases make it from the slot.
  memory.def(
      "__buffer__", [](nb::handle self, int /*flags*/) { return Bytes(self).view; },
      nb::sig("def __buffer__(self, flags: int, /) -> memoryview"));
#endif

  using C = ISerializationConfig;
  define<C>(module, "ISerializationConfig")
      .def_prop_rw("flags", &C::getFlags, &C::setFlags)
      .def("set_flag", &C::setFlag, "flag"_a)
      .def("clear_flag", &C::clearFlag, "flag"_a)
      .def("get_flag", &C::getFlag, "flag"_a);
}

void bind_runtime(nb::module_& module) {
  using R = IRuntime;
  nb::class_<R> type = define<R>(module, "Runtime");
  define_error_recorder(type);
  define_callback(type, "gpu_allocator", unreadable, &R::setGpuAllocator);
  type.def(nb::new_([](ILogger& logger) {
             return required(Owned(createInferRuntime(logger)), "cannot make a runtime");
           }),
           "logger"_a, kHolds<0, 2>)
      .def(
          "deserialize_cuda_engine",
          [](R& self, const BytesLike& serialized) {
            const Bytes bytes(serialized);
            return created([&] { return self.deserializeCudaEngine(bytes.data, bytes.size); });
          },
          "serialized_engine"_a, kChild)
      .def(
          "deserialize_cuda_engine",
          [](R& self, IStreamReader& reader) {
            return created([&] { return self.deserializeCudaEngine(reader); });
          },
          "stream_reader"_a, kChild)
      .def(
          "deserialize_cuda_engine",
          [](R& self, IStreamReaderV2& reader) {
            return created([&] { return self.deserializeCudaEngine(reader); });
          },
          "stream_reader_v2"_a, kChild)
      .def_prop_ro("engine_header_size", &R::getEngineHeaderSize)
      .def(
          "get_engine_validity",
          [](const R& self, const BytesLike& serialized) {
            const Bytes bytes(serialized);
            uint64_t diagnostics = 0;
            const EngineValidity validity =
                self.getEngineValidity(bytes.data, static_cast<int64_t>(bytes.size), &diagnostics);
            return std::pair(validity, diagnostics);
          },
          "serialized_engine"_a)
      .def_prop_ro("logger", &R::getLogger)
      .def_prop_rw("max_threads", &R::getMaxThreads, &R::setMaxThreads)
      .def_prop_rw("engine_host_code_allowed", &R::getEngineHostCodeAllowed,
                   &R::setEngineHostCodeAllowed)
      .def_prop_rw("temporary_directory", &R::getTemporaryDirectory, &R::setTemporaryDirectory,
                   nb::for_setter("value"_a.none()))
      .def_prop_rw("tempfile_control_flags", &R::getTempfileControlFlags,
                   &R::setTempfileControlFlags)
      .def(
          "load_runtime",
          [](R& self, nb::handle path) { return Owned(self.loadRuntime(path_of(path).c_str())); },
          "path"_a, kChild)
      .def_prop_rw("defer_weights_loading", &R::getDeferredWeightsLoading,
                   &R::setDeferredWeightsLoading)
      .def_prop_rw("DLA_core", &R::getDLACore, &R::setDLACore)
      .def_prop_ro("num_DLA_cores", &R::getNbDLACores);
}

using E = ICudaEngine;

std::vector<Dims> profile_shapes(const E& engine, const char* name, int32_t profile) {
  std::vector<Dims> shapes;
  for (const OptProfileSelector selector : kSelectors) {
    const Dims shape = engine.getProfileShape(name, profile, selector);
    if (shape.nbDims < 0) break;
    shapes.push_back(shape);
  }
  return shapes;
}

std::vector<Shape> profile_values(const E& engine, int32_t profile, const char* name) {
  std::vector<Shape> all;
  for (const OptProfileSelector selector : kSelectors) {
    const int64_t* const values = engine.getProfileTensorValuesV2(name, profile, selector);
    if (!values) break;
    const Dims shape = engine.getTensorShape(name);
    int64_t count = 1;
    for (int axis = 0; axis < shape.nbDims; ++axis) count *= std::max<int64_t>(shape.d[axis], 0);
    all.emplace_back(values, values + count);
  }
  return all;
}

const char* name_at(const E& engine, int32_t index) {
  const int32_t count = engine.getNbIOTensors();
  if (index < -count || index >= count) throw nb::index_error("the engine has no such tensor");
  return engine.getIOTensorName(index < 0 ? index + count : index);
}

void define_tensors(nb::class_<E>& type) {
  type.def_prop_ro("num_io_tensors", &E::getNbIOTensors)
      .def("__getitem__", name_at)
      .def(
          "__iter__", [](nb::handle self) { return nb::steal(PySeqIter_New(self.ptr())); },
          nb::sig("def __iter__(self) -> collections.abc.Iterator[str]"))
      .def("get_tensor_name", &E::getIOTensorName, "index"_a)
      .def("get_tensor_mode", &E::getTensorIOMode, "name"_a)
      .def("get_tensor_shape", &E::getTensorShape, "name"_a)
      .def("get_tensor_dtype", &E::getTensorDataType, "name"_a)
      .def("get_tensor_location", &E::getTensorLocation, "name"_a)
      .def("is_shape_inference_io", &E::isShapeInferenceIO, "name"_a)
      .def_prop_ro("weights_loaded", &E::areWeightsLoaded)
      .def(
          "load_weights",
          [](E& self, const BytesLike& serialized) {
            const Bytes bytes(serialized);
            return self.loadWeights(bytes.data, static_cast<int64_t>(bytes.size));
          },
          "serialized_engine"_a)
      .def(
          "load_weights_async",
          [](E& self, IStreamReaderV2& reader, Address stream) {
            HeaderReader header(reader);
            return released([&] { return self.loadWeightsAsync(header, stream); });
          },
          "stream_reader"_a, "stream_handle"_a)
      .def("is_debug_tensor", &E::isDebugTensor, "name"_a)
      .def("get_aliased_input_tensor", &E::getAliasedInputTensor, "name"_a)
      .def("get_tensor_format", &E::getTensorFormat, "name"_a, "profile_index"_a = 0)
      .def("get_tensor_format_desc", &E::getTensorFormatDesc, "name"_a, "profile_index"_a = 0)
      .def("get_tensor_vectorized_dim", &E::getTensorVectorizedDim, "name"_a, "profile_index"_a = 0)
      .def("get_tensor_bytes_per_component", &E::getTensorBytesPerComponent, "name"_a,
           "profile_index"_a = 0)
      .def("get_tensor_components_per_element", &E::getTensorComponentsPerElement, "name"_a,
           "profile_index"_a = 0)
      .def_prop_ro("num_optimization_profiles", &E::getNbOptimizationProfiles)
      .def("get_tensor_profile_shape", profile_shapes, "name"_a, "profile_index"_a)
      // TensorRT names these two in one order and takes them in the other.
      .def("get_tensor_profile_values", profile_values, "profile_index"_a, "name"_a)
      .def(
          "get_tensor_profile_values",
          [](const E& self, const char* name, int32_t profile) {
            return profile_values(self, profile, name);
          },
          "name"_a, "profile_index"_a);
}

void bind_engine_itself(nb::module_& module) {
  using Strategy = ExecutionContextAllocationStrategy;
  nb::class_<E> type = define<E>(module, "ICudaEngine");
  define_error_recorder(type);
  define_tensors(type);
  type.def(
          "create_execution_context",
          [](E& self, Strategy strategy) {
            return created([&] { return self.createExecutionContext(strategy); });
          },
          "strategy"_a = Strategy::kSTATIC, kChild)
      .def(
          "create_execution_context",
          [](E& self, IRuntimeConfig* config) {
            return created([&] { return self.createExecutionContext(config); });
          },
          "runtime_config"_a.none(), kChild, kHolds<0, 2>)
      .def(
          "create_execution_context_without_device_memory",
          [](E& self) {
            return created([&] { return self.createExecutionContextWithoutDeviceMemory(); });
          },
          kChild)
      .def(
          "create_runtime_config", [](E& self) { return Owned(self.createRuntimeConfig()); },
          kChild)
      .def(
          "create_engine_inspector", [](E& self) { return Owned(self.createEngineInspector()); },
          kChild)
      .def(
          "create_serialization_config",
          [](E& self) { return Owned(self.createSerializationConfig()); }, kChild)
      .def("serialize", [](E& self) { return created([&] { return self.serialize(); }); })
      .def(
          "serialize_with_config",
          [](E& self, ISerializationConfig& config) {
            return created([&] { return self.serializeWithConfig(config); });
          },
          "config"_a)
      .def_prop_ro("name", &E::getName)
      .def_prop_ro("num_layers", &E::getNbLayers)
      .def_prop_ro("num_aux_streams", &E::getNbAuxStreams)
      .def_prop_ro("refittable", &E::isRefittable)
      .def_prop_ro("tactic_sources", &E::getTacticSources)
      .def_prop_ro("profiling_verbosity", &E::getProfilingVerbosity)
      .def_prop_ro("engine_capability", &E::getEngineCapability)
      .def_prop_ro("hardware_compatibility_level", &E::getHardwareCompatibilityLevel)
      .def_prop_ro("has_implicit_batch_dimension", &E::hasImplicitBatchDimension)
      .def("get_engine_stat", &E::getEngineStat, "stat"_a = EngineStat::kTOTAL_WEIGHTS_SIZE)
      .def_prop_ro("device_memory_size", &E::getDeviceMemorySize)
      .def_prop_ro("device_memory_size_v2", &E::getDeviceMemorySizeV2)
      .def("get_device_memory_size_for_profile", &E::getDeviceMemorySizeForProfile,
           "profile_index"_a)
      .def("get_device_memory_size_for_profile_v2", &E::getDeviceMemorySizeForProfileV2,
           "profile_index"_a)
      .def_prop_ro("streamable_weights_size", &E::getStreamableWeightsSize)
      .def_prop_rw("weight_streaming_budget", &E::getWeightStreamingBudget,
                   [](E& self, int64_t budget) {
                     without_gil([&] { self.setWeightStreamingBudget(budget); });
                   })
      .def_prop_rw("weight_streaming_budget_v2", &E::getWeightStreamingBudgetV2,
                   [](E& self, int64_t budget) {
                     without_gil([&] { self.setWeightStreamingBudgetV2(budget); });
                   })
      .def_prop_ro("minimum_weight_streaming_budget", &E::getMinimumWeightStreamingBudget)
      .def("get_weight_streaming_automatic_budget", &E::getWeightStreamingAutomaticBudget)
      .def_prop_ro("weight_streaming_scratch_memory_size", &E::getWeightStreamingScratchMemorySize);
}

void bind_inspector(nb::module_& module) {
  using I = IEngineInspector;
  nb::class_<I> type = define<I>(module, "EngineInspector");
  define_error_recorder(type);
  type.def_prop_rw(
          "execution_context", &I::getExecutionContext,
          [](I& self, const IExecutionContext* context) {
            if (self.setExecutionContext(context))
              hold_as(nb::find(self), "context", context ? nb::find(context) : nb::none());
          },
          nb::for_setter("value"_a.none()))
      .def("get_layer_information", &I::getLayerInformation, "layer_index"_a, "format"_a)
      .def("get_engine_information", &I::getEngineInformation, "format"_a);
}

}  // namespace

void bind_engine(nb::module_& module) {
  bind_serialization(module);
  bind_runtime(module);
  bind_engine_itself(module);
  bind_inspector(module);
}

}  // namespace kiln::python::trt
