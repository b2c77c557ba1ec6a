#pragma once

// float32 functions without branches or tables, so that loops over them vectorize. Each passes NaN
// on. The polynomials are minimax fits of relative error, unless they are named as series.

#include <bit>
#include <cmath>
#include <cstdint>

namespace tk::cpu::approximate {

/// first + x * (second + x * ...)
template <class... Rest>
[[gnu::always_inline]] inline float polynomial([[maybe_unused]] float x, float first,
                                               Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return first;
  } else {
    return first + x * polynomial(x, rest...);
  }
}

/// exp(x) as mantissa * 2^exponent.
struct Scaled {
  float mantissa;
  int32_t exponent;
};

[[gnu::always_inline]] inline Scaled split_exp(float x) {
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves an integer in the low bits.
  const float shifted = x * 1.44269504F + kRounder;
  const float n = shifted - kRounder;
  // log 2 in two parts, the first so short that its product is exact.
  const float r = x - n * 0.693145752F - n * 1.42860682e-6F;
  return {
      polynomial(r, 1, 1.0F, 0.49999994F, 0.166665211F, 0.041668389F, 0.00836872123F,
                 0.00138145592F),
      static_cast<int32_t>(std::bit_cast<uint32_t>(shifted) - std::bit_cast<uint32_t>(kRounder))};
}

[[gnu::always_inline]] inline float power_of_two(int32_t exponent) {
  return std::bit_cast<float>((static_cast<uint32_t>(exponent) + 127) << 23);
}

[[gnu::always_inline]] inline float exp(float x) {
  x = x < -104 ? -104 : x;
  const Scaled scaled = split_exp(x > 89 ? 89 : x);
  // In two steps, so that it overflows and underflows where it should.
  const int32_t half = scaled.exponent >> 1;
  return scaled.mantissa * power_of_two(half) * power_of_two(scaled.exponent - half);
}

/// exp(x) for x <= 0, with 0 in place of subnormal results, which are slow to compute with.
[[gnu::always_inline]] inline float decay(float x) {
  const bool vanishes = x < -87;
  const Scaled scaled = split_exp(vanishes ? 0 : x);
  return vanishes ? 0 : scaled.mantissa * power_of_two(scaled.exponent);
}

[[gnu::always_inline]] inline float sigmoid(float x) {
  const float e = decay(-std::fabs(x));
  return (x > 0 ? 1 : e) / (1 + e);
}

[[gnu::always_inline]] inline float tanh(float x) {
  const float e = decay(-2 * std::fabs(x));
  const float series =
      x * polynomial(x * x, 1, -1.0F / 3, 2.0F / 15, -17.0F / 315, 62.0F / 2835, -1382.0F / 155925);
  return std::fabs(x) < 0.3F ? series : std::copysign((1 - e) / (1 + e), x);
}

/// For x >= 0.
[[gnu::always_inline]] inline float erfc(float x) {
  const float t = 1 / (1 + 0.375F * x);
  return decay(-x * x) * t *
         polynomial(t, 0.2116144F, 0.210633785F, 0.205428541F, 0.121045902F, 0.274828523F,
                    -0.2310545F, 0.433874935F, -0.288066328F, 0.0616947487F);
}

[[gnu::always_inline]] inline float erf(float x) {
  const float series =
      1.12837917F * x *
      polynomial(x * x, 1, -1.0F / 3, 1.0F / 10, -1.0F / 42, 1.0F / 216, -1.0F / 1320);
  return std::fabs(x) < 0.5F ? series : std::copysign(1 - erfc(std::fabs(x)), x);
}

[[gnu::always_inline]] inline float gelu(float x) {
  const float tail = 0.5F * erfc(0.707106781F * std::fabs(x));
  return x * (x > 0 ? 1 - tail : tail);
}

/// (1 + tanh(u)) / 2 is sigmoid(2 u).
[[gnu::always_inline]] inline float gelu_tanh(float x) {
  return x * sigmoid(1.59576912F * x * (1 + 0.044715F * x * x));
}

}  // namespace tk::cpu::approximate
