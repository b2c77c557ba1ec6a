#pragma once

// Weights that are quantized in blocks along a product's depth. In a graph they stay the expression
// (codes - zeros) * scales, so every pass, refit and kernel takes them as it takes any other. A
// device that has a kernel for the packed form finds its parts here.

#include <optional>

#include "plan/indexing.h"

namespace tk {

struct BlockQuantized {
  /// A constant, and which of its elements each weight is made from.
  class Table {
   public:
    Table(Value constant, Index index) : constant_(constant), index_(std::move(index)) {}

    Value constant() const { return constant_; }
    Index index(const Dim& depth, const Dim& column) const;
    /// The same, counted from the start of the constant's row-major elements.
    Dim position(const Dim& depth, const Dim& column) const;

   private:
    Value constant_;
    Index index_;
  };

  int64_t depth;
  int64_t columns;
  /// A power of two from 16 to 256. A run of so many weights along the depth, from a multiple of
  /// it, has one scale and one zero point.
  int64_t block;
  Table codes;   ///< Integers of 4 or 8 bits.
  Table scales;  ///< Of a float type.
  std::optional<Table> zeros;
};

/// The parts of a matmul's right operand, if it is one such matrix. Casts between float types may
/// lie anywhere in the expression.
std::optional<BlockQuantized> as_block_quantized(Value weights);

}  // namespace tk
