#pragma once

// Models of the functions in `cuda/kernels/scalar_ptx.cuh`.

namespace kiln::ptx {

template <class Word>
Word inverted(Word x) {
  return ~x;
}

KILN_UNCHECKED inline float from_f16(unsigned short bits) { return kiln_machine->from_f16(bits); }
KILN_UNCHECKED inline unsigned short to_f16(float x) { return kiln_machine->to_f16(x); }
KILN_UNCHECKED inline unsigned short to_bf16(float x) { return kiln_machine->to_bf16(x); }

KILN_UNCHECKED inline void from_f16x2(unsigned pair, float& low, float& high) {
  low = from_f16(pair & 0xffff);
  high = from_f16(pair >> 16);
}
inline unsigned to_f16x2(float low, float high) { return to_f16(low) | to_f16(high) << 16; }
inline unsigned to_bf16x2(float low, float high) { return to_bf16(low) | to_bf16(high) << 16; }

inline unsigned and_xor(unsigned x, unsigned mask, unsigned flips) { return (x & mask) ^ flips; }

inline unsigned fma_f16x2(unsigned a, unsigned b, unsigned c) {
  return to_f16x2(from_f16(a & 0xffff) * from_f16(b & 0xffff) + from_f16(c & 0xffff),
                  from_f16(a >> 16) * from_f16(b >> 16) + from_f16(c >> 16));
}
inline unsigned mul_f16x2(unsigned a, unsigned b) { return fma_f16x2(a, b, 0x80008000); }
inline unsigned poison_f16x2(unsigned pair, unsigned sum) { return fma_f16x2(pair, 0, sum); }

inline float min_nan(float a, float b) { return a < b || a != a ? a : b; }
inline float max_nan(float a, float b) { return a > b || a != a ? a : b; }

inline float flush_subnormal(float x) { return fabsf(x) < 0x1p-126f ? x * 0 : x; }
inline float ex2_approx(float x) { return flush_subnormal(exp2f(x)); }
inline float rcp_approx(float x) { return flush_subnormal(1 / flush_subnormal(x)); }
inline float tanh_approx(float x) { return tanhf(x); }

}  // namespace kiln::ptx
