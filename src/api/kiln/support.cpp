#include "kiln/support.h"

#include <algorithm>

#include "base/error.h"
#include "boundary/failure.h"
#include "builder/profiles.h"
#include "session/options.h"

namespace tk::api {
namespace {

using RefusedNodes = std::vector<kiln::RefusedNode>;

RefusedNodes try_lowering(const Network& network, const LowerOptions& options) {
  try {
    lower(network, options);
    return {};
  } catch (const Error& error) {
    const std::string_view message = error.what();
    for (size_t position = 0; position < network.nodes().size(); ++position) {
      const NetworkNode& node = *network.nodes()[position];
      const std::string subject = str("node '{}' ({}): ", node.name, node.op_type);
      if (message.starts_with(subject)) {
        return {{position, std::string(message.substr(subject.size()))}};
      }
    }
    throw;
  }
}

}  // namespace
}  // namespace tk::api

kiln::Result<std::vector<kiln::RefusedNode>> kiln::find_refused_nodes(const Model& model,
                                                                      const Options& options) {
  using namespace tk::api;
  return capture([&] {
    const ModelSource source = source_of(model);
    tk::Network network;
    source.read_into(network);
    RefusedNodes refused;
    for (const auto& [node, position, reason] : tk::find_unsupported(network)) {
      refused.push_back({static_cast<size_t>(position), reason});
    }
    const auto lacks_rank = [&](const tk::NetworkTensor* input) {
      return !input->shape && !std::ranges::count(options.shapes, input->name, &ShapeRange::name);
    };
    if (!refused.empty() || std::ranges::any_of(network.inputs(), lacks_rank)) return refused;
    return try_lowering(network, tk::cover_profiles(network, build_config_of(options).profiles));
  });
}
