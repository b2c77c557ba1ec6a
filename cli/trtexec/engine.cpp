#include "engine.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>

#include "../files.h"
#include "NvInferPlugin.h"
#include "NvOnnxParser.h"
#include "layer_types.h"
#include "log.h"
#include "values.h"

namespace cli::trtexec {
namespace {

using namespace nvinfer1;
using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

double mebibytes(const Plan& plan) { return static_cast<double>(plan.bytes.size()) / (1 << 20); }

/// A call that fails has already logged why.
template <class T>
std::unique_ptr<T> own(T* object, std::string_view step) {
  if (!object) fail("{} failed", step);
  return std::unique_ptr<T>(object);
}

Plan plan_of(std::unique_ptr<IHostMemory> memory) {
  const std::string_view bytes(static_cast<const char*>(memory->data()), memory->size());
  return {std::move(memory), bytes};
}

kiln::Shape shape_of(const Dims& dims) { return {dims.d, dims.d + std::max(dims.nbDims, 0)}; }

std::vector<std::string> input_names(const INetworkDefinition& network) {
  std::vector<std::string> names(network.getNbInputs());
  for (int i = 0; i < network.getNbInputs(); ++i) names[i] = network.getInput(i)->getName();
  return names;
}

const ITensor& input_named(const INetworkDefinition& network, const std::string& name) {
  std::vector<std::string> names = input_names(network);
  for (int i = 0; i < network.getNbInputs(); ++i) {
    if (names[i] == name) return *network.getInput(i);
    names[i] = fmt::format("'{}'", names[i]);
  }
  fail("a shape is given for '{}', but the model's inputs are: {}", name, join(names));
}

bool set_bound(IOptimizationProfile& profile, const ITensor& input, OptProfileSelector which,
               const kiln::Shape& shape) {
  const auto count = static_cast<int32_t>(shape.size());
  if (input.isShapeTensor()) {
    return profile.setShapeValuesV2(input.getName(), which, shape.data(), count);
  }
  if (count > Dims::MAX_DIMS) fail("the shape of '{}' has over 8 dimensions", input.getName());
  Dims dims{count, {}};
  std::copy(shape.begin(), shape.end(), dims.d);
  return profile.setDimensions(input.getName(), which, dims);
}

void add_profile(INetworkDefinition& network, IBuilderConfig& config,
                 const std::vector<kiln::ShapeRange>& ranges) {
  IOptimizationProfile& profile = *network.getBuilder().createOptimizationProfile();
  bool valid = true;
  for (const auto& [name, min, opt, max] : expanded(ranges, input_names(network))) {
    const ITensor& input = input_named(network, name);
    valid = valid && set_bound(profile, input, OptProfileSelector::kMIN, min) &&
            set_bound(profile, input, OptProfileSelector::kOPT, opt) &&
            set_bound(profile, input, OptProfileSelector::kMAX, max);
  }
  if (!valid || config.addOptimizationProfile(&profile) < 0) fail("the shapes make no profile");
}

void set_formats(const char* flag, const std::vector<PortFormat>& formats, int count,
                 const std::function<ITensor*(int)>& port) {
  if (formats.empty()) return;
  if (formats.size() != 1 && std::ssize(formats) != count) {
    fail("{} has {} entries; give one, or {}", flag, formats.size(), count);
  }
  for (int i = 0; i < count; ++i) {
    const PortFormat& format = formats[formats.size() == 1 ? 0 : i];
    port(i)->setType(format.type);
    port(i)->setAllowedFormats(format.layouts);
    if (port(i)->getType() != format.type || port(i)->getAllowedFormats() != format.layouts) {
      fail("{}: '{}' cannot have that type and format", flag, port(i)->getName());
    }
  }
}

/// Has no batches, only the scales of an earlier calibration.
class CachedCalibration final : public IInt8EntropyCalibrator2 {
 public:
  explicit CachedCalibration(const std::string& path) : cache_(read_file(path)) {}

  int32_t getBatchSize() const noexcept override { return 1; }
  bool getBatch(void** /*bindings*/, const char** /*names*/, int32_t /*count*/) noexcept override {
    return false;
  }
  const void* readCalibrationCache(size_t& length) noexcept override {
    length = cache_.size();
    return cache_.data();
  }
  void writeCalibrationCache(const void* /*bytes*/, size_t /*length*/) noexcept override {}

