#pragma once

// What every kernel starts from: element types and conversions, the elementwise primitives, and
// loads and stores of a few neighbouring elements.

#include "scalar_formats.cuh"
#include "scalar_math.cuh"

namespace kiln {

/// Stays in registers as long as it is indexed by constants.
template <class T, int N>
struct Vec {
  T v[N];
  __device__ __forceinline__ T& operator[](int i) { return v[i]; }
  __device__ __forceinline__ const T& operator[](int i) const { return v[i]; }
};

namespace detail {

/// Aligned so that copying it takes the widest accesses.
template <class T, int N>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Packet {
  T v[N];
};

}  // namespace detail

/// Elements `offset` to `offset + N`, where N is 1, 2, 4 or 8 and their address is aligned to
/// min(16, N * sizeof(T)). Types under 8 bits go one at a time.
///
/// `base` is not `__restrict__`: that would allow the non-coherent path, and the kernel that writes
/// the data may still be running when this one starts.
template <int N, class T, class Index>
__device__ __forceinline__ Vec<Compute<T>, N> load(const T* base, Index offset) {
  Vec<Compute<T>, N> values;
  if constexpr (bit_width<T> < 8) {
    static_assert(N == 1);
    constexpr int width = bit_width<T>, per_byte = 8 / width;
    const u32 byte = base[offset / per_byte].bits;
    values[0] = widen(T{static_cast<u8>(byte >> (offset % per_byte * width) & ((1 << width) - 1))});
  } else if constexpr (is_half<T> && N > 1) {
    const auto pairs = *reinterpret_cast<const detail::Packet<u32, N / 2>*>(base + offset);
#pragma unroll
    for (int i = 0; i < N / 2; ++i) unpack<T>(pairs.v[i], values[2 * i], values[2 * i + 1]);
  } else {
    using Packet = detail::Packet<detail::InMemory<T>, N>;
    const Packet packet = *reinterpret_cast<const Packet*>(base + offset);
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = widen(packet.v[i]);
  }
  return values;
}

/// The converse of `load`. Types under 8 bits change only their own bits of the aligned word that
/// holds them, so the unused bits of a tensor's last byte stay as they were.
template <int N, class T, class Index>
__device__ __forceinline__ void store(T* base, Index offset, const Vec<Compute<T>, N>& values) {
  if constexpr (bit_width<T> < 8) {
    static_assert(N == 1);
    constexpr int width = bit_width<T>, per_byte = 8 / width;
    T* byte = base + offset / per_byte;
    const int skew = static_cast<int>(reinterpret_cast<u64>(byte) % 4);
    const int shift = skew * 8 + static_cast<int>(offset % per_byte) * width;
    u32* word = reinterpret_cast<u32*>(byte - skew);
    atomicAnd(word, ~(((1u << width) - 1) << shift));
    atomicOr(word, static_cast<u32>(narrow<T>(values[0]).bits) << shift);
  } else if constexpr (is_half<T> && N > 1) {
    detail::Packet<u32, N / 2> pairs;
#pragma unroll
    for (int i = 0; i < N / 2; ++i) pairs.v[i] = pack<T>(values[2 * i], values[2 * i + 1]);
    *reinterpret_cast<detail::Packet<u32, N / 2>*>(base + offset) = pairs;
  } else {
    detail::Packet<T, N> packet;
#pragma unroll
    for (int i = 0; i < N; ++i) packet.v[i] = narrow<T>(values[i]);
    *reinterpret_cast<detail::Packet<T, N>*>(base + offset) = packet;
  }
}

}  // namespace kiln
