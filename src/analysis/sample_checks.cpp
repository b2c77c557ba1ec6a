#include "analysis/sample_checks.h"

#include <algorithm>

#include "analysis/difference.h"
#include "base/error.h"

namespace tk::analysis {
namespace {

/// What some tensors hold.
struct Census {
  int64_t elements = 0;
  int64_t finite = 0;
  int64_t spoiled = 0;    ///< NaN or +∞. Masks hold −∞ on purpose.
  bool varies = false;    ///< One of them has two different finite values.
  bool has_many = false;  ///< One of them has several elements.

  void include(const Tensor& tensor) {
    const Tensor floats = as_floats(tensor);
    for (const float value : std::span(floats.data<float>(), floats.size())) {
      finite += std::isfinite(value) ? 1 : 0;
      spoiled += value < INFINITY ? 0 : 1;
    }
    Span span;
    span.include(floats);
    elements += tensor.size();
    varies = varies || span.low() < span.high();
    has_many = has_many || tensor.size() > 1;
  }
};

Census census_of(const Tensor& tensor) {
  Census census;
  census.include(tensor);
  return census;
}

/// Why nothing can be learned from a sample, or else empty.
std::string why_useless(const Sample& sample, const Tensors& outputs, SampleUse use) {
  Census given;
  for (const auto& [name, tensor] : sample.inputs) given.include(tensor);
  Census results;
  for (const Tensor& output : outputs) results.include(output);
  if (!sample.inputs.empty() && given.elements == 0) return "its inputs are empty";
  if (given.elements > 0 && given.finite == 0) return "its inputs are all NaN or infinite";
  if (results.elements == 0) return "its outputs are empty";
  if (results.finite == 0) return "its outputs are all NaN or infinite in the reference";
  if (use == SampleUse::calibration && given.has_many && !given.varies) {
    return "each of its inputs is one value throughout, which shows no range to calibrate to";
  }
  return "";
}

void check_inputs(const Sample& sample, const Tensors& outputs, SampleUse use, const Log& log) {
  const auto is_spoiled = [](const Tensor& output) { return census_of(output).spoiled > 0; };
  Census all;
  for (const auto& [name, tensor] : sample.inputs) {
    all.include(tensor);
    const Census input = census_of(tensor);
    if (input.finite == input.elements) continue;
    const std::string cause = str("{}: input '{}' is NaN or infinite in {} of {} elements",
                                  sample.name, name, input.elements - input.finite, input.elements);
    if (use == SampleUse::calibration && std::ranges::any_of(outputs, is_spoiled)) {
      fail(Fault::invalid_argument,
           "{}, and so is an output, which 8-bit codes cannot follow; mend or remove the sample",
           cause);
    }
    if (input.spoiled > 0) log(Severity::warning, cause);
  }
  if (use == SampleUse::measurement && all.has_many && !all.varies) {
    log(Severity::warning,
        str("{}: each of its inputs is one value throughout, and may not show what real ones do",
            sample.name));
  }
}

void check_output(const Samples& samples, const std::vector<Tensors>& outputs, size_t position,
                  const std::string& name, const Log& log) {
  Census all;
  for (size_t i = 0; i < samples.size(); ++i) {
    const bool has_warned = all.spoiled > 0;
    all.include(outputs[i][position]);
    if (has_warned || all.spoiled == 0) continue;
    log(Severity::warning, str("for {}, output '{}' holds NaN or infinity in the reference too; "
                               "those elements need only be the same",
                               samples[i].name, name));
  }
  if (all.finite == 0) {
    log(Severity::warning,
        str("output '{}' has no finite element in any sample, so it is not measured", name));
  }
}

}  // namespace

void check_samples(const Samples& samples, const std::vector<Tensors>& outputs,
                   const std::vector<std::string>& output_names, SampleUse use, const Log& log) {
  std::vector<std::string> causes;
  for (size_t i = 0; i < samples.size(); ++i) {
    causes.push_back(why_useless(samples[i], outputs[i], use));
  }
  if (!samples.empty() && std::ranges::none_of(causes, &std::string::empty)) {
    fail(Fault::invalid_argument, "{}: {}{}; give typical inputs", samples[0].name, causes[0],
         samples.size() > 1 ? ", and no other sample is of use" : "");
  }
  for (size_t i = 0; i < samples.size(); ++i) {
    if (causes[i].empty() || use == SampleUse::calibration) {
      check_inputs(samples[i], outputs[i], use, log);
    }
    if (causes[i].empty()) continue;
    log(Severity::warning, str("{} is of no use: {}", samples[i].name, causes[i]));
  }
  for (size_t i = 0; i < output_names.size(); ++i) {
    check_output(samples, outputs, i, output_names[i], log);
  }
}

}  // namespace tk::analysis
