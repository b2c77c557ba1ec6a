#include "format/lookup_tables.h"

#include <map>
#include <set>

namespace tk {
namespace {

/// A smaller table is not worth the time that spilling it adds to a build.
constexpr size_t kLeastSize = 128 << 20;

/// By address, since subgraphs have constants of their own for the same bytes.
struct Readers {
  std::map<const std::byte*, Bytes> gathered;
  std::set<const std::byte*> read_whole;

  void add(const Graph& graph) {
    for (const Node* node : graph.nodes()) {
      for (const Attribute& attribute : node->attributes) {
        const auto* inner = std::get_if<std::shared_ptr<const Graph>>(&attribute.data);
        if (inner != nullptr) add(**inner);
      }
      for (size_t i = 0; i < node->inputs.size(); ++i) {
        const Tensor* tensor = node->inputs[i].constant();
        if (tensor == nullptr || tensor->bytes().size() < kLeastSize) continue;
        if (node->op == Op::gather && i == 0) {
          gathered[tensor->bytes().data()] = tensor->bytes();
        } else {
          read_whole.insert(tensor->bytes().data());
        }
      }
    }
  }
};

}  // namespace

std::vector<Bytes> lookup_tables(const Graph& graph) {
  Readers readers;
  readers.add(graph);
  std::vector<Bytes> tables;
  for (const auto& [address, bytes] : readers.gathered) {
    if (!readers.read_whole.contains(address)) tables.push_back(bytes);
  }
  return tables;
}

}  // namespace tk
