#pragma once

// What NVRTC gives a kernel without an include, for the host's compiler.

#include "machine.cuh"

#define KILN_EMULATOR 1
#define KILN_EXPORT extern "C" __attribute__((visibility("default")))
#define KILN_UNCHECKED __attribute__((no_sanitize_thread))

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_assume(condition) ((condition) ? void() : __trap())
// Blocks run one at a time, so one copy serves. The alignment leaves a gap after every array, in
// which an overrun is caught.
#define __shared__ static __attribute__((aligned(65536)))

using size_t = unsigned long;

KILN_EXPORT const kiln_emulator::Machine* kiln_machine;
const kiln_emulator::Machine* kiln_machine;

namespace kiln_emulator {

KILN_UNCHECKED inline Dim3 coordinate(Dim3 Position::* which) {
  return kiln_machine->position->*which;
}
KILN_UNCHECKED inline Votes sync_threads(bool vote) { return kiln_machine->sync_threads(vote); }

template <class T>
KILN_UNCHECKED T exchange(WarpOp op, unsigned mask, T value, int selector = 0, int width = 32) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8, "a GPU shuffles only 32 or 64 bits");
  WarpCall call = {op, mask, 0, selector, width};
  __builtin_memcpy(&call.value, &value, sizeof value);
  kiln_machine->warp_call(&call);
  __builtin_memcpy(&value, &call.value, sizeof value);
  return value;
}

template <class T>
KILN_UNCHECKED T& atomically(T* address) {
  kiln_machine->check(address, sizeof(T), sizeof(T), Access::atomic);
  return *address;
}

template <class Parameter>
KILN_UNCHECKED void call(void (*kernel)(Parameter), const void* parameter) {
  alignas(Parameter) char copy[sizeof(Parameter)];
  __builtin_memcpy(copy, parameter, sizeof copy);
  kernel(*reinterpret_cast<Parameter*>(copy));
}

template <class Parameter>
constexpr size_t parameter_size(void (*)(Parameter)) {
  return sizeof(Parameter);
}

}  // namespace kiln_emulator

// The kernel is compiled with ThreadSanitizer's instrumentation but without its library, which
// makes every access to memory call one of these. It comes as a range if it is over 16 bytes or its
// type is less aligned than its size; one of 32 or 64 bytes is taken for a run of 16-byte vectors.
#define KILN_HOOK(access, size)                                              \
  extern "C" KILN_UNCHECKED void __tsan_##access##size(void* address) {      \
    kiln_machine->check(address, size, size, kiln_emulator::Access::access); \
  }
#define KILN_HOOKS(access)                                                             \
  KILN_HOOK(access, 1)                                                                 \
  KILN_HOOK(access, 2)                                                                 \
  KILN_HOOK(access, 4)                                                                 \
  KILN_HOOK(access, 8)                                                                 \
  KILN_HOOK(access, 16)                                                                \
  extern "C" KILN_UNCHECKED void __tsan_##access##_range(void* address, size_t size) { \
    kiln_machine->check(address, size, size == 32 || size == 64 ? 16 : 1,              \
                        kiln_emulator::Access::access);                                \
  }
KILN_HOOKS(read)
KILN_HOOKS(write)
extern "C" KILN_UNCHECKED void __tsan_init() {}

#define threadIdx (::kiln_emulator::coordinate(&::kiln_emulator::Position::thread))
#define blockIdx (::kiln_emulator::coordinate(&::kiln_emulator::Position::block))
#define blockDim (::kiln_emulator::coordinate(&::kiln_emulator::Position::block_size))
#define gridDim (::kiln_emulator::coordinate(&::kiln_emulator::Position::grid_size))
constexpr int warpSize = 32;

KILN_UNCHECKED inline void __trap() { kiln_machine->trap(); }
inline void __threadfence() {}
inline void __threadfence_block() {}

inline void __syncthreads() { kiln_emulator::sync_threads(false); }
inline int __syncthreads_count(int vote) { return kiln_emulator::sync_threads(vote).yes; }
inline int __syncthreads_or(int vote) { return kiln_emulator::sync_threads(vote).yes != 0; }
inline int __syncthreads_and(int vote) { return kiln_emulator::sync_threads(vote).no == 0; }

