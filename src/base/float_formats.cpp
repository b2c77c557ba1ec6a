#include "base/float_formats.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/error.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace tk {
namespace {

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

/// A sign bit, then an exponent, then a mantissa. Magnitudes are in the order of their codes.
struct Format {
  int mantissa_bits;
  int bias;
  uint16_t sign;
  uint16_t largest;   ///< The code of the largest finite value.
  uint16_t nan;       ///< Where it equals `sign`, it takes the place of -0.
  bool has_infinity;  ///< As the code after `largest`.
};

Format format_of(DType type) {
  switch (type) {
    case DType::f16: return {10, 15, 0x8000, 0x7bff, 0x7e00, true};
    case DType::bf16: return {7, 127, 0x8000, 0x7f7f, 0x7fc0, true};
    case DType::f8e4m3fn: return {3, 7, 0x80, 0x7e, 0x7f, false};
    case DType::f8e4m3fnuz: return {3, 8, 0x80, 0x7f, 0x80, false};
    case DType::f8e5m2: return {2, 15, 0x80, 0x7b, 0x7e, true};
    case DType::f8e5m2fnuz: return {2, 16, 0x80, 0x7f, 0x80, false};
    case DType::f4e2m1: return {1, 1, 0x8, 0x7, 0x8, false};
    default: fail(Fault::internal, "{} is not a short float with a sign and a mantissa", type);
  }
}

bool lacks_negative_zero(DType type) {
  return type == DType::f8e4m3fnuz || type == DType::f8e5m2fnuz;
}

/// The code that `magnitude` would have if the exponent went on without end.
uint64_t round_magnitude(const Format& format, double magnitude) {
  const auto bits = std::bit_cast<uint64_t>(magnitude);
  const int exponent = static_cast<int>(bits >> 52) - 1023 + format.bias;
  const int dropped = 52 - format.mantissa_bits + std::max(1 - exponent, 0);
  if (dropped > 53) return 0;
  const uint64_t one = uint64_t{1} << 52;
  const uint64_t significand = one | (bits & (one - 1));
  const uint64_t odd = (significand >> dropped) & 1;
  const uint64_t kept = (significand + (uint64_t{1} << (dropped - 1)) - 1 + odd) >> dropped;
  // The leading one, and a carry out of the mantissa, each add one to the exponent.
  return (static_cast<uint64_t>(std::max(exponent - 1, 0)) << format.mantissa_bits) + kept;
}

uint16_t encode_power_of_two(double magnitude, bool saturate) {
  if (std::isnan(magnitude)) return 0xff;
  if (magnitude > 0x1p127) return saturate ? 0xfe : 0xff;
  if (magnitude < 0x1p-127) return saturate ? 0 : 0xff;
  int exponent = 0;
  const bool exact = std::frexp(magnitude, &exponent) == 0.5;
  return static_cast<uint16_t>(exponent + (exact ? 126 : 127));
}

uint16_t encode_bfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
  const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
  return static_cast<uint16_t>(is_nan ? (bits >> 16) | 0x40 : rounded);
}

/// The functions below convert whole groups of this many, and give the count that they did.
constexpr size_t kGroup = 8;

size_t encode_bfloat16_groups(const float* from, std::byte* to, size_t count) {
  for (size_t i = 0; i + kGroup <= count; i += kGroup) {
    uint16_t codes[kGroup];
    for (size_t j = 0; j < kGroup; ++j) codes[j] = encode_bfloat16(from[i + j]);
    std::memcpy(to + 2 * i, codes, sizeof codes);
  }
  return count - count % kGroup;
}

size_t decode_bfloat16_groups(const std::byte* from, float* to, size_t count) {
  for (size_t i = 0; i + kGroup <= count; i += kGroup) {
    uint16_t codes[kGroup];
    std::memcpy(codes, from + 2 * i, sizeof codes);
    for (size_t j = 0; j < kGroup; ++j) to[i + j] = std::bit_cast<float>(uint32_t{codes[j]} << 16);
  }
  return count - count % kGroup;
}

