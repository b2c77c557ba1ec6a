#include "eval/gemm.h"

#include <cstring>

namespace tk::host {
namespace {

template <class T, int Lanes>
struct VectorOf {
  using Type [[gnu::vector_size(sizeof(T) * Lanes)]] = T;
};

/// Keeps Rows by Vectors sums in registers. It is inlined to take its caller's instruction set.
template <int Rows, int Vectors, int Lanes, class T>
[[gnu::always_inline]] inline void tile(const Gemm<T>& problem, int64_t row, int64_t column) {
  using Vector = typename VectorOf<T, Lanes>::Type;
  const Matrix<const T> a = problem.a.at(row, 0);
  const Matrix<const T> b = problem.b.at(0, column);
  const Matrix<T> c = problem.c.at(row, column);

  Vector sums[Rows][Vectors] = {};
  for (int64_t k = 0; k < problem.k; ++k) {
    Vector right[Vectors];
#pragma GCC unroll 8
    for (int64_t j = 0; j < Vectors; ++j)
      std::memcpy(&right[j], b.row(k) + j * Lanes, sizeof(Vector));
#pragma GCC unroll 8
    for (int64_t i = 0; i < Rows; ++i) {
#pragma GCC unroll 8
      for (int64_t j = 0; j < Vectors; ++j) sums[i][j] += a.row(i)[k] * right[j];
    }
  }
#pragma GCC unroll 8
  for (int64_t i = 0; i < Rows; ++i) {
#pragma GCC unroll 8
    for (int64_t j = 0; j < Vectors; ++j) {
      Vector total = {};
      if (problem.accumulate) std::memcpy(&total, c.row(i) + j * Lanes, sizeof total);
      total += sums[i][j];
      std::memcpy(c.row(i) + j * Lanes, &total, sizeof total);
    }
  }
}

/// Takes whole panels of Vectors * Lanes columns from `column` on, and gives where it stopped.
template <int Vectors, int Lanes, class T>
[[gnu::always_inline]] inline int64_t panels(const Gemm<T>& problem, int64_t column) {
  constexpr int kWidth = Vectors * Lanes;
  for (; column + kWidth <= problem.n; column += kWidth) {
    int64_t row = 0;
    // With fewer than eight sums, each addition waits for the one before.
    if constexpr (Vectors == 1) {
      for (; row + 8 <= problem.m; row += 8) tile<8, 1, Lanes>(problem, row, column);
    }
    if constexpr (Vectors == 2) {
      for (; row + 6 <= problem.m && row + 8 != problem.m; row += 6)
        tile<6, 2, Lanes>(problem, row, column);
    }
    for (; row + 4 <= problem.m; row += 4) tile<4, Vectors, Lanes>(problem, row, column);
    for (; row + 2 <= problem.m; row += 2) tile<2, Vectors, Lanes>(problem, row, column);
    for (; row < problem.m; ++row) tile<1, Vectors, Lanes>(problem, row, column);
  }
  return column;
}

template <int VectorBytes, class T>
[[gnu::always_inline]] inline void multiply(const Gemm<T>& problem) {
  constexpr int kLanes = VectorBytes / sizeof(T);
  int64_t column = 0;
  // Only AVX-512 has the registers for sixteen sums.
  if constexpr (VectorBytes == 64) column = panels<4, kLanes>(problem, column);
  column = panels<2, kLanes>(problem, column);
  column = panels<1, kLanes>(problem, column);
  panels<1, 1>(problem, column);
}

#ifdef __x86_64__
template <class T>
[[gnu::target("avx512f,fma")]] void multiply_avx512(Gemm<T> problem) {
  multiply<64>(problem);
}

template <class T>
[[gnu::target("avx2,fma")]] void multiply_avx2(Gemm<T> problem) {
  multiply<32>(problem);
}
#endif

template <class T>
void dispatch(Gemm<T> problem) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return multiply_avx512(problem);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return multiply_avx2(problem);
#endif
  multiply<16>(problem);
}

}  // namespace

void gemm(const Gemm<float>& problem) { dispatch(problem); }
void gemm(const Gemm<double>& problem) { dispatch(problem); }
void gemm(const Gemm<uint32_t>& problem) { dispatch(problem); }
void gemm(const Gemm<uint64_t>& problem) { panels<1, 1>(problem, panels<2, 1>(problem, 0)); }

}  // namespace tk::host
