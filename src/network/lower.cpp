#include "network/lower.h"

#include <algorithm>
#include <set>

#include "network/cases.h"
#include "network/layers/nesting.h"
#include "network/model_limits.h"
#include "network/operators.h"
#include "network/schedule.h"
#include "network/shared_names.h"

namespace tk {
namespace {

/// The dimensions of a network's inputs, with one symbol for each name.
class InputShapes {
 public:
  InputShapes(const Network& network, const LowerOptions& options, const AxisNames& names)
      : options_(options), names_(names) {
    for (const NetworkTensor* input : network.inputs()) {
      const Extents extents = extents_of(*input);
      for (size_t axis = 0; axis < extents.size(); ++axis) {
        if (extents[axis].size < 0 && !extents[axis].name.empty()) {
          narrow(extents[axis].name, range_of(*input, axis));
        }
      }
    }
  }

  Shape make(const NetworkTensor& input, Graph& graph) {
    const auto new_dim = [&](const std::string& name, Range range) {
      return range.low == range.high ? Dim(range.low) : graph.new_symbol(name, range);
    };
    Shape shape;
    for (const auto& [size, name] : extents_of(input)) {
      if (size >= 0) {
        shape.emplace_back(size);
      } else if (name.empty()) {
        shape.push_back(
            new_dim(str("{}[{}]", input.name, shape.size()), range_of(input, shape.size())));
      } else {
        if (!dims_.contains(name)) dims_.emplace(name, new_dim(name, ranges_.at(name)));
        shape.push_back(dims_.at(name));
      }
    }
    return shape;
  }

 private:
  Extents extents_of(const NetworkTensor& input) const {
    Extents extents = declared_extents(input);
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      const auto renamed = names_.find({&input, axis});
      if (renamed != names_.end()) extents[axis].name = renamed->second;
    }
    return extents;
  }

  Extents declared_extents(const NetworkTensor& input) const {
    if (!input.other_type.empty()) {
      fail(Fault::unsupported,
           "input '{}' is a {}, and only numeric tensors can be inputs; run this model with ONNX "
           "Runtime",
           input.name, input.other_type);
    }
    expect(input.dtype.has_value(), "input '{}' has no element type", input.name);
    const auto given = options_.dimensions.find(input.name);
    if (given == options_.dimensions.end()) {
      if (input.shape) return *input.shape;
      fail(Fault::unsupported, "input '{}' declares no rank; give its shape in a profile (--shape)",
           input.name);
    }
    if (input.shape && input.shape->size() != given->second.size()) {
      fail(Fault::invalid_argument, "input '{}' has rank {}, but the shape given for it has {}",
           input.name, input.shape->size(), given->second.size());
    }
    return input.shape.value_or(Extents(given->second.size()));
  }

  Range range_of(const NetworkTensor& input, size_t axis) const {
    const auto given = options_.dimensions.find(input.name);
    return given == options_.dimensions.end() ? Range() : given->second[axis];
  }

  void narrow(const std::string& name, Range range) {
    Range& shared = ranges_[name];
    if (range.low > shared.high || range.high < shared.low) {
      fail(Fault::invalid_argument,
           "the model names several input dimensions '{}', so they are equal, but one is given as "
           "{} to {} and another as {} to {}",
           name, shared.low, shared.high, range.low, range.high);
    }
    shared = {std::max(shared.low, range.low), std::min(shared.high, range.high)};
  }

  const LowerOptions& options_;
  const AxisNames& names_;
  std::map<std::string, Range> ranges_;
  std::map<std::string, Dim> dims_;
};

Operands add_inputs(const Network& network, const LowerOptions& options, const AxisNames& names,
                    Graph& graph) {
  InputShapes shapes(network, options, names);
  Operands arguments;
  for (const NetworkTensor* input : network.inputs()) {
    const Shape shape = shapes.make(*input, graph);
    const Type type = {input->io_dtype.value_or(*input->dtype), shape};
    arguments.emplace_back(cast(graph.add_input(input->name, type), *input->dtype));
  }
  return arguments;
}

/// Looks through bodies, and through each function once.
class UnsupportedSearch {
 public:
  explicit UnsupportedSearch(const Network& network) : network_(network) {}

