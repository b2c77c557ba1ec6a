#include "network/scope.h"

#include "base/error.h"
#include "network/layers/constraints.h"
#include "network/model_limits.h"
#include "network/operators.h"
#include "network/schedule.h"

namespace tk {
namespace {

Operand import(Region& region, Operand operand) {
  if (auto* value = std::get_if<Value>(&operand)) *value = region.import(*value);
  if (auto* list = std::get_if<Sequence>(&operand)) {
    for (Value& item : list->items) item = region.import(item);
  }
  if (auto* packed = std::get_if<PackedSequence>(&operand)) {
    packed->elements = region.import(packed->elements);
    packed->shapes = region.import(packed->shapes);
  }
  return operand;
}

void offer_if_marked(const NetworkTensor* tensor, const Operand& operand) {
  const auto* value = std::get_if<Value>(&operand);
  if (tensor == nullptr || !tensor->is_debug || value == nullptr) return;
  value->graph().add(Op::debug, {*value}, {{"name", tensor->name}, {"unfused", int64_t{0}}});
}

[[noreturn]] void fail_in(const NetworkNode& node, const Operands& inputs, Fault fault,
                          std::string_view cause) {
  // The node that failed inside a body or a function has already given its own inputs.
  if (cause.starts_with("node '") || inputs.empty()) {
    fail(fault, "node '{}' ({}): {}", node.name, node.op_type, cause);
  }
  std::vector<std::string> types;
  for (const Operand& input : inputs) types.push_back(describe(input));
  constexpr size_t kMaxListed = 10;
  if (types.size() > kMaxListed) {
    types.resize(kMaxListed);
    types.emplace_back("...");
  }
  fail(fault, "node '{}' ({}): {} (inputs: {})", node.name, node.op_type, cause, join(types));
}

}  // namespace

Scope::Scope(Scope& caller, Region& region, const Scope* outer)
    : network_(caller.network_),
      region_(region),
      constraints_(caller.constraints_),
      outer_precision_(caller.precision_),
      root_(caller.root_),
      outer_(outer),
      call_attributes_(outer != nullptr ? outer->call_attributes_ : nullptr),
      depth_(caller.depth_ + 1) {
  if (depth_ > kMaxNesting) {
    fail(Fault::unsupported, "subgraphs and functions nest deeper than the limit of {}",
         kMaxNesting);
  }
}

Operands Scope::lower(const Block& block, const Operands& arguments, const NetworkTensors& wanted) {
  if (arguments.size() != block.inputs.size()) {
    fail(Fault::invalid_model, "its body takes {} inputs, but is given {}", block.inputs.size(),
         arguments.size());
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    operands_.set(block.inputs[i], arguments[i]);
    offer_if_marked(block.inputs[i], arguments[i]);
  }
  const Origin origin = region_.graph().origin();
  for (const NetworkNode* node : schedule(block, wanted)) lower_node(*node);
  region_.graph().set_origin(origin);
  Operands results;
  for (const NetworkTensor* tensor : wanted) results.push_back(find(tensor));
  return results;
}

Operands Scope::lower_inner(const Block& block, Region& region, const Operands& arguments) {
  return nested(region).lower(block, arguments, block.outputs);
}

void Scope::define(const NetworkTensor& tensor, Operand operand) {
  if (tensor.is_debug && network_.is_input(tensor)) offer_if_marked(&tensor, operand);
  operands_.set(&tensor, std::move(operand));
}

Operand Scope::find(const NetworkTensor* tensor) const {
  if (tensor == nullptr) return {};
  if (const Value weights = region_.weights(*tensor)) return weights;
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
    if (const Operand* found = scope->operands_.find(tensor)) return import(region_, *found);
  }
  fail(Fault::invalid_model, "nothing gives the tensor '{}'", tensor->name);
}

NetworkAttributes Scope::resolve_attributes(const NetworkNode& node) const {
  NetworkAttributes resolved;
  for (const auto& [name, attribute] : node.attributes) {
    const auto* reference = std::get_if<AttributeReference>(&attribute);
    if (reference == nullptr) {
      resolved.emplace(name, attribute);
    } else if (call_attributes_ != nullptr && call_attributes_->contains(reference->name)) {
      resolved.emplace(name, call_attributes_->at(reference->name));
    }
  }
  return resolved;
}

Operands Scope::apply(const NetworkNode& node, const Operands& inputs) {
  NetworkAttributes attributes = resolve_attributes(node);
  if (const Function* function = network_.find_function(node)) {
    attributes.insert(function->defaults.begin(), function->defaults.end());
    Operands arguments = inputs;
    arguments.resize(std::max(inputs.size(), function->body->inputs.size()));
    Scope inner(*this, region_, nullptr);
    inner.call_attributes_ = &attributes;
    return inner.lower(*function->body, arguments, function->body->outputs);
  }
  const Operator* row = find_operator(node);
  if (row == nullptr) fail(Fault::unsupported, "{}", explain_unsupported(node));
  try {
    return row->lower(Call(*this, node, attributes, inputs));
  } catch (const Error& error) {
    if (error.fault() != Fault::unsupported || !blocks_of(node).empty()) throw;
    // An expression may have grown past what a `Dim` holds, which symbols for the sizes prevent.
    Operands shorter = inputs;
    for (Operand& input : shorter) {
      if (auto* value = std::get_if<Value>(&input))
        *value = region_.arithmetic().abbreviate(*value);
    }
    return row->lower(Call(*this, node, attributes, shorter));
  }
}

void Scope::lower_node(const NetworkNode& node) {
  if (++root_->lowered_nodes_ > kMaxNodes) {
    fail(Fault::unsupported, "the model expands to more nodes than the limit of {}", kMaxNodes);
  }
  Operands inputs;
  try {
    const NodeConstraints constraints(node, outer_precision_, constraints_);
    precision_ = constraints.precision();
    region_.graph().set_origin({std::make_shared<const Source>(
        Source{node.name, node.op_type, node.metadata, constraints.keeps_precision()})});
    for (const NetworkTensor* input : node.inputs) inputs.push_back(find(input));
    const bool holds_nodes = !blocks_of(node).empty() || network_.find_function(node) != nullptr;
    Operands results = holds_nodes ? apply(node, inputs)
                                   : constraints.compute(inputs, [&](const Operands& converted) {
                                       return apply(node, converted);
                                     });
    constraints.round(results);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] == nullptr) continue;
      auto* value = i < results.size() ? std::get_if<Value>(&results[i]) : nullptr;
      if (i >= results.size() || (value != nullptr && !*value)) {
        fail(Fault::invalid_model, "it has no result for its output '{}'", node.outputs[i]->name);
      }
      if (value != nullptr) *value = region_.arithmetic().simplify(*value);
      offer_if_marked(node.outputs[i], results[i]);
      operands_.set(node.outputs[i], std::move(results[i]));
    }
  } catch (const Error& error) {
    fail_in(node, inputs, error.fault(), error.what());
  }
}

}  // namespace tk
