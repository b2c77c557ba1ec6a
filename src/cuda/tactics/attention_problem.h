#pragma once

#include <array>

#include "cuda/codegen/kernel_writer.h"
#include "ir/ops.h"

namespace tk::cuda {

/// What all kernels for attention are told. A `pair` is a batch entry and a head, and an `operand`
/// is the position of q, k or v.
class AttentionProblem {
 public:
  explicit AttentionProblem(const GroupContext& context)
      : context_(context),
        node_(context.root()),
        q_(context.shape(node_.inputs[0])),
        v_(context.shape(node_.inputs[2])) {}

  Dim pairs() const { return q_[0] * q_[1]; }
  Dim queries() const { return q_[2]; }
  Dim keys() const { return v_[2]; }
  int head_size() const { return static_cast<int>(q_[3].value()); }
  int value_size() const { return static_cast<int>(v_[3].value()); }
  DType dtype() const { return node_.inputs[0].dtype(); }
  bool is_masked() const { return bool{mask_among(node_.inputs)}; }
  Value lengths() const { return lengths_among(node_.inputs); }

 protected:
  static constexpr std::array<const char*, 3> kOperands = {"q", "k", "v"};

  /// The first two axes of an operand, at (pair).
  Index pair_index(size_t operand, Coordinates& at) const;
  /// The first three, at (pair, position).
  Index row_index(size_t operand, Coordinates& at) const;
  void add_mask_reader(KernelWriter& kernel, std::string_view name, const Coordinates& at,
                       const Index& index) const;
  /// A kernel with the sizes, the mask, the lengths and the epilogue.
  KernelWriter describe(int mask_width, int result_width) const;

  const GroupContext& context_;
  const Node& node_;
  Shape q_;
  Shape v_;
};

}  // namespace tk::cuda
