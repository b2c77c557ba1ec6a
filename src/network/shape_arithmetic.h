#pragma once

#include <map>
#include <optional>
#include <unordered_map>

#include "ir/graph.h"

namespace tk {

/// An element of a small tensor. The denominator lets sizes pass through floats, as they do in
/// `Cast -> Div -> Ceil -> Cast`.
struct Fraction {
  Dim numerator;
  int64_t denominator = 1;
};
using Fractions = std::vector<Fraction>;

/// What is known before a run about the small tensors of one graph. It follows primitives, not
/// operators, so every lowering takes part in shape arithmetic without knowing it.
class ShapeArithmetic {
 public:
  using InputRanges = std::map<std::string, std::vector<Range>>;

  explicit ShapeArithmetic(Graph& graph, InputRanges ranges = {})
      : graph_(graph), ranges_(std::move(ranges)) {}

  /// A constant, or a small tensor that constants alone decide, for a caller that does not read it.
  std::optional<Tensor> folded(Value value);
  /// The same for one that does. Like all below, it fixes the refittable weights that it reads.
  std::optional<Tensor> tensor(Value value);
  /// The elements, if they are whole numbers that follow from constants and symbols.
  std::optional<Dims> find(Value value);
  /// The elements of a tensor of constant shape. What only the data decides is read at run time,
  /// once, and as near to its source as can be.
  Dims read(Value value);
  /// A `constant` or a `dims` node in place of an integer or bool value whose elements are known.
  /// Any other value comes back as it is, or with its sizes abbreviated if they have grown long.
  Value simplify(Value value);
  /// `dims` with a symbol for each that is more than one, read back from a `dims` node. That costs
  /// a step on the host and hides what they are, so it is for expressions that would grow too
  /// large.
  Dims abbreviate(Dims dims);
  /// `value` with its sizes abbreviated, or its elements if those are expressions.
  Value abbreviate(Value value);

 private:
  struct Fact {
    std::optional<Tensor> tensor;
    std::optional<Fractions> elements;
  };

  const Fact& fact(Value value);
  std::optional<Fractions> elements(Value value);
  Fact derive(const Node& node);
  void resolve(Value value, int depth);
  Dims read_symbols(Value value);
  Value from_elements(Value like, const Dims& dims);

  Graph& graph_;
  InputRanges ranges_;
  std::vector<Fact> facts_;  ///< By value, for the nodes before `next_node_`.
  size_t next_node_ = 0;
  std::unordered_map<Dim, Dim, DimHash> abbreviations_;
};

}  // namespace tk
