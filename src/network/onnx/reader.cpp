// The numbers in the `case` labels are the field numbers of onnx.proto.

#include "network/onnx/reader.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "base/file.h"
#include "base/flat_map.h"
#include "network/model_limits.h"
#include "network/onnx/external_data.h"
#include "network/onnx/foreign_file.h"
#include "network/onnx/optional_inputs.h"
#include "network/onnx/tensor_proto.h"
#include "network/onnx/wire.h"
#include "network/operators.h"

namespace tk {
namespace {

using Opsets = std::map<std::string, int>;

std::string canonical_domain(std::string_view domain) {
  return std::string(domain == "ai.onnx" ? "" : domain);
}

/// Overloads of a function are separate operators.
std::string overloaded(const std::string& name, std::string_view overload) {
  return overload.empty() ? name : str("{}:{}", name, overload);
}

void read_opset(const Bytes& message, Opsets& opsets) {
  std::string domain;
  int64_t version = 0;
  for (Fields fields(message); fields.next();) {
    if (fields.number() == 1) domain = canonical_domain(fields.text());
    if (fields.number() == 2) version = fields.integer();
  }
  opsets[domain] = static_cast<int>(std::clamp<int64_t>(version, 0, INT32_MAX));
}

void read_property(const Bytes& message, std::map<std::string, std::string>& metadata) {
  std::string key;
  std::string_view value;
  for (Fields fields(message); fields.next();) {
    if (fields.number() == 1) key = fields.text();
    if (fields.number() == 2) value = fields.text();
  }
  metadata[key] = value;
}

Extents read_shape(const Bytes& message) {
  Extents shape;
  for (Fields dims(message); dims.next();) {
    if (dims.number() != 1) continue;
    Extent& extent = shape.emplace_back();
    for (Fields fields(dims.bytes()); fields.next();) {
      if (fields.number() == 1) extent.size = std::max<int64_t>(fields.integer(), -1);
      // Some exporters write these for "unknown", and do not mean that all such sizes are equal.
      if (fields.number() == 2 && fields.text() != "?" && fields.text() != "None" &&
          fields.text() != "-1") {
        extent.name = fields.text();
      }
    }
  }
  return shape;
}

void read_tensor_type(const Bytes& message, NetworkTensor& tensor) {
  for (Fields fields(message); fields.next();) {
    if (fields.number() == 2) tensor.shape = read_shape(fields.bytes());
    if (fields.number() != 1 || fields.integer() == 0) continue;
    const std::string unsupported = unsupported_onnx_type(fields.integer());
    if (unsupported.empty()) {
      tensor.dtype = dtype_from_onnx(fields.integer());
    } else {
      tensor.other_type = "tensor of type " + unsupported;
    }
  }
}

NetworkTensor read_value_info(const Bytes& message) {
  NetworkTensor tensor;
  for (Fields fields(message); fields.next();) {
    if (fields.number() == 1) tensor.name = fields.text();
    if (fields.number() != 2) continue;
    for (Fields type(fields.bytes()); type.next();) {
      switch (type.number()) {
        case 1: read_tensor_type(type.bytes(), tensor); break;
        case 4: tensor.other_type = "sequence"; break;
        case 5: tensor.other_type = "map"; break;
        case 8: tensor.other_type = "sparse tensor"; break;
        case 9: tensor.other_type = "value that is optional"; break;
        default: break;
      }
    }
  }
  return tensor;
}

void declare_type(NetworkTensor& tensor, NetworkTensor declared) {
  tensor.dtype = declared.dtype;
  tensor.shape = std::move(declared.shape);
  tensor.other_type = std::move(declared.other_type);
}

std::vector<double> to_doubles(const std::string& raw) {
  std::vector<double> values;
  for (size_t at = 0; at < raw.size(); at += sizeof(float)) {
    float value = 0;
    std::memcpy(&value, raw.data() + at, sizeof value);
    values.push_back(value);
  }
  return values;
}

/// The tensors that the nodes of one graph can name.
struct Names {
  const Names* outer;
  const Opsets& opsets;
  int depth;
  FlatMap<std::string_view, NetworkTensor*> tensors;

