#include "network/onnx/matrices.h"

#include "network/operators.h"

namespace tk {

Value matrix_product(Value a, Value b) {
  expect(a.rank() > 0 && b.rank() > 0, "a scalar is not a matrix");
  Value y = matmul(a.rank() == 1 ? unsqueeze(a, 0) : a, b.rank() == 1 ? unsqueeze(b, 1) : b);
  if (a.rank() == 1) y = squeeze(y, -2);
  return b.rank() == 1 ? squeeze(y, -1) : y;
}

Value transposed(Value x) { return move_axis(x, -1, -2); }

namespace {

Value lower_gemm(const Call& c) {
  const auto scaled = [](Value x, double factor) { return factor == 1 ? x : x * factor; };
  Value a = c.opset() < 29 ? c.of_rank(0, 2) : c.of_rank_from(0, 1);
  if (c.flag("transA") && a.rank() > 1) a = transposed(a);
  const Value b = c.flag("transB") ? transposed(c.of_rank(1, 2)) : c.of_rank(1, 2);
  const Value y = scaled(matrix_product(a, b), c.real("alpha", 1));
  const double beta = c.real("beta", 1);
  if (!c.has(2) || beta == 0) return y;
  return reshape(y + scaled(with_rank(c[2], y.rank()), beta), y.shape());
}

/// The node's input as matrices [B, n, n], in a type that is computed in.
Value square_matrices(const Call& c) {
  const Value x = c.of_rank_from(0, 2);
  const Dim& size = x.dim(-1);
  c.graph().require(equal(x.dim(-2), size), "a matrix of {} by {} is not square",
                    {x.dim(-2), size});
  return reshape(widened(x), {volume_between(x, 0, -2), size, size});
}

/// Partial pivoting in column `k`.
struct Pivoting {
  Value k;
  Value best;    ///< The number of the pivot's row.
  Value row;     ///< That row.
  Value matrix;  ///< With row `k` in that row's place.
};

Pivoting choose_pivot(const Trip& trip) {
  const Value matrix = trip.carried[0];
  const Value k = reshape(trip.index, {1});
  const Value rows = positions(matrix, 1);
  const Value candidates = select(k <= rows, unary(Op::abs, gather(matrix, k, 2)), -1);
  const Value best = arg_reduce(Reduction::max, candidates, 1);
  return {k, best, gather_elements(matrix, expand(best, with_size(matrix.shape(), 1, 1)), 1),
          select(equals(rows, best), gather(matrix, k, 1), matrix)};
}

/// One column of Gaussian elimination.
Values eliminate(const Trip& trip) {
  const auto [k, best, row, matrix] = choose_pivot(trip);
  const Value pivot = gather(row, k, 2);
  const Value factors = select(~equals(pivot, 0), gather(matrix, k, 2) / pivot, 0);
  return {matrix - factors * row, trip.carried[1] * select(equals(best, k), pivot, -pivot)};
}

/// One column of Gauss-Jordan elimination, on matrices [B, n, 2 * n].
Values reduce_column(const Trip& trip) {
  const auto [k, best, row, matrix] = choose_pivot(trip);
  const Value unit_row = row / gather(row, k, 2);
  return {
      select(equals(positions(matrix, 1), k), unit_row, matrix - gather(matrix, k, 2) * unit_row)};
}

Value lower_det(const Call& c) {
  const Value matrices = square_matrices(c);
  const Value ones = full(c.graph(), matrices.dtype(), {matrices.dim(0), 1, 1}, 1);
  const Value determinants = repeat(c.region(), matrices.dim(2), {matrices, ones}, eliminate)[1];
  return cast(reshape(determinants, sizes_between(c[0], 0, -2)), c[0].dtype());
}

}  // namespace

Value lower_inverse(const Call& c) {
  const Value matrices = square_matrices(c);
  const Dim size = matrices.dim(2);
  const Value identity =
      cast(equals(positions(matrices, 1), positions(matrices, 2)), matrices.dtype());
  const Value both = concat({matrices, expand(identity, matrices.shape())}, 2);
  const Value reduced = repeat(c.region(), size, {both}, reduce_column)[0];
  return cast(reshape(slice_axis(reduced, 2, size, size), c[0].shape()), c[0].dtype());
}

OperatorGroup matrix_operators() {
  std::vector<Operator> rows = {
      {"Det", lower_det},
      {"Einsum", [](const Call& c) { return einsum(c.text("equation"), c.tensors()); },
       "Operands are contracted from left to right."},
      {"Gemm", lower_gemm},
      {"MatMul", [](const Call& c) { return matrix_product(c[0], c[1]); }},
  };
  return {"Matrices", "", std::move(rows)};
}

}  // namespace tk
