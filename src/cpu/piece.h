#pragma once

// How a piece of a node's result follows from pieces of its inputs.

#include <optional>

#include "ir/graph.h"

namespace tk::cpu {

struct Span {
  int64_t start;
  int64_t length;
};

/// Where a value of constant shape is cut: along a factor `count` of an axis, which a reshape may
/// have merged with others.
struct Cut {
  /// The windows of a convolution that lies between a value and the result.
  struct Halo {
    int64_t stride;
    int64_t before;
    int64_t reach;
    bool operator==(const Halo&) const = default;
  };
  int axis;
  int64_t count;
  int64_t inner = 1;  ///< The product of the axis's later factors.
  std::optional<Halo> halo;

  /// The elements in one step of the cut, in row-major order.
  int64_t stride(Value x) const;
  /// What a span of the result needs of the value.
  Span span_for(Span result) const;
  bool operator==(const Cut&) const = default;
};

/// For each input its cut, or none if a piece reads all of it.
using InputCuts = std::vector<std::optional<Cut>>;
/// Nothing if a piece of the result cannot be computed by itself.
std::optional<InputCuts> cuts_of_inputs(const Node& node, const Cut& cut);

/// The piece for a span of the result: of a value that exists, and of a node from its inputs'.
Value slice_piece(Value x, const Cut& cut, Span result);
Value compute_piece(const Node& node, const Cut& cut, Span result, Values inputs);

}  // namespace tk::cpu