  NetworkTensor* find_own(std::string_view name) const {
    NetworkTensor* const* found = tensors.find(name);
    return found != nullptr ? *found : nullptr;
  }

  NetworkTensor* find(std::string_view name) const {
    if (NetworkTensor* own = find_own(name)) return own;
    return outer == nullptr ? nullptr : outer->find(name);
  }
};

class ModelReader {
 public:
  ModelReader(Network& network, ExternalData& external) : network_(network), external_(external) {}

  void read_model(const Bytes& message) {
    Opsets opsets;
    std::map<std::string, std::string> metadata;
    std::optional<Bytes> graph;
    std::vector<Bytes> functions;
    for (Fields fields(message); fields.next();) {
      switch (fields.number()) {
        case 7: graph = fields.bytes(); break;
        case 8: read_opset(fields.bytes(), opsets); break;
        case 14: read_property(fields.bytes(), metadata); break;
        case 25: functions.push_back(fields.bytes()); break;
        default: break;
      }
    }
    if (!graph) fail(Fault::invalid_model, "it is truncated, or is not ONNX: it has no graph");
    if (opsets.empty()) {
      fail(Fault::invalid_model, "it is truncated, or is not ONNX: it imports no operator set");
    }
    const Block& main = read_graph(*graph, Names{nullptr, opsets, 0});
    for (const Bytes& function : functions) read_function(function, opsets);
    network_.append(main);
    network_.metadata.merge(metadata);
  }

 private:
  NetworkTensor& define(std::string_view name, Names& names) {
    NetworkTensor& tensor = network_.new_tensor(std::string(name));
    if (!names.tensors.insert(tensor.name, &tensor).second) {
      fail(Fault::invalid_model, "tensor '{}' is defined twice", name);
    }
    return tensor;
  }

  static NetworkTensor& find_output(std::string_view name, const Names& names) {
    NetworkTensor* output = names.find(name);
    if (output == nullptr) fail(Fault::invalid_model, "nothing gives the output '{}'", name);
    return *output;
  }

  void define_weights(NamedTensor weights, Names& names) {
    // Older exporters repeat an initializer, and the last one counts.
    NetworkTensor* found = names.find_own(weights.name);
    NetworkTensor& tensor = found != nullptr ? *found : define(weights.name, names);
    tensor.dtype = weights.tensor.dtype();
    tensor.weights = std::move(weights.tensor);
  }

  const Block& read_graph(const Bytes& message, Names names) {
    if (names.depth > kMaxNesting) {
      fail(Fault::unsupported, "subgraphs nest deeper than the limit of {}", kMaxNesting);
    }
    std::vector<Bytes> nodes;
    std::vector<NetworkTensor> inputs;
    std::vector<NetworkTensor> outputs;
    for (Fields fields(message); fields.next();) {
      switch (fields.number()) {
        case 1: nodes.push_back(count_node(fields.bytes())); break;
        case 2:
          if (names.depth == 0 && network_.name.empty()) network_.name = fields.text();
          break;
        case 5: define_weights(read_tensor_proto(fields.bytes(), external_), names); break;
        case 15: define_weights(read_sparse_tensor_proto(fields.bytes(), external_), names); break;
        case 11: inputs.push_back(read_value_info(fields.bytes())); break;
        case 12: outputs.push_back(read_value_info(fields.bytes())); break;
        default: break;
      }
    }
    Block& block = network_.new_block();
    for (NetworkTensor& declared : inputs) {
      const NetworkTensor* found = names.find_own(declared.name);
      if (found != nullptr && found->weights) continue;
      block.inputs.push_back(&define(declared.name, names));
      declare_type(*block.inputs.back(), std::move(declared));
    }
    read_nodes(nodes, names, block);
    for (NetworkTensor& declared : outputs) {
      NetworkTensor& output = find_output(declared.name, names);
      if (!output.dtype) declare_type(output, std::move(declared));
      block.outputs.push_back(&output);
    }
    return block;
  }

