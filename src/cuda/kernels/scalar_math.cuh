#pragma once

// The elementwise primitives on compute types, with the meaning that `ir/op.h` gives them.

#include "scalar_formats.cuh"

namespace kiln {
namespace detail {

/// The type to compute in so that integers wrap around, which signed ones need not in C++.
template <class T>
using Wrapping = Conditional<is_float<T>, T, Conditional<sizeof(T) == 8, u64, u32>>;

}  // namespace detail

namespace op {

// Templates, so that a kernel pays only for those that it uses.
#define KILN_FROM_MATH_LIBRARY(name)       \
  template <class T>                       \
  __device__ __forceinline__ T name(T x) { \
    static_assert(is_float<T>);            \
    if constexpr (is_same<T, f32>) {       \
      return ::name##f(x);                 \
    } else {                               \
      return ::name(x);                    \
    }                                      \
  }
KILN_FROM_MATH_LIBRARY(floor)
KILN_FROM_MATH_LIBRARY(ceil)
KILN_FROM_MATH_LIBRARY(rint)
KILN_FROM_MATH_LIBRARY(exp)
KILN_FROM_MATH_LIBRARY(log)
KILN_FROM_MATH_LIBRARY(log1p)
KILN_FROM_MATH_LIBRARY(sqrt)
KILN_FROM_MATH_LIBRARY(erf)
KILN_FROM_MATH_LIBRARY(tanh)
KILN_FROM_MATH_LIBRARY(sin)
KILN_FROM_MATH_LIBRARY(cos)
KILN_FROM_MATH_LIBRARY(tan)
KILN_FROM_MATH_LIBRARY(asin)
KILN_FROM_MATH_LIBRARY(acos)
KILN_FROM_MATH_LIBRARY(atan)
KILN_FROM_MATH_LIBRARY(sinh)
KILN_FROM_MATH_LIBRARY(cosh)
KILN_FROM_MATH_LIBRARY(asinh)
KILN_FROM_MATH_LIBRARY(acosh)
KILN_FROM_MATH_LIBRARY(atanh)
#undef KILN_FROM_MATH_LIBRARY

template <class T>
__device__ __forceinline__ T round(T x) {
  return op::rint(x);
}

template <class T>
__device__ __forceinline__ T sigmoid(T x) {
  return 1 / (1 + op::exp(-x));
}

template <class T>
__device__ __forceinline__ T gelu(T x) {
  return T(0.5) * x * (1 + op::erf(x * T(0.70710678118654752440)));
}

template <class T>
__device__ __forceinline__ T gelu_tanh(T x) {
  return T(0.5) * x * (1 + op::tanh(T(0.79788456080286535588) * (x + T(0.044715) * x * x * x)));
}

template <class T>
__device__ __forceinline__ T neg(T x) {
  return static_cast<T>(-static_cast<detail::Wrapping<T>>(x));
}

template <class T>
__device__ __forceinline__ T abs(T x) {
  if constexpr (is_same<T, f32>) {
    return ::fabsf(x);
  } else if constexpr (is_same<T, f64>) {
    return ::fabs(x);
  } else {
    return x < 0 ? op::neg(x) : x;
  }
}

template <class T>
__device__ __forceinline__ T sign(T x) {
  return x != x ? x : static_cast<T>((x > 0) - (x < 0));
}

template <class T>
__device__ __forceinline__ bool is_nan(T x) {
  return x != x;
}

template <class T>
__device__ __forceinline__ T bit_not(T x) {
  if constexpr (is_same<T, bool>) {
    return !x;
  } else {
    return static_cast<T>(~x);
  }
}

#define KILN_WRAPPING(name, symbol)                \
  template <class T>                               \
  __device__ __forceinline__ T name(T a, T b) {    \
    using Wide = detail::Wrapping<T>;              \
    return static_cast<T>(Wide(a) symbol Wide(b)); \
  }
KILN_WRAPPING(add, +)
KILN_WRAPPING(sub, -)
KILN_WRAPPING(mul, *)
KILN_WRAPPING(bit_and, &)
KILN_WRAPPING(bit_or, |)
KILN_WRAPPING(bit_xor, ^)
#undef KILN_WRAPPING

template <class T>
__device__ __forceinline__ T div(T a, T b) {
  if constexpr (!is_float<T>) {
    if (b == 0) return 0;
    if (is_signed<T> && b == static_cast<T>(-1)) return op::neg(a);  // The lowest value overflows.
  }
  return static_cast<T>(a / b);
}

template <class T>
__device__ __forceinline__ T rem(T a, T b) {
  if constexpr (is_same<T, f32>) {
    return ::fmodf(a, b);
  } else if constexpr (is_same<T, f64>) {
    return ::fmod(a, b);
  } else {
    return b == 0 || (is_signed<T> && b == static_cast<T>(-1)) ? 0 : static_cast<T>(a % b);
  }
}

template <class T>
__device__ __forceinline__ T pow(T base, T exponent) {
  if constexpr (is_same<T, f32>) {
    return ::powf(base, exponent);
  } else if constexpr (is_same<T, f64>) {
    return ::pow(base, exponent);
  } else {
    if (exponent < 0) return op::abs(base) != 1 ? 0 : exponent & 1 ? base : 1;
    T power = 1;
    for (; exponent != 0; exponent >>= 1, base = op::mul(base, base)) {
      if (exponent & 1) power = op::mul(power, base);
    }
    return power;
  }
}

// From sm_90 on, ptxas (13.0 among others) joins two integer minima or maxima into one instruction,
// and then forgets to negate an operand: max(max(-a, b), c) gives max(a, b, c). So these compare
// the complements, and the templates' own index arithmetic never passes a negation to a minimum.

template <class T>
__device__ __forceinline__ T min(T a, T b) {
  if constexpr (is_same<T, f32>) {
    return ptx::min_nan(a, b);
  } else if constexpr (sizeof(T) <= 4) {
    const auto x = ptx::inverted(+a), y = ptx::inverted(+b);
    return static_cast<T>(ptx::inverted(x > y ? x : y));
  } else {
    return a < b || a != a ? a : b;
  }
}

template <class T>
__device__ __forceinline__ T max(T a, T b) {
  if constexpr (is_same<T, f32>) {
    return ptx::max_nan(a, b);
  } else if constexpr (sizeof(T) <= 4) {
    const auto x = ptx::inverted(+a), y = ptx::inverted(+b);
    return static_cast<T>(ptx::inverted(x < y ? x : y));
  } else {
    return a > b || a != a ? a : b;
  }
}

template <class T>
__device__ __forceinline__ bool equal(T a, T b) {
  return a == b;
}

template <class T>
__device__ __forceinline__ bool less(T a, T b) {
  return a < b;
}

template <class T>
__device__ __forceinline__ bool less_equal(T a, T b) {
  return a <= b;
}

template <class T>
__device__ __forceinline__ T shift_left(T x, T count) {
  if (static_cast<u64>(count) >= bit_width<T>) return 0;
  return static_cast<T>(static_cast<detail::Wrapping<T>>(x) << count);
}

template <class T>
__device__ __forceinline__ T shift_right(T x, T count) {
  if (static_cast<u64>(count) >= bit_width<T>) return static_cast<T>(x < 0 ? -1 : 0);
  return static_cast<T>(x >> count);
}

template <class T>
__device__ __forceinline__ T select(bool condition, T a, T b) {
  return condition ? a : b;
}

}  // namespace op

/// For results that are rounded to 16 bits anyway: within about one float16 rounding of `op`'s,
/// with float32 subnormals taken as zero.
namespace fast {

constexpr f32 kLog2E = 1.4426950408889634f;

__device__ __forceinline__ f32 exp2(f32 x) { return ptx::ex2_approx(x); }
__device__ __forceinline__ f32 exp(f32 x) { return ptx::ex2_approx(x * kLog2E); }
__device__ __forceinline__ f32 tanh(f32 x) { return ptx::tanh_approx(x); }
__device__ __forceinline__ f32 div(f32 a, f32 b) { return a * ptx::rcp_approx(b); }

/// Not by tanh, which would be one instruction less but loses the small results.
__device__ __forceinline__ f32 sigmoid(f32 x) {
  return ptx::rcp_approx(1 + ptx::ex2_approx(x * -kLog2E));
}

/// x sigmoid(x), which as a function of its own may lose them, as GELU does.
__device__ __forceinline__ f32 silu(f32 x) {
  const f32 half = 0.5f * x;
  return ::fmaf(half, ptx::tanh_approx(half), half);
}

// atanh(erf(x)) is close to an odd polynomial. The two below are minimax fits, for erf's relative
// and GELU's absolute error. Their last coefficient is negative, so the square is capped where tanh
// has long reached 1.

__device__ __forceinline__ f32 erf(f32 x) {
  const f32 square = ::fminf(x * x, 25);
  return ptx::tanh_approx(x * (1.1283139f + square * (0.10364077f - square * 0.0016151384f)));
}

__device__ __forceinline__ f32 gelu(f32 x) {
  const f32 square = ::fminf(x * x, 50);
  const f32 half = 0.5f * x;
  const f32 slope = 0.79750788f + square * (0.037005647f - square * 0.00035151687f);
  return ::fmaf(half, ptx::tanh_approx(x * slope), half);
}

__device__ __forceinline__ f32 gelu_tanh(f32 x) {
  const f32 half = 0.5f * x;
  return ::fmaf(half, ptx::tanh_approx(x * (0.79788456f + 0.035677408f * (x * x))), half);
}

}  // namespace fast
}  // namespace kiln
