#include "network/layers/nesting.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "network/call.h"
#include "network/layers/domain.h"
#include "network/model_limits.h"
#include "network/schedule.h"

namespace tk {
namespace {

using Nodes = std::vector<NetworkNode*>;

bool is_layer(const NetworkNode& node, std::string_view op_type) {
  return node.op_type == op_type && node.domain == kLayerDomain;
}

bool is_entry(const NetworkNode& node) {
  return is_layer(node, "Recurrence") || is_layer(node, "Iterator") ||
         is_layer(node, "ConditionalInput");
}

const Construct* construct_of(const NetworkNode& node) {
  if (node.domain != kLayerDomain) return nullptr;
  const auto found = node.attributes.find("construct");
  const auto* held =
      found == node.attributes.end() ? nullptr : std::get_if<OpaqueAttribute>(&found->second);
  return held != nullptr ? static_cast<const Construct*>(held->get()) : nullptr;
}

bool has_flag(const NetworkNode& node, const char* name) {
  return std::get<int64_t>(node.attributes.at(name)) != 0;
}

struct Nest {
  const Construct* construct;
  Nodes boundary;
  /// The nodes that depend on an entry, those of inner constructs too.
  std::unordered_set<const NetworkNode*> inside;
  int depth = 0;
  Nodes members;  ///< What its blocks are made of.

  Nodes all(std::string_view op_type) const {
    Nodes found = boundary;
    std::erase_if(found, [&](const NetworkNode* node) { return node->op_type != op_type; });
    return found;
  }
};

class Nester {
 public:
  Nester(const Network& network, Network& parts) : network_(network), parts_(parts) {
    for (NetworkNode* node : network.nodes()) {
      const Construct* construct = construct_of(*node);
      if (construct == nullptr) continue;
      const auto [entry, is_new] = nests_.try_emplace(construct, Nest{construct});
      if (is_new) order_.push_back(&entry->second);
      entry->second.boundary.push_back(node);
    }
    if (nests_.empty()) return;
    for (NetworkNode* node : network.nodes()) {
      for (const NetworkTensor* read : reads_of(*node)) readers_[read].push_back(node);
      for (const NetworkTensor* output : node->outputs) producers_[output] = node;
    }
    for (Nest* nest : order_) find_inside(*nest);
    for (Nest* nest : order_) find_depth(*nest);
    std::ranges::stable_sort(order_, std::greater(), &Nest::depth);
  }

  /// The nodes of the top level. Adds the results of assertions to `wanted`.
  Nodes run(NetworkTensors& wanted) {
    for (const NetworkTensor* tensor : wanted) {
      for (const Nest* nest : order_) expect_outside(*nest, tensor, "an output of the network");
    }
    for (NetworkNode* node : network_.nodes()) {
      if (is_layer(*node, "Assertion")) {
        wanted.push_back(add_assertion(*node));
      } else if (construct_of(*node) == nullptr || is_layer(*node, "ConditionalInput")) {
        home_of(*node).push_back(node);
      }
    }
    for (Nest* nest : order_) {
      if (!nest->all("LoopOutput").empty()) add_loop(*nest);
      if (!nest->all("ConditionalOutput").empty()) add_conditional(*nest);
    }
    return std::move(top_);
  }

 private:
  void find_inside(Nest& nest) {
    Nodes pending = nest.boundary;
    std::erase_if(pending, [](const NetworkNode* node) { return !is_entry(*node); });
    while (!pending.empty()) {
      const NetworkNode* node = pending.back();
      pending.pop_back();
      if (!nest.inside.insert(node).second) continue;
      for (const NetworkTensor* output : node->outputs) {
        if (output == nullptr) continue;
        for (NetworkNode* reader : readers_[output]) {
          const Construct* other = construct_of(*reader);
          if (other == nullptr) pending.push_back(reader);
          if (other == nullptr || other == nest.construct || nest.inside.contains(reader)) continue;
          const Nodes& whole = nests_.at(other).boundary;
          pending.insert(pending.end(), whole.begin(), whole.end());
        }
      }
    }
  }

  static bool holds(const Nest& outer, const Nest& inner) {
    return &outer != &inner && outer.inside.contains(inner.boundary[0]);
  }