#ifdef __x86_64__
// Every processor with AVX2 has F16C, which not every compiler can ask about.
bool has_float16_instructions() { return __builtin_cpu_supports("avx2"); }

[[gnu::target("avx,f16c")]] size_t encode_float16_groups(const float* from, std::byte* to,
                                                         size_t count) {
  for (size_t i = 0; i + kGroup <= count; i += kGroup) {
    const __m128i codes = _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT);
    std::memcpy(to + 2 * i, &codes, sizeof codes);
  }
  return count - count % kGroup;
}

[[gnu::target("avx,f16c")]] size_t decode_float16_groups(const std::byte* from, float* to,
                                                         size_t count) {
  for (size_t i = 0; i + kGroup <= count; i += kGroup) {
    __m128i codes;
    std::memcpy(&codes, from + 2 * i, sizeof codes);
    _mm256_storeu_ps(to + i, _mm256_cvtph_ps(codes));
  }
  return count - count % kGroup;
}
#endif

}  // namespace

uint16_t encode_float(DType type, double value, bool saturate) {
  if (type == DType::f8e8m0) return encode_power_of_two(std::fabs(value), saturate);
  const Format format = format_of(type);
  const uint16_t sign = std::signbit(value) ? format.sign : 0;
  if (std::isnan(value)) return sign | format.nan;

  const uint64_t code = round_magnitude(format, std::fabs(value));
  if (code == 0 && lacks_negative_zero(type)) return 0;
  if (code <= format.largest) return sign | code;
  if (type == DType::f4e2m1 || (saturate && !is_half(type))) return sign | format.largest;
  return sign | (format.has_infinity ? format.largest + 1 : format.nan);
}

float decode_float(DType type, uint16_t bits) {
  if (type == DType::f8e8m0) return bits == 0xff ? kNaN : std::ldexp(1.0F, bits - 127);
  const Format format = format_of(type);
  if (bits == format.sign && lacks_negative_zero(type)) return kNaN;

  const int code = bits & (format.sign - 1);
  float magnitude = kNaN;
  if (code <= format.largest) {
    const int exponent = std::max(code >> format.mantissa_bits, 1);
    const int significand = code - ((exponent - 1) << format.mantissa_bits);
    magnitude =
        std::ldexp(static_cast<float>(significand), exponent - format.bias - format.mantissa_bits);
  } else if (format.has_infinity && code == format.largest + 1) {
    magnitude = std::numeric_limits<float>::infinity();
  }
  return (bits & format.sign) != 0 ? -magnitude : magnitude;
}

void encode_halves(DType type, const float* from, void* to, size_t count) {
  auto* bytes = static_cast<std::byte*>(to);
  size_t done = type == DType::bf16 ? encode_bfloat16_groups(from, bytes, count) : 0;
#ifdef __x86_64__
  if (type == DType::f16 && has_float16_instructions()) {
    done = encode_float16_groups(from, bytes, count);
  }
#endif
  for (size_t i = done; i < count; ++i) {
    const uint16_t code = encode_float(type, from[i]);
    std::memcpy(bytes + 2 * i, &code, sizeof code);
  }
}

void decode_halves(DType type, const void* from, float* to, size_t count) {
  const auto* bytes = static_cast<const std::byte*>(from);
  size_t done = type == DType::bf16 ? decode_bfloat16_groups(bytes, to, count) : 0;
#ifdef __x86_64__
  if (type == DType::f16 && has_float16_instructions()) {
    done = decode_float16_groups(bytes, to, count);
  }
#endif
  for (size_t i = done; i < count; ++i) {
    uint16_t code = 0;
    std::memcpy(&code, bytes + 2 * i, sizeof code);
    to[i] = decode_float(type, code);
  }
}

}  // namespace tk
