#include "kiln/analysis.h"

#include <algorithm>

#include "analysis/sampled_build.h"
#include "base/file.h"
#include "boundary/failure.h"
#include "kiln/files.h"
#include "session/options.h"
#include "session/sample_runs.h"

namespace tk::api {
namespace {

analysis::Samples samples_of(const std::vector<kiln::Sample>& given,
                             const std::vector<std::string>& input_names) {
  if (given.empty()) fail(Fault::invalid_argument, "there are no samples; give at least one");
  analysis::Samples samples;
  for (const auto& [inputs, label] : given) {
    analysis::Sample sample{label.empty() ? str("sample {}", samples.size()) : label};
    try {
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (inputs[i].name.empty() && i >= input_names.size()) {
          fail(Fault::invalid_argument, "it has {} tensors, but the model's inputs are {}",
               inputs.size(), input_names);
        }
        const std::string& name = inputs[i].name.empty() ? input_names[i] : inputs[i].name;
        if (!sample.inputs.emplace(name, shared_from_public(inputs[i].tensor)).second) {
          fail(Fault::invalid_argument, "input '{}' is given twice", name);
        }
      }
    } catch (const Error& error) {
      fail(error.fault(), "{}: {}", sample.name, error.what());
    }
    samples.push_back(std::move(sample));
  }
  return samples;
}

double tolerance_of(std::optional<double> given, DType precision) {
  if (given && !(*given >= 0 && std::isfinite(*given))) {
    fail(Fault::invalid_argument, "the tolerance is {}, but must be a finite number from 0 up",
         *given);
  }
  return given.value_or(analysis::default_tolerance(precision));
}

/// A device, for the engines of one side of a comparison.
struct Side {
  Side(const kiln::Options& options, bool tune) {
    const DeviceChoice choice = choose_device(options.device);
    const DeviceOptions wanted = device_options_of(options);
    ContextOptions context = context_options_of(options);
    if (tune) context.programs.specialization = Specialization::eager;
    if (!options.cache_folder) context.programs.cache = nullptr;  // No session needs these kernels.
    load = make_loader(choice, wanted, context, options.allow_host_code);
    const std::shared_ptr<Device> device = open_device(choice, wanted, Buffers::ours);
    name = device->name();
    is_host = device->is_host();
  }

  analysis::Loader load;
  std::string name;
  bool is_host;
};

Side reference_side(kiln::Options options, const std::string& device) {
  options.device = device;
  options.tf32 = false;
  return {options, false};
}

std::vector<kiln::NodeName> names_of(const Origin& origin) {
  std::vector<kiln::NodeName> names;
  for (const auto& source : origin) names.push_back({source->name, source->op_type});
  return names;
}

std::vector<kiln::OutputError> errors_of(const std::vector<std::string>& names,
                                         const std::vector<analysis::Difference>& errors) {
  std::vector<kiln::OutputError> outputs;
  for (const auto& [relative, absolute, cosine, overflows] : errors) {
    outputs.push_back({names[outputs.size()], relative, absolute, cosine, overflows});
  }
  return outputs;
}

bool all_within(const std::vector<kiln::OutputError>& outputs, double tolerance) {
  return std::ranges::all_of(outputs, [&](const auto& each) { return each.relative <= tolerance; });
}

std::vector<std::string> port_names(const EngineFile& file, bool inputs) {
  std::vector<std::string> names;
  for (const Port& port : ports_of(*file.graph)) {
    if (port.is_input == inputs) names.push_back(port.name);
  }
  return names;
}

EngineFile read_built(const ModelSource& source) {
  return naming(source.path(), [&] { return read_engine(source.bytes()); });
}

EngineFile build_file(const ModelSource& source, const BuildConfig& config) {
  Network network;
  source.read_into(network);
  return read_engine(build_engine(network, config));
}

/// For an engine that is only run here.
BuildConfig trial_config_of(const kiln::Options& options) {
  BuildConfig config = build_config_of(options);
  config.libraries.clear();
  config.settings.strip = false;
  return config;
}

/// The model in float32, for the shapes of one sample alone.
EngineFile build_for_sample(const kiln::Model& model, const kiln::Options& options,
                            const analysis::Sample& sample) {
  BuildConfig config = trial_config_of(options);
  config.settings.precision = DType::f32;
  for (const auto& [name, tensor] : sample.inputs) {
    config.profiles[0].shapes[name] = {tensor.shape(), tensor.shape(), tensor.shape()};
  }
  return build_file(source_of(model), config);
}

/// The two engines of a comparison.
struct Contestants {
  Contestants(const kiln::Model& model, const kiln::Options& options,
              const std::optional<kiln::Model>& engine) {
    BuildConfig config = trial_config_of(options);
    ModelSource source = source_of(model);
    lowering = std::exchange(config.settings.precision, DType::f32);
    const bool int4 = std::exchange(config.int4, false);
    is_built = source.is_engine();
    if ((is_built || engine) && (is_half(lowering) || int4)) {
      fail(Fault::invalid_argument,
           "a built engine's precision is fixed, so it cannot be set to {}",
           int4 ? DType::i4 : lowering);
    }
    if (engine) tested = read_built(source_of(*engine).own());
    reference = is_built ? read_built(source.own()) : build_file(source, config);
    if (!engine) {
      config.settings.precision = lowering;
      config.int4 = int4;
      tested = is_half(lowering) || int4 ? build_file(source, config) : reference;
    } else if (port_names(tested, false) != port_names(reference, false)) {
      fail(Fault::invalid_argument,
           "the engine has the outputs {} and the model {}, so it was built from another",
           port_names(tested, false), port_names(reference, false));
    }
  }

