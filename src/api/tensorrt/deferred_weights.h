#pragma once

// Both fail, and leave the weights deferred, unless they are given the engine's own plan.

#include <string_view>

#include "kiln/trt/serialization.h"
#include "runtime/engine.h"

namespace tk::api {

/// The engine has the same bytes already, so only the header is read.
void load_weights(const Engine& engine, std::string_view plan);
/// A GPU's weights go from the reader straight to its memory, if the reader can seek to them.
void load_weights(const Engine& engine, nvinfer1::IStreamReaderV2& reader, cudaStream_t stream);

}  // namespace tk::api
