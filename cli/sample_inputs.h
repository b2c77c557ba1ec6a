#pragma once

#include <vector>

#include "kiln/kiln.h"

namespace cli {

/// How messages spell the option that gives a shape.
struct ShapeOption {
  const char* name = "--shape";
  const char* before_input = " ";
  const char* after_input = "=";
};

/// `given`, and a made-up tensor for each input that it lacks: random floats in [-1, 1), the same
/// every time, and integers of 1, which is valid as an index and as a mask.
///
/// A dynamic size comes from `shapes`, or else from another input with a dimension of that name,
/// or else from the engine's first profile. Failing all of those it is 1, with a warning.
kiln::Tensors with_sample_inputs(kiln::Tensors given, const std::vector<kiln::NamedShape>& shapes,
                                 const kiln::Session& session, const ShapeOption& option = {});

}  // namespace cli
