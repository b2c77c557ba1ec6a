#pragma once

// A build whose precision is chosen by running the model on samples.

#include "analysis/sensitivity.h"
#include "analysis/work.h"
#include "builder/builder.h"

namespace tk::analysis {

/// The relative error that is usual for a type to compute in, with a good margin.
double default_tolerance(DType precision);

struct SampledConfig {
  std::optional<DType> codes;  ///< int8 or float8e4m3fn, to quantize.
  double tolerance = 0;
  Loader tested;     ///< Runs candidates as the engine will be run.
  Loader reference;  ///< Runs float32, without TF32.
};

struct SampledBuild {
  Bytes engine;
  std::vector<KeptRegion> float32_regions;
  std::vector<KeptRegion> unquantized_regions;
  /// These are measured on the engine itself.
  WorkShares shares;
  std::vector<std::string> output_names;
  std::vector<Difference> errors;
};

/// Builds as `config` says, but keeps out of half precision and out of quantization what the
/// samples show to need more.
SampledBuild build_from_samples(const Network& network, BuildConfig config, const Samples& samples,
                                const SampledConfig& sampled);

}  // namespace tk::analysis
