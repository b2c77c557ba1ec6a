#include "flags.h"

#include <algorithm>
#include <climits>

#include "../shapes.h"
#include "../text.h"
#include "draft.h"

namespace cli::trtexec {
namespace {

using namespace nvinfer1;
using Text = const std::string&;

using Action = std::function<void(Draft&, Text value)>;

struct Flag {
  std::string_view name;
  std::string_view value;  ///< What follows the `=`, if anything. In brackets, it is optional.
  std::string_view help;   ///< Empty for another name of the flag before it.
  Action action;           ///< None if it has no effect, for the reason that `help` gives.
};

struct Section {
  std::string_view title;
  std::vector<Flag> flags;
};

/// The flags for hardware and runtimes that are NVIDIA's alone.
constexpr std::string_view kUnsupported =
    "adjustForDLA buildDLAStandalone consistency dumpKernelText layerDeviceTypes "
    "remoteAutoTuningConfig reportCapabilityDLA restricted safe safetyPlugins "
    "uint8AsymmetricQuantizationDLA useDLACore";

/// For a flag that has no effect with the value `neutral`, and that cannot be obeyed with another.
Action only_with(std::string_view flag, std::string_view neutral, std::string_view remedy) {
  return [=](Draft& draft, Text value) {
    if (value != neutral) fail("only {} is supported; {}", neutral, remedy);
    note_no_effect(draft, flag, fmt::format("{} is the default", neutral));
  };
}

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

void limit_pool(Draft& draft, MemoryPoolType pool, Text size) {
  const size_t bytes = parse_bytes(size, 1 << 20);
  draft.configure.emplace_back([=](IBuilderConfig& c) { c.setMemoryPoolLimit(pool, bytes); });
}

void limit_pools(Draft& draft, Text value) {
  for (const auto& [name, size] : parse_named(value)) {
    parse_choice(name,
                 {"workspace", "tacticSharedMem", "dlaSRAM", "dlaLocalDRAM", "dlaGlobalDRAM"});
    if (name == "workspace") limit_pool(draft, MemoryPoolType::kWORKSPACE, size);
    if (name == "tacticSharedMem") limit_pool(draft, MemoryPoolType::kTACTIC_SHARED_MEMORY, size);
    if (name.starts_with("dla")) note_no_effect(draft, "memPoolSize=" + name, "there is no DLA");
  }
}

void limit_aux_streams(Draft& draft, Text value) {
  const int count = parse_integer(value, -1, INT_MAX);
  if (count >= 0) configure(draft, &IBuilderConfig::setMaxAuxStreams, count);
}

void set_verbosity(Draft& draft, Text value) {
  // The last two are older names of the first and the third.
  const int choice =
      parse_choice(value, {"layer_names_only", "none", "detailed", "default", "verbose"});
  const auto level = static_cast<ProfilingVerbosity>(choice < 3 ? choice : 2 * (choice - 3));
  configure(draft, &IBuilderConfig::setProfilingVerbosity, level);
}

Action add_layer_types(std::vector<LayerTypes> Settings::* field) {
  return [field](Draft& draft, Text value) {
    for (LayerTypes& layer : parse_layer_types(value)) (draft.*field).push_back(std::move(layer));
  };
}

void mark_debug(Draft& draft, Text value) {
  for (const std::string_view name : split(value, ",")) draft.debug_tensors.emplace_back(name);
}

void choose_debug_formats(Draft& draft, Text value) {
  for (const std::string_view format : split(value, ",")) {
    parse_choice(format, {"numpy", "raw"});
    draft.debug_formats.emplace_back(format);
  }
}

void control_tempfiles(Draft& draft, Text value) {
  for (const auto& [kind, rule] : parse_named(value)) {
    parse_choice(kind, {"in_memory", "temporary"});
    if (parse_choice(rule, {"allow", "deny"}) == 1) draft.denies_tempfiles = true;
  }
  note_no_effect(draft, "tempfileControls", "no code is put in files but an engine's own plugins");
}

void choose_tactic_sources(Draft& draft, Text value) {
  configure(draft, &IBuilderConfig::setTacticSources,
            edit_tactic_sources(value, (1U << EnumMax<TacticSource>()) - 1));
}

void constrain_precisions(Draft& draft, Text value) {
  parse_choice(value, {"none", "obey", "prefer"});
  draft.constraints = value;
}

void allow_sparsity(Draft& draft, Text value) {
  if (value == "force") {
    fail(
        "'force' is unsupported, as it overwrites weights with zeros; prune the model, or use "
        "'enable'");
  }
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

void choose_loss(Draft& draft, Text value) {
  draft.accuracy.loss =
      static_cast<AccuracyCheck::Loss>(parse_choice(value, {"l0", "l1", "l2", "lInf", "cos"}));
}

void skip_route_search(Draft& draft, Text /*value*/) {
  draft.notes.emplace_back(
      "There are no build routes: every build of a model gives the same engine");
  draft.stops_at_once = true;
}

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
          {"enablePluginOverride", "", "Let a plugin replace a standard operator",
           turn_on(&S::plugins_override)},
          {"tempfileControls", "KIND:RULE,...", "With deny, such libraries are refused",
           control_tempfiles},
          {"timeDeserialize", "", "Time loading the engine, and stop",
           turn_on(&S::time_deserialize)},
          {"getPlanVersionOnly", "", "Say what made the engine, and stop",
           turn_on(&S::only_version)},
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
          {"layerPrecisions", "NAME:TYPE,...", "What layers compute in, as in norm*:fp32",
           add_layer_types(&S::layer_precisions)},
          {"layerOutputTypes", "NAME:TYPE+TYPE,...", "What their outputs are rounded to",
           add_layer_types(&S::layer_output_types)},
          {"markDebug", "NAME,...", "Offer these tensors to a debug listener", mark_debug},
          {"markUnfusedTensorsAsDebugTensors", "", "And those that fusion leaves",
           turn_on(&S::debugs_unfused)},
          {"inputIOFormats", "TYPE:FORMAT,...", "As in fp16:chw; one for all inputs, or one each",
           [](Draft& d, Text v) { d.input_formats = parse_formats(v); }},
          {"outputIOFormats", "TYPE:FORMAT,...", "The same for the outputs",
           [](Draft& d, Text v) { d.output_formats = parse_formats(v); }},
          {"memPoolSize", "POOL:SIZE,...", "As in workspace:1G; without a unit, MiB", limit_pools},
          {"workspace", "MIB", "That pool alone",
           [](Draft& d, Text v) { limit_pool(d, MemoryPoolType::kWORKSPACE, v); }},
          {"tacticSources", "+NAME,-NAME", "As in -CUDNN,-CUBLAS,-CUBLAS_LT",
           choose_tactic_sources},
          {"builderOptimizationLevel", "N", "From 0 to 5",
           build_number(&C::setBuilderOptimizationLevel, 0, 5)},
          {"maxAuxStreams", "N", "Further streams for independent layers", limit_aux_streams},
          {"maxTactics", "N", "The most that are timed for a layer",
           build_number(&C::setMaxNbTactics, -1, INT_MAX)},
          {"timingCacheFile", "FILE", "Read and update a timing cache", store(&S::timing_cache)},
          {"profilingVerbosity", "MODE", "layer_names_only, none or detailed", set_verbosity},
          {"nvtxMode", "MODE", "", set_verbosity},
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
          {"runtimePlatform", "NAME", "Only SameAsBuild",
           only_with("runtimePlatform", "SameAsBuild", "Tensorkiln runs on Linux")},
          {"helpBuildRoute", "[KNOB]", "Say that there are no build routes, and stop",
           skip_route_search},
          {"dryRun", "", "", skip_route_search},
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
           [](Draft& d, Text v) { d.pairs[d.open_pair].inputs = parse_named(v); }},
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
          {"includeDataTransfers", "", "Copy them in each run, which is the default",
           [](Draft& d, Text) { d.benchmark.transfers = true; }},
          {"noCudaGraph", "", "Launch each kernel, which is the default",
           [](Draft& d, Text) { d.session.cuda_graphs = false; }},
          {"useCudaGraph", "", "Replay each run as one CUDA graph",
           [](Draft& d, Text) { d.session.cuda_graphs = true; }},
          {"runtimeCacheFile", "FILE", "Read and update a cache of kernels and tactics",
           [](Draft& d, Text v) { d.benchmark.cache_file = v; }},
          {"weightStreamingBudget", "SIZE", "Bytes, N%, -1 for automatic or -2 for none",
           set_weight_budget},
          {"sleepTime", "MS", "Wait this long before the first run",
           [](Draft& d, Text v) { d.sleep_ms = parse_number(v, 0, kLongest); }},
          {"idleTime", "MS", "Only 0",
           only_with("idleTime", "0", "runs follow each other at once")},
          {"batch", "N", "Only 1", only_with("batch", "1", "give the batch in --shapes")},
          {"useManagedMemory", "", "Refused",
           [](Draft&, Text) { fail("it is unsupported; leave it out to time device memory"); }},
      }};
}

