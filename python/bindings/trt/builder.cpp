#include "parts.h"

namespace kiln::python::trt {
namespace {

void check_range(bool accepted, const char* input) {
  if (accepted) return;
  PyErr_Format(PyExc_ValueError,
               "the range of '%s' needs min, opt and max of one length, and no negative size",
               input);
  throw nb::python_error();
}

void bind_profile(nb::module_& module) {
  using P = IOptimizationProfile;
  nb::class_<P>(module, "IOptimizationProfile")
      .def(
          "set_shape",
          [](P& self, const char* input, const Dims& min, const Dims& opt, const Dims& max) {
            const std::array shapes = {min, opt, max};
            for (size_t i = 0; i < shapes.size(); ++i) {
              check_range(self.setDimensions(input, kSelectors[i], shapes[i]), input);
            }
          },
          "input"_a, "min"_a, "opt"_a, "max"_a)
      .def(
          "get_shape",
          [](const P& self, const char* input) {
            std::vector<Dims> shapes;
            for (const OptProfileSelector selector : kSelectors) {
              const Dims shape = self.getDimensions(input, selector);
              if (shape.nbDims >= 0) shapes.push_back(shape);
            }
            return shapes;
          },
          "input"_a)
      .def(
          "set_shape_input",
          [](P& self, const char* input, const Shape& min, const Shape& opt, const Shape& max) {
            const std::array values = {min, opt, max};
            for (size_t i = 0; i < values.size(); ++i) {
              check_range(self.setShapeValuesV2(input, kSelectors[i], values[i].data(),
                                                count_of(values[i])),
                          input);
            }
          },
          "input"_a, "min"_a, "opt"_a, "max"_a)
      .def(
          "get_shape_input",
          [](const P& self, const char* input) {
            std::vector<Shape> all;
            for (const OptProfileSelector selector : kSelectors) {
              const int64_t* const values = self.getShapeValuesV2(input, selector);
              if (values) all.emplace_back(values, values + self.getNbShapeValues(input));
            }
            return all;
          },
          "input"_a)
      .def_prop_rw("extra_memory_target", &P::getExtraMemoryTarget, &P::setExtraMemoryTarget)
      .def("__bool__", &P::isValid);
}

TimingCacheKey parse_key(const std::string& text) {
  TimingCacheKey key{};
  if (text.size() != 2 + 2 * sizeof key.data || !text.starts_with("0x") ||
      text.find_first_not_of("0123456789abcdefABCDEF", 2) != std::string::npos) {
    throw nb::value_error("a timing cache key is 0x and 32 hexadecimal digits");
  }
  for (size_t i = 0; i < sizeof key.data; ++i) {
    key.data[i] = std::stoi(text.substr(2 + 2 * i, 2), nullptr, 16);
  }
  return key;
}

std::string key_text(const TimingCacheKey& key) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text = "0x";
  for (const uint8_t byte : key.data) text += {kDigits[byte >> 4], kDigits[byte & 15]};
  return text;
}

void bind_timing_cache(nb::module_& module) {
  nb::class_<TimingCacheKey>(module, "TimingCacheKey")
      .def_static("parse", parse_key, "text"_a)
      .def("__str__", key_text);
  nb::class_<TimingCacheValue>(module, "TimingCacheValue")
      .def(nb::init<uint64_t, float>(), "tacticHash"_a, "timingMSec"_a)
      .def_rw("tacticHash", &TimingCacheValue::tacticHash)
      .def_rw("timingMSec", &TimingCacheValue::timingMSec);

  using C = ITimingCache;
  define<C>(module, "ITimingCache")
      .def("serialize", [](const C& self) { return Owned(self.serialize()); })
      .def("combine", &C::combine, "input_cache"_a, "ignore_mismatch"_a)
      .def("reset", &C::reset)
      .def("queryKeys",
           [](const C& self) {
             std::vector<TimingCacheKey> keys(std::max<int64_t>(self.queryKeys(nullptr, 0), 0));
             self.queryKeys(keys.data(), count_of(keys));
             return keys;
           })
      .def("query", &C::query, "key"_a)
      .def("update", &C::update, "key"_a, "value"_a);
}

void bind_config(nb::module_& module) {
  using C = IBuilderConfig;
  nb::class_<C> type = define<C>(module, "IBuilderConfig");
  define_callback(type, "progress_monitor", &C::getProgressMonitor, &C::setProgressMonitor);
  type.def("reset", &C::reset)
      .def_prop_rw("flags", &C::getFlags, &C::setFlags)
      .def("set_flag", &C::setFlag, "flag"_a)
      .def("clear_flag", &C::clearFlag, "flag"_a)
      .def("get_flag", &C::getFlag, "flag"_a)
      .def_prop_rw("quantization_flags", &C::getQuantizationFlags, &C::setQuantizationFlags)
      .def("set_quantization_flag", &C::setQuantizationFlag, "flag"_a)
      .def("clear_quantization_flag", &C::clearQuantizationFlag, "flag"_a)
      .def("get_quantization_flag", &C::getQuantizationFlag, "flag"_a)
      .def("set_preview_feature", &C::setPreviewFeature, "feature"_a, "enable"_a)
      .def("get_preview_feature", &C::getPreviewFeature, "feature"_a)
      .def("add_optimization_profile", &C::addOptimizationProfile, "profile"_a, kBorrows)
      .def_prop_ro("num_optimization_profiles", &C::getNbOptimizationProfiles)
      .def("set_calibration_profile", &C::setCalibrationProfile, "profile"_a, kBorrows)
      .def("get_calibration_profile", &C::getCalibrationProfile, kPart)
      .def("set_memory_pool_limit", &C::setMemoryPoolLimit, "pool"_a, "pool_size"_a)
      .def("get_memory_pool_limit", &C::getMemoryPoolLimit, "pool"_a)
      .def("set_tactic_sources", &C::setTacticSources, "tactic_sources"_a)
      .def("get_tactic_sources", &C::getTacticSources)
      .def(
          "create_timing_cache",
          [](const C& self, const BytesLike& serialized) {
            const Bytes bytes(serialized);
            return Owned(self.createTimingCache(bytes.data, bytes.size));
          },
          "serialized_timing_cache"_a, kSibling)
      .def("set_timing_cache", &C::setTimingCache, "cache"_a, "ignore_mismatch"_a, kBorrows)
      .def("get_timing_cache", &C::getTimingCache, kPart)
      .def_prop_rw("builder_optimization_level", &C::getBuilderOptimizationLevel,
                   &C::setBuilderOptimizationLevel)
      .def_prop_rw("avg_timing_iterations", &C::getAvgTimingIterations, &C::setAvgTimingIterations)
      .def_prop_rw("max_num_tactics", &C::getMaxNbTactics, &C::setMaxNbTactics)
      .def_prop_rw("max_aux_streams", &C::getMaxAuxStreams, &C::setMaxAuxStreams)
      .def_prop_rw("profiling_verbosity", &C::getProfilingVerbosity, &C::setProfilingVerbosity)
      .def_prop_rw(
          "profile_stream", [](const C& self) { return Address{self.getProfileStream()}; },
          [](C& self, Address stream) { self.setProfileStream(stream); })
      .def_prop_rw("tiling_optimization_level", &C::getTilingOptimizationLevel,
                   &C::setTilingOptimizationLevel)
      .def_prop_rw("l2_limit_for_tiling", &C::getL2LimitForTiling, &C::setL2LimitForTiling)
      .def_prop_rw("remote_auto_tuning_config", &C::getRemoteAutoTuningConfig,
                   &C::setRemoteAutoTuningConfig)
      .def_prop_rw("build_route", &C::getBuildRoute, &C::setBuildRoute)
      .def_prop_ro("all_build_routes", &C::getAllBuildRoutes)
      .def_prop_rw("engine_capability", &C::getEngineCapability, &C::setEngineCapability)
      .def_prop_rw("runtime_platform", &C::getRuntimePlatform, &C::setRuntimePlatform)
      .def_prop_rw("hardware_compatibility_level", &C::getHardwareCompatibilityLevel,
                   &C::setHardwareCompatibilityLevel)
      .def_prop_rw("num_compute_capabilities", &C::getNbComputeCapabilities,
                   &C::setNbComputeCapabilities)
      .def("set_compute_capability", &C::setComputeCapability, "compute_capability"_a, "index"_a)
      .def("get_compute_capability", &C::getComputeCapability, "index"_a)
      .def_prop_rw("DLA_core", &C::getDLACore, &C::setDLACore)
      .def_prop_rw("default_device_type", &C::getDefaultDeviceType, &C::setDefaultDeviceType)
      .def("set_device_type", &C::setDeviceType, "layer"_a, "device_type"_a, kBorrows)
      .def("get_device_type", &C::getDeviceType, "layer"_a)
      .def("is_device_type_set", &C::isDeviceTypeSet, "layer"_a)
      .def("reset_device_type", &C::resetDeviceType, "layer"_a)
      .def("can_run_on_DLA", &C::canRunOnDLA, "layer"_a)
      .def_prop_rw(
          "plugins_to_serialize",
          [](const C& self) {
            std::vector<std::string> paths(self.getNbPluginsToSerialize());
            for (int32_t i = 0; i < count_of(paths); ++i) paths[i] = self.getPluginToSerialize(i);
            return paths;
          },
          [](C& self, const std::vector<std::string>& paths) {
            std::vector<const char*> texts;
            for (const std::string& path : paths) texts.push_back(path.c_str());
            self.setPluginsToSerialize(texts.data(), count_of(texts));
          });
}

void bind_builder_itself(nb::module_& module) {
  using B = IBuilder;
  using Network = INetworkDefinition;
  using Config = IBuilderConfig;
  nb::class_<B> type = define<B>(module, "Builder");
  define_error_recorder(type);
  define_callback(type, "gpu_allocator", unreadable, &B::setGpuAllocator);
  type.def(nb::new_([](ILogger& logger) {
             return required(Owned(createInferBuilder(logger)), "cannot make a builder");
           }),
           "logger"_a, kHolds<0, 2>)
      .def("reset", &B::reset)
      .def(
          "create_network",
          [](B& self, uint32_t flags) { return Owned(self.createNetworkV2(flags)); }, "flags"_a = 0,
          kChild)
      .def(
          "create_builder_config", [](B& self) { return Owned(self.createBuilderConfig()); },
          kChild)
      .def("create_optimization_profile", &B::createOptimizationProfile, kPart)
      .def(
          "build_serialized_network",
          [](B& self, Network& network, Config& config) {
            const InUse use(network);
            return created([&] { return self.buildSerializedNetwork(network, config); });
          },
          "network"_a, "config"_a)
      .def(
          "build_serialized_network_to_stream",
          [](B& self, Network& network, Config& config, IStreamWriter& writer) {
            const InUse use(network);
            return released(
                [&] { return self.buildSerializedNetworkToStream(network, config, writer); });
          },
          "network"_a, "config"_a, "writer"_a)
      .def(
          "build_engine_with_config",
          [](B& self, Network& network, Config& config) {
            const InUse use(network);
            return created([&] { return self.buildEngineWithConfig(network, config); });
          },
          "network"_a, "config"_a, kChild)
      .def(
          "is_network_supported",
          [](const B& self, Network& network, const Config& config) {
            const InUse use(network);
            return released([&] { return self.isNetworkSupported(network, config); });
          },
          "network"_a, "config"_a)
      .def_prop_ro("logger", &B::getLogger)
      .def_prop_rw("max_threads", &B::getMaxThreads, &B::setMaxThreads)
      .def_prop_ro("platform_has_tf32", &B::platformHasTf32)
      .def_prop_ro("platform_has_fast_fp16", &B::platformHasFastFp16)
      .def_prop_ro("platform_has_fast_int8", &B::platformHasFastInt8)
      .def_prop_ro("num_DLA_cores", &B::getNbDLACores)
      .def_prop_ro("max_DLA_batch_size", &B::getMaxDLABatchSize);
}

}  // namespace

void bind_builder(nb::module_& module) {
  bind_profile(module);
  bind_timing_cache(module);
  bind_config(module);
  bind_builder_itself(module);
}

}  // namespace kiln::python::trt
