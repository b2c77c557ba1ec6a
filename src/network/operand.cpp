#include "network/operand.h"

#include "base/error.h"
#include "network/composites.h"

namespace tk {

std::string describe(const Operand& operand) {
  if (const auto* value = std::get_if<Value>(&operand)) return to_string(value->type());
  if (const auto* list = std::get_if<Sequence>(&operand)) return str("sequence of {}", list->dtype);
  if (const auto* packed = std::get_if<PackedSequence>(&operand)) {
    return str("sequence of {}", packed->elements.dtype());
  }
  return "none";
}

std::optional<Ints> common_sizes(const std::optional<Ints>& a, const std::optional<Ints>& b) {
  if (!a || !b) return a ? a : b;
  if (a->size() != b->size()) {
    fail(Fault::unsupported, "a sequence whose length varies holds tensors of ranks {} and {}",
         a->size(), b->size());
  }
  Ints sizes = *a;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] != (*b)[axis]) sizes[axis] = -1;
  }
  return sizes;
}

PackedSequence pack(Graph& graph, const Operand& sequence) {
  if (const auto* packed = std::get_if<PackedSequence>(&sequence)) return *packed;
  const auto* list = std::get_if<Sequence>(&sequence);
  if (list == nullptr) fail(Fault::invalid_model, "{} is not a sequence", describe(sequence));
  Values elements;
  Dims shapes;
  std::optional<Ints> sizes;
  for (const Value item : list->items) {
    elements.push_back(flatten(item));
    Ints own;
    for (const Dim& dim : item.shape()) {
      own.push_back(known_or(dim, -1));
      shapes.push_back(dim);
    }
    shapes.resize(elements.size() * kMaxRank, 1);
    sizes = common_sizes(sizes, own);
  }
  return {elements.empty() ? constant(graph, Tensor(list->dtype, {0})) : concat(elements, 0),
          dims_tensor(graph, shapes, {std::ssize(elements), kMaxRank}), sizes};
}

}  // namespace tk
