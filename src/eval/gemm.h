#pragma once

#include <cstdint>

namespace tk::host {

/// A row-major matrix whose rows are `stride` elements apart.
template <class T>
struct Matrix {
  T* data;
  int64_t stride;

  T* row(int64_t index) const { return data + index * stride; }
  Matrix at(int64_t row, int64_t column) const { return {data + row * stride + column, stride}; }
};

/// c[m, n] = a[m, k] b[k, n], added to what c holds if `accumulate`.
template <class T>
struct Gemm {
  int64_t m;
  int64_t n;
  int64_t k;
  Matrix<const T> a;
  Matrix<const T> b;
  Matrix<T> c;
  bool accumulate = false;
};

/// Tiled for this processor's registers. Blocking for its caches is left to the caller.
void gemm(const Gemm<float>& problem);
void gemm(const Gemm<double>& problem);
void gemm(const Gemm<uint32_t>& problem);
void gemm(const Gemm<uint64_t>& problem);

}  // namespace tk::host