  void read_function(const Bytes& message, Opsets opsets) {
    Names names{nullptr, opsets, 1};
    Block& body = network_.new_block();
    Function function{&body};
    std::string name;
    std::string domain;
    std::string_view overload;
    std::vector<Bytes> nodes;
    std::vector<Bytes> defaults;
    std::vector<std::string_view> outputs;
    for (Fields fields(message); fields.next();) {
      switch (fields.number()) {
        case 1: name = fields.text(); break;
        case 4: body.inputs.push_back(&define(fields.text(), names)); break;
        case 5: outputs.push_back(fields.text()); break;
        case 7: nodes.push_back(count_node(fields.bytes())); break;
        case 9: read_opset(fields.bytes(), opsets); break;
        case 10: domain = canonical_domain(fields.text()); break;
        case 11: defaults.push_back(fields.bytes()); break;
        case 13: overload = fields.text(); break;
        default: break;
      }
    }
    read_nodes(nodes, names, body);
    for (const Bytes& attribute : defaults) read_attribute(attribute, names, function.defaults);
    for (const std::string_view output : outputs) {
      body.outputs.push_back(&find_output(output, names));
    }
    network_.define_function(domain, overloaded(name, overload), std::move(function));
  }

  Bytes count_node(Bytes node) {
    if (++node_count_ > kMaxNodes) {
      fail(Fault::unsupported, "it has more nodes than the limit of {}", kMaxNodes);
    }
    return node;
  }

  /// Every output is defined before any input is looked up, so the nodes may come in any order.
  void read_nodes(const std::vector<Bytes>& messages, Names& names, Block& block) {
    for (const Bytes& message : messages) block.nodes.push_back(&declare_node(message, names));
    for (size_t i = 0; i < messages.size(); ++i) connect_node(messages[i], names, *block.nodes[i]);
  }

  NetworkNode& declare_node(const Bytes& message, Names& names) {
    NetworkNode node;
    std::string_view overload;
    for (Fields fields(message); fields.next();) {
      switch (fields.number()) {
        case 2:
          node.outputs.push_back(fields.text().empty() ? nullptr : &define(fields.text(), names));
          break;
        case 3: node.name = fields.text(); break;
        case 4: node.op_type = fields.text(); break;
        case 7: node.domain = canonical_domain(fields.text()); break;
        case 8: overload = fields.text(); break;
        default: break;
      }
    }
    node.op_type = overloaded(node.op_type, overload);
    const auto opset = names.opsets.find(node.domain);
    if (opset != names.opsets.end()) node.opset = opset->second;
    for (const NetworkTensor* output : node.outputs) {
      if (node.name.empty() && output != nullptr) node.name = output->name;
    }
    return network_.new_node(std::move(node));
  }

  void connect_node(const Bytes& message, const Names& names, NetworkNode& node) {
    for (Fields fields(message); fields.next();) {
      if (fields.number() == 5) read_attribute(fields.bytes(), names, node.attributes);
      if (fields.number() != 1) continue;
      const std::string_view name = fields.text();
      node.inputs.push_back(name.empty() ? nullptr : names.find(name));
      if (!name.empty() && node.inputs.back() == nullptr) {
        fail(Fault::invalid_model, "node '{}' ({}) reads '{}', which nothing gives", node.name,
             node.op_type, name);
      }
    }
    // A node that names a plugin's namespace is offered to the registry before the table.
    if (stands_in_for_plugin(node)) node.attributes.try_emplace("plugin_namespace", std::string());
  }

