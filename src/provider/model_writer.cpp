// The numbers are the field numbers of onnx.proto.

#include "provider/model_writer.h"

#include <algorithm>
#include <cstring>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "provider/status.h"

namespace provider {
namespace {

using Message = protozero::pbf_writer;

const char* name_or_blank(const ort::ValueInfo* value) {
  return value ? ort::GetValueInfoName(value) : "";
}

void write_value_info(Message message, const ort::ValueInfo* value) {
  message.add_string(1, ort::GetValueInfoName(value));
  const std::optional<Declared> known = declared(value);
  if (!known) return;
  Message type(message, 2);
  Message tensor(type, 1);
  tensor.add_int32(1, static_cast<int32_t>(known->type));
  if (!known->shape) return;
  std::string shape;  // Apart, since the writer would leave out the empty shape of a scalar.
  for (size_t axis = 0; axis < known->shape->size(); ++axis) {
    Message dimensions(shape);
    Message dimension(dimensions, 1);
    const int64_t size = (*known->shape)[axis];
    size >= 0 ? dimension.add_int64(1, size) : dimension.add_string(2, known->names[axis]);
  }
  tensor.add_message(2, shape);
}

void write_type_and_shape(Message& message, const kiln::Tensor& tensor) {
  for (const int64_t size : tensor.shape()) message.add_int64(1, size);
  message.add_int32(2, static_cast<int32_t>(tensor.type()));
}

void write_property(Message message, const char* key, const std::string& value) {
  message.add_string(1, key);
  message.add_string(2, value);
}

/// The bytes of a number, a text or a list of those.
std::string raw_value(const ort::OpAttr* attribute, ort::AttributeType type) {
  std::string raw(sizeof(int64_t), '\0');
  size_t size = 0;
  const auto read = [&] { return ort::ReadOpAttr(attribute, type, raw.data(), raw.size(), &size); };
  // A failure tells the size. An empty list counts as one too.
  const bool has_failed = ort::OwnedStatus(read()) != nullptr;
  raw.resize(size);
  if (has_failed && size > 0) ort::check(read());
  return raw;
}

template <class Number>
std::vector<Number> numbers_in(const std::string& raw) {
  std::vector<Number> numbers(raw.size() / sizeof(Number));
  if (!raw.empty()) std::memcpy(numbers.data(), raw.data(), raw.size());
  return numbers;
}

class ModelWriter {
 public:
  explicit ModelWriter(WrittenModel& model) : model_(model) {}

  void write_model(const ort::Graph* graph, const Nodes& nodes, const Values& outputs,
                   const Values& left_out) {
    constexpr int64_t kIrVersion = 10;  // Any in which an input may have a default.
    Message message(model_.bytes);
    message.add_int64(1, kIrVersion);

    const size_t count = ort::Graph_GetNumOperatorSets(graph);
    std::vector<const char*> domains(count);
    std::vector<int64_t> versions(count);
    ort::check(ort::Graph_GetOperatorSets(graph, domains.data(), versions.data(), count));
    for (size_t i = 0; i < count; ++i) {
      Message opset(message, 8);
      opset.add_string(1, domains[i]);
      opset.add_int64(2, versions[i]);
    }

    Values inputs = values_entering(nodes);
    Values initializers = inputs;
    std::erase_if(inputs, ort::ValueInfo_IsConstantInitializer);
    std::erase_if(initializers, [&](const ort::ValueInfo* value) {
      return std::ranges::count(left_out, value) > 0 || !ort::ValueInfo_GetInitializerValue(value);
    });
    model_.graph_start = model_.bytes.size();
    write_graph({message, 7}, {nodes, initializers, inputs, outputs});
  }

  void write_node(Message message, const ort::Node* node) {
    for (const auto* input : ort::Node_GetInputs(node)) message.add_string(1, name_or_blank(input));
    for (const auto* output : ort::Node_GetOutputs(node)) {
      message.add_string(2, name_or_blank(output));
    }
    message.add_string(3, ort::Node_GetName(node));
    message.add_string(4, ort::Node_GetOperatorType(node));
    message.add_string(7, ort::Node_GetDomain(node));
    for (const ort::OpAttr* attribute : ort::Node_GetAttributes(node)) {
      const ort::AttributeType type = ort::OpAttr_GetType(attribute);
      if (type != ort::AttributeType::graph) write_attribute({message, 5}, attribute, type);
    }

    for (const auto& [name, graph] : subgraphs_of(node)) {
      Message attribute(message, 5);
      attribute.add_string(1, name);
      write_graph({attribute, 6}, {ort::Graph_GetNodes(graph), ort::Graph_GetInitializers(graph),
                                   ort::Graph_GetInputs(graph), ort::Graph_GetOutputs(graph)});
    }
  }

