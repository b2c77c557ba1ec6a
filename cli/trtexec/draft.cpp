#include "draft.h"

#include <algorithm>

#include "../files.h"
#include "../text.h"

namespace cli::trtexec {
namespace {

using namespace nvinfer1;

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

/// Types that are given without a word on constraints are meant to count.
void settle_precisions(Draft& draft) {
  const bool has_types = !draft.layer_precisions.empty() || !draft.layer_output_types.empty();
  if (has_types && draft.strongly_typed) {
    fail("--layerPrecisions and --layerOutputTypes cannot change the types of --stronglyTyped");
  }
  const std::string mode = draft.constraints.value_or(has_types ? "prefer" : "none");
  if (mode != "none") {
    configure(draft, &IBuilderConfig::setFlag,
              mode == "obey" ? BuilderFlag::kOBEY_PRECISION_CONSTRAINTS
                             : BuilderFlag::kPREFER_PRECISION_CONSTRAINTS);
  } else if (has_types) {
    note_no_effect(draft, draft.layer_precisions.empty() ? "layerOutputTypes" : "layerPrecisions",
                   "--precisionConstraints is none");
  }
}

void check_references(const Settings& s) {
  const auto has_outputs = [](const auto& entry) { return !entry.second.outputs.empty(); };
  if (std::ranges::none_of(s.pairs, has_outputs)) return;
  if (!s.accuracy.threshold) fail("--loadRefOutputs needs --accuracyThreshold");
  if (s.skip_inference) fail("--loadRefOutputs needs a run, which --skipInference leaves out");
}

/// The tensors are saved by a build of their own, which has them as outputs.
void check_debugging(const Settings& s) {
  if (s.debug_files.empty() && s.debug_formats.empty()) return;
  const char* const flag = s.debug_files.empty() ? "--saveAllDebugTensors" : "--saveDebugTensors";
  if (s.onnx.empty() || s.debug_tensors.empty()) fail("{} needs --onnx and --markDebug", flag);
  if (s.debugs_unfused && !s.debug_formats.empty()) {
    fail("{} cannot save unfused tensors; name those that you want in --markDebug", flag);
  }
  for (const NamedValue& file : s.debug_files) {
    if (std::ranges::count(s.debug_tensors, file.name) > 0) continue;
    fail("{}: '{}' is not in --markDebug", flag, file.name);
  }
}

/// Before any work, so that a wrong path costs neither a build nor a file.
void check_files(const Settings& s) {
  std::vector<NamedValue> taken = {{"onnx", s.onnx},
                                   {"calib", s.calibration},
                                   {"loadEngine", s.load_engine},
                                   {"refitFromOnnx", s.refit_from}};
  for (const auto& [number, pair] : s.pairs) {
    for (const NamedValue& file : pair.inputs) taken.push_back({"loadInputs", file.value});
    for (const NamedValue& file : pair.outputs) taken.push_back({"loadRefOutputs", file.value});
  }
  std::vector<NamedValue> written = {
      {"saveEngine", s.save_engine},       {"timingCacheFile", s.timing_cache},
      {"exportTimes", s.export_times},     {"runtimeCacheFile", s.benchmark.cache_file},
      {"exportOutput", s.export_output},   {"exportProfile", s.export_profile},
      {"exportLayerInfo", s.export_layers}};
  for (const NamedValue& file : s.debug_files) written.push_back({"saveDebugTensors", file.value});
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

void note_no_effect(Draft& draft, std::string_view flag, std::string_view why) {
  const std::string note = fmt::format("--{} has no effect: {}", flag, why);
  if (std::ranges::count(draft.notes, note) == 0) draft.notes.push_back(note);
}

void settle(Draft& draft) {
  if (draft.onnx.empty() && draft.load_engine.empty()) {
    fail("Model missing: give --onnx=FILE or --loadEngine=FILE");
  }
  if (draft.time_refit && draft.onnx.empty() && draft.refit_from.empty()) {
    fail("--timeRefit needs the weights of --onnx or --refitFromOnnx");
  }
  if (draft.denies_tempfiles &&
      (draft.session.allow_host_code || !draft.serialized_plugins.empty())) {
    fail("--tempfileControls cannot deny files to an engine's own plugins; use --dynamicPlugins");
  }
  settle_profiles(draft);
  settle_precisions(draft);
  check_references(draft);
  check_debugging(draft);
  check_files(draft);
  if (draft.load_engine.empty()) draft.session.allow_host_code = true;
  draft.benchmark.layers = draft.dump_profile || !draft.export_profile.empty();
}

}  // namespace cli::trtexec
