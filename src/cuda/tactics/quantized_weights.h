#pragma once

#include "cuda/codegen/kernel_writer.h"
#include "plan/block_quantized.h"

namespace tk::cuda {

/// A matmul's right operand, if `kernels/weight_runs.cuh` can decode it: one matrix that is
/// quantized in blocks, or several of one form whose columns lie side by side or alternate.
class QuantizedWeights {
 public:
  static std::optional<QuantizedWeights> of(const GroupContext& context);
  /// Whether two matrices differ only in their columns, so that they may be parts of one.
  static bool are_alike(const BlockQuantized& a, const BlockQuantized& b);

  int bits() const { return bit_width(parts_[0].weights.codes.constant().dtype()); }
  int64_t block() const { return parts_[0].weights.block; }
  /// Adds the constants and the functions that `CodeRun` needs.
  void describe(KernelWriter& kernel) const;

 private:
  using Table = BlockQuantized::Table;

  struct Part {
    BlockQuantized weights;
    Dim column;  ///< Its own, in terms of the product's.
    Dim holds;   ///< 1 if the product's column is one of its own.
  };
  /// Where a column starts in a table, and how far its elements lie apart.
  struct Line {
    Location start;
    int64_t stride;
  };
  using Lines = std::vector<Line>;  ///< For each part.

  explicit QuantizedWeights(const GroupContext& context);

  bool add_parts(Value value, const Index& index, const Dim& holds);
  /// Empty unless they are alike. `step` weights along the depth share an element.
  Lines lines_of(const std::function<Table(const BlockQuantized&)>& table, int64_t step) const;
  void add_table(KernelWriter& kernel, std::string_view name, const Lines& lines) const;

  const GroupContext* context_;
  Coordinates at_;
  Dim depth_;
  std::vector<Part> parts_;
  Lines codes_, scales_, zeros_;
};

}  // namespace tk::cuda
