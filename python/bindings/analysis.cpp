// Gives plain tuples, which tensorkiln/analysis.py names.

#include "kiln/analysis.h"

#include "kiln/describe.h"
#include "kiln/tensor_file.h"
#include "parts.h"
#include "values.h"

namespace kiln::python {
namespace {

/// From (name, [(input's name, array), ...]) for each.
std::vector<Sample> samples_of(const nb::list& given) {
  std::vector<Sample> samples;
  for (const nb::handle entry : given) {
    Sample& sample = samples.emplace_back(Sample{{}, nb::cast<std::string>(entry[0])});
    for (const nb::handle input : entry[1]) {
      sample.inputs.push_back(
          {nb::cast<std::string>(input[0]), tensor_of(arrays("to_bytes")(input[1]))});
    }
  }
  return samples;
}

nb::object row(const std::string& utf8) { return text(utf8.c_str()); }
nb::object row(const NodeName& node) { return nb::make_tuple(row(node.name), row(node.op_type)); }
nb::object row(const OutputError& error) {
  return nb::make_tuple(row(error.name), error.relative, error.absolute, error.cosine,
                        error.overflows);
}
nb::object row(const Suspect& suspect);
nb::object row(const KeptRegion& region);

template <class T>
nb::list rows(const std::vector<T>& items) {
  nb::list list;
  for (const T& item : items) list.append(row(item));
  return list;
}

nb::object row(const Suspect& suspect) {
  return nb::make_tuple(suspect.kind == Suspect::Kind::overflow ? "overflow" : "divergence",
                        rows(suspect.nodes), suspect.min, suspect.max, suspect.relative_error,
                        row(suspect.sample), row(suspect.explanation));
}
nb::object row(const KeptRegion& region) {
  return nb::make_tuple(rows(region.nodes), row(region.reason));
}

nb::tuple run_comparison(const Model& model, const nb::list& given, const Options& options,
                         std::optional<double> tolerance, const std::string& reference_device,
                         nb::handle engine, bool tune) {
  CompareOptions how{tolerance, reference_device, std::nullopt, tune};
  nb::object owner;
  if (!engine.is_none()) how.engine = model_of(engine, owner);
  const std::vector<Sample> samples = samples_of(given);
  const Comparison found = unlocked([&] { return compare(model, samples, options, how); });
  return nb::make_tuple(row(found.tested), row(found.reference), found.tolerance, found.passed,
                        rows(found.outputs), rows(found.suspects));
}

nb::tuple run_build(const Model& model, const nb::list& given, const Options& options,
                    int quantization, std::optional<double> tolerance, nb::handle file) {
  const SampledBuildOptions how{static_cast<Quantization>(quantization), tolerance};
  const std::vector<Sample> samples = samples_of(given);
  nb::object engine = nb::none();
  BuildReport report;
  if (file.is_none()) {
    SampledEngine built =
        unlocked([&] { return build_from_samples(model, samples, options, how); });
    engine = nb::bytes(built.engine.data(), built.engine.size());
    report = std::move(built.report);
  } else {
    const std::string path = path_of(file);
    report =
        unlocked([&] { return build_from_samples_to_file(model, path, samples, options, how); });
  }
  return nb::make_tuple(rows(report.float32_regions), rows(report.unquantized_regions),
                        report.half_share, report.quantized_share, report.tolerance,
                        rows(report.outputs), engine);
}

nb::tuple read_tensor(nb::handle file) {
  const std::string path = path_of(file);
  const NamedTensor found = unlocked([&] { return read_onnx_tensor(path); });
  return nb::make_tuple(row(found.name), to_numpy(found.tensor));
}

}  // namespace

void bind_analysis(nb::module_& module) {
  module.def("compare", run_comparison, "model"_a, "samples"_a, "options"_a, "tolerance"_a.none(),
             "reference_device"_a, "engine"_a.none(), "tune"_a);
  module.def("build_from_samples", run_build, "model"_a, "samples"_a, "options"_a, "quantization"_a,
             "tolerance"_a.none(), "path"_a.none());
  module.def("why_rows_mix", [](const Session& session) {
    return nb::str(row(unlocked([&] { return why_rows_mix(session); })));
  });
  module.def("read_onnx_tensor", read_tensor);
}

}  // namespace kiln::python
