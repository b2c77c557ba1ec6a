#include "analysis/runs.h"

#include <algorithm>

#include "base/text.h"
#include "builder/profiles.h"
#include "ir/rewrite.h"

namespace tk::analysis {
namespace {

/// The elements that one pass of `observe` keeps for each side: 512 MiB of float32.
constexpr double kElementsAtOnce = 1 << 27;

using OriginChange = std::function<Origin(const Origin&)>;

/// A graph's nodes and requirements in a new graph, which has no outputs yet.
class Copy {
 public:
  Copy(const Graph& old, const OriginChange& change)
      : graph_(old.relative()), values_(old.value_count()) {
    for (const Requirement& requirement : old.requirements()) {
      graph_->set_origin(requirement.origin);
      graph_->require(requirement.holds, requirement.message, requirement.values);
    }
    for (const Node* node : old.nodes()) {
      Values inputs = node->inputs;
      for (Value& input : inputs) input = values_[input.id()];
      graph_->set_origin(change ? change(node->origin) : node->origin);
      const Node& added = graph_->add(node->op, std::move(inputs), node->attributes);
      std::ranges::copy(added.results(), values_.begin() + node->first_value);
    }
  }

  void add_output(const Output& old) {
    graph_->add_output(old.name, values_[old.value.id()], old.rank);
  }
  const Graph& graph() const { return *graph_; }

 private:
  std::shared_ptr<Graph> graph_;
  Values values_;
};

/// The positions at which the passes end.
std::vector<size_t> pass_ends(const Probes& probes, const Samples& samples) {
  std::vector<double> elements(probes.values.size());
  for (const Sample& sample : samples) {
    const Bindings sizes = sizes_in(*probes.graph, sample);
    for (size_t i = 0; i < elements.size(); ++i) {
      double count = 1;
      for (const int64_t size : sizes.evaluate(probes.values[i].shape())) {
        count *= static_cast<double>(size);
      }
      elements[i] = std::max(elements[i], count);
    }
  }
  std::vector<size_t> ends;
  double held = 0;
  for (size_t i = 0; i < elements.size(); ++i) {
    held += elements[i];
    if (i + 1 < elements.size() && held + elements[i + 1] <= kElementsAtOnce) continue;
    ends.push_back(i + 1);
    held = 0;
  }
  return ends;
}

}  // namespace

EngineFile engine_of(std::shared_ptr<const Graph> graph) {
  EngineFile file;
  file.profiles = {complete_profile(*graph, {})};
  file.graph = std::move(graph);
  return file;
}

Bindings sizes_in(const Graph& graph, const Sample& sample) {
  Bindings sizes;
  for (int symbol = 0; symbol < std::ssize(graph.symbols()); ++symbol) sizes.bind(symbol, 1);
  for (const Value input : graph.inputs()) {
    const auto given = sample.inputs.find(input.attributes().text("name"));
    // Running such a sample says what is wrong with it.
    if (given == sample.inputs.end() || std::ssize(given->second.shape()) != input.rank()) continue;
    for (int axis = 0; axis < input.rank(); ++axis) {
      if (const auto symbol = input.dim(axis).symbol_id()) {
        sizes.bind(*symbol, given->second.shape()[axis]);
      }
    }
  }
  return sizes;
}

std::shared_ptr<Graph> with_outputs(const Graph& graph, const Values& outputs) {
  Copy copy(graph, {});
  for (size_t i = 0; i < outputs.size(); ++i) copy.add_output({str("probe {}", i), outputs[i]});
  return rewrite(copy.graph(), [](const Node&, Rewriter&) { return Value(); });
}

std::shared_ptr<Graph> with_origins(const Graph& graph, const OriginChange& change) {
  Copy copy(graph, change);
  for (const Output& output : graph.outputs()) copy.add_output(output);
  return map_subgraphs(copy.graph(), [&](const Graph& body) { return with_origins(body, change); });
}

bool holds_rank_cases(const Node& node) {
  return node.op == Op::branch && !node.origin.empty() && node.origin.front()->op_type != "If";
}

void observe(const std::vector<Probes>& sides, const Samples& samples, const Progress& progress,
             const Observer& observer) {
  const std::vector<size_t> ends = pass_ends(sides.front(), samples);
  const int total = static_cast<int>(ends.size() * samples.size());
  int done = 0;
  const auto report = [&] {
    if (progress) progress("Reading the values inside the model", done++, total);
  };
  size_t begin = 0;
  for (const size_t end : ends) {
    std::vector<Runner> runners;
    for (const auto& [load, graph, values] : sides) {
      const Values part(values.begin() + begin, values.begin() + end);
      runners.push_back(load(engine_of(with_outputs(*graph, part))));
    }
    for (const Sample& sample : samples) {
      report();
      std::vector<Tensors> by_position(end - begin);
      for (const Runner& run : runners) {
        const Tensors results = run(sample);
        for (size_t i = 0; i < results.size(); ++i) by_position[i].push_back(results[i]);
      }
      for (size_t i = begin; i < end; ++i) observer(i, sample, by_position[i - begin]);
    }
    begin = end;
  }
  report();
}

}  // namespace tk::analysis
