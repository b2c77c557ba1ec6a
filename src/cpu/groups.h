#pragma once

#include "cpu/packed_matrix.h"
#include "ir/rewrite.h"

namespace tk::cpu {

/// Nodes that run as one step. Only the last one's result is seen from outside.
struct Group {
  enum class Kind : uint8_t {
    single,
    /// Elementwise nodes of one shape that float32 and int64 can compute, with either softmaxes and
    /// normalizations among them or a reduction at the end. It may also gather from its inputs.
    chain,
    /// A float32 matmul or convolution whose second input is a weight, then perhaps adding a bias.
    weighted,
    /// A float32 matmul by weights that stay packed. Their constants are its further inputs.
    packed,
    /// A gather, or two by lists along different axes, as in padding or resizing an image.
    gathers,
    /// `table[start + (x < limit ? x + shift : x)]`, with a start for each row and `x` checked
    /// against a size: a gather of elements along the last axis. It reads the table, the starts, x,
    /// the size, the limit and the shift.
    elements,
    /// A comparison of each column's number with a limit for the row, and the choice by that
    /// between an element and a scalar, as in taking a triangle. It reads the limits and those two.
    cut,
  };
  Kind kind = Kind::single;
  std::vector<const Node*> nodes;
  /// What it reads from outside, which leaves out the weight of a weighted group.
  Values inputs;
  std::shared_ptr<const PackedMatrix> packed;

  Value result() const { return nodes.back()->result(); }
};

/// No chain has more nodes.
constexpr size_t kMaxChain = 32;

/// Rows of at most as many elements are computed side by side, one in each lane of a vector.
constexpr int64_t kShortRow = 16;
/// So many of a row are selected in one pass, in any layout.
constexpr int64_t kFewSelected = 8;

constexpr bool needs_whole_rows(Op op) { return op == Op::softmax || op == Op::normalize; }

/// The nodes that the outputs need, in an order that can run.
std::vector<Group> find_groups(const Graph& graph, const Uses& uses);

}  // namespace tk::cpu
