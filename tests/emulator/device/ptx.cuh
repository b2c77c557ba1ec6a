#pragma once

// Models of the functions in `cuda/kernels/ptx.cuh`.

#include "scalar.cuh"

namespace kiln {

template <class T = u8>
KILN_UNCHECKED T* dynamic_shared() {
  return static_cast<T*>(kiln_machine->dynamic_shared);
}

template <class T>
T shuffle(T value, int lane) {
  return static_cast<T>(__shfl_sync(~0u, value, lane));
}
template <class T>
T shuffle_xor(T value, int mask) {
  return static_cast<T>(__shfl_xor_sync(~0u, value, mask));
}
template <class T>
T shuffle_up(T value, int delta) {
  return static_cast<T>(__shfl_up_sync(~0u, value, delta));
}
template <class T>
T shuffle_down(T value, int delta) {
  return static_cast<T>(__shfl_down_sync(~0u, value, delta));
}

inline void wait_for_prior_grid() {}
inline void acquire_memory() {}
inline void launch_dependents() {}
inline void prefetch_l2(const void*) {}
inline void prefetch_range(const void*, u32) {}

template <class Word>
void load_streaming(Word* words, const void* global, bool valid) {
  if (!valid) return;
  const auto loaded = *static_cast<const detail::Packet<Word, 4>*>(global);
  for (int i = 0; i < 4; ++i) words[i] = loaded.v[i];
}

KILN_UNCHECKED inline void cp_async_commit() { kiln_machine->commit_copies(); }

constexpr bool kPacksBytes = false;
template <class T>
u32 pack_bytes(f32 a, f32 b, f32 c, f32 d);

template <int Pending>
KILN_UNCHECKED void cp_async_wait() {
  kiln_machine->wait_for_copies(Pending);
}

KILN_UNCHECKED inline void cp_async_16(void* shared, const void* global, bool valid = true) {
  kiln_machine->copy_async(shared, global, valid);
#if __CUDA_ARCH__ < 800
  cp_async_commit();
  cp_async_wait<0>();
#endif
}

namespace detail {

KILN_UNCHECKED inline void ldmatrix(kiln_emulator::WarpOp op, u32 (&to)[4], const void* row) {
  kiln_emulator::WarpCall call = {.op = op, .mask = ~0u, .row = row};
  kiln_machine->warp_call(&call);
  __builtin_memcpy(to, call.a, sizeof to);
}

}  // namespace detail

inline void ldmatrix_x4(u32 (&to)[4], const void* shared_row) {
  detail::ldmatrix(kiln_emulator::WarpOp::ldmatrix, to, shared_row);
}
inline void ldmatrix_x4_trans(u32 (&to)[4], const void* shared_row) {
  detail::ldmatrix(kiln_emulator::WarpOp::ldmatrix_trans, to, shared_row);
}

inline u32 to_tf32(f32 x) {
  if (__CUDA_ARCH__ < 800) __trap();
  return x != x ? 0x7fffe000 : (__float_as_uint(x) + 0x1000) & 0xffffe000;
}

template <class T>
KILN_UNCHECKED void mma(f32 (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  static_assert(is_half<T> || is_same<T, f32>);
  if (__CUDA_ARCH__ < 800 && !is_same<T, f16>) __trap();
  using kiln_emulator::WarpOp;
  constexpr WarpOp op = is_same<T, f16>    ? WarpOp::mma_f16
                        : is_same<T, bf16> ? WarpOp::mma_bf16
                                           : WarpOp::mma_tf32;
  kiln_emulator::WarpCall call = {.op = op,
                                  .mask = ~0u,
                                  .a = {a[0], a[1], a[2], a[3]},
                                  .b = {b0, b1},
                                  .c = {c[0], c[1], c[2], c[3]}};
  kiln_machine->warp_call(&call);
  __builtin_memcpy(c, call.c, sizeof c);
}

/// Integers only, as the emulated GPU is older than sm_89.
template <class A, class B>
KILN_UNCHECKED void mma_bytes(i32 (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  kiln_emulator::WarpCall call = {.op = kiln_emulator::WarpOp::mma_bytes,
                                  .mask = ~0u,
                                  .a = {a[0], a[1], a[2], a[3]},
                                  .b = {b0, b1},
                                  .is_signed = {is_signed<A>, is_signed<B>}};
  kiln_machine->warp_call(&call);
  // One instruction's sums are under 2^24, so a float holds them.
  for (int i = 0; i < 4; ++i) c[i] += static_cast<i32>(call.c[i]);
}

}  // namespace kiln
