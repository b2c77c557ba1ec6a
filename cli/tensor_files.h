#pragma once

// From `--input` to a model's inputs, and from its outputs to `--output-dir`.

#include <string>
#include <vector>

#include "kiln/kiln.h"

namespace cli {

/// Each argument is NAME=FILE, or only FILE if the model has one input or the file names its own.
/// Names, types and shapes are left for the session to check.
kiln::Tensors read_inputs(const std::vector<std::string>& arguments,
                          const std::vector<kiln::TensorInfo>& declared);

std::string_view bytes_of(const kiln::Tensor& tensor);

/// Creates it with its parents. For calling before the run, so that a wrong path fails at once.
void create_folder(const std::string& folder);

/// Writes `output_0.FORMAT` and so on, where the format is "npy" or "pb". Gives the paths.
std::vector<std::string> write_outputs(const kiln::Tensors& outputs, const std::string& folder,
                                       const std::string& format);

}  // namespace cli