  std::vector<UnsupportedNode> run(const Block& main, const NetworkTensors& wanted) {
    const std::vector<const NetworkNode*> order = schedule(main, wanted);
    const std::set<const NetworkNode*> needed(order.begin(), order.end());
    for (const NetworkNode* node : main.nodes) {
      if (needed.contains(node)) visit(*node, 0);
      ++position_;
    }
    return std::move(found_);
  }

 private:
  void visit(const NetworkNode& node, int depth) {
    std::vector<const Block*> blocks = blocks_of(node);
    if (const Function* function = network_.find_function(node)) {
      if (functions_.insert(function).second) blocks.push_back(function->body);
    } else if (find_operator(node) == nullptr) {
      found_.push_back({&node, position_, explain_unsupported(node)});
    }
    if (depth > kMaxNesting) return;  // Lowering refuses it.
    for (const Block* block : blocks) {
      for (const NetworkNode* inner : schedule(*block, block->outputs)) visit(*inner, depth + 1);
    }
  }

  const Network& network_;
  int position_ = 0;
  std::set<const Function*> functions_;
  std::vector<UnsupportedNode> found_;
};

/// Counts nodes as if each call were replaced by its function's body. A few functions that each
/// call the next twice would otherwise be lowered for a long time before they met the limit.
class Expansion {
 public:
  explicit Expansion(const Network& network) : network_(network) {}

  /// Stops counting just past the limit.
  int64_t count(const Block& block, int depth = 0) {
    if (depth > kMaxNesting) return 0;  // Lowering refuses it, as it does a recursive call.
    const auto [known, is_new] = counts_.try_emplace(&block, 0);
    if (!is_new) return known->second;
    int64_t total = std::ssize(block.nodes);
    for (const NetworkNode* node : block.nodes) {
      for (const Block* inner : blocks_of(*node)) total += count(*inner, depth + 1);
      if (const Function* called = network_.find_function(*node)) {
        total += count(*called->body, depth + 1);
      }
    }
    return known->second = std::min(total, kMaxNodes + 1);
  }