  EngineFile reference;
  EngineFile tested;
  DType lowering;  ///< What makes the tested engine of the reference.
  bool is_built;
};

kiln::Comparison run_comparison(const kiln::Model& model, const std::vector<kiln::Sample>& given,
                                const kiln::Options& options, const kiln::CompareOptions& how) {
  const BuildConfig config = build_config_of(options);
  const Side tested(options, how.tune);
  const Side trusted = reference_side(options, how.reference_device);
  if (tested.is_host && trusted.is_host && !how.engine && !is_half(config.settings.precision) &&
      !config.int4) {
    fail(Fault::invalid_argument,
         "both sides would be the same engine on the CPU; ask for fp16 or bf16, the device cuda, "
         "or an engine to test");
  }
  const Contestants engines(model, options, how.engine);
  const analysis::Samples samples = samples_of(given, port_names(engines.reference, true));
  const analysis::Reference reference(trusted.load, engines.reference, samples,
                                      analysis::SampleUse::measurement, config.log,
                                      config.progress);
  const bool is_quantized =
      config.int4 ||
      (how.engine && analysis::work_shares(*engines.tested.graph, samples).quantized > 0);

  kiln::Comparison found;
  const std::string own = engines.is_built ? "the engine" : "float32";
  const std::string other = is_half(engines.lowering) ? str("{}", engines.lowering) : own;
  found.tested = str("{}{} on {}", how.engine ? "the given engine" : other,
                     config.int4 ? " with 4-bit weights" : "", tested.name);
  found.reference = str("{} on {}", own, trusted.name);
  found.tolerance =
      tolerance_of(how.tolerance, is_quantized ? DType::i8 : engines.tested.settings.precision);
  found.outputs =
      errors_of(reference.output_names(), reference.errors(tested.load(engines.tested)));
  found.passed = all_within(found.outputs, found.tolerance);
  if (how.engine || config.int4) return found;

  if (is_half(engines.lowering) &&
      analysis::work_shares(*engines.reference.graph, samples).half > 0) {
    config.log(Severity::warning, "the model declares half types, which the reference keeps too");
  }
  const auto search = [&](const EngineFile& engine, const analysis::Samples& among) {
    return analysis::find_suspects({engine.graph, engines.lowering}, trusted.load, tested.load,
                                   among, found.tolerance, config.progress);
  };
  std::vector<analysis::Suspect> suspects = search(engines.reference, samples);
  analysis::Samples worst;
  const auto vague = std::ranges::find_if(suspects, &analysis::Suspect::hides_nodes);
  if (vague != suspects.end() && !engines.is_built) {
    // Fixed sizes settle the ranks that depend on them, which brings those nodes into view.
    worst = {*vague->sample};
    for (const analysis::Suspect& inner :
         search(build_for_sample(model, options, worst[0]), worst)) {
      if (inner.overflows == vague->overflows) *vague = inner;
    }
  }
  for (const analysis::Suspect& suspect : suspects) {
    if (found.passed && !suspect.overflows) continue;
    using Kind = kiln::Suspect::Kind;
    found.suspects.push_back({suspect.overflows ? Kind::overflow : Kind::divergence,
                              names_of(suspect.origin), suspect.span.low(), suspect.span.high(),
                              suspect.error, suspect.sample->name, suspect.explanation});
  }
  return found;
}

std::optional<DType> codes_of(kiln::Quantization quantization) {
  switch (quantization) {
    case kiln::Quantization::none: return std::nullopt;
    case kiln::Quantization::int8: return DType::i8;
    case kiln::Quantization::fp8: return DType::f8e4m3fn;
  }
  fail(Fault::invalid_argument, "{} is no kind of quantization", static_cast<int>(quantization));
}

std::vector<kiln::KeptRegion> regions_of(const std::vector<analysis::KeptRegion>& kept) {
  std::vector<kiln::KeptRegion> regions;
  for (const auto& [nodes, reason] : kept) regions.push_back({names_of(nodes), reason});
  return regions;
}

std::pair<Bytes, kiln::BuildReport> build(const kiln::Model& model,
                                          const std::vector<kiln::Sample>& given,
                                          kiln::Options options,
                                          const kiln::SampledBuildOptions& how) {
  options.allow_host_code = true;  // The only libraries in the engine are those given here.
  const BuildConfig config = build_config_of(options);
  const std::optional<DType> codes = codes_of(how.quantization);
  if (options.int4) {
    fail(Fault::invalid_argument, "int4 takes no samples; build without them, and then compare");
  }
  const DType reduced = codes.value_or(config.settings.precision);
  if (reduced == DType::f32) {
    fail(Fault::invalid_argument,
         "samples guide a reduced precision; ask for fp16, bf16, int8 or fp8");
  }
  if (options.strip) {
    fail(Fault::invalid_argument, "a stripped engine cannot be run on samples; leave out strip");
  }
  const double tolerance = tolerance_of(how.tolerance, reduced);
  Network network;
  const ModelSource source = source_of(model);
  source.read_into(network);
  std::vector<std::string> input_names;
  for (const NetworkTensor* input : network.inputs()) input_names.push_back(input->name);

  const analysis::SampledBuild built = analysis::build_from_samples(
      network, config, samples_of(given, input_names),
      {codes, tolerance, Side(options, false).load, reference_side(options, options.device).load});
  const kiln::BuildReport report{regions_of(built.float32_regions),
                                 regions_of(built.unquantized_regions),
                                 built.shares.half,
                                 built.shares.quantized,
                                 tolerance,
                                 errors_of(built.output_names, built.errors),
                                 built.engine.size()};
  if (!all_within(report.outputs, tolerance)) {
    config.log(Severity::warning, str("no choice of precisions meets the tolerance {}", tolerance));
  } else if (codes && built.shares.quantized == 0) {
    config.log(Severity::warning,
               str("nothing could be quantized within the tolerance {}", tolerance));
  }
  return {built.engine, report};
}

}  // namespace
}  // namespace tk::api

namespace kiln {

using tk::api::capture;

Result<Comparison> compare(const Model& model, const std::vector<Sample>& samples,
                           const Options& options, const CompareOptions& how) {
  return capture([&] { return tk::api::run_comparison(model, samples, options, how); });
}

Result<SampledEngine> build_from_samples(const Model& model, const std::vector<Sample>& samples,
                                         const Options& options, const SampledBuildOptions& how) {
  return capture([&] {
    const auto [engine, report] = tk::api::build(model, samples, options, how);
    return SampledEngine{{engine.data(), engine.data() + engine.size()}, report};
  });
}

Result<BuildReport> build_from_samples_to_file(const Model& model, const std::string& path,
                                               const std::vector<Sample>& samples,
                                               const Options& options,
                                               const SampledBuildOptions& how) {
  return capture([&] {
    check_output_file(path, {model}).value();
    const auto [engine, report] = tk::api::build(model, samples, options, how);
    tk::write_file(path, engine.view());
    return report;
  });
}

}  // namespace kiln
