#pragma once

// Samples from which a measurement would say nothing, or mislead.

#include "analysis/runs.h"

namespace tk::analysis {

/// Calibration asks more of its samples, since it takes its scales from them.
enum class SampleUse { measurement, calibration };

/// Warns of samples that are of little use, and fails if together they are of none. `outputs` are
/// the reference's, for each sample.
void check_samples(const Samples& samples, const std::vector<Tensors>& outputs,
                   const std::vector<std::string>& output_names, SampleUse use, const Log& log);

}  // namespace tk::analysis
