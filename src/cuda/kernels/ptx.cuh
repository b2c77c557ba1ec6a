#pragma once

// The instructions that C++ has no words for, but for conversions (`scalar_formats.cuh`) and
// Hopper's own. The emulator has a model of each in its own file of this name.

#include "scalar.cuh"

namespace kiln {

/// The block's dynamic shared memory, aligned to 1024 bytes.
template <class T = u8>
__device__ __forceinline__ T* dynamic_shared() {
  extern __shared__ __align__(1024) u8 kiln_dynamic_shared[];
  return reinterpret_cast<T*>(kiln_dynamic_shared);
}

/// The 32-bit address by which instructions name a place in shared memory.
__device__ __forceinline__ u32 shared_address(const void* pointer) {
  return static_cast<u32>(__cvta_generic_to_shared(pointer));
}

// Shuffles of any compute type. Every lane of the warp that has not exited takes part.

template <class T>
__device__ __forceinline__ T shuffle(T value, int lane) {
  return static_cast<T>(__shfl_sync(~0u, +value, lane));
}
template <class T>
__device__ __forceinline__ T shuffle_xor(T value, int mask) {
  return static_cast<T>(__shfl_xor_sync(~0u, +value, mask));
}
/// The value of the lane `delta` below, or the lane's own if there is none.
template <class T>
__device__ __forceinline__ T shuffle_up(T value, int delta) {
  return static_cast<T>(__shfl_up_sync(~0u, +value, delta));
}
template <class T>
__device__ __forceinline__ T shuffle_down(T value, int delta) {
  return static_cast<T>(__shfl_down_sync(~0u, +value, delta));
}

/// Waits until the previous kernel in the stream has ended and its writes are visible.
__device__ __forceinline__ void wait_for_prior_grid() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Later loads see all that has reached the L2 cache.
__device__ __forceinline__ void acquire_memory() {
  asm volatile("fence.acq_rel.gpu;" ::: "memory");
}

/// Lets the next kernel start, once every block has said so or exited.
__device__ __forceinline__ void launch_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ __forceinline__ void prefetch_l2(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(global)));
}

/// One request for many bytes, where `prefetch_l2` takes one for each lane. The address and the
/// size are multiples of 16. Below sm_90 it does nothing.
__device__ __forceinline__ void prefetch_range(const void* global, u32 size) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(__cvta_generic_to_global(global)),
               "r"(size));
#endif
}

/// Loads 16 aligned bytes if they are `valid`, which the L2 cache then drops first. So a stream of
/// weights does not push out the activations and the kernels' own code.
template <class Word>
__device__ __forceinline__ void load_streaming(Word* words, const void* global, bool valid) {
  u32 to[4];
  memcpy(to, words, sizeof to);
#if __CUDA_ARCH__ >= 800
#define KILN_STREAMING "L1::no_allocate.L2::cache_hint.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4], %6"
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
#else
#define KILN_STREAMING "cs.v4.u32 {%0, %1, %2, %3}, [%4]"
  const u64 policy = 0;
#endif
  asm volatile("{\n.reg .pred valid;\nsetp.ne.b32 valid, %5, 0;\n@valid ld.global." KILN_STREAMING
               ";\n}"
               : "+r"(to[0]), "+r"(to[1]), "+r"(to[2]), "+r"(to[3])
               : "l"(__cvta_generic_to_global(global)), "r"(u32(valid)), "l"(policy));
#undef KILN_STREAMING
  memcpy(words, to, sizeof to);
}

/// Starts copying 16 aligned bytes, or zeros if not `valid`, in which case `global` is not read.
/// Below sm_80 the copy is done at once.
__device__ __forceinline__ void cp_async_16(void* shared, const void* global, bool valid = true) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
               "l"(__cvta_generic_to_global(global)), "r"(valid ? 16 : 0)
               : "memory");
#else
  using Chunk = detail::Packet<u32, 4>;
  *static_cast<Chunk*>(shared) = valid ? *static_cast<const Chunk*>(global) : Chunk{};
#endif
}

/// Closes the group of the copies that this thread has started since the last one.
__device__ __forceinline__ void cp_async_commit() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits for all but the latest `Pending` of this thread's groups. Other threads see the data only
/// after a barrier.
template <int Pending>
__device__ __forceinline__ void cp_async_wait() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

/// Loads four 8 x 8 matrices of 16-bit elements. Lane l gives the address of row l % 8 of matrix
/// l / 8, and receives of each matrix the elements 2 (l % 4) and the next, in row l / 4.
__device__ __forceinline__ void ldmatrix_x4(u32 (&to)[4], const void* shared_row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(shared_row))
               : "memory");
}

/// The same with each matrix transposed.
__device__ __forceinline__ void ldmatrix_x4_trans(u32 (&to)[4], const void* shared_row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(shared_row))
               : "memory");
}

constexpr bool kPacksBytes = __CUDA_ARCH__ >= 890;

