#include "builder/builder.h"

#include "base/error.h"
#include "builder/boundary.h"
#include "builder/network_structure.h"
#include "builder/profiles.h"
#include "builder/unfused_tensors.h"
#include "builder/weight_tracker.h"
#include "ir/in_place.h"
#include "network/layers/domain.h"
#include "passes/optimize.h"

namespace tk {
namespace {

std::map<std::string, std::string> find_aliases(const Network& network, const Graph& graph) {
  std::map<std::string, std::string> aliases;
  const std::vector<std::optional<size_t>> updated_by = updated_inputs(graph);
  for (size_t i = 0; i < updated_by.size(); ++i) {
    const Output& output = graph.outputs()[i];
    const Value cache = updated_by[i] ? output.value.input(0) : Value();
    if (cache && cache.shape() == output.value.shape())
      aliases[output.name] = cache.attributes().text("name");
  }
  // The layer promises it in any form.
  for (const NetworkNode* node : network.nodes()) {
    if (node->domain != kLayerDomain || node->op_type != "KVCacheUpdate") continue;
    const NetworkTensor* cache = node->inputs.at(0);
    const NetworkTensor* updated = node->outputs.at(0);
    if (cache && updated && network.is_input(*cache) && network.is_output(*updated)) {
      aliases[updated->name] = cache->name;
    }
  }
  return aliases;
}

}  // namespace

Bytes build_engine(const Network& network, const BuildConfig& config) {
  const EngineSettings& settings = config.settings;
  if (settings.precision != DType::f32 && !is_half(settings.precision)) {
    fail(Fault::invalid_argument, "the precision must be float32, float16 or bfloat16, not {}",
         settings.precision);
  }
  KILN_ASSERT(!settings.strip || settings.refit != RefitMode::none);
  if (network.outputs().empty()) {
    fail(Fault::invalid_argument, "the network has no outputs; mark at least one tensor as one");
  }
  const auto report = [&](int done) {
    if (config.progress) config.progress("Building the engine", done, 3);
  };
  const std::vector<Profile> profiles =
      config.profiles.empty() ? std::vector<Profile>(1) : config.profiles;

  report(0);
  LowerOptions lowering = cover_profiles(network, profiles);
  lowering.constraints = config.constraints;
  std::optional<WeightTracker> tracker;
  if (settings.refit != RefitMode::none) {
    tracker.emplace(network, settings.refit);
    lowering.weights = std::bind_front(&WeightTracker::lower, &*tracker);
  }
  LoweredTensors tensors;
  std::shared_ptr<Graph> graph = lower(network, lowering, config.adapt ? &tensors : nullptr);
  if (auto adapted = config.adapt ? config.adapt(*graph, tensors) : nullptr) graph = adapted;
  EngineFile file{.name = network.name, .settings = settings};
  for (const Profile& profile : profiles)
    file.profiles.push_back(complete_profile(*graph, profile));

  report(1);
  graph = optimize(*graph, {.precision = settings.precision,
                            .level = settings.optimization_level,
                            .log = config.log,
                            .progress = config.progress,
                            .int4 = config.int4});
  mark_shape_inputs(*graph, profiles);
  if (network.debugs_unfused_tensors) mark_unfused_tensors(*graph);

  report(2);
  const size_t primitives = graph->nodes().size();
  if (tracker) {
    const std::shared_ptr<RefitTable> table = tracker->finish(*graph, config.log);
    table->structure = config.structure ? *config.structure : structure_of(network);
    file.refit = table;
  }
  file.graph = std::move(graph);
  file.aliases = find_aliases(network, *file.graph);
  file.metadata = network.metadata;
  file.libraries = config.libraries;
  settle_boundary(network, file);
  if (config.requires_bounded_memory) require_bounded_memory(file);
  Bytes bytes = write_engine(std::move(file));
  config.log(Severity::verbose,
             str("built an engine of {} primitives and {} bytes", primitives, bytes.size()));
  report(3);
  return bytes;
}

}  // namespace tk