 private:
  const Network& network_;
  std::map<const Block*, int64_t> counts_;
};

void refuse_unsupported(const std::vector<UnsupportedNode>& nodes) {
  if (nodes.empty()) return;
  constexpr size_t kMaxNamed = 5;
  std::map<std::string, std::vector<std::string>> names_by_reason;
  for (const UnsupportedNode& entry : nodes) {
    names_by_reason[entry.reason].push_back(str("'{}'", entry.node->name));
  }
  std::string lines;
  for (auto& [reason, names] : names_by_reason) {
    const size_t count = names.size();
    names.resize(std::min(count, kMaxNamed));
    lines += str("\n  {}: {} {}", reason, count == 1 ? "node" : "nodes", join(names));
    if (count > kMaxNamed) lines += str(" and {} more", count - kMaxNamed);
  }
  fail(Fault::unsupported,
       "the model cannot be built; export it with the operators in docs/operators.md, or load a "
       "plugin for the others:{}",
       lines);
}

LoweredTensors list_tensors(const Network& network, const Scope& scope) {
  LoweredTensors found;
  const auto add = [&](const NetworkTensors& tensors) {
    for (const NetworkTensor* tensor : tensors) {
      try {
        const Operand operand = scope.find(tensor);
        if (const auto* value = std::get_if<Value>(&operand); value != nullptr && *value) {
          found.push_back({tensor, *value});
        }
      } catch (const Error&) {
        continue;  // No output needs it, or it exists only inside a case.
      }
    }
  };
  add(network.inputs());
  for (const NetworkNode* node : network.nodes()) add(node->outputs);
  return found;
}

std::vector<Output> lower_tensors(const Network& network, const NestedBlock& main,
                                  const NetworkTensors& wanted, const LowerOptions& options,
                                  const AxisNames& names, Region& region, LoweredTensors* tensors) {
  region.substitute_weights(options.weights);
  const Operands arguments = add_inputs(network, options, names, region.graph());
  Scope scope(network, region, options.constraints);
  std::vector<Output> outputs = lower_by_cases(scope, main.block(), arguments, main.needed());
  if (tensors != nullptr) *tensors = list_tensors(network, scope);
  keep_assertions(region, outputs, wanted.size());
  for (size_t i = 0; i < wanted.size(); ++i) {
    Value& value = outputs[i].value;
    value = cast(value, wanted[i]->io_dtype.value_or(value.dtype()));
  }
  return outputs;
}

/// The axes that share a name in the model, but may differ.
AxisNames axes_apart(const Network& network, const NestedBlock& main, const NetworkTensors& wanted,
                     const LowerOptions& options) {
  AxisNames doubtful = doubtful_axes(network);
  const auto is_fixed = [&](const auto& entry) {
    const auto& [input, axis] = entry.first;
    const auto given = options.dimensions.find(input->name);
    return given != options.dimensions.end() && axis < given->second.size() &&
           given->second[axis].low == given->second[axis].high;
  };
  if (std::ranges::all_of(doubtful, is_fixed)) return doubtful;
  // Whatever the profiles allow, each axis is a symbol here, and not 0.
  LowerOptions open = options;
  for (const NetworkTensor* input : network.inputs()) {
    if (input->shape) open.dimensions[input->name].assign(input->shape->size(), Range{1});
  }
  try {
    Region region(options.values);
    lower_tensors(network, main, wanted, open, doubtful, region, nullptr);
    return untied_axes(network, region.graph());
  } catch (const Error&) {
    return {};  // The model may well rest on their being equal.
  }
}

/// A graph whose outputs are `wanted`.
std::shared_ptr<Graph> lower_outputs(const Network& network, const NetworkTensors& wanted,
                                     const LowerOptions& options,
                                     LoweredTensors* tensors = nullptr) {
  const NestedBlock main(network, wanted);
  refuse_unsupported(UnsupportedSearch(network).run(main.block(), main.needed()));
  if (Expansion(network).count(network.main()) > kMaxNodes) {
    fail(Fault::unsupported, "the model expands to more nodes than the limit of {}", kMaxNodes);
  }
  const AxisNames names = axes_apart(network, main, wanted, options);
  Region first(options.values);
  std::vector<Output> outputs =
      lower_tensors(network, main, wanted, options, names, first, tensors);
  std::shared_ptr<Graph> graph = first.shared_graph();
  if (first.clamped_ends().learn_from(*graph)) {
    Region second(options.values);
    second.clamped_ends() = first.clamped_ends();
    outputs = lower_tensors(network, main, wanted, options, names, second, tensors);
    graph = second.shared_graph();
  }
  for (const auto& [name, value, rank] : outputs) graph->add_output(name, value, rank);
  return graph;
}

}  // namespace

Operands lower_inputs(const Network& network, const LowerOptions& options, Graph& graph) {
  return add_inputs(network, options, {}, graph);
}

std::shared_ptr<Graph> lower(const Network& network, const LowerOptions& options,
                             LoweredTensors* tensors) {
  expect(!network.outputs().empty(), "the model has no outputs");
  return lower_outputs(network, network.outputs(), options, tensors);
}

std::vector<Type> infer_types(const Network& network, const NetworkTensors& tensors,
                              const LowerOptions& options) {
  const std::shared_ptr<Graph> graph = lower_outputs(network, tensors, options);
  std::vector<Type> types;
  for (const Output& output : graph->outputs()) types.push_back(output.value.type());
  return types;
}

std::vector<UnsupportedNode> find_unsupported(const Network& network) {
  return UnsupportedSearch(network).run(network.main(), network.outputs());
}

}  // namespace tk
