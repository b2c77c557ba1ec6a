#pragma once

#include "cuda/codegen/kernel_writer.h"

namespace tk::cuda {

/// Whether a matmul operand has no batch.
bool is_one_matrix(Value operand);

/// Whether both operands are 8-bit values cast to float32, in a pair that tensor cores multiply.
bool is_quantized(const Node& contraction);

/// The element of a convolution's or a pool's input that `tap` meets for the result at `index`.
Element under_window(const GroupContext& context, const Index& index, const Index& tap);

/// A matmul or a convolution as result[batch, row, column] = the sum over the depth of
/// a[batch, row, depth] * b[batch, column, depth]. For a convolution the batch is the group, rows
/// are pixels, columns are filters, and the depth runs over the taps and within each the channels.
class Contraction {
 public:
  explicit Contraction(const GroupContext& context);

  enum class Operand : uint8_t { a, b };

  const GroupContext& context() const { return context_; }
  /// The same product, with quantized operands as they are before their casts.
  Contraction in_stored_types() const;

  Value value(Operand operand) const { return operands_[static_cast<size_t>(operand)]; }
  DType dtype() const { return value(Operand::a).dtype(); }

  /// A shallow product gains nothing by TF32, and is often positions times frequencies, which a
  /// sine then needs every digit of.
  bool may_use_tf32() const { return context_.options.tf32 && k.range().high > 16; }
  /// Whether a sum of products of bytes is too shallow to overflow.
  bool sums_fit_32_bits() const { return k.range().high <= 1 << 15; }

  Dim batch, rows, columns, k;
  Dim channels;  ///< The innermost part of the depth.

  /// `line` is a row of a, or a column of b.
  Element element(Operand operand, const Dim& group, const Dim& line, const Dim& position) const;
  Index result(const Dim& group, const Dim& row, const Dim& column) const;

  /// An operand that is a strided view of a buffer.
  struct Strided {
    int buffer;
    Dim offset, batch_stride, line_stride, k_stride;
    Dim stack_size, stack_stride;  ///< `batch_stride` holds within a stack of so many matrices.
  };
  /// With the whole batch as one stack.
  std::optional<Strided> strided(Operand operand) const { return strided(operand, batch); }
  /// With as many stacks as it takes, such as one of heads for each sequence.
  std::optional<Strided> stacked(Operand operand) const;

  /// Adds the sizes, and the type in which the kernel holds the operands.
  void describe(KernelWriter& kernel, DType element) const;
  /// Adds `a` or `b`(batch, line, step), which gives `width` elements along the depth.
  void add_reader(KernelWriter& kernel, Operand operand, int width) const;
  /// Adds the epilogue at (batch, row, vector of columns), which gives the member `returned`.
  void add_epilogue(KernelWriter& kernel, int width, Value returned = {}) const;

 private:
  std::optional<Strided> strided(Operand operand, const Dim& stack_size) const;

  const GroupContext& context_;
  Values operands_;
  bool is_matmul_;
  Shape outer_;   ///< The result's axes that the batch counts (matmul).
  Shape lines_;   ///< Those that the rows count.
  Shape filter_;  ///< The taps (convolution).
};

}  // namespace tk::cuda
