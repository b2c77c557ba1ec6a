#include "provider/partition.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "kiln/support.h"
#include "provider/model_writer.h"
#include "provider/settings.h"
#include "provider/status.h"

namespace provider {
namespace {

class Partitioner {
 public:
  Partitioner(const ort::Graph* graph, const kiln::Options& options, AddedWeights& added)
      : graph_(graph), options_(options), added_(added), nodes_(ort::Graph_GetNodes(graph)) {}

  /// Each node that is declined moves the borders, where further ones may then have to go.
  Partition run() {
    for (const ort::Node* node : nodes_) check_alone(node);
    for (size_t before = SIZE_MAX; before != left_.size();) {
      before = left_.size();
      result_.groups = form_groups();
      for (const Nodes& group : result_.groups) {
        if (!sound_.contains(group) && check(group)) sound_.insert(group);
      }
    }
    return std::move(result_);
  }

 private:
  void decline(const ort::Node* node, const std::string& reason) {
    if (left_.insert(node).second) result_.declined.push_back({node, reason});
  }

  void check_alone(const ort::Node* node) {
    if (const char* owner = ort::Node_GetEpName(node); owner && *owner) {
      left_.insert(node);
      return;
    }
    if (const Values hidden = added_.inside(node); !hidden.empty()) {
      return decline(node, fmt::format("a provider is not given the value that was added for '{}'",
                                       ort::GetValueInfoName(hidden.front())));
    }
    try {
      check_attributes(graph_, node);
    } catch (const kiln::Error& error) {
      decline(node, error.message());
    }
  }

  /// A node joins the earliest group that it can. One that stays with ONNX Runtime runs after the
  /// groups that it reads from, so what reads from it belongs to a later one.
  std::vector<Nodes> form_groups() const {
    struct Ready {
      int for_us = 0;
      int for_others = 0;
    };
    std::unordered_map<const ort::ValueInfo*, Ready> ready;
    std::map<int, Nodes> stages;
    for (const ort::Node* node : nodes_) {
      const bool is_ours = !left_.contains(node);
      int stage = 0;
      for (const ort::ValueInfo* value : values_read(node)) {
        stage = std::max(stage, is_ours ? ready[value].for_us : ready[value].for_others);
      }
      for (const ort::ValueInfo* value : values_written(node)) {
        ready[value] = {stage, is_ours ? stage + 1 : stage};
      }
      if (is_ours) stages[stage].push_back(node);
    }
    std::vector<Nodes> groups;
    for (auto& [stage, group] : stages) groups.push_back(std::move(group));
    return groups;
  }

  Values values_leaving(const Nodes& group) const {
    const std::unordered_set<const ort::Node*> inside(group.begin(), group.end());
    const Values outputs = ort::Graph_GetOutputs(graph_);
    std::unordered_set<const ort::ValueInfo*> wanted(outputs.begin(), outputs.end());
    for (const ort::Node* node : nodes_) {
      if (inside.contains(node)) continue;
      for (const ort::ValueInfo* value : values_read(node)) wanted.insert(value);
    }
    Values leaving;
    for (const ort::Node* node : group) {
      for (const ort::ValueInfo* value : values_written(node)) {
        if (wanted.contains(value)) leaving.push_back(value);
      }
    }
    return leaving;
  }

  /// Declines what keeps the group from being built, and says whether nothing does.
  bool check(const Nodes& group) {
    const size_t before = left_.size();
    const Values outputs = values_leaving(group);
    if (outputs.empty()) left_.insert(group.begin(), group.end());
    check_border(group, values_entering(group), values_read);
    check_border(group, outputs, values_written);
    if (left_.size() == before) check_lowering(group, outputs);
    return left_.size() == before;
  }

  /// Sequences and optional values work inside an engine, but cannot enter or leave one.
  void check_border(const Nodes& group, Values border, Values (*touched_by)(const ort::Node*)) {
    std::erase_if(border, [](const ort::ValueInfo* value) { return declared(value).has_value(); });
    for (const ort::Node* node : group) {
      const Values touched = touched_by(node);
      const auto found = std::ranges::find_first_of(touched, border);
      if (found == touched.end()) continue;
      decline(node, fmt::format("'{}' is not a numeric tensor", ort::GetValueInfoName(*found)));
    }
  }

  void check_lowering(const Nodes& group, const Values& outputs) {
    try {
      const WrittenModel written = write_model(graph_, group, outputs);
      const kiln::Options options = options_for(group, options_);
      const auto refused = kiln::find_refused_nodes(written.model(), options).value();
      for (const auto& [position, reason] : refused) decline(group.at(position), reason);
    } catch (const kiln::Error& error) {
      // A bad option is for the build to report: an error of this step would only be logged.
      if (error.code() == kiln::ErrorCode::invalid_argument) return;
      for (const ort::Node* node : group) decline(node, error.message());
    }
  }

  const ort::Graph* graph_;
  const kiln::Options& options_;
  AddedWeights& added_;
  const Nodes nodes_;                          ///< In an order that can run.
  std::unordered_set<const ort::Node*> left_;  ///< To other providers.
  std::set<Nodes> sound_;
  Partition result_;
};

}  // namespace

Partition partition(const ort::Graph* graph, const kiln::Options& options, AddedWeights& added) {
  return Partitioner(graph, options, added).run();
}

}  // namespace provider
