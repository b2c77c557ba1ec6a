#include "base/text.h"
#include "ir/graph.h"

namespace tk {
namespace {

void print(const Graph& graph, const std::string& indent, std::string& text);

std::string names(const Values& values) {
  std::vector<std::string> parts;
  for (const Value value : values) parts.push_back(str("%{}", value.id()));
  return join(parts);
}

struct AttributePrinter {
  std::string indent;

  std::string operator()(const auto& value) const { return str("{}", value); }

  std::string operator()(const Tensor& tensor) const {
    if (tensor.size() > 8) return "...";
    std::vector<std::string> parts;
    for (int64_t i = 0; i < tensor.size(); ++i) {
      parts.push_back(is_float(tensor.dtype()) ? str("{:.7g}", tensor.real(i))
                                               : str("{}", tensor.integer(i)));
    }
    return str("{}", parts);
  }

  std::string operator()(const std::shared_ptr<const Graph>& graph) const {
    std::string text = "{\n";
    print(*graph, indent + "  ", text);
    return text + indent + "}";
  }
};

void print(const Graph& graph, const std::string& indent, std::string& text) {
  for (const Node* node : graph.nodes()) {
    text += str("{}{}: {} = {}({})", indent, names(node->results()), join(node->types), node->op,
                names(node->inputs));
    for (const auto& [name, data] : node->attributes) {
      if (name == "shape" || name == "dtype") continue;  // The type shows them.
      text += str(" {}={}", name, std::visit(AttributePrinter{indent}, data));
    }
    text += node->origin.empty() ? "\n" : str("  # {}\n", node->origin[0]->name);
  }
  for (const Requirement& requirement : graph.requirements()) {
    text += str("{}require {}\n", indent, requirement.holds);
  }
  for (const Output& output : graph.outputs()) {
    text += str("{}output {} = %{}\n", indent, output.name, output.value.id());
  }
}

}  // namespace

std::string to_string(const Type& type) { return str("{}{}", type.dtype, type.shape); }

std::string to_string(const Origin& origin) {
  if (origin.empty()) return "the model";
  std::vector<std::string> parts;
  for (const auto& source : origin)
    parts.push_back(str("'{}' ({})", source->name, source->op_type));
  return (parts.size() == 1 ? "node " : "nodes ") + join(parts);
}

std::string to_string(const Graph& graph) {
  std::string text;
  print(graph, "", text);
  return text;
}

}  // namespace tk
