#include "ir/graph.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "ir/ops.h"
#include "ir/shape_rules.h"

namespace tk {

struct Graph::Storage {
  /// Releasing 64 KiB makes glibc merge the small chunks freed before. With blocks that large it
  /// does so while they are in the cache, and not in one walk at random over a whole freed graph.
  static constexpr size_t kLargestBlock = (size_t{64} << 10) / sizeof(Node) + 1;

  const Node& store(Node node) {
    if (blocks.empty() || blocks.back().size() == blocks.back().capacity()) {
      blocks.emplace_back().reserve(std::clamp<size_t>(node.id, 8, kLargestBlock));
    }
    return blocks.back().emplace_back(std::move(node));
  }

  std::vector<std::vector<Node>> blocks;  ///< None outgrows its capacity, so nodes never move.
  std::unordered_set<Dim, DimHash> required;
};

const Dim& Value::dim(int64_t axis) const { return shape()[normalize_axis(axis, rank())]; }

const Tensor* Value::constant() const {
  return is(Op::constant) ? &attributes().tensor("value") : nullptr;
}

Values Node::results() const {
  Values values;
  for (size_t port = 0; port < types.size(); ++port) values.emplace_back(this, port);
  return values;
}

Graph::Graph() : storage_(std::make_unique<Storage>()), symbols_(std::make_shared<Dims>()) {}
Graph::~Graph() = default;

std::shared_ptr<Graph> Graph::relative() const {
  auto graph = std::make_shared<Graph>();
  graph->symbols_ = symbols_;
  return graph;
}

Dim Graph::new_symbol(std::string name, Range range) {
  const auto id = static_cast<int>(symbols_->size());
  return symbols_->emplace_back(Dim::symbol(id, std::move(name), range));
}

const Node& Graph::add(Op op, Values inputs, Attributes attributes) {
  for (const Value input : inputs) KILN_ASSERT(input && &input.graph() == this);
  const auto id = static_cast<int>(nodes_.size());
  Node node{op, std::move(inputs), std::move(attributes), {}, origin_, this, id, value_count_};
  node.types = infer_types(node);
  value_count_ += static_cast<int>(node.types.size());
  const Node& added = storage_->store(std::move(node));
  nodes_.push_back(&added);
  if (op == Op::input) inputs_.push_back(added.result());
  return added;
}

Value Graph::add_input(std::string name, const Type& type) {
  return add(Op::input, {},
             {{"name", std::move(name)},
              {"dtype", std::string(to_string(type.dtype))},
              {"shape", type.shape}})
      .result();
}

void Graph::add_output(std::string name, Value value, std::optional<Dim> rank) {
  KILN_ASSERT(value && &value.graph() == this);
  outputs_.push_back({std::move(name), value, std::move(rank)});
}

void Graph::require(const Dim& holds, std::string message, Dims values) {
  if (holds.range().low > 0 || holds.range().high < 0) return;
  Requirement requirement{holds, std::move(message), std::move(values), origin_};
  if (holds == 0) throw Error(Fault::invalid_model, explain(requirement, {}));
  if (storage_->required.insert(holds).second) requirements_.push_back(std::move(requirement));
}

std::string explain(const Requirement& requirement, const Bindings& bindings) {
  std::string text = requirement.message;
  size_t place = 0;
  for (const Dim& value : requirement.values) {
    place = text.find("{}", place);
    if (place == std::string::npos) break;
    const std::string printed = to_string(bindings.substitute(value));
    text.replace(place, 2, printed);
    place += printed.size();
  }
  return text;
}

}  // namespace tk
