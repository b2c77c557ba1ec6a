#include "network/shared_names.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "network/layers/domain.h"

namespace tk {
namespace {

/// A name that this many inputs have at one axis is meant, as for the caches of a decoder, whose
/// layers never meet.
constexpr int kDeliberateInputs = 4;

/// Sets of symbols that are taken to be equal.
class Ties {
 public:
  void add(const Dim& symbol, const std::string& name) {
    members_.emplace(symbol.symbol_id().value(), Member{name, symbol});
  }

  const Dim& leader(int symbol) const { return members_.at(symbol).leader; }

  /// Ties the namesakes in `condition` whose equality would make it hold.
  void satisfy(const Dim& condition) {
    const Dim holds = renamed(condition, members_);
    std::set<int> symbols;
    for_each_variable(holds, [&](const Atom& symbol) {
      if (members_.contains(symbol.id)) symbols.insert(symbol.id);
    });
    Members all = members_;
    for (const int a : symbols) {
      for (const int b : symbols) {
        if (a >= b || members_.at(a).name != members_.at(b).name) continue;
        Members one = members_;
        join(one, a, b);
        if (keep_if_it_satisfies(one, holds)) return;
        join(all, a, b);
      }
    }
    keep_if_it_satisfies(all, holds);
  }

  /// Ties each symbol of `a` to its namesakes in `b`.
  void join_namesakes(const Dim& a, const Dim& b) {
    for_each_variable(a, [&](const Atom& first) {
      for_each_variable(b, [&](const Atom& second) {
        if (!members_.contains(first.id) || !members_.contains(second.id)) return;
        if (members_.at(first.id).name == members_.at(second.id).name)
          join(members_, first.id, second.id);
      });
    });
  }

 private:
  struct Member {
    std::string name;
    Dim leader;
  };
  using Members = std::map<int, Member>;

  static void join(Members& members, int a, int b) {
    const Dim old = members.at(b).leader;
    for (auto& [symbol, member] : members) {
      if (member.leader == old) member.leader = members.at(a).leader;
    }
  }

  static Dim renamed(const Dim& dim, const Members& members) {
    return substitute(dim, [&](const Atom& symbol) {
      const auto found = members.find(symbol.id);
      return found == members.end() ? std::nullopt : std::optional(found->second.leader);
    });
  }

  bool keep_if_it_satisfies(const Members& members, const Dim& holds) {
    if (renamed(holds, members) != 1) return false;
    members_ = members;
    return true;
  }

  Members members_;
};

bool is_causal(const NetworkNode* node) {
  return std::ranges::any_of(node->attributes, [](const auto& attribute) {
    const auto* value = std::get_if<int64_t>(&attribute.second);
    const bool is_set = value != nullptr && *value != 0;
    return is_set && (attribute.first == "is_causal" || attribute.first == "unidirectional");
  });
}

void tie_by(const Graph& graph, bool has_causal_attention, Ties& ties) {
  for (const Requirement& requirement : graph.requirements()) ties.satisfy(requirement.holds);
  for (const Node* node : graph.nodes()) {
    // Causal attention skips half of its work where the queries are as many as the keys.
    if (node->op == Op::attention && has_causal_attention) {
      ties.satisfy(equal(node->inputs[0].dim(2), node->inputs[1].dim(2)));
    }
    // Exporters also line a mask up with the tokens by looking it up at their positions.
    if (node->op == Op::gather) {
      const Dim& length = node->inputs[0].dim(node->attributes.integer("axis"));
      for (const Dim& size : node->inputs[1].shape()) ties.join_namesakes(length, size);
    }
    if (node->op == Op::loop) tie_by(*node->attributes.graph("body"), has_causal_attention, ties);
  }
}

}  // namespace

AxisNames doubtful_axes(const Network& network) {
  // In a network that a program defines, the program has promised that they are equal.
  const auto is_layer = [](const NetworkNode* node) { return node->domain == kLayerDomain; };
  if (network.nodes().empty() || std::ranges::any_of(network.nodes(), is_layer)) return {};

  std::map<std::string, std::vector<AxisNames::key_type>> by_name;
  for (const NetworkTensor* input : network.inputs()) {
    for (size_t axis = 0; input->shape && axis < input->shape->size(); ++axis) {
      const Extent& extent = (*input->shape)[axis];
      if (extent.size < 0 && !extent.name.empty()) by_name[extent.name].emplace_back(input, axis);
    }
  }
  AxisNames names;
  for (const auto& [name, axes] : by_name) {
    for (const auto& [input, axis] : axes) {
      const auto alike = std::ranges::count(axes, axis, &AxisNames::key_type::second);
      if (axes.size() == 1 || alike >= kDeliberateInputs) continue;
      names[{input, axis}] = str("{}[{}]", input->name, axis);
    }
  }
  return names;
}

AxisNames untied_axes(const Network& network, const Graph& graph) {
  std::vector<std::pair<AxisNames::key_type, Dim>> axes;
  Ties ties;
  for (size_t i = 0; i < network.inputs().size(); ++i) {
    const NetworkTensor* input = network.inputs()[i];
    for (size_t axis = 0; input->shape && axis < input->shape->size(); ++axis) {
      const Dim& size = graph.inputs()[i].shape()[axis];
      if (size.is_constant() || (*input->shape)[axis].name.empty()) continue;
      axes.push_back({{input, axis}, size});
      ties.add(size, (*input->shape)[axis].name);
    }
  }
  tie_by(graph, std::ranges::any_of(network.nodes(), is_causal), ties);

  // The first set of each name keeps that name, and the others take that of their first axis.
  std::map<int, std::string> by_leader;
  std::set<std::string> taken;
  AxisNames names;
  for (const auto& [place, size] : axes) {
    const std::string& own = (*place.first->shape)[place.second].name;
    const auto [entry, is_new] =
        by_leader.try_emplace(ties.leader(*size.symbol_id()).symbol_id().value(), own);
    if (is_new && !taken.insert(own).second) {
      entry->second = str("{}[{}]", place.first->name, place.second);
    }
    if (entry->second != own) names[place] = entry->second;
  }
  return names;
}

}  // namespace tk
