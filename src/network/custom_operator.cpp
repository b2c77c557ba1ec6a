#include "network/custom_operator.h"

namespace tk {
namespace {

/// A model file can name the domain, but cannot hold an opaque attribute.
const CustomOperator* custom_of(const NetworkNode& node) {
  const auto found = node.attributes.find(kCustomDomain);
  if (found == node.attributes.end()) return nullptr;
  const auto* opaque = std::get_if<OpaqueAttribute>(&found->second);
  return opaque != nullptr ? static_cast<const CustomOperator*>(opaque->get()) : nullptr;
}

Values lower_custom(const Call& call) { return custom_of(call.node())->lower(call); }

}  // namespace

void set_custom_operator(NetworkNode& node, std::shared_ptr<CustomOperator> custom) {
  node.domain = kCustomDomain;
  node.attributes.insert_or_assign(kCustomDomain, OpaqueAttribute(std::move(custom)));
}

const Operator* find_custom_operator(const NetworkNode& node) {
  static const Operator row = {kCustomDomain, lower_custom};
  return node.domain == kCustomDomain && custom_of(node) != nullptr ? &row : nullptr;
}

}  // namespace tk