  void find_depth(Nest& nest) const {
    for (const Nest* outer : order_) {
      if (!holds(*outer, nest)) continue;
      expect(!holds(nest, *outer), "'{}' and '{}' each read a tensor from inside the other",
             nest.construct->name, outer->construct->name);
      ++nest.depth;
    }
  }

  /// The members of the innermost construct around a node, other than `own`.
  Nodes& home_of(const NetworkNode& node, const Nest* own = nullptr) {
    for (Nest* nest : order_) {
      if (nest != own && nest->inside.contains(&node)) return nest->members;
    }
    return top_;
  }

  void expect_outside(const Nest& nest, const NetworkTensor* tensor, std::string_view use) const {
    const auto producer = producers_.find(tensor);
    expect(producer == producers_.end() || !nest.inside.contains(producer->second),
           "tensor '{}' is inside '{}', so it cannot be {}; take it out through an output layer",
           tensor->name, nest.construct->name, use);
  }

  /// Adds a node like `layer` to `home`, and gives its output, which is a new one if it had none.
  NetworkTensor* derive(Nodes& home, const NetworkNode& layer, const char* op_type,
                        NetworkTensors inputs) {
    NetworkNode& node = parts_.new_node(layer);
    node.op_type = op_type;
    node.inputs = std::move(inputs);
    if (node.outputs.empty()) node.outputs = {&parts_.new_tensor(layer.name)};
    home.push_back(&node);
    return node.outputs[0];
  }

  /// Of those `members` that its outputs need.
  const Block* make_block(NetworkTensors inputs, const Nodes& members, NetworkTensors outputs) {
    Block& block = parts_.new_block() = {std::move(inputs), members, std::move(outputs)};
    const std::vector<const NetworkNode*> order = schedule(block, block.outputs);
    const std::unordered_set<const NetworkNode*> needed(order.begin(), order.end());
    std::erase_if(block.nodes, [&](const NetworkNode* node) { return !needed.contains(node); });
    return &block;
  }

  NetworkTensor* add_assertion(const NetworkNode& layer) {
    if (&home_of(layer) != &top_) {
      fail(Fault::unsupported, "assertion '{}' is inside a loop or a conditional; move it outside",
           layer.name);
    }
    return derive(top_, layer, "Assertion", layer.inputs);
  }

  void add_conditional(const Nest& nest) {
    Nodes& home = home_of(*nest.boundary[0], &nest);
    const Nodes conditions = nest.all("Condition");
    expect(!conditions.empty(), "'{}' has no condition", nest.construct->name);
    expect_outside(nest, conditions[0]->inputs[0], "its condition");
    NetworkNode node = {nest.construct->name, "If", "", kNewestOpset};
    node.inputs = {derive(home, *conditions[0], "Condition", conditions[0]->inputs)};
    NetworkTensors sides[2];
    for (const NetworkNode* output : nest.all("ConditionalOutput")) {
      for (const size_t side : {0, 1}) sides[side].push_back(output->inputs[side]);
      node.outputs.push_back(output->outputs[0]);
    }
    node.attributes["then_branch"] = make_block({}, nest.members, sides[0]);
    node.attributes["else_branch"] = make_block({}, nest.members, sides[1]);
    home.push_back(&parts_.new_node(std::move(node)));
  }

  /// What a loop's recurrences hold, what they start with, and what they go on with.
  struct Carried {
    NetworkTensors current;
    NetworkTensors first;
    NetworkTensors next;
  };

  Carried carried_by(const Nest& nest) const {
    Carried carried;
    for (const NetworkNode* layer : nest.all("Recurrence")) {
      expect(layer->inputs.size() == 2, "recurrence '{}' has no next value; give it as input 1",
             layer->name);
      expect_outside(nest, layer->inputs[0], "a first value");
      carried.current.push_back(layer->outputs[0]);
      carried.first.push_back(layer->inputs[0]);
      carried.next.push_back(layer->inputs[1]);
    }
    return carried;
  }

  static NetworkTensors after(NetworkTensors front, const NetworkTensors& back) {
    front.insert(front.end(), back.begin(), back.end());
    return front;
  }

