#include "network/network.h"

#include <algorithm>

#include "base/error.h"

namespace tk {
namespace {

bool contains(const NetworkTensors& tensors, const NetworkTensor& tensor) {
  return std::find(tensors.begin(), tensors.end(), &tensor) != tensors.end();
}

NetworkTensor* find_named(const NetworkTensors& tensors, std::string_view name) {
  for (NetworkTensor* tensor : tensors) {
    if (tensor != nullptr && tensor->name == name) return tensor;
  }
  return nullptr;
}

/// Callers address inputs and outputs by name, so those must tell them apart.
void check_port_name(const Block& block, const NetworkTensor* port, const std::string& name) {
  if (name.empty()) fail(Fault::invalid_argument, "an input or an output needs a name");
  for (const NetworkTensors* ports : {&block.inputs, &block.outputs}) {
    const NetworkTensor* other = find_named(*ports, name);
    if (other != nullptr && other != port) {
      fail(Fault::invalid_argument, "another input or output is already named '{}'", name);
    }
  }
}

}  // namespace

bool Network::is_input(const NetworkTensor& tensor) const { return contains(inputs(), tensor); }
bool Network::is_output(const NetworkTensor& tensor) const { return contains(outputs(), tensor); }

NetworkTensor* Network::find_tensor(std::string_view tensor_name) const {
  if (NetworkTensor* found = find_named(inputs(), tensor_name)) return found;
  if (NetworkTensor* found = find_named(outputs(), tensor_name)) return found;
  for (const NetworkNode* node : nodes()) {
    if (NetworkTensor* found = find_named(node->outputs, tensor_name)) return found;
    if (NetworkTensor* found = find_named(node->inputs, tensor_name)) return found;
  }
  return nullptr;
}

const Function* Network::find_function(const NetworkNode& call) const {
  const auto found = functions_.find({call.domain, call.op_type});
  return found == functions_.end() ? nullptr : &found->second;
}

NetworkTensor& Network::add_input(std::string input_name, DType dtype, Extents shape) {
  check_port_name(main_, nullptr, input_name);
  NetworkTensor& input = new_tensor(std::move(input_name));
  input.dtype = dtype;
  input.shape = std::move(shape);
  main_.inputs.push_back(&input);
  ++revision_;
  return input;
}

void Network::remove_input(const NetworkTensor& input) {
  std::erase(main_.inputs, &input);
  ++revision_;
}

NetworkNode& Network::add_node(NetworkNode node) {
  main_.nodes.push_back(&new_node(std::move(node)));
  ++revision_;
  return *main_.nodes.back();
}

void Network::mark_output(NetworkTensor& tensor) {
  if (is_output(tensor)) return;
  check_port_name(main_, &tensor, tensor.name);
  main_.outputs.push_back(&tensor);
  ++revision_;
}

void Network::unmark_output(NetworkTensor& tensor) {
  std::erase(main_.outputs, &tensor);
  ++revision_;
}

void Network::rename(NetworkTensor& tensor, std::string new_name) {
  if (new_name.empty()) fail(Fault::invalid_argument, "'{}' cannot lose its name", tensor.name);
  if (is_input(tensor) || is_output(tensor)) check_port_name(main_, &tensor, new_name);
  tensor.name = std::move(new_name);
  ++revision_;
}

void Network::set_io_dtype(NetworkTensor& tensor, DType dtype) {
  tensor.io_dtype = dtype;
  ++revision_;
}

void Network::set_shape(NetworkTensor& input, Extents shape) {
  if (!is_input(input)) {
    fail(Fault::invalid_argument, "'{}' is not an input, so its shape follows from the model",
         input.name);
  }
  input.shape = std::move(shape);
  ++revision_;
}

NetworkTensor& Network::new_tensor(std::string tensor_name) {
  return tensors_.emplace_back(NetworkTensor{.name = std::move(tensor_name)});
}

NetworkNode& Network::new_node(NetworkNode node) { return nodes_.emplace_back(std::move(node)); }

Block& Network::new_block() { return blocks_.emplace_back(); }

void Network::append(const Block& block) {
  for (const NetworkTensors* ports : {&block.inputs, &block.outputs}) {
    for (const NetworkTensor* port : *ports) check_port_name(main_, port, port->name);
  }
  main_.inputs.insert(main_.inputs.end(), block.inputs.begin(), block.inputs.end());
  main_.nodes.insert(main_.nodes.end(), block.nodes.begin(), block.nodes.end());
  main_.outputs.insert(main_.outputs.end(), block.outputs.begin(), block.outputs.end());
  ++revision_;
}

void Network::define_function(const std::string& domain, const std::string& op_type,
                              Function function) {
  functions_.insert_or_assign({domain, op_type}, std::move(function));
  ++revision_;
}

}  // namespace tk
