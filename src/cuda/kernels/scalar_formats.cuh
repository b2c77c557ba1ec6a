#pragma once

// The element types, named as `DType` names them, and the conversions between them. A value in a
// register has the type `Compute<T>`, and one in memory the type `T`.

#include "scalar_ptx.cuh"

namespace kiln {

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;
using boolean = bool;

struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

/// A sign, an exponent and a mantissa in one byte or less. Magnitudes are in the order of their
/// codes, up to `Largest`. Where `NaN` is the sign bit alone, it takes the place of -0.
template <int Width, int Mantissa, int Bias, u32 Largest, u32 NaN, bool HasInfinity = false>
struct Minifloat {
  u8 bits;
};
using f8e4m3fn = Minifloat<8, 3, 7, 0x7e, 0x7f>;
using f8e4m3fnuz = Minifloat<8, 3, 8, 0x7f, 0x80>;
using f8e5m2 = Minifloat<8, 2, 15, 0x7b, 0x7e, true>;
using f8e5m2fnuz = Minifloat<8, 2, 16, 0x7f, 0x80>;
using f4e2m1 = Minifloat<4, 1, 1, 0x7, 0x8>;  // It has no NaN, and gives -0 for one.

struct f8e8m0 {
  u8 bits;
};

template <int Width, bool Signed>
struct SubByte {
  u8 bits;
};
using i4 = SubByte<4, true>;
using i2 = SubByte<2, true>;
using u4 = SubByte<4, false>;
using u2 = SubByte<2, false>;

template <class A, class B>
constexpr bool is_same = false;
template <class A>
constexpr bool is_same<A, A> = true;

namespace detail {

template <bool Condition, class A, class B>
struct Choice {
  using Type = A;
};
template <class A, class B>
struct Choice<false, A, B> {
  using Type = B;
};

template <class C, int Width>
struct Described {
  using Compute = C;
  static constexpr int width = Width;
};
template <class T>
struct Traits : Described<T, 8 * sizeof(T)> {};
template <>
struct Traits<f16> : Described<f32, 16> {};
template <>
struct Traits<bf16> : Described<f32, 16> {};
template <>
struct Traits<f8e8m0> : Described<f32, 8> {};
template <int Width, int Mantissa, int Bias, u32 Largest, u32 NaN, bool HasInfinity>
struct Traits<Minifloat<Width, Mantissa, Bias, Largest, NaN, HasInfinity>> : Described<f32, Width> {
};
template <int Width, bool Signed>
struct Traits<SubByte<Width, Signed>> : Described<typename Choice<Signed, i8, u8>::Type, Width> {};

}  // namespace detail

template <bool Condition, class A, class B>
using Conditional = typename detail::Choice<Condition, A, B>::Type;

/// float for the narrow floats, i8 or u8 for the integers under a byte, and otherwise T.
template <class T>
using Compute = typename detail::Traits<T>::Compute;

template <class T>
constexpr int bit_width = detail::Traits<T>::width;
template <class T>
constexpr bool is_half = is_same<T, f16> || is_same<T, bf16>;
template <class T>
constexpr bool is_float = is_same<Compute<T>, f32> || is_same<T, f64>;
template <class T>
constexpr bool is_signed = static_cast<Compute<T>>(-1) < static_cast<Compute<T>>(0);

namespace detail {

/// Any byte but zero is true, which C++ does not promise of a bool in memory.
template <class T>
using InMemory = Conditional<is_same<T, bool>, u8, T>;

constexpr u32 kInfinityBits = 0x7f800000;
constexpr u32 kNaNBits = 0x7fc00000;

template <int Width, int Mantissa, int Bias, u32 Largest, u32 NaN, bool HasInfinity>
__device__ __forceinline__ f32
decode(Minifloat<Width, Mantissa, Bias, Largest, NaN, HasInfinity> x) {
  constexpr u32 sign = 1u << (Width - 1);
  const u32 code = x.bits & (sign - 1);
  if (NaN == 0x80 && x.bits == NaN) return __uint_as_float(kNaNBits);
  // In float32's fields the code is the value with the wrong bias, subnormals included.
  f32 magnitude = __uint_as_float(code << (23 - Mantissa)) * __uint_as_float((254 - Bias) << 23);
  if (code > Largest) {
    magnitude = __uint_as_float(HasInfinity && code == Largest + 1 ? kInfinityBits : kNaNBits);
  }
  return x.bits & sign ? -magnitude : magnitude;
}

template <int Width, int Mantissa, int Bias, u32 Largest, u32 NaN, bool HasInfinity>
__device__ __forceinline__ void encode(
    f32 x, bool saturate, Minifloat<Width, Mantissa, Bias, Largest, NaN, HasInfinity>& to) {
  constexpr int dropped = 23 - Mantissa;
  const u32 bits = __float_as_uint(x) & 0x7fffffff;
  u32 code;
  if (bits < (128u - Bias) << 23) {
    // A subnormal. Adding a number whose last place is the smallest one rounds to a count of them.
    constexpr u32 large = (128u - Bias + dropped) << 23;
    code = __float_as_uint(__uint_as_float(bits) + __uint_as_float(large)) - large;
  } else {
    const u32 rounded = bits + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1);
    code = (rounded >> dropped) - ((127u - Bias) << Mantissa);
  }
  if (code > Largest) code = saturate || Width == 4 ? Largest : HasInfinity ? Largest + 1 : NaN;
  if (bits > kInfinityBits) code = NaN;
  const bool keeps_sign = NaN != 0x80 || code != 0;
  to.bits = static_cast<u8>(code | (keeps_sign ? __float_as_uint(x) >> 31 << (Width - 1) : 0));
}

constexpr u32 kSmallestPowerBits = 0x00400000;  // 2^-127, which is subnormal in float32.

__device__ __forceinline__ f32 decode(f8e8m0 x) {
  const u32 code = x.bits;
  return __uint_as_float(code == 0xff ? kNaNBits : code == 0 ? kSmallestPowerBits : code << 23);
}

__device__ __forceinline__ void encode(f32 x, bool saturate, f8e8m0& to) {
  const u32 bits = __float_as_uint(x) & 0x7fffffff;
  const u32 code = bits <= kSmallestPowerBits ? 0 : (bits + 0x7fffff) >> 23;
  const bool outside = bits < kSmallestPowerBits || code > 0xfe;
  const bool is_nan = bits > kInfinityBits || (outside && !saturate);
  to.bits = static_cast<u8>(is_nan ? 0xff : code > 0xfe ? 0xfe : code);
}

__device__ __forceinline__ f32 decode(f16 x) { return ptx::from_f16(x.bits); }
__device__ __forceinline__ void encode(f32 x, bool, f16& to) { to.bits = ptx::to_f16(x); }

__device__ __forceinline__ f32 decode(bf16 x) { return __uint_as_float(u32{x.bits} << 16); }
__device__ __forceinline__ void encode(f32 x, bool, bf16& to) { to.bits = ptx::to_bf16(x); }

template <int Width, bool Signed>
__device__ __forceinline__ int decode(SubByte<Width, Signed> x) {
  constexpr int sign = Signed ? 1 << (Width - 1) : 0;
  return (x.bits ^ sign) - sign;
}

template <int Width, bool Signed>
__device__ __forceinline__ void encode(int x, bool, SubByte<Width, Signed>& to) {
  to.bits = static_cast<u8>(x & ((1 << Width) - 1));
}

/// To float32, with the last bit set if anything was lost, so that rounding the result to a
/// narrower float is the same as rounding `x` itself.
template <class From>
__device__ __forceinline__ f32 round_to_odd(From x) {
  if constexpr (is_same<From, f64>) {
    const f32 nearest = static_cast<f32>(x);
    if (nearest == x || x != x) return nearest;
    return __uint_as_float((__float_as_uint(nearest) - (::fabs(x) < ::fabsf(nearest))) | 1);
  } else if constexpr (is_float<From> || sizeof(From) < 4) {
    return static_cast<f32>(x);
  } else {
    const u64 magnitude = x < 0 ? 0 - static_cast<u64>(x) : static_cast<u64>(x);
    const u64 last = u64{1} << (64 - __clzll(static_cast<i64>(magnitude >> 24)));
    const u64 lost = magnitude & (last - 1);
    const f32 kept = static_cast<f32>((magnitude - lost) | (lost != 0 ? last : 0));
    return x < 0 ? -kept : kept;
  }
}

template <class To, class From>
__device__ __forceinline__ Compute<To> truncate_and_clamp(From x) {
  using Result = Compute<To>;
  constexpr Result high = static_cast<Result>(~u64{0} >> (64 - bit_width<To> + is_signed<To>));
  constexpr Result low = is_signed<To> ? static_cast<Result>(~high) : 0;
  if (x >= static_cast<From>(high)) return high;
  if (x <= static_cast<From>(low)) return low;
  return x != x ? 0 : static_cast<Result>(x);
}

}  // namespace detail

