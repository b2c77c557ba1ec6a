#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/tensor.h"

namespace tk {

/// One entry for each dimension, or for each element of a shape input. An entry of `max` may be
/// `Range::kUnbounded`.
struct Bounds {
  Ints min;
  Ints opt;
  Ints max;
  bool operator==(const Bounds&) const = default;
};

/// What an engine must accept, by input name.
struct Profile {
  std::map<std::string, Bounds> shapes;
  std::map<std::string, Bounds> values;  ///< Of shape inputs.
  bool operator==(const Profile&) const = default;
};

/// Fails unless each list has `count` entries and min <= opt <= max. `what` starts the message.
void check_bounds(const Bounds& bounds, size_t count, const std::string& what);

}  // namespace tk
