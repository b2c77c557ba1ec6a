#include "ir/rewrite.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "base/error.h"
#include "ir/ops.h"

namespace tk {
namespace {

/// Past this many, more sources tell a reader nothing, and long chains would cost quadratic time.
constexpr size_t kMaxOrigin = 64;

void for_each_symbol(const Dim& dim, const std::function<void(int)>& visit) {
  for_each_variable(dim, [&](const Atom& atom) { visit(atom.id); });
}

/// Whether the node is, or holds, a `read_dims` that is there for the sake of a requirement.
bool holds_check(const Node& node) {
  if (!is_host_step(node.op)) return false;
  if (node.op == Op::read_dims) return node.attributes.find("check") != nullptr;
  return std::any_of(node.attributes.begin(), node.attributes.end(), [](const Attribute& item) {
    const auto* inner = std::get_if<std::shared_ptr<const Graph>>(&item.data);
    return inner != nullptr && std::ranges::any_of((*inner)->nodes(), [](const Node* step) {
             return holds_check(*step);
           });
  });
}

/// Which nodes the outputs need, through tensors or through the symbols that host steps bind.
class Liveness {
 public:
  explicit Liveness(const Graph& graph) : live_(graph.nodes().size()) {
    const auto& nodes = graph.nodes();
    const bool has_host_steps = std::any_of(
        nodes.begin(), nodes.end(), [](const Node* node) { return is_host_step(node->op); });
    if (has_host_steps) {
      for (const Node* node : nodes) {
        for_each_dim(*node, [&](const Dim& dim) {
          for_each_symbol(dim, [&](int symbol) { first_use_.emplace(symbol, node); });
        });
      }
      std::erase_if(first_use_, [](const auto& entry) { return !is_host_step(entry.second->op); });
    }
    for (const Value input : graph.inputs()) live_[input.node().id] = true;
    for (const Output& output : graph.outputs()) live_[output.value.node().id] = true;
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
      if ((*node)->op == Op::debug || holds_check(**node)) live_[(*node)->id] = true;
      if (has(**node)) mark_needs(**node);
    }
  }

  bool has(const Node& node) const { return live_[node.id]; }
  bool has_all() const { return std::find(live_.begin(), live_.end(), false) == live_.end(); }

  /// False if nothing will bind one of its symbols.
  bool has(const Requirement& requirement) const {
    bool bound = true;
    for_each_symbol(requirement.holds, [&](int symbol) {
      const auto step = first_use_.find(symbol);
      if (step != first_use_.end() && !has(*step->second)) bound = false;
    });
    return bound;
  }

 private:
  void mark_needs(const Node& node) {
    for (const Value input : node.inputs) live_[input.node().id] = true;
    if (first_use_.empty()) return;
    for_each_dim(node, [&](const Dim& dim) {
      for_each_symbol(dim, [&](int symbol) {
        if (const auto step = first_use_.find(symbol); step != first_use_.end()) {
          live_[step->second->id] = true;
        }
      });
    });
  }

  std::vector<bool> live_;
  std::unordered_map<int, const Node*> first_use_;
};

}  // namespace

/// Copies the live part of a graph in order, as late as it can.
class GraphCopy {
 public:
  GraphCopy(const Graph& old, const Liveness& live) : old_(old), live_(live) {}

  /// Earlier nodes that were not replaced will be kept as they are.
  void move_to(const Node& node) { position_ = node.id; }

  void replace(const Node& node, const Values& results) {
    std::copy(results.begin(), results.end(), values_.begin() + node.first_value);
    copied_ = node.id + 1;
  }

  /// Complete up to the current node, and with that node's origin.
  Graph& graph() {
    if (!graph_) start();
    if (entered_ == position_) return *graph_;
    for (; copied_ < position_; ++copied_) keep(*old_.nodes()[copied_]);
    graph_->set_origin(position_ < node_count() ? old_.nodes()[position_]->origin : Origin());
    entered_ = position_;
    return *graph_;
  }

  Value find(Value old) {
    graph();
    return values_[old.id()];
  }

  std::shared_ptr<Graph> finish() {
    position_ = node_count();
    Graph& copy = graph();
    for (const Output& output : old_.outputs()) {
      copy.add_output(output.name, find(output.value), output.rank);
    }
    return graph_;
  }

 private:
  int node_count() const { return static_cast<int>(old_.nodes().size()); }

  void start() {
    graph_ = old_.relative();
    values_.resize(old_.value_count());
    for (const Requirement& requirement : old_.requirements()) {
      if (!live_.has(requirement)) continue;
      graph_->set_origin(requirement.origin);
      graph_->require(requirement.holds, requirement.message, requirement.values);
    }
  }

  void keep(const Node& node) {
    if (!live_.has(node)) return;
    Values inputs = node.inputs;
    for (Value& input : inputs) input = values_[input.id()];
    graph_->set_origin(node.origin);
    const Node& kept = graph_->add(node.op, std::move(inputs), node.attributes);
    for (int port = 0; port < std::ssize(kept.types); ++port) {
      values_[node.first_value + port] = kept.result(port);
    }
  }