/// Exact.
template <class T>
__device__ __forceinline__ Compute<T> widen(T x) {
  if constexpr (is_same<T, Compute<T>>) {
    return x;
  } else {
    return static_cast<Compute<T>>(detail::decode(x));
  }
}

/// Rounds to nearest, or wraps. It does not saturate, so that `narrow(widen(x))` is x.
template <class T>
__device__ __forceinline__ T narrow(Compute<T> x) {
  if constexpr (is_same<T, Compute<T>>) {
    return x;
  } else {
    T stored;
    detail::encode(x, false, stored);
    return stored;
  }
}

/// Two float16 or bfloat16 in one register, `low` being the one at the lower address.
template <class T>
__device__ __forceinline__ u32 pack(f32 low, f32 high) {
  static_assert(is_half<T>);
  return is_same<T, f16> ? ptx::to_f16x2(low, high) : ptx::to_bf16x2(low, high);
}

template <class T>
__device__ __forceinline__ void unpack(u32 pair, f32& low, f32& high) {
  static_assert(is_half<T>);
  if constexpr (is_same<T, f16>) {
    ptx::from_f16x2(pair, low, high);
  } else {
    low = __uint_as_float(pair << 16);
    high = __uint_as_float(pair & 0xffff0000);
  }
}

/// The `cast` primitive, from any compute type. The result is a value that `To` can hold.
template <class To, class From>
__device__ __forceinline__ Compute<To> convert(From x, bool saturate = true) {
  if constexpr (is_same<To, bool>) {
    return x != 0;
  } else if constexpr (is_same<To, f32> || is_same<To, f64>) {
    return static_cast<To>(x);
  } else if constexpr (is_float<To>) {
    To stored;
    detail::encode(detail::round_to_odd(x), saturate, stored);
    return widen(stored);
  } else if constexpr (is_float<From>) {
    return detail::truncate_and_clamp<To>(x);
  } else {
    return widen(narrow<To>(static_cast<Compute<To>>(x)));
  }
}

/// The `bitcast` primitive. A narrow float's NaN stays a NaN, but its payload is not kept.
template <class To, class From>
__device__ __forceinline__ Compute<To> bitcast(Compute<From> x) {
  static_assert(bit_width<To> == bit_width<From>);
  union {
    From from;
    detail::InMemory<To> to;
  } both = {narrow<From>(x)};
  return widen(both.to);
}

}  // namespace kiln