  void read_attribute(const Bytes& message, const Names& names, NetworkAttributes& attributes) {
    std::string name;
    std::string reference;
    int64_t type = 0;
    NetworkAttribute value;
    Ints ints;
    std::string floats;
    std::vector<std::string> texts;
    for (Fields fields(message); fields.next();) {
      switch (fields.number()) {
        case 1: name = fields.text(); break;
        case 2: value = static_cast<double>(fields.real()); break;
        case 3: value = fields.integer(); break;
        case 4: value = std::string(fields.text()); break;
        case 5: value = read_tensor_proto(fields.bytes(), external_).tensor; break;
        case 6:
          value = &read_graph(fields.bytes(), Names{&names, names.opsets, names.depth + 1});
          break;
        case 7: fields.append_fixed(sizeof(float), floats); break;
        case 8: fields.append_integers(ints); break;
        case 9: texts.emplace_back(fields.text()); break;
        case 20: type = fields.integer(); break;
        case 21: reference = fields.text(); break;
        case 22: value = read_sparse_tensor_proto(fields.bytes(), external_).tensor; break;
        default: break;
      }
    }
    // A writer may leave out a zero or an empty value, and the oldest ones leave out the type.
    enum : uint8_t { kFloat = 1, kInt = 2, kString = 3, kFloats = 6, kInts = 7, kStrings = 8 };
    const bool is_unset = std::holds_alternative<std::monostate>(value);
    if (is_unset && type == kFloat) value = 0.0;
    if (is_unset && type == kInt) value = int64_t{0};
    if (is_unset && type == kString) value = std::string();
    if (type == kFloats || !floats.empty()) value = to_doubles(floats);
    if (type == kInts || !ints.empty()) value = std::move(ints);
    if (type == kStrings || !texts.empty()) value = std::move(texts);
    if (!reference.empty()) value = AttributeReference{reference};
    attributes.insert_or_assign(std::move(name), std::move(value));
  }

  Network& network_;
  ExternalData& external_;
  int64_t node_count_ = 0;
};

}  // namespace

void read_onnx(const Bytes& model, ExternalData& external, const std::string& subject,
               Network& network) {
  try {
    ModelReader(network, external).read_model(model);
  } catch (const Error& error) {
    if (const auto kind = identify_foreign_file(model.view())) {
      fail(Fault::invalid_model, "{} is not an ONNX model: it is {}", subject, *kind);
    }
    fail(error.fault(), "cannot read {}: {}", subject, error.what());
  }
}

void read_onnx(const Bytes& model, const std::optional<std::string>& folder, Network& network) {
  ExternalData external = folder ? ExternalData({*folder}) : ExternalData();
  read_onnx(model, external, "the given model", network);
}

std::vector<NetworkTensor> optional_inputs(const Bytes& model, const Network& network) {
  int64_t ir_version = 0;
  std::vector<NetworkTensor> inputs;
  for (Fields fields(model); fields.next();) {
    if (fields.number() == 1) ir_version = fields.integer();
    if (fields.number() != 7) continue;
    for (Fields graph(fields.bytes()); graph.next();) {
      if (graph.number() == 11) inputs.push_back(read_value_info(graph.bytes()));
    }
  }
  std::erase_if(inputs, [&](const NetworkTensor& input) {
    return ir_version < 4 ||
           std::ranges::count(network.inputs(), input.name, &NetworkTensor::name) > 0;
  });
  return inputs;
}

void make_required(const NetworkTensor& declared, Network& network) {
  // The graph's own initializers are read before those of its subgraphs.
  NetworkTensor& tensor =
      *std::ranges::find(network.tensors(), declared.name, &NetworkTensor::name);
  tensor.shape = declared.shape.value_or(Extents(tensor.weights.value().shape().size()));
  tensor.weights.reset();
  network.append({.inputs = {&tensor}});
}

void read_onnx_file(const std::string& path, Network& network) {
  ExternalData external = ExternalData::beside(path);
  read_onnx(map_file(path), external, str("'{}'", path), network);
}

}  // namespace tk
