#include "network/custom_operator.h"

namespace tk {
namespace {

/// The name of both the domain and the attribute. No model file can hold an opaque attribute.
constexpr const char* kCustom = "tensorkiln.custom";

const CustomOperator* custom_of(const NetworkNode& node) {
  const auto found = node.attributes.find(kCustom);
  if (found == node.attributes.end()) return nullptr;
  const auto* opaque = std::get_if<OpaqueAttribute>(&found->second);
  return opaque != nullptr ? static_cast<const CustomOperator*>(opaque->get()) : nullptr;
}

Values lower_custom(const Call& call) { return custom_of(call.node())->lower(call); }

}  // namespace

void set_custom_operator(NetworkNode& node, std::shared_ptr<CustomOperator> custom) {
  node.domain = kCustom;
  node.attributes.insert_or_assign(kCustom, OpaqueAttribute(std::move(custom)));
}

const Operator* find_custom_operator(const NetworkNode& node) {
  static const Operator row = {kCustom, lower_custom};
  return node.domain == kCustom && custom_of(node) != nullptr ? &row : nullptr;
}

}  // namespace tk