Section accuracy_flags() {
  constexpr double kMost = 1e30;
  return {"Accuracy",
          {
              {"loadRefOutputs", "NAME:FILE,...", "What --loadInputs should give, in its formats",
               [](Draft& d, Text v) { d.pairs[d.open_pair].outputs = parse_named(v); }},
              {"refPair", "N", "The pair that the next --loadInputs and --loadRefOutputs are",
               [](Draft& d, Text v) { d.open_pair = parse_integer(v, 0, INT_MAX); }},
              {"accuracyAlgorithm", "NAME", "The loss: l0, l1, l2, lInf or cos (l0)", choose_loss},
              {"accuracyThreshold", "X", "The greatest loss that passes",
               [](Draft& d, Text v) { d.accuracy.threshold = parse_number(v, 0, kMost); }},
              {"atol", "X", "The absolute error that l0 lets pass (1e-5)",
               [](Draft& d, Text v) { d.accuracy.atol = parse_number(v, 0, kMost); }},
              {"rtol", "X", "The relative one (1e-5)",
               [](Draft& d, Text v) { d.accuracy.rtol = parse_number(v, 0, kMost); }},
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
              {"saveDebugTensors", "NAME:FILE,...", "Write tensors of --markDebug as raw bytes",
               [](Draft& d, Text v) { d.debug_files = parse_named(v); }},
              {"saveAllDebugTensors", "FORMAT,...", "Write them all here, as numpy or raw",
               choose_debug_formats},
          }};
}