/// Four floats rounded to i8, u8, f8e4m3fn or f8e5m2 with saturation, `a` in the lowest byte. Needs
/// `kPacksBytes`.
template <class T>
__device__ __forceinline__ u32 pack_bytes(f32 a, f32 b, f32 c, f32 d) {
  u32 word;
#define KILN_PACK(text) asm("{\n" text "\n}" : "=r"(word) : "f"(a), "f"(b), "f"(c), "f"(d))
#define KILN_PACK_FLOATS(type) \
  KILN_PACK(                   \
      ".reg .b16 low, high;\n" \
      "cvt.rn.satfinite." type \
      ".f32 low, %2, %1;\n"    \
      "cvt.rn.satfinite." type \
      ".f32 high, %4, %3;\n"   \
      "mov.b32 %0, {low, high};")
#define KILN_PACK_INTEGERS(type)                         \
  KILN_PACK(                                             \
      ".reg .s32 a, b, c, d;\n.reg .b32 high;\n"         \
      "cvt.rni.s32.f32 a, %1;\ncvt.rni.s32.f32 b, %2;\n" \
      "cvt.rni.s32.f32 c, %3;\ncvt.rni.s32.f32 d, %4;\n" \
      "cvt.pack.sat." type                               \
      ".s32.b32 high, d, c, 0;\n"                        \
      "cvt.pack.sat." type ".s32.b32 %0, b, a, high;")
  if constexpr (is_same<T, f8e4m3fn>) KILN_PACK_FLOATS("e4m3x2");
  if constexpr (is_same<T, f8e5m2>) KILN_PACK_FLOATS("e5m2x2");
  if constexpr (is_same<T, i8>) KILN_PACK_INTEGERS("s8");
  if constexpr (is_same<T, u8>) KILN_PACK_INTEGERS("u8");
#undef KILN_PACK_INTEGERS
#undef KILN_PACK_FLOATS
#undef KILN_PACK
  return word;
}

/// Rounds to the 10 fraction bits of TF32. Without this `mma<f32>` truncates. Needs sm_80.
__device__ __forceinline__ u32 to_tf32(f32 x) {
  u32 bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return bits;
}

/// c[16 x 8] += a[16 x K] b[K x 8] across a warp: m16n8k16 for f16 and bf16, and m16n8k8 in TF32
/// for f32. Below sm_80 it takes only f16, in two halves. With g = lane / 4 and t = lane % 4, and K
/// counted in 32-bit words:
///   a = {(g, t), (g + 8, t), (g, t + 4), (g + 8, t + 4)}   b0 = (t, g)   b1 = (t + 4, g)
///   c = {(g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1)}
template <class T>
__device__ __forceinline__ void mma(f32 (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#define KILN_MMA(shape, type)                                          \
  asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "   \
               "{%0, %1, %2, %3};"                                     \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])        \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (is_same<T, f16>) {
#if __CUDA_ARCH__ >= 800
    KILN_MMA("m16n8k16", "f16");
#else
    for (int half = 0; half < 2; ++half) {
      asm volatile(
          "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
          "{%0, %1, %2, %3};"
          : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
          : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half == 0 ? b0 : b1));
    }
#endif
  } else if constexpr (is_same<T, bf16>) {
    KILN_MMA("m16n8k16", "bf16");
  } else {
    static_assert(is_same<T, f32>);
    KILN_MMA("m16n8k8", "tf32");
  }
#undef KILN_MMA
}

/// The same, as m16n8k32, for operands of 8 bits: integers into i32, and from sm_89 floats into
/// f32.
template <class A, class B, class Sum>
__device__ __forceinline__ void mma_bytes(Sum (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#if __CUDA_ARCH__ < 800
#define KILN_MMA(TypeA, TypeB, types, held)                                                 \
  if constexpr (is_same<A, TypeA> && is_same<B, TypeB>)                                     \
    for (int i = 0; i < 4; ++i)                                                             \
  asm volatile("mma.sync.aligned.m8n8k16.row.col." types " {%0, %1}, {%2}, {%3}, {%0, %1};" \
               : held(c[i % 2 * 2]), held(c[i % 2 * 2 + 1])                                 \
               : "r"(a[i]), "r"(i < 2 ? b0 : b1))
#else
#define KILN_MMA(TypeA, TypeB, types, held)                                       \
  if constexpr (is_same<A, TypeA> && is_same<B, TypeB>)                           \
  asm volatile("mma.sync.aligned.m16n8k32.row.col." types                         \
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : held(c[0]), held(c[1]), held(c[2]), held(c[3])                   \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
#endif
  KILN_MMA(i8, i8, "s32.s8.s8.s32", "+r");
  KILN_MMA(i8, u8, "s32.s8.u8.s32", "+r");
  KILN_MMA(u8, i8, "s32.u8.s8.s32", "+r");
  KILN_MMA(u8, u8, "s32.u8.u8.s32", "+r");
  KILN_MMA(f8e4m3fn, f8e4m3fn, "f32.e4m3.e4m3.f32", "+f");
  KILN_MMA(f8e4m3fn, f8e5m2, "f32.e4m3.e5m2.f32", "+f");
  KILN_MMA(f8e5m2, f8e4m3fn, "f32.e5m2.e4m3.f32", "+f");
  KILN_MMA(f8e5m2, f8e5m2, "f32.e5m2.e5m2.f32", "+f");
#undef KILN_MMA
}

}  // namespace kiln