  void add_loop(Nest& nest) {
    const std::string& name = nest.construct->name;
    Nodes& home = home_of(*nest.boundary[0], &nest);
    const Carried carried = carried_by(nest);
    NetworkTensor* const trip = &parts_.new_tensor(name);
    NetworkTensor* const always = &parts_.new_tensor(name);
    NetworkTensor* count = nullptr;
    const NetworkNode* test = nullptr;
    for (const NetworkNode* limit : nest.all("TripLimit")) {
      if (has_flag(*limit, "is_test")) {
        test = limit;
      } else {
        expect_outside(nest, limit->inputs[0], "its trip count");
        count = derive(home, *limit, "TripLimit", limit->inputs);
      }
    }
    expect(count != nullptr || test != nullptr, "'{}' has no trip limit", name);
    for (const NetworkNode* iterator : nest.all("Iterator")) {
      expect_outside(nest, iterator->inputs[0], "iterated over");
      derive(nest.members, *iterator, "Iterator", {iterator->inputs[0], trip, count});
    }

    // ONNX's Loop is told before it starts, and by each trip, whether another is to follow. So the
    // test is lowered twice: with the first values, and with the next ones.
    NetworkTensor* starts = nullptr;
    NetworkTensor* goes_on = always;
    if (test != nullptr) {
      NetworkTensor* const verdict = derive(nest.members, *test, "Condition", test->inputs);
      NetworkNode call = *test;
      call.attributes["test"] = make_block(after({trip}, carried.current), nest.members, {verdict});
      starts = derive(home, call, "TripTest", after({nullptr}, carried.first));
      goes_on = derive(nest.members, call, "TripTest", after({trip}, carried.next));
    }

    NetworkNode loop = {name, "Loop", "", kNewestOpset, {}, after({count, starts}, carried.first)};
    for (const NetworkTensor* value : carried.current)
      loop.outputs.push_back(&parts_.new_tensor(value->name));
    NetworkTensors results = after({goes_on}, carried.next);
    for (const NetworkNode* output : nest.all("LoopOutput")) {
      NetworkTensors inputs = output->inputs;
      if (has_flag(*output, "operation") || inputs.size() > 1) {
        if (inputs.size() > 1) expect_outside(nest, inputs[1], "the length of an output");
        results.push_back(inputs[0]);
        inputs[0] = loop.outputs.emplace_back(&parts_.new_tensor(output->name));
        derive(home, *output, "Stacking", inputs);
        continue;
      }
      const auto found = std::ranges::find(carried.current, inputs[0]);
      expect(found != carried.current.end(),
             "'{}' gives a last value, so it must read a recurrence of '{}'", output->name, name);
      derive(home, *output, "Identity", {loop.outputs[found - carried.current.begin()]});
    }
    loop.attributes["body"] =
        make_block(after({trip, always}, carried.current), nest.members, results);
    home.push_back(&parts_.new_node(std::move(loop)));
  }

  const Network& network_;
  Network& parts_;
  std::unordered_map<const Construct*, Nest> nests_;
  std::vector<Nest*> order_;  ///< Inner ones first.
  std::unordered_map<const NetworkTensor*, Nodes> readers_;
  std::unordered_map<const NetworkTensor*, const NetworkNode*> producers_;
  Nodes top_;
};

}  // namespace

NestedBlock::NestedBlock(const Network& network, const NetworkTensors& wanted)
    : block_{network.inputs(), {}, network.outputs()}, needed_(wanted) {
  block_.nodes = Nester(network, parts_).run(needed_);
}

void keep_assertions(Region& region, std::vector<Output>& results, size_t wanted) {
  for (; results.size() > wanted; results.pop_back()) {
    const Dim zero = region.arithmetic().read(results.back().value)[0];
    bool follows_from_shapes = true;
    for_each_variable(zero, [&](const Atom& symbol) {
      const auto has_it = [&](Value input) {
        return std::ranges::count(input.shape(), symbol.id, &Dim::symbol_id) > 0;
      };
      follows_from_shapes &= std::ranges::any_of(region.graph().inputs(), has_it);
    });
    if (!follows_from_shapes) results[0].value = pick(unsqueeze(results[0].value, 0), 0, zero);
  }
}

}  // namespace tk