Section idle_flags() {
  constexpr std::string_view kOneRoute = "there are no build routes to choose from";
  constexpr std::string_view kOwnTiming = "tactics are timed when the engine first runs";
  constexpr std::string_view kCached = "--calib reads scales, and runs no batches";
  constexpr std::string_view kOneRuntime = "one runtime loads every engine";
  constexpr std::string_view kNoTiles = "no tiles span layers";
  constexpr std::string_view kExplicit = "the batch is always an axis of the inputs";
  constexpr std::string_view kOwnNorm = "instance normalization is no plugin here";
  constexpr std::string_view kOneWait = "a run is awaited in one way";
  return {"Accepted, and without effect",
          {
              {"allocationStrategy", "MODE", "memory follows the shapes that run"},
              {"asyncFileReader", "", "the engine is read at once"},
              {"calibProfile", "N", kCached},
              {"continue", "", kOneRoute},
              {"decomposableAttentions", "NAME,...", "any attention may be decomposed"},
              {"distributiveIndependence", "", "no tactics are ruled out for it"},
              {"explicitBatch", "", kExplicit},
              {"exposeDMA", "", "transfers never overlap a stream's computing"},
              {"heuristic", "", kOwnTiming},
              {"ignoreParsedPluginLibs", "", "only --setPluginsToSerialize embeds libraries"},
              {"l2LimitForTiling", "SIZE", kNoTiles},
              {"leanDLLPath", "FILE", kOneRuntime},
              {"maxBatch", "N", kExplicit},
              {"maxShapesCalib", "NAME:DIMS,...", kCached},
              {"minShapesCalib", "NAME:DIMS,...", kCached},
              {"minTiming", "N", kOwnTiming},
              {"noSpinWait", "", kOneWait},
              {"optShapesCalib", "NAME:DIMS,...", kCached},
              {"persistentCacheRatio", "X", "no kernel pins data in the L2 cache"},
              {"pi", "", kOwnNorm},
              {"pluginInstanceNorm", "", kOwnNorm},
              {"preview", "+NAME,-NAME", "no feature waits behind a switch"},
              {"saveAllEngines", "", kOneRoute},
              {"separateProfileRun", "", "layers are always timed in runs of their own"},
              {"setBuildRoute", "ROUTE", kOneRoute},
              {"tempdir", "FOLDER", "an engine's own plugins are loaded from memory"},
              {"threads", "", "each stream always has a thread"},
              {"tilingOptimizationLevel", "N", kNoTiles},
              {"tuneBuildRouteFile", "FILE", kOneRoute},
              {"tuneBuildRoutes", "ROUTES", kOneRoute},
              {"tuningCacheFile", "FILE", kOneRoute},
              {"tuningResultFile", "FILE", kOneRoute},
              {"tuningSearch", "MODE", kOneRoute},
              {"tuningTimeOut", "SECONDS", kOneRoute},
              {"useRuntime", "NAME", kOneRuntime},
              {"useSpinWait", "", kOneWait},
          }};
}

const std::vector<Section>& sections() {
  static const std::vector<Section> kSections = {model_flags(),     build_flags(),
                                                 inference_flags(), accuracy_flags(),
                                                 report_flags(),    idle_flags()};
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
  const bool needs_value = !flag.value.empty() && !flag.value.starts_with('[');
  if (needs_value && value.empty()) fail("{0} needs a value: {0}={1}", name, flag.value);
  if (!flag.action) return note_no_effect(draft, flag.name, flag.help);
  try {
    flag.action(draft, value);
  } catch (const std::runtime_error& error) {
    fail("{}: {}", name, error.what());
  }
}

}  // namespace

Settings parse_flags(const std::vector<std::string>& arguments) {
  Draft draft;
  draft.help = arguments.empty();
  for (const std::string& argument : arguments)
    read_flag(draft, argument == "-h" ? "--help" : argument);
  if (draft.help) return {.help = true};
  if (!draft.stops_at_once) settle(draft);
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
