#include "cuda/compile/legalize_matmul.h"

#include "cuda/compile/folded.h"
#include "cuda/tactics/contraction.h"
#include "cuda/tactics/tactics.h"
#include "ir/ops.h"

namespace tk::cuda {
namespace {

int64_t missing_depth(Value x) {
  const int64_t run = 128 / bit_width(x.dtype());
  return (run - x.dim(-1).value() % run) % run;
}

Value with_zeros(Value x, int64_t axis, int64_t count) {
  Dims after(x.rank(), 0);
  after[axis] = count;
  return pad(x, scalar_like(x, 0), Dims(x.rank(), 0), after);
}

/// Whether only its depth keeps a product with weights from the fast kernels, and it is large
/// enough for them to matter.
bool has_ragged_depth(Value x, Value weights, bool tf32) {
  constexpr int64_t kLeastDepth = 32;
  constexpr int64_t kLeastWeights = 4096;
  constexpr int64_t kMostThin = 64;
  Value source = weights;
  while (is_rearrangement(source.op())) source = source.input(0);
  return (is_half(x.dtype()) || (x.dtype() == DType::f32 && tf32)) && source.is(Op::constant) &&
         is_one_matrix(weights) && source.constant()->size() >= kLeastWeights &&
         known_or(x.dim(-1), 0) >= kLeastDepth && missing_depth(x) != 0 &&
         product(Shape(x.shape().begin(), x.shape().end() - 1)).range().high > kMostThin;
}

/// A product of few results and great depth has too few tiles for the GPU, and so becomes a batch
/// of shallow ones and their sum. None if the node stays.
Value matmul_in_parts(const Node& node, const Values& inputs) {
  constexpr int64_t kLeastDepth = 8192;
  constexpr int64_t kPartDepth = 512;
  constexpr int64_t kLongestSide = 128;
  constexpr int64_t kMostMatrices = 16;
  const auto& [dtype, shape] = node.types[0];
  const Dim depth = inputs[0].dim(-1);
  const int64_t rank = std::ssize(shape);
  if (!is_float(dtype) || is_quantized(node) || !depth.is_constant() ||
      depth.value() < kLeastDepth ||
      max(shape[rank - 2], shape[rank - 1]).range().high > kLongestSide ||
      product(Shape(shape.begin(), shape.end() - 2)).range().low > kMostMatrices) {
    return {};
  }
  // The parts' results must not be rounded to half precision.
  const Value a = cast(inputs[0], is_half(dtype) ? DType::f32 : dtype);
  const Value b = cast(inputs[1], a.dtype());
  const int64_t parts = depth.value() / kPartDepth;
  const int64_t whole = parts * kPartDepth;
  const auto cut = [&](Value x, int64_t axis) {
    Shape sizes = x.shape();
    sizes[axis] = kPartDepth;
    sizes.insert(sizes.begin() + axis, parts);
    return reshape(slice_axis(x, axis, 0, whole), sizes);
  };
  const Value products = matmul(move_axis(cut(a, rank - 1), rank - 1, rank - 2), cut(b, rank - 2));
  Value sum = reshape(reduce(Reduction::sum, products, {rank - 2}), shape);
  if (const int64_t rest = depth.value() - whole; rest > 0)
    sum = sum + matmul(slice_axis(a, rank - 1, whole, rest), slice_axis(b, rank - 2, whole, rest));
  return cast(sum, dtype);
}

}  // namespace

Value matmul_of_whole_runs(Value x, Value weights) {
  const int64_t missing = missing_depth(x);
  if (missing == 0) return matmul(x, weights);
  return matmul(with_zeros(x, x.rank() - 1, missing),
                folded(with_zeros(weights, weights.rank() - 2, missing)));
}

Value legalize_matmul(const Node& node, const Values& inputs, bool tf32) {
  if (const Value sum = matmul_in_parts(node, inputs)) return sum;
  return has_ragged_depth(inputs[0], inputs[1], tf32) ? matmul_of_whole_runs(inputs[0], inputs[1])
                                                      : Value();
}

}  // namespace tk::cuda
