#pragma once

#include <optional>

#include "builder/builder.h"
#include "kiln/trt/calibrator.h"

namespace tk::api {

/// Makes a build with `config` do what `BuilderFlag::kINT8` asks: quantize by the tensors' dynamic
/// ranges, and by the scales that the calibrator, which may be null, has or gives the data for.
void add_calibration(BuildConfig& config, const Network& network,
                     nvinfer1::IInt8Calibrator* calibrator, const std::optional<Profile>& profile);

}  // namespace tk::api
