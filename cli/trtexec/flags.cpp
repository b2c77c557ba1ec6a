#include "flags.h"

#include <algorithm>
#include <array>
#include <climits>
#include <map>

#include "../files.h"
#include "../shapes.h"
#include "../text.h"

namespace cli::trtexec {
namespace {

using namespace nvinfer1;
using Text = const std::string&;

/// The settings, and what only becomes one once all flags are read.
struct Draft : Settings {
  /// By profile: the smallest, usual and largest shapes.
  std::map<int, std::array<std::vector<kiln::NamedShape>, 3>> bounds;
  int open_profile = 0;
};

using Action = std::function<void(Draft&, Text value)>;

struct Flag {
  std::string_view name;
  std::string_view value;  ///< What follows the `=`, if it takes anything.
  std::string_view help;   ///< Empty for another name of the flag before it.
  Action action;
};

struct Section {
  std::string_view title;
  std::vector<Flag> flags;
};

/// The rest of trtexec's flags.
constexpr std::string_view kUnsupported =
    "adjustForDLA allocationStrategy asyncFileReader buildDLAStandalone calibProfile "
    "consistency distributiveIndependence dumpKernelText enablePluginOverride exposeDMA "
    "getPlanVersionOnly idleTime ignoreParsedPluginLibs l2LimitForTiling layerDeviceTypes "
    "layerOutputTypes layerPrecisions leanDLLPath markDebug markUnfusedTensorsAsDebugTensors "
    "maxShapesCalib minShapesCalib optShapesCalib persistentCacheRatio pluginInstanceNorm preview "
    "remoteAutoTuningConfig reportCapabilityDLA restricted runtimePlatform safe safetyPlugins "
    "saveAllDebugTensors saveDebugTensors sleepTime tempdir tempfileControls "
    "tilingOptimizationLevel timeDeserialize uint8AsymmetricQuantizationDLA useDLACore "
    "useManagedMemory useRuntime";

Action turn_on(bool Settings::* field) {
  return [field](Draft& draft, Text) { draft.*field = true; };
}

Action store(std::string Settings::* field) {
  return [field](Draft& draft, Text value) { draft.*field = value; };
}

Action append(std::vector<std::string> Settings::* field) {
  return [field](Draft& draft, Text value) { (draft.*field).push_back(value); };
}

Action bound(OptProfileSelector which) {
  return [which](Draft& draft, Text value) {
    draft.bounds[draft.open_profile][static_cast<int>(which)] = parse_shapes(value);
  };
}

template <class R, class T>
void configure(Draft& draft, R (IBuilderConfig::*set)(T) noexcept, std::type_identity_t<T> value) {
  draft.configure.emplace_back([=](IBuilderConfig& config) { (config.*set)(value); });
}

Action build_flag(BuilderFlag flag) {
  return [flag](Draft& draft, Text) { configure(draft, &IBuilderConfig::setFlag, flag); };
}

template <class R>
Action build_number(R (IBuilderConfig::*set)(int32_t) noexcept, int min, int max) {
  return [=](Draft& draft, Text value) { configure(draft, set, parse_integer(value, min, max)); };
}

/// The choices are in the order of the enum.
template <class Enum>
Action build_choice(void (IBuilderConfig::*set)(Enum) noexcept, std::vector<std::string> choices) {
  return [=](Draft& draft, Text value) {
    configure(draft, set, static_cast<Enum>(parse_choice(value, choices)));
  };
}

void limit_pools(Draft& draft, Text value) {
  for (const NamedValue& limit : parse_named(value)) {
    const auto pool = parse_choice(limit.name, {"workspace", "tacticSharedMem"}) == 0
                          ? MemoryPoolType::kWORKSPACE
                          : MemoryPoolType::kTACTIC_SHARED_MEMORY;
    const size_t bytes = parse_bytes(limit.value, 1 << 20);
    draft.configure.emplace_back([=](IBuilderConfig& c) { c.setMemoryPoolLimit(pool, bytes); });
  }
}

void choose_tactic_sources(Draft& draft, Text value) {
  configure(draft, &IBuilderConfig::setTacticSources,
            edit_tactic_sources(value, (1U << EnumMax<TacticSource>()) - 1));
}

void constrain_precisions(Draft& draft, Text value) {
  const int choice = parse_choice(value, {"none", "obey", "prefer"});
  if (choice == 0) return;
  configure(draft, &IBuilderConfig::setFlag,
            choice == 1 ? BuilderFlag::kOBEY_PRECISION_CONSTRAINTS
                        : BuilderFlag::kPREFER_PRECISION_CONSTRAINTS);
}

void allow_sparsity(Draft& draft, Text value) {
  if (parse_choice(value, {"disable", "enable"}) == 0) return;
  configure(draft, &IBuilderConfig::setFlag, BuilderFlag::kSPARSE_WEIGHTS);
}

void set_weight_budget(Draft& draft, Text value) {
  std::string& budget = draft.session.weight_budget;
  if (value == "-2" || value == "-1") {
    budget = value == "-1" ? "auto" : "";
  } else if (value.ends_with('%')) {
    budget = fmt::format("{}%", parse_number(value.substr(0, value.size() - 1), 0, 100));
  } else {
    budget = std::to_string(parse_bytes(value, 1));
  }
}

void set_streams(Draft& draft, Text value) {
  draft.benchmark.streams = parse_integer(value, 1, 256);
}

void set_percentiles(Draft& draft, Text value) {
  draft.percentiles.clear();
  for (const std::string_view percent : split(value, ",")) {
    draft.percentiles.push_back(parse_number(percent, 0, 100));
  }
}

/// For a flag that asks for what happens anyway.
void always(Draft& /*draft*/, Text /*value*/) {}

Section model_flags() {
  using S = Settings;
  return {
      "Model",
      {
          {"onnx", "FILE", "Build this model", store(&S::onnx)},
          {"loadEngine", "FILE", "Or load this engine", store(&S::load_engine)},
          {"saveEngine", "FILE", "Write the engine", store(&S::save_engine)},
          {"refitFromOnnx", "FILE", "Refit it with this model's weights", store(&S::refit_from)},
          {"timeRefit", "", "Time a refit from the --onnx model", turn_on(&S::time_refit)},
          {"staticPlugins", "FILE", "Load a library that registers plugins; may be repeated",
           append(&S::static_plugins)},
          {"plugins", "FILE", "", append(&S::static_plugins)},
          {"dynamicPlugins", "FILE", "Load a library that lists plugins; may be repeated",
           append(&S::dynamic_plugins)},
          {"setPluginsToSerialize", "FILE", "Put such a library in the engine; may be repeated",
           append(&S::serialized_plugins)},
          {"allowHostCode", "", "Run the libraries that a loaded engine carries",
           [](Draft& d, Text) { d.session.allow_host_code = true; }},
      }};
}

Section build_flags() {
  using S = Settings;
  using F = BuilderFlag;
  using C = IBuilderConfig;
  return {
      "Build",
      {
          {"minShapes", "NAME:DIMS,...", "The smallest shapes", bound(OptProfileSelector::kMIN)},
          {"optShapes", "NAME:DIMS,...", "The usual ones", bound(OptProfileSelector::kOPT)},
          {"maxShapes", "NAME:DIMS,...", "The largest", bound(OptProfileSelector::kMAX)},
          {"profile", "N", "The profile that the next three are for",
           [](Draft& d, Text v) { d.bounds[d.open_profile = parse_integer(v, 0, INT_MAX)]; }},
          {"fp16", "", "Compute in float16 where that is safe", build_flag(F::kFP16)},
          {"best", "", "", build_flag(F::kFP16)},
          {"bf16", "", "Compute in bfloat16 where that is safe", build_flag(F::kBF16)},
          {"int8", "", "Quantize to INT8 by --calib; Q/DQ nodes need no flag",
           build_flag(F::kINT8)},
          {"calib", "FILE", "A calibration cache", store(&S::calibration)},
          {"fp8", "", "kFP8", build_flag(F::kFP8)},
          {"int4", "", "kINT4", build_flag(F::kINT4)},
          {"noTF32", "", "Keep float32 products in float32",
           [](Draft& d, Text) { configure(d, &C::clearFlag, F::kTF32); }},
          {"stronglyTyped", "", "Make a strongly typed network", turn_on(&S::strongly_typed)},
          {"precisionConstraints", "MODE", "none, obey or prefer", constrain_precisions},
          {"inputIOFormats", "TYPE:FORMAT,...", "As in fp16:chw; one for all inputs, or one each",
           [](Draft& d, Text v) { d.input_formats = parse_formats(v); }},
          {"outputIOFormats", "TYPE:FORMAT,...", "The same for the outputs",
           [](Draft& d, Text v) { d.output_formats = parse_formats(v); }},
          {"memPoolSize", "POOL:SIZE,...", "As in workspace:1G; without a unit, MiB", limit_pools},
          {"tacticSources", "+NAME,-NAME", "As in -CUDNN,-CUBLAS,-CUBLAS_LT",
           choose_tactic_sources},
          {"builderOptimizationLevel", "N", "From 0 to 5",
           build_number(&C::setBuilderOptimizationLevel, 0, 5)},
          {"maxAuxStreams", "N", "Further streams for independent layers",
           build_number(&C::setMaxAuxStreams, 0, INT_MAX)},
          {"maxTactics", "N", "The most that are timed for a layer",
           build_number(&C::setMaxNbTactics, -1, INT_MAX)},
          {"timingCacheFile", "FILE", "Read and update a timing cache", store(&S::timing_cache)},
          {"profilingVerbosity", "MODE", "layer_names_only, none or detailed",
           build_choice(&C::setProfilingVerbosity, {"layer_names_only", "none", "detailed"})},
          {"refit", "", "Let the weights be replaced", turn_on(&S::refittable)},
          {"stripWeights", "", "Leave the weights out", turn_on(&S::strip_weights)},
          {"weightless", "", "", turn_on(&S::strip_weights)},
          {"stripAllWeights", "", "Both of those",
           [](Draft& d, Text) { d.refittable = d.strip_weights = true; }},
          {"allowWeightStreaming", "", "Let weights stay on the host",
           build_flag(F::kWEIGHT_STREAMING)},
          {"avgTiming", "N", "setAvgTimingIterations",
           build_number(&C::setAvgTimingIterations, 1, INT_MAX)},
          {"hardwareCompatibilityLevel", "LEVEL", "none, ampere+ or sameComputeCapability",
           build_choice(&C::setHardwareCompatibilityLevel,
                        {"none", "ampere+", "sameComputeCapability"})},
          {"sparsity", "MODE", "disable or enable", allow_sparsity},
          {"versionCompatible", "", "kVERSION_COMPATIBLE", build_flag(F::kVERSION_COMPATIBLE)},
          {"vc", "", "", build_flag(F::kVERSION_COMPATIBLE)},
          {"excludeLeanRuntime", "", "kEXCLUDE_LEAN_RUNTIME", build_flag(F::kEXCLUDE_LEAN_RUNTIME)},
          {"allowGPUFallback", "", "kGPU_FALLBACK", build_flag(F::kGPU_FALLBACK)},
          {"directIO", "", "kDIRECT_IO", build_flag(F::kDIRECT_IO)},
          {"monitorMemory", "", "kMONITOR_MEMORY", build_flag(F::kMONITOR_MEMORY)},
          {"noBuilderCache", "", "kDISABLE_TIMING_CACHE", build_flag(F::kDISABLE_TIMING_CACHE)},
          {"noCompilationCache", "", "kDISABLE_COMPILATION_CACHE",
           build_flag(F::kDISABLE_COMPILATION_CACHE)},
          {"errorOnTimingCacheMiss", "", "kERROR_ON_TIMING_CACHE_MISS",
           build_flag(F::kERROR_ON_TIMING_CACHE_MISS)},
      }};
}

Section inference_flags() {
  using S = Settings;
  constexpr double kLongest = 1e9;
  return {
      "Inference",
      {
          {"skipInference", "", "Stop once there is an engine", turn_on(&S::skip_inference)},
          {"buildOnly", "", "", turn_on(&S::skip_inference)},
          {"cpuOnly", "", "", turn_on(&S::skip_inference)},
          {"device", "N", "The GPU; by default as KILN_DEVICE says",
           [](Draft& d, Text v) { d.device = fmt::format("cuda:{}", parse_integer(v, 0, 9999)); }},
          {"shapes", "NAME:DIMS,...", "The shapes to run, as in image:8x3x224x224",
           [](Draft& d, Text v) { d.shapes = parse_shapes(v); }},
          {"useProfile", "N", "The profile whose usual shapes are the default",
           [](Draft& d, Text v) { d.profile = parse_integer(v, 0, INT_MAX); }},
          {"loadInputs", "NAME:FILE,...", "Raw bytes, or a .npy or .pb tensor",
           [](Draft& d, Text v) { d.input_files = parse_named(v); }},
          {"warmUp", "MS", "Run this long first (200)",
           [](Draft& d, Text v) { d.benchmark.warmup_ms = parse_number(v, 0, kLongest); }},
          {"duration", "SECONDS", "Then time at least this long (3)",
           [](Draft& d, Text v) { d.benchmark.duration_ms = 1000 * parse_number(v, 0, kLongest); }},
          {"iterations", "N", "And at least this many runs on each stream (10)",
           [](Draft& d, Text v) { d.benchmark.runs = std::max(1, parse_integer(v, 0, INT_MAX)); }},
          {"infStreams", "N", "Contexts that run at once (1)", set_streams},
          {"streams", "N", "", set_streams},
          {"noDataTransfers", "", "Leave inputs and outputs on the GPU",
           [](Draft& d, Text) { d.benchmark.transfers = false; }},
          {"useCudaGraph", "", "Replay each run as one CUDA graph",
           [](Draft& d, Text) { d.session.cuda_graphs = true; }},
          {"runtimeCacheFile", "FILE", "Read and update a cache of kernels and tactics",
           [](Draft& d, Text v) { d.benchmark.cache_file = v; }},
          {"weightStreamingBudget", "SIZE", "Bytes, N%, -1 for automatic or -2 for none",
           set_weight_budget},
          {"useSpinWait", "", "No effect: no wait asks the driver to sleep", always},
          {"threads", "", "No effect: each stream has a thread", always},
          {"separateProfileRun", "", "No effect: layers are timed in runs of their own", always},
      }};
}

Section report_flags() {
  using S = Settings;
  return {"Reports",
          {
              {"help", "", "Print this", turn_on(&S::help)},
              {"verbose", "", "Log everything", turn_on(&S::verbose)},
              {"avgRuns", "N", "Runs in each average (10)",
               [](Draft& d, Text v) { d.average_runs = parse_integer(v, 1, INT_MAX); }},
              {"percentile", "P,...", "The percentiles to give (90,95,99)", set_percentiles},
              {"dumpOutput", "", "Print the last run's outputs", turn_on(&S::dump_output)},
              {"dumpRawBindingsToFile", "", "Write its inputs and outputs to the current folder",
               turn_on(&S::dump_raw)},
              {"dumpProfile", "", "Print each layer's time", turn_on(&S::dump_profile)},
              {"dumpLayerInfo", "", "Print the layers", turn_on(&S::dump_layers)},
              {"dumpOptimizationProfile", "", "Print the profiles", turn_on(&S::dump_shape_ranges)},
              {"dumpRefit", "", "Print the refittable weights", turn_on(&S::dump_refit)},
              {"exportTimes", "FILE", "Write each run's times as JSON", store(&S::export_times)},
              {"exportOutput", "FILE", "The same for the outputs", store(&S::export_output)},
              {"exportProfile", "FILE", "For each layer's time", store(&S::export_profile)},
              {"exportLayerInfo", "FILE", "For the layers", store(&S::export_layers)},
          }};
}

const std::vector<Section>& sections() {
  static const std::vector<Section> kSections = {model_flags(), build_flags(), inference_flags(),
                                                 report_flags()};
  return kSections;
}

const Flag& find_flag(const std::string& name) {
  if (!name.starts_with("--")) fail("Unknown option: {}; flags have the form --name=value", name);
  const std::string_view bare = std::string_view(name).substr(2);
  for (const Section& section : sections()) {
    for (const Flag& flag : section.flags) {
      if (flag.name == bare) return flag;
    }
  }
  const std::vector<std::string_view> unsupported = split(kUnsupported, " ");
  const bool is_known = std::count(unsupported.begin(), unsupported.end(), bare) > 0;
  fail("{} option: {}; --help lists those that Tensorkiln has",
       is_known ? "Unsupported" : "Unknown", name);
}

void read_flag(Draft& draft, const std::string& argument) {
  const size_t equals = argument.find('=');
  const std::string name = argument.substr(0, equals);
  const std::string value = equals == std::string::npos ? "" : argument.substr(equals + 1);
  const Flag& flag = find_flag(name);
  if (flag.value.empty() && name != argument) fail("{} takes no value", name);
  if (!flag.value.empty() && value.empty()) fail("{0} needs a value: {0}={1}", name, flag.value);
  try {
    flag.action(draft, value);
  } catch (const std::runtime_error& error) {
    fail("{}: {}", name, error.what());
  }
}

std::vector<kiln::ShapeRange> ranges_of(
    const std::array<std::vector<kiln::NamedShape>, 3>& bounds) {
  const auto& [min, opt, max] = bounds;
  const bool only_opt = min.empty() && max.empty();
  for (const auto& given : bounds) {
    for (const kiln::NamedShape& input : given) {
      const auto has = [&](const auto& shapes) { return find_shape(shapes, input.name); };
      if (only_opt || std::all_of(bounds.begin(), bounds.end(), has)) continue;
      fail("'{}' needs all of --minShapes, --optShapes and --maxShapes, or --optShapes alone",
           input.name);
    }
  }
  std::vector<kiln::ShapeRange> ranges;
  for (const auto& [name, usual] : opt) {
    ranges.push_back({name, only_opt ? usual : *find_shape(min, name), usual,
                      only_opt ? usual : *find_shape(max, name)});
  }
  return ranges;
}

void settle_profiles(Draft& draft) {
  if (draft.bounds.empty() && !draft.shapes.empty()) draft.bounds[0] = {{{}, draft.shapes, {}}};
  for (const auto& [index, bounds] : draft.bounds) {
    if (index != std::ssize(draft.profiles)) {
      fail("--profile={} is given, but not --profile={}", index, draft.profiles.size());
    }
    draft.profiles.push_back(ranges_of(bounds));
  }
}

/// Before any work, so that a wrong path costs neither a build nor a file.
void check_files(const Settings& s) {
  std::vector<NamedValue> taken = {{"onnx", s.onnx},
                                   {"calib", s.calibration},
                                   {"loadEngine", s.load_engine},
                                   {"refitFromOnnx", s.refit_from}};
  for (const NamedValue& input : s.input_files) taken.push_back({"loadInputs", input.value});
  const std::vector<NamedValue> written = {
      {"saveEngine", s.save_engine},       {"timingCacheFile", s.timing_cache},
      {"exportTimes", s.export_times},     {"runtimeCacheFile", s.benchmark.cache_file},
      {"exportOutput", s.export_output},   {"exportProfile", s.export_profile},
      {"exportLayerInfo", s.export_layers}};
  for (const auto& [flag, path] : written) {
    if (path.empty() || path.starts_with("/dev/")) continue;
    for (const auto& [other, other_path] : taken) {
      if (path != other_path && !same_file(path, other_path)) continue;
      fail("--{} would overwrite '{}', which --{} names", flag, other_path, other);
    }
    check_writable(path, {s.onnx, s.refit_from});
    taken.push_back({flag, path});
  }
}

}  // namespace

Settings parse_flags(const std::vector<std::string>& arguments) {
  Draft draft;
  draft.help = arguments.empty();
  for (const std::string& argument : arguments)
    read_flag(draft, argument == "-h" ? "--help" : argument);
  if (draft.help) return {.help = true};

  if (draft.onnx.empty() && draft.load_engine.empty()) {
    fail("Model missing: give --onnx=FILE or --loadEngine=FILE");
  }
  if (draft.time_refit && draft.onnx.empty() && draft.refit_from.empty()) {
    fail("--timeRefit needs the weights of --onnx or --refitFromOnnx");
  }
  settle_profiles(draft);
  check_files(draft);
  if (draft.load_engine.empty()) draft.session.allow_host_code = true;
  draft.benchmark.layers = draft.dump_profile || !draft.export_profile.empty();
  return draft;
}

std::string help_text() {
  std::string text = "Tensorkiln's trtexec builds an engine, or loads one, and times it.\n";
  for (const Section& section : sections()) {
    text += fmt::format("\n=== {} ===\n", section.title);
    std::string_view main_name;
    for (const Flag& flag : section.flags) {
      if (!flag.help.empty()) main_name = flag.name;
      text += fmt::format(
          "  {:36}{}\n",
          fmt::format("--{}{}{}", flag.name, flag.value.empty() ? "" : "=", flag.value),
          flag.help.empty() ? fmt::format("The same as --{}", main_name) : std::string(flag.help));
    }
  }
  return text;
}

}  // namespace cli::trtexec
