#pragma once

// ONNX model in, engine out. Building needs no GPU, and gives the same bytes every time.

#include <cstddef>
#include <string>
#include <vector>

#include "kiln/kiln.h"

namespace kiln {

KILN_API Result<std::vector<std::byte>> build(const Model& model, const Options& options = {});

/// Refuses a path that is the model's or its external data's. A build that fails or is killed
/// leaves an existing file whole. Gives the engine's size in bytes.
KILN_API Result<size_t> build_to_file(const Model& model, const std::string& path,
                                      const Options& options = {});

/// A refittable engine, stripped or not, with the weights of an ONNX export of the same network.
/// It needs no device. Of the options, it reads `threads` and `log`.
KILN_API Result<std::vector<std::byte>> refit(const Model& engine, const Model& model,
                                              const Options& options = {});
/// Writes as `build_to_file` does. `path` may be that of the engine.
KILN_API Result<size_t> refit_to_file(const Model& engine, const Model& model,
                                      const std::string& path, const Options& options = {});

}  // namespace kiln
