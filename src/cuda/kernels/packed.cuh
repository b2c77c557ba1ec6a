#pragma once

// Neighbouring elements in registers as they lie in memory, and the ways in and out of that form.

#include "ptx.cuh"

#define KILN_INLINE __device__ __forceinline__
#define KILN_UNROLL _Pragma("unroll")
#define KILN_LANES(width) KILN_UNROLL for (int lane = 0; lane < (width); ++lane)

namespace kiln {

/// Narrow elements share registers, where there are enough to fill one.
template <class T, int N>
struct Packed {
  static constexpr int kWords = bit_width<T> < 32 ? N * bit_width<T> / 32 : 0;
  Conditional<(kWords > 0), detail::Packet<u32, (kWords > 0 ? kWords : 1)>,
              detail::Packet<detail::InMemory<T>, N>>
      bits;
};

/// Zeros if not `valid`. Only the load itself is conditional, so it is predicated rather than
/// branched around, and several can be in flight.
template <int N, class T, class Position>
KILN_INLINE Packed<T, N> load_packed(const T* base, Position position, bool valid = true) {
  Packed<T, N> packed = {};
  if (valid)
    packed = *reinterpret_cast<const Packed<T, N>*>(
        base + position / (bit_width<T> < 8 ? 8 / bit_width<T> : 1));
  return packed;
}

/// The same for 16 or 32 bytes that will not be read again before the caches have forgotten them.
template <int N, class T>
KILN_INLINE Packed<T, N> load_once(const T* address, bool valid) {
  Packed<T, N> packed = {};
  KILN_LANES(int(sizeof packed / 16))
    load_streaming(packed.bits.v + 4 * lane, reinterpret_cast<const u8*>(address) + 16 * lane,
                   valid);
  return packed;
}

/// For a half type or float32.
template <class T, int N>
KILN_INLINE Packed<T, N> packed(const Vec<f32, N>& x) {
  Packed<T, N> result;
  if constexpr (is_half<T>) {
    KILN_LANES(N / 2) result.bits.v[lane] = pack<T>(x[2 * lane], x[2 * lane + 1]);
  } else {
    KILN_LANES(N) result.bits.v[lane] = x[lane];
  }
  return result;
}

template <class T, int N>
KILN_INLINE void store_packed(T* address, const Packed<T, N>& packed) {
  *reinterpret_cast<Packed<T, N>*>(address) = packed;
}

/// The last `Count` elements before a multiple of 16 bytes.
template <int Count, class T>
KILN_INLINE void store_zeros(T* address) {
  constexpr int kWidth = Count & -Count;
  KILN_LANES(Count / kWidth) store_packed(address + lane * kWidth, Packed<T, kWidth>{});
}

template <class T, class Position>
KILN_INLINE Compute<T> load_one(const T* base, Position position, bool valid = true) {
  if constexpr (bit_width<T> < 8) {
    return valid ? load<1>(base, position)[0] : Compute<T>();
  } else {
    detail::InMemory<T> element = {};
    if (valid) element = reinterpret_cast<const detail::InMemory<T>*>(base)[position];
    return widen(element);
  }
}

template <class T, int N>
KILN_INLINE Vec<Compute<T>, N> unpacked(const Packed<T, N>& packed) {
  Vec<Compute<T>, N> values;
  if constexpr (Packed<T, N>::kWords == 0) {
    KILN_LANES(N) values[lane] = widen(packed.bits.v[lane]);
  } else if constexpr (is_half<T>) {
    KILN_LANES(N / 2) unpack<T>(packed.bits.v[lane], values[2 * lane], values[2 * lane + 1]);
  } else {
    constexpr int kWidth = bit_width<T>;
    KILN_LANES(N) {
      const u32 bits =
          packed.bits.v[lane * kWidth / 32] >> lane * kWidth % 32 & ((1 << kWidth) - 1);
      if constexpr (is_same<T, Compute<T>>) {
        values[lane] = T(bits);
      } else {
        values[lane] = widen(T{u8(bits)});
      }
    }
  }
  return values;
}

// The next two run for each result of a quantized layer, where converting one element at a time
// would take longer than the products do.

/// For integers cast(round(x)), and for float8 the saturating cast.
template <class T, int N>
KILN_INLINE Packed<T, N> quantized(const Vec<f32, N>& x) {
  Packed<T, N> packed = {};
  if constexpr (kPacksBytes) {
    KILN_LANES(N / 4)
      packed.bits.v[lane] =
          pack_bytes<T>(x[4 * lane], x[4 * lane + 1], x[4 * lane + 2], x[4 * lane + 3]);
  } else {
    KILN_LANES(N) {
      const u32 byte = bitcast<u8, T>(convert<T>(is_float<T> ? x[lane] : op::round(x[lane])));
      packed.bits.v[lane / 4] |= byte << lane % 4 * 8;
    }
  }
  return packed;
}

/// A byte in the last place of 2^23 counts in ones, so a permutation and a sum convert it.
template <class T, int N>
KILN_INLINE Vec<f32, N> dequantized(const Packed<T, N>& packed) {
  Vec<f32, N> x;
  KILN_LANES(N) {
    const u32 biased = packed.bits.v[lane / 4] ^ (is_signed<T> ? 0x80808080 : 0);
    x[lane] = __uint_as_float(__byte_perm(biased, 0x4b000000, 0x7650 + lane % 4)) -
              (8388608.f + (is_signed<T> ? 128 : 0));
  }
  return x;
}

}  // namespace kiln
