#pragma once

#include "network/operators.h"

namespace tk {

/// Of a node that has one of these, and the name of the attribute that holds it.
constexpr const char* kCustomDomain = "tensorkiln.custom";

/// The lowering of one node that the caller supplies, as it does with a plugin.
class CustomOperator {
 public:
  virtual ~CustomOperator() = default;
  virtual Values lower(const Call& call) const = 0;
};

/// From now on it takes the place of the node's row in the table, and of a function of that name.
void set_custom_operator(NetworkNode& node, std::shared_ptr<CustomOperator> custom);
/// Null if the node has none.
const Operator* find_custom_operator(const NetworkNode& node);

}  // namespace tk