inline void __syncwarp(unsigned mask = ~0u) {
  kiln_emulator::exchange(kiln_emulator::WarpOp::sync, mask, 0);
}
inline unsigned __ballot_sync(unsigned mask, int vote) {
  return kiln_emulator::exchange(kiln_emulator::WarpOp::ballot, mask, vote);
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

#define KILN_SHUFFLE(name, op)                                                                \
  template <class T>                                                                          \
  auto name(unsigned mask, T value, int selector, int width = 32) {                           \
    return kiln_emulator::exchange(kiln_emulator::WarpOp::op, mask, +value, selector, width); \
  }
KILN_SHUFFLE(__shfl_sync, shuffle)
KILN_SHUFFLE(__shfl_xor_sync, shuffle_xor)
KILN_SHUFFLE(__shfl_up_sync, shuffle_up)
KILN_SHUFFLE(__shfl_down_sync, shuffle_down)

#define KILN_ATOMIC(name, result)                            \
  template <class T>                                         \
  KILN_UNCHECKED T name(T* address, decltype(T()) operand) { \
    const T old = kiln_emulator::atomically(address);        \
    *address = result;                                       \
    return old;                                              \
  }
KILN_ATOMIC(atomicAdd, old + operand)
KILN_ATOMIC(atomicSub, old - operand)
KILN_ATOMIC(atomicExch, operand)
KILN_ATOMIC(atomicMin, operand < old ? operand : old)
KILN_ATOMIC(atomicMax, operand > old ? operand : old)
KILN_ATOMIC(atomicInc, old >= operand ? 0 : old + 1)
KILN_ATOMIC(atomicAnd, (old & operand))
KILN_ATOMIC(atomicOr, old | operand)
KILN_ATOMIC(atomicXor, old ^ operand)
template <class T>
KILN_UNCHECKED T atomicCAS(T* address, decltype(T()) expected, decltype(T()) desired) {
  const T old = kiln_emulator::atomically(address);
  if (old == expected) *address = desired;
  return old;
}

template <class T>
T __ldg(const T* address) {
  return *address;
}
template <class T>
T __ldcg(const T* address) {
  return *address;
}
template <class T>
void __stcg(T* address, decltype(T()) value) {
  *address = value;
}

#define KILN_VECTORS(name, T)                                \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };         \
  struct alignas(16) name##4 { T x, y, z, w; };              \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
KILN_VECTORS(float, float)
KILN_VECTORS(int, int)
KILN_VECTORS(uint, unsigned)

inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }

inline int __popc(unsigned x) {
  int count = 0;
  for (; x != 0; x &= x - 1) ++count;
  return count;
}
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x == 0 ? 32 : __builtin_clz(x); }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const unsigned long long bytes = static_cast<unsigned long long>(high) << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> (selector >> 4 * i & 7) * 8 & 0xff) << 8 * i;
  return result;
}
inline int __clzll(long long x) { return x == 0 ? 64 : __builtin_clzll(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return 1ull * a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned __int128>(a) * b >> 64;
}

#define KILN_UNARY(name)         \
  float name##f(float) noexcept; \
  double name(double) noexcept;
#define KILN_BINARY(name)               \
  float name##f(float, float) noexcept; \
  double name(double, double) noexcept;
// clang-format off
extern "C" {
KILN_UNARY(fabs) KILN_UNARY(floor) KILN_UNARY(ceil) KILN_UNARY(rint) KILN_UNARY(trunc)
KILN_UNARY(exp) KILN_UNARY(exp2) KILN_UNARY(log) KILN_UNARY(log2) KILN_UNARY(log1p)
KILN_UNARY(sqrt) KILN_UNARY(erf) KILN_UNARY(erfc) KILN_UNARY(sin) KILN_UNARY(cos) KILN_UNARY(tan)
KILN_UNARY(asin) KILN_UNARY(acos) KILN_UNARY(atan) KILN_UNARY(sinh) KILN_UNARY(cosh)
KILN_UNARY(tanh) KILN_UNARY(asinh) KILN_UNARY(acosh) KILN_UNARY(atanh)
KILN_BINARY(fmin) KILN_BINARY(fmax) KILN_BINARY(fmod) KILN_BINARY(pow) KILN_BINARY(copysign)
float fmaf(float, float, float) noexcept;
double fma(double, double, double) noexcept;
int printf(const char*, ...);
void* memcpy(void*, const void*, size_t) noexcept;
}
// clang-format on

inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float __expf(float x) { return expf(x); }
inline float __logf(float x) { return logf(x); }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fdividef(float a, float b) { return a / b; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }

// As in CUDA, a NaN loses to a number.
template <class A, class B>
auto min(A a, B b) {
  return a < b || b != b ? +a : +b;
}
template <class A, class B>
auto max(A a, B b) {
  return a > b || b != b ? +a : +b;
}
