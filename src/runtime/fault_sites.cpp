#include "runtime/fault_sites.h"

#include <algorithm>
#include <unordered_map>

#include "format/ports.h"

namespace tk {
namespace {

bool can_overflow(const Node& node) {
  if (node.types.size() != 1 || node.types[0].dtype != DType::f16) return false;
  switch (node.op) {
    case Op::add:
    case Op::sub:
    case Op::mul:
    case Op::div:
    case Op::matmul:
    case Op::conv:
    case Op::conv_transpose: return true;
    case Op::reduce: return node.attributes.kind() == Reduction::sum;
    case Op::cast:
      return node.inputs[0].dtype() == DType::f32 || node.inputs[0].dtype() == DType::bf16;
    default: return false;  // The build lowers nothing else that can grow.
  }
}

class Numbering {
 public:
  explicit Numbering(std::vector<FaultSite>& sites) : sites_(sites) {}

  /// Gives the lowered sources their numbers, and says whether the graph has any site.
  bool find_sites(const Graph& graph) {
    bool found = false;
    for (const Node* node : graph.nodes()) {
      for (const Attribute& attribute : node->attributes) {
        const auto* inner = std::get_if<std::shared_ptr<const Graph>>(&attribute.data);
        if (inner != nullptr) found |= find_sites(**inner);
      }
      found |= node->op == Op::check_index;
      if (!can_overflow(*node) || !node->attributes.find("lowered") || node->origin.empty())
        continue;
      found = true;
      std::shared_ptr<const Source>& numbered = sources_[node->origin.front().get()];
      if (numbered) continue;
      const auto source = std::make_shared<Source>(*node->origin.front());
      source->overflow_site = add({{source}});
      numbered = source;
    }
    return found;
  }

  std::shared_ptr<const Graph> copy(const Graph& old) {
    const std::shared_ptr<Graph> graph = old.relative();
    for (const Requirement& requirement : old.requirements()) {
      graph->set_origin(requirement.origin);
      graph->require(requirement.holds, requirement.message, requirement.values);
    }
    Values values;
    for (const Node* node : old.nodes()) {
      Values inputs;
      for (const Value input : node->inputs) inputs.push_back(values[input.id()]);
      graph->set_origin(numbered(node->origin));
      const Values results = graph->add(node->op, inputs, attributes_of(*node)).results();
      values.insert(values.end(), results.begin(), results.end());
    }
    for (const Output& output : old.outputs())
      graph->add_output(output.name, values[output.value.id()], output.rank);
    return graph;
  }

 private:
  int add(FaultSite site) {
    if (sites_.empty()) sites_.emplace_back();
    sites_.push_back(std::move(site));
    return static_cast<int>(sites_.size()) - 1;
  }

  Origin numbered(Origin origin) const {
    for (auto& source : origin) {
      if (const auto found = sources_.find(source.get()); found != sources_.end())
        source = found->second;
    }
    return origin;
  }

  Attributes attributes_of(const Node& node) {
    Attributes attributes = node.attributes;
    for (const Attribute& attribute : node.attributes) {
      const auto* inner = std::get_if<std::shared_ptr<const Graph>>(&attribute.data);
      if (inner != nullptr) attributes.set(attribute.name, copy(**inner));
    }
    if (node.op == Op::check_index)
      attributes.set("site", int64_t{add({node.origin, node.attributes})});
    // A shape input stays one when widening rewrites the graph, even if no size follows from it.
    if (input_read_by(node)) attributes.set("check", int64_t{1});
    return attributes;
  }

  std::vector<FaultSite>& sites_;
  std::unordered_map<const Source*, std::shared_ptr<const Source>> sources_;
};

}  // namespace

std::shared_ptr<const Graph> number_fault_sites(std::shared_ptr<const Graph> graph,
                                                std::vector<FaultSite>& sites) {
  Numbering numbering(sites);
  return numbering.find_sites(*graph) ? numbering.copy(*graph) : graph;
}

int overflow_site(const Node& node) {
  return can_overflow(node) && !node.origin.empty() ? node.origin.front()->overflow_site : 0;
}

bool is_bounded(Op op) {
  constexpr Op kBounded[] = {Op::sign, Op::erf,  Op::tanh, Op::sigmoid, Op::sin,      Op::cos,
                             Op::asin, Op::acos, Op::atan, Op::softmax, Op::normalize};
  return std::ranges::find(kBounded, op) != std::end(kBounded);
}

int store_site(Value value, const std::function<bool(Value)>& computes) {
  Values found = {value};
  for (size_t next = 0; next < found.size(); ++next) {
    const Value x = found[next];
    // Attention gives a mean of values that were stored.
    if (x.dtype() != DType::f16 || !computes(x) || is_bounded(x.op()) || x.is(Op::cast) ||
        x.is(Op::attention)) {
      continue;
    }
    if (const int site = overflow_site(x.node())) return site;
    for (const Value input : x.node().inputs) {
      if (std::ranges::find(found, input) == found.end()) found.push_back(input);
    }
  }
  return 0;
}

}  // namespace tk
