#include "analysis/regions.h"

#include <algorithm>
#include <unordered_map>

#include "analysis/work.h"
#include "base/text.h"

namespace tk::analysis {
namespace {

/// Other inputs may give values this many times larger than the samples did.
constexpr double kHeadroom = 4;

/// Puts nodes into groups, in the order that they run. A contraction starts a group, and any other
/// node joins the latest that it reads from. The primitives of one source node stay together.
class Grouping {
 public:
  /// The node's group, counting from 0.
  size_t add(const Node& node) {
    std::optional<size_t> group;
    for (const Value input : node.inputs) {
      const auto known = by_node_.find(&input.node());
      if (known != by_node_.end()) group = std::max(group.value_or(0), known->second);
    }
    if (is_contraction(node.op)) group.reset();
    const auto known = by_source_.find(node.origin.front().get());
    if (known != by_source_.end()) group = known->second;
    if (!group) {
      group = sources_.size();
      sources_.emplace_back();
    }
    for (const auto& source : node.origin) {
      if (by_source_.emplace(source.get(), *group).second) sources_[*group].push_back(source);
    }
    return by_node_[&node] = *group;
  }

  /// Lets a node link its readers to its input's group without joining it.
  void pass_through(const Node& node) {
    const auto known = by_node_.find(&node.inputs[0].node());
    if (known != by_node_.end()) by_node_.emplace(&node, known->second);
  }

  const Origin& sources(size_t group) const { return sources_[group]; }

 private:
  std::unordered_map<const Node*, size_t> by_node_;
  std::unordered_map<const Source*, size_t> by_source_;
  std::vector<Origin> sources_;
};

std::string explain_size(double peak) {
  constexpr double kLimit = largest_value(DType::f16);
  if (peak > kLimit) return str("values reach {:.5g}, and float16 ends at {}", peak, kLimit);
  return str("values reach {:.5g}, which is within a factor of {} of float16's end at {}", peak,
             kHeadroom, kLimit);
}

}  // namespace

std::vector<KeptRegion> find_large_regions(const std::shared_ptr<const Graph>& graph,
                                           const Loader& load, const Samples& samples,
                                           const Progress& progress) {
  const Twins twins(graph, DType::f16);
  std::vector<Span> spans(twins.size());
  observe({twins.original(load)}, samples, progress,
          [&](size_t position, const Sample&, const Tensors& sides) {
            if (is_float(sides[0].dtype())) spans[position].include(sides[0]);
          });

  std::vector<double> peaks(graph->nodes().size());
  for (size_t i = 0; i < twins.size(); ++i) {
    if (!twins.is_lowered(i)) continue;
    double& peak = peaks[twins.value(i).node().id];
    peak = spans[i].peak();
    for (const size_t operand : twins.operands(i)) peak = std::max(peak, spans[operand].peak());
  }

  Grouping groups;
  std::map<size_t, double> group_peaks;
  for (const Node* node : graph->nodes()) {
    if (peaks[node->id] > largest_value(DType::f16) / kHeadroom && !node->origin.empty()) {
      double& peak = group_peaks[groups.add(*node)];
      peak = std::max(peak, peaks[node->id]);
    } else if (is_movement(node->op)) {
      groups.pass_through(*node);
    }
  }
  std::vector<KeptRegion> regions;
  for (const auto& [group, peak] : group_peaks) {
    regions.push_back({groups.sources(group), explain_size(peak)});
  }
  return regions;
}

std::vector<Stretch> find_stretches(const Graph& graph, const Samples& samples) {
  const WorkMeter meter(graph, samples);
  Grouping groups;
  std::map<size_t, double> work;
  for_each_node(graph, [&](const Node& node) {
    if (is_source(node.op) || is_host_step(node.op) || node.origin.empty()) return;
    if (node.types.size() != 1 || node.types[0].dtype != DType::f32) return;
    work[groups.add(node)] += meter.of(node);
  });
  std::vector<Stretch> stretches;
  for (const auto& [group, amount] : work) stretches.push_back({groups.sources(group), amount});
  return stretches;
}

std::shared_ptr<Graph> keep_precision(const Graph& graph, const std::vector<KeptRegion>& regions) {
  std::unordered_map<const Source*, std::shared_ptr<const Source>> replacements;
  for (const KeptRegion& region : regions) {
    for (const auto& source : region.nodes) {
      const auto kept = std::make_shared<Source>(*source);
      kept->keeps_precision = true;
      replacements.emplace(source.get(), kept);
    }
  }
  return with_origins(graph, [&](Origin origin) {
    for (auto& source : origin) {
      const auto found = replacements.find(source.get());
      if (found != replacements.end()) source = found->second;
    }
    return origin;
  });
}

}  // namespace tk::analysis
