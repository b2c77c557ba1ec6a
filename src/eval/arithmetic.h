#pragma once

// The operations that several kernels share, on the types of `eval/wide.h`.

#include <limits>
#include <type_traits>

#include "base/dtype.h"
#include "ir/op.h"

namespace tk::host {

/// The type in which T's sums and products wrap around, where signed ones would be undefined.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

template <class T>
T add(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
}

template <class T>
T subtract(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b));
}

template <class T>
T multiply(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
}

template <class T>
bool is_nan(T x) {
  return x != x;  // NOLINT(misc-redundant-expression)
}

template <class T>
T minimum(T a, T b) {
  return a < b || is_nan(a) ? a : b;
}

template <class T>
T maximum(T a, T b) {
  return a > b || is_nan(a) ? a : b;
}

template <class T>
T combine(Reduction kind, T total, T x) {
  switch (kind) {
    case Reduction::prod: return multiply(total, x);
    case Reduction::min: return minimum(total, x);
    case Reduction::max: return maximum(total, x);
    default: return add(total, x);
  }
}

/// What a reduction over elements of `type` starts from.
template <class T>
T identity(Reduction kind, DType type) {
  if (kind != Reduction::min && kind != Reduction::max) return kind == Reduction::prod ? 1 : 0;
  if constexpr (std::is_floating_point_v<T>) {
    return (kind == Reduction::min ? 1 : -1) * std::numeric_limits<T>::infinity();
  } else {
    const int sign_bits = is_signed_integer(type) ? 1 : 0;
    const int value_bits = type == DType::boolean ? 1 : bit_width(type) - sign_bits;
    const auto highest = static_cast<T>(~uint64_t{0} >> (64 - value_bits));
    if (kind == Reduction::min) return highest;
    return sign_bits != 0 ? ~highest : 0;
  }
}

/// The result of a reduction, from the total of `count` elements.
template <class T>
T finish(Reduction kind, T total, int64_t count) {
  if (kind != Reduction::mean || (std::is_integral_v<T> && count == 0)) return total;
  return total / static_cast<T>(count);
}

using RealFunction = double (*)(double);
/// The function of a unary primitive on floats.
RealFunction real_function(Op op);

}  // namespace tk::host