  const Graph& old_;
  const Liveness& live_;
  std::shared_ptr<Graph> graph_;
  Values values_;
  int position_ = 0;
  int entered_ = -1;
  int copied_ = 0;
};

Uses::Uses(const Graph& graph) : starts_(graph.value_count() + 1), is_output_(graph.value_count()) {
  std::vector<std::pair<int, const Node*>> reads;
  for (const Node* node : graph.nodes()) {
    for (const Value input : node->inputs) reads.emplace_back(input.id(), node);
  }
  // A counting sort, which fills each value's run from its end.
  for (const auto& [value, reader] : reads) ++starts_[value];
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  readers_.resize(reads.size());
  for (size_t i = reads.size(); i-- > 0;) readers_[--starts_[reads[i].first]] = reads[i].second;
  for (const Output& output : graph.outputs()) is_output_[output.value.id()] = true;
}

void for_each_dim(const Node& node, const std::function<void(const Dim&)>& visit) {
  for (const Type& type : node.types) {
    for (const Dim& dim : type.shape) visit(dim);
  }
  for (const Attribute& attribute : node.attributes) {
    if (const auto* dims = std::get_if<Dims>(&attribute.data)) {
      for (const Dim& dim : *dims) visit(dim);
    } else if (const auto* graph = std::get_if<std::shared_ptr<const Graph>>(&attribute.data)) {
      for (const Node* inner : (*graph)->nodes()) for_each_dim(*inner, visit);
      for (const Requirement& requirement : (*graph)->requirements()) visit(requirement.holds);
    }
  }
}

bool has_symbols(const Node& node) {
  bool found = false;
  for_each_dim(node, [&](const Dim& dim) { found = found || !dim.is_constant(); });
  return found;
}

Graph& Rewriter::graph() const { return copy_.graph(); }

Value Rewriter::operator[](Value old) const { return copy_.find(old); }

Values Rewriter::inputs(const Node& old) const {
  Values inputs;
  inputs.reserve(old.inputs.size());
  for (const Value input : old.inputs) inputs.push_back((*this)[input]);
  return inputs;
}

void Rewriter::absorb(const Node& old) const {
  Origin origin = graph().origin();
  for (const auto& source : old.origin) {
    if (origin.size() < kMaxOrigin &&
        std::find(origin.begin(), origin.end(), source) == origin.end()) {
      origin.push_back(source);
    }
  }
  graph().set_origin(std::move(origin));
}

std::shared_ptr<Graph> rewrite_if_needed(const Graph& graph, const Rule& rule) {
  const Liveness live(graph);
  GraphCopy copy(graph, live);
  Rewriter into(copy);
  bool is_needed = !live.has_all();
  for (const Node* old : graph.nodes()) {
    if (!live.has(*old) || old->op == Op::input || old->types.size() != 1) continue;
    copy.move_to(*old);
    const Value replacement = rule(*old, into);
    if (!replacement) continue;
    const Type& type = old->types[0];
    KILN_ASSERT(&replacement.graph() == &copy.graph() && replacement.dtype() == type.dtype &&
                replacement.shape().size() == type.shape.size());
    copy.replace(*old, {reshape(replacement, type.shape)});
    is_needed = true;
  }
  if (!is_needed) return nullptr;
  const std::shared_ptr<Graph> result = copy.finish();
  const Liveness still_live(*result);
  return still_live.has_all() ? result : GraphCopy(*result, still_live).finish();
}

std::shared_ptr<Graph> rewrite(const Graph& graph, const Rule& rule) {
  const std::shared_ptr<Graph> result = rewrite_if_needed(graph, rule);
  return result ? result : GraphCopy(graph, Liveness(graph)).finish();
}

std::shared_ptr<Graph> rewrite_nodes(
    const Graph& graph,
    const std::function<std::optional<Values>(const Node&, const Rewriter&)>& rule) {
  const Liveness live(graph);
  GraphCopy copy(graph, live);
  const Rewriter into(copy);
  for (const Node* old : graph.nodes()) {
    if (!live.has(*old)) continue;
    copy.move_to(*old);
    if (const std::optional<Values> results = rule(*old, into)) copy.replace(*old, *results);
  }
  return copy.finish();
}

std::shared_ptr<Graph> map_subgraphs(
    const Graph& graph, const std::function<std::shared_ptr<Graph>(const Graph&)>& transform) {
  return rewrite_nodes(graph, [&](const Node& old, const Rewriter& into) {
    Attributes attributes = old.attributes;
    for (const Attribute& attribute : old.attributes) {
      const auto* inner = std::get_if<std::shared_ptr<const Graph>>(&attribute.data);
      if (inner == nullptr) continue;
      if (auto changed = transform(**inner)) attributes.set(attribute.name, std::move(changed));
    }
    return into.graph().add(old.op, into.inputs(old), std::move(attributes)).results();
  });
}

}  // namespace tk