  void add_weights(const WrittenModel& to, const kiln::Tensors& weights) {
    protozero::pbf_reader last_field(&to.bytes[to.graph_start], to.bytes.size() - to.graph_start);
    last_field.next();
    model_.bytes = last_field.get_bytes();
    Message graph(model_.bytes);
    for (const auto& [name, tensor] : weights) {
      Message initializer(graph, 5);
      initializer.add_string(8, name);
      write_data(initializer, tensor);
    }
    std::string whole = to.bytes.substr(0, to.graph_start);
    Message(whole).add_message(7, model_.bytes);
    model_.bytes = std::move(whole);
  }

 private:
  struct Contents {
    Nodes nodes;
    Values initializers;
    Values inputs;
    Values outputs;
  };

  void write_graph(Message message, const Contents& contents) {
    for (const ort::Node* node : contents.nodes) write_node({message, 1}, node);
    for (const auto* value : contents.initializers) write_initializer({message, 5}, value);
    for (const auto* value : contents.inputs) write_value_info({message, 11}, value);
    for (const auto* value : contents.outputs) write_value_info({message, 12}, value);
  }

  void write_attribute(Message message, const ort::OpAttr* attribute, ort::AttributeType type) {
    using enum ort::AttributeType;
    const char* const name = ort::OpAttr_GetName(attribute);
    message.add_string(1, name);
    if (type == undefined)
      fail(kiln::ErrorCode::unsupported, "attribute '{}' cannot be read", name);
    if (type == tensor) {
      const ort::OwnedValue value(ort::OpAttr_GetTensorAttributeAsOrtValue(attribute));
      Message nested(message, 5);
      return write_data(nested, view_of(value.get()));
    }
    const std::string raw = raw_value(attribute, type);
    if (type == real) message.add_float(2, numbers_in<float>(raw).at(0));
    if (type == integer) message.add_int64(3, numbers_in<int64_t>(raw).at(0));
    if (type == text) message.add_string(4, raw);
    // Only its type tells an empty list from no value.
    if (type == reals) {
      message.add_int32(20, 6);
      for (const float number : numbers_in<float>(raw)) message.add_float(7, number);
    }
    if (type == integers) {
      message.add_int32(20, 7);
      for (const int64_t number : numbers_in<int64_t>(raw)) message.add_int64(8, number);
    }
    if (type == texts) {
      message.add_int32(20, 8);
      for (size_t at = 0; at < raw.size(); at += std::strlen(&raw[at]) + 1) {
        message.add_string(9, &raw[at]);
      }
    }
  }

  void write_initializer(Message message, const ort::ValueInfo* value) {
    message.add_string(8, ort::GetValueInfoName(value));
    const kiln::Tensor tensor = view_of(ort::ValueInfo_GetInitializerValue(value));
    const ort::OwnedExternalInitializerInfo place(ort::ValueInfo_GetExternalInitializerInfo(value));
    if (!place || model_.path.empty()) return write_data(message, tensor);
    write_type_and_shape(message, tensor);
    write_property({message, 13}, "location",
                   ort::ExternalInitializerInfo_GetFilePath(place.get()));
    write_property({message, 13}, "offset",
                   std::to_string(ort::ExternalInitializerInfo_GetFileOffset(place.get())));
    write_property({message, 13}, "length", std::to_string(tensor.byte_size()));
    message.add_int32(14, 1);
  }

  void write_data(Message& message, const kiln::Tensor& tensor) const {
    constexpr size_t kMostBytes = size_t{15} << 28;  // A message's length has 32 bits.
    if (model_.bytes.size() + tensor.byte_size() > kMostBytes) {
      fail(kiln::ErrorCode::unsupported,
           "the weights in memory pass 3.75 GiB; give the model by its path, with external data");
    }
    write_type_and_shape(message, tensor);
    message.add_bytes(9, static_cast<const char*>(tensor.bytes()), tensor.byte_size());
  }

  WrittenModel& model_;
};

}  // namespace

WrittenModel write_model(const ort::Graph* graph, const Nodes& nodes, const Values& outputs,
                         bool is_kept, const Values& left_out) {
  WrittenModel model{.path = is_kept ? "" : ort::Graph_GetModelPath(graph)};
  ModelWriter(model).write_model(graph, nodes, outputs, left_out);
  return model;
}

WrittenModel with_weights(const WrittenModel& model, const kiln::Tensors& weights) {
  WrittenModel whole{.path = model.path, .graph_start = model.graph_start};
  ModelWriter(whole).add_weights(model, weights);
  return whole;
}

void check_attributes(const ort::Graph* graph, const ort::Node* node) {
  WrittenModel scrap{.path = ort::Graph_GetModelPath(graph)};
  ModelWriter(scrap).write_node(Message(scrap.bytes), node);
}

}  // namespace provider