 private:
  std::string cache_;
};

ITensor& debug_tensor(INetworkDefinition& network, const std::string& name) {
  for (int i = 0; i < network.getNbInputs(); ++i) {
    if (network.getInput(i)->getName() == name) return *network.getInput(i);
  }
  for (int i = 0; i < network.getNbLayers(); ++i) {
    const ILayer& layer = *network.getLayer(i);
    for (int output = 0; output < layer.getNbOutputs(); ++output) {
      ITensor* const tensor = layer.getOutput(output);
      if (tensor != nullptr && tensor->getName() == name) return *tensor;
    }
  }
  fail("--markDebug: the model has no tensor '{}'", name);
}

void configure(INetworkDefinition& network, IBuilderConfig& config, const Settings& settings) {
  set_formats("--inputIOFormats", settings.input_formats, network.getNbInputs(),
              [&](int i) { return network.getInput(i); });
  set_formats("--outputIOFormats", settings.output_formats, network.getNbOutputs(),
              [&](int i) { return network.getOutput(i); });
  set_layer_types(network, settings);
  if (settings.debugs_unfused) network.markUnfusedTensorsAsDebugTensors();
  for (const auto& ranges : settings.profiles) add_profile(network, config, ranges);
  for (const auto& step : settings.configure) step(config);
  if (settings.refittable) config.setFlag(BuilderFlag::kREFIT);
  if (settings.strip_weights) config.setFlag(BuilderFlag::kSTRIP_PLAN);

  std::vector<const char*> libraries;
  for (const std::string& path : settings.serialized_plugins) libraries.push_back(path.c_str());
  config.setPluginsToSerialize(libraries.data(), static_cast<int32_t>(libraries.size()));
}

/// A file that is no cache of ours is an error, so that it is not overwritten.
std::unique_ptr<ITimingCache> attach_timing_cache(IBuilderConfig& config, const std::string& path) {
  const std::string bytes = access(path.c_str(), F_OK) == 0 ? read_file(path) : "";
  std::unique_ptr<ITimingCache> cache(config.createTimingCache(bytes.data(), bytes.size()));
  if (!cache || !config.setTimingCache(*cache, true)) {
    fail("--timingCacheFile: '{}' is not a cache of Tensorkiln's; delete it, or name another",
         path);
  }
  log().info("Loaded {} bytes of timing cache from {}", bytes.size(), path);
  return cache;
}

Plan build_plan(const Settings& settings, bool outputs_debug_tensors = false) {
  const auto builder = own(createInferBuilder(log()), "Creating a builder");
  const uint32_t flags =
      settings.strongly_typed ? 1U << uint32_t(NetworkDefinitionCreationFlag::kSTRONGLY_TYPED) : 0;
  const auto network = own(builder->createNetworkV2(flags), "Creating a network");
  const auto parser = own(nvonnxparser::createParser(*network, log()), "Creating a parser");
  if (settings.plugins_override)
    parser->setFlag(nvonnxparser::OnnxParserFlag::kENABLE_PLUGIN_OVERRIDE);
  Clock::time_point start = Clock::now();
  if (!parser->parseFromFile(settings.onnx.c_str(), 0)) fail("Failed to parse onnx file");
  log().info("Finished parsing network model. Parse time: {:g}", seconds_since(start));

  const auto config = own(builder->createBuilderConfig(), "Creating a config");
  configure(*network, *config, settings);
  for (const std::string& name : settings.debug_tensors) {
    ITensor& tensor = debug_tensor(*network, name);
    if (!outputs_debug_tensors) {
      network->markDebug(tensor);
    } else if (!tensor.isNetworkOutput() && !tensor.isNetworkInput()) {
      network->markOutput(tensor);
    }
  }
  std::optional<CachedCalibration> calibration;
  if (!settings.calibration.empty())
    config->setInt8Calibrator(&calibration.emplace(settings.calibration));
  std::unique_ptr<ITimingCache> cache;
  if (!settings.timing_cache.empty()) cache = attach_timing_cache(*config, settings.timing_cache);

  start = Clock::now();
  Plan plan =
      plan_of(own(builder->buildSerializedNetwork(*network, *config), "Building the engine"));
  log().info("Created engine with size: {:g} MiB", mebibytes(plan));
  log().info("Engine built in {:g} sec.", seconds_since(start));
  if (cache) {
    const Plan saved = plan_of(own(cache->serialize(), "Serializing the timing cache"));
    write_file(settings.timing_cache, {saved.bytes});
    log().info("Saved {} bytes of timing cache to {}", saved.bytes.size(), settings.timing_cache);
  }
  return plan;
}

Plan load_plan(const std::string& path) {
  const Clock::time_point start = Clock::now();
  const auto bytes = std::make_shared<const std::string>(read_file(path));
  Plan plan{bytes, *bytes};
  log().info("Engine loaded in {:g} sec.", seconds_since(start));
  log().info("Loaded engine with size: {:g} MiB", mebibytes(plan));
  return plan;
}

/// The model to take weights from, if any. A stripped engine cannot run without.
std::string refit_source(const Settings& settings) {
  if (!settings.refit_from.empty()) return settings.refit_from;
  const bool may_be_stripped = settings.strip_weights || !settings.load_engine.empty();
  return (may_be_stripped && !settings.skip_inference) || settings.time_refit ? settings.onnx : "";
}

/// Asking for the size of the stripped weights is an error where there are none.
bool is_stripped(ICudaEngine& engine) {
  const auto config = own(engine.createSerializationConfig(), "Inspecting the engine");
  return config->getFlag(SerializationFlag::kEXCLUDE_WEIGHTS);
}

std::unique_ptr<IRuntime> new_runtime(const Settings& settings) {
  auto runtime = own(createInferRuntime(log()), "Creating a runtime");
  runtime->setEngineHostCodeAllowed(settings.session.allow_host_code);
  return runtime;
}

std::unique_ptr<ICudaEngine> deserialize(IRuntime& runtime, const Plan& plan) {
  return own(runtime.deserializeCudaEngine(plan.bytes.data(), plan.bytes.size()),
             "Engine deserialization");
}

std::unique_ptr<IRefitter> refitter_of(ICudaEngine& engine) {
  if (!engine.isRefittable()) fail("the engine is not refittable; build it with --refit");
  return own(createInferRefitter(engine, log()), "Creating a refitter");
}

Plan refit(ICudaEngine& engine, const std::string& model) {
  const auto refitter = refitter_of(engine);
  const auto parser = own(nvonnxparser::createParserRefitter(*refitter, log()), "Refitting");
  const Clock::time_point start = Clock::now();
  if (!parser->refitFromFile(model.c_str()) || !refitter->refitCudaEngine()) {
    fail("Engine refit from ONNX model failed");
  }
  log().info("Engine refitted from {} in {:g} ms.", model, 1000 * seconds_since(start));
  const auto config = own(engine.createSerializationConfig(), "Serializing the engine");
  config->clearFlag(SerializationFlag::kEXCLUDE_WEIGHTS);
  return plan_of(own(engine.serializeWithConfig(*config), "Serializing the engine"));
}

void print_refittable(ICudaEngine& engine) {
  if (!engine.isRefittable()) return log().info("--dumpRefit has no effect without --refit");
  const auto refitter = refitter_of(engine);
  std::vector<const char*> names(refitter->getAllWeights(0, nullptr));
  refitter->getAllWeights(static_cast<int32_t>(names.size()), names.data());
  log().info("Refittable weights:");
  for (const char* name : names) log().info("{}", name);
}

std::string layer_information(const ICudaEngine& engine, LayerInformationFormat format) {
  const auto inspector = own(engine.createEngineInspector(), "Inspecting the engine");
  const char* const text = inspector->getEngineInformation(format);
  if (!text) fail("Inspecting the engine failed");
  return text;
}

std::vector<const char*> input_names(const ICudaEngine& engine) {
  std::vector<const char*> names;
  for (int i = 0; i < engine.getNbIOTensors(); ++i) {
    const char* const name = engine.getIOTensorName(i);
    if (engine.getTensorIOMode(name) == TensorIOMode::kINPUT) names.push_back(name);
  }
  return names;
}

void print_profiles(const ICudaEngine& engine) {
  log().info("Optimization Profile Information:");
  for (int profile = 0; profile < engine.getNbOptimizationProfiles(); ++profile) {
    for (const char* name : input_names(engine)) {
      const auto bound = [&](OptProfileSelector which) {
        return shape_text(shape_of(engine.getProfileShape(name, profile, which)));
      };
      log().info("Model input {} (profile {}): min={}, opt={}, max={}", name, profile,
                 bound(OptProfileSelector::kMIN), bound(OptProfileSelector::kOPT),
                 bound(OptProfileSelector::kMAX));
    }
  }
}

InputDefaults defaults_of(const ICudaEngine& engine, const char* name, int profile) {
  InputDefaults input{name, engine.isShapeInferenceIO(name)};
  const kiln::Shape max = shape_of(engine.getProfileShape(name, profile, OptProfileSelector::kMAX));
  const bool bounded = std::count(max.begin(), max.end(), -1) == 0;
  input.usual =
      bounded ? shape_of(engine.getProfileShape(name, profile, OptProfileSelector::kOPT)) : max;
  if (!input.decides_shapes || !bounded) return input;
  if (const int64_t* values =
          engine.getProfileTensorValuesV2(name, profile, OptProfileSelector::kOPT)) {
    input.usual_values.assign(values, values + (input.usual.empty() ? 1 : input.usual[0]));
  }
  return input;
}

}  // namespace

void load_plugins(const Settings& settings) {
  initLibNvInferPlugins(static_cast<ILogger*>(&log()), "");
  for (const std::string& path : settings.static_plugins) {
    log().info("Loading supplied plugin library: {}", path);
    if (!dlopen(path.c_str(), RTLD_LAZY)) fail("--staticPlugins: {}", dlerror());
  }
  for (const std::string& path : settings.dynamic_plugins) {
    log().info("Loading supplied plugin library: {}", path);
    if (!getPluginRegistry()->loadLibrary(path.c_str())) {
      fail("--dynamicPlugins: cannot load '{}'", path);
    }
  }
}

Plan obtain_plan(const Settings& settings) {
  Plan plan = settings.load_engine.empty() ? build_plan(settings) : load_plan(settings.load_engine);
  if (!settings.save_engine.empty()) write_file(settings.save_engine, {plan.bytes});
  return plan;
}

Plan build_debugging_plan(Settings settings) {
  settings.strip_weights = false;
  settings.timing_cache.clear();
  return build_plan(settings, true);
}

void report_version(const Plan& plan, const Settings& settings) {
  deserialize(*new_runtime(settings), plan);  // Fails on anything but a sound engine.
  log().info("Plan was created by Tensorkiln, and loads as one of TensorRT version {}.{}.{}",
             getInferLibMajorVersion(), getInferLibMinorVersion(), getInferLibPatchVersion());
}

void time_deserialization(const Plan& plan, const Settings& settings) {
  constexpr int kRounds = 20;
  const auto runtime = new_runtime(settings);
  const auto once = [&] {
    const Clock::time_point start = Clock::now();
    const auto engine = deserialize(*runtime, plan);
    return 1000 * seconds_since(start);
  };
  log().info("First deserialization time = {:g} milliseconds", once());
  double total = 0;
  for (int round = 0; round < kRounds; ++round) total += once();
  log().info(
      "Total deserialization time = {:g} milliseconds in {} iterations, average time = {:g} "
      "milliseconds",
      total, kRounds, total / kRounds);
}

std::vector<InputDefaults> prepare_engine(Plan& plan, const Settings& settings) {
  const std::string weights = refit_source(settings);
  const bool reports = settings.dump_refit || settings.dump_layers || settings.dump_shape_ranges ||
                       !settings.export_layers.empty();
  const bool only_built = settings.skip_inference && settings.load_engine.empty();
  if (only_built && !reports && weights.empty()) return {};

  const auto runtime = new_runtime(settings);
  const Clock::time_point start = Clock::now();
  const auto engine = deserialize(*runtime, plan);
  log().info("Engine deserialized in {:g} sec.", seconds_since(start));

  if (settings.dump_refit) print_refittable(*engine);
  const bool is_asked =
      !settings.refit_from.empty() || settings.time_refit || settings.strip_weights;
  if (!weights.empty() && (is_asked || is_stripped(*engine))) plan = refit(*engine, weights);
  if (settings.dump_shape_ranges) print_profiles(*engine);
  if (settings.dump_layers) {
    log().info("Layer Information:\n{}",
               layer_information(*engine, LayerInformationFormat::kONELINE));
  }
  if (!settings.export_layers.empty()) {
    write_file(settings.export_layers, {layer_information(*engine, LayerInformationFormat::kJSON)});
  }

  if (const int count = engine->getNbOptimizationProfiles(); settings.profile >= count) {
    fail("--useProfile={}: the engine's last profile is {}", settings.profile, count - 1);
  }
  std::vector<InputDefaults> inputs;
  for (const char* name : input_names(*engine)) {
    inputs.push_back(defaults_of(*engine, name, settings.profile));
  }
  return inputs;
}

}  // namespace cli::trtexec
