#pragma once

#include <optional>
#include <variant>

#include "ir/graph.h"

namespace tk {

/// A sequence whose length is a constant.
struct Sequence {
  DType dtype;
  Values items;
};

/// A sequence whose length or shapes only a run decides, as two tensors.
struct PackedSequence {
  Value elements;  ///< Of all items, one after another.
  Value shapes;    ///< int64 [length, kMaxRank], with ones past an item's rank.
  /// For each axis the size of every item, or -1. None if the sequence is known to be empty.
  std::optional<Ints> sizes;
};

/// What a network tensor is lowered to. The first state is an input that is left out, or an
/// optional value that is empty; one that is not empty is just its element.
using Operand = std::variant<std::monostate, Value, Sequence, PackedSequence>;
using Operands = std::vector<Operand>;

/// As in "float32[batch, 3]" or "sequence of float32".
std::string describe(const Operand& operand);

/// Either kind of sequence in the packed form. Fails on anything else.
PackedSequence pack(Graph& graph, const Operand& sequence);
/// What holds for the items of both sequences. Fails if their ranks differ.
std::optional<Ints> common_sizes(const std::optional<Ints>& a, const std::optional<Ints>& b);

}  // namespace tk
