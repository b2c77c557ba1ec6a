#include "base/element.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "base/float_formats.h"

namespace tk {
namespace {

static_assert(std::endian::native == std::endian::little);

/// Truncates and clamps.
uint64_t real_to_integer(DType type, double value) {
  const int value_bits = bit_width(type) - (is_unsigned(type) ? 0 : 1);
  const uint64_t highest = ~uint64_t{0} >> (64 - value_bits);
  const double limit = std::ldexp(1.0, value_bits);
  if (std::isnan(value)) return 0;
  if (value >= limit) return highest;
  if (is_unsigned(type)) return value <= 0 ? 0 : static_cast<uint64_t>(value);
  return value <= -limit ? ~highest : static_cast<uint64_t>(static_cast<int64_t>(value));
}

/// A double that rounds to `type` as `value` itself would. Bits that a double cannot hold are
/// folded into one that it can, or else rounding twice could make a tie of what is not one.
double without_rounding(DType type, uint64_t value) {
  if (type != DType::f64 && value >> 53 != 0 && (value & 0x7ff) != 0) {
    value = (value & ~uint64_t{0x7ff}) | 0x800;
  }
  return static_cast<double>(value);
}

}  // namespace

uint64_t read_bits(const std::byte* data, int width, int64_t index) {
  if (width < 8) {
    const int64_t bit = index * width;
    return (static_cast<uint64_t>(data[bit / 8]) >> (bit % 8)) & ((1U << width) - 1);
  }
  uint64_t bits = 0;
  std::memcpy(&bits, data + index * (width / 8), width / 8);
  return bits;
}

void write_bits(std::byte* data, int width, int64_t index, uint64_t bits) {
  if (width < 8) {
    const int64_t bit = index * width;
    const auto mask = static_cast<std::byte>(((1U << width) - 1) << (bit % 8));
    data[bit / 8] = (data[bit / 8] & ~mask) | (static_cast<std::byte>(bits << (bit % 8)) & mask);
  } else {
    std::memcpy(data + index * (width / 8), &bits, width / 8);
  }
}

double to_real(DType type, uint64_t bits) {
  if (type == DType::f64) return std::bit_cast<double>(bits);
  if (type == DType::f32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (is_float(type)) return decode_float(type, static_cast<uint16_t>(bits));
  if (type == DType::u64) return static_cast<double>(bits);
  return static_cast<double>(to_integer(type, bits));
}

int64_t to_integer(DType type, uint64_t bits) {
  if (is_float(type)) return static_cast<int64_t>(real_to_integer(DType::i64, to_real(type, bits)));
  if (type == DType::boolean) return bits != 0 ? 1 : 0;
  if (is_unsigned(type)) return static_cast<int64_t>(bits);
  const int spare = 64 - bit_width(type);
  return static_cast<int64_t>(bits << spare) >> spare;
}

uint64_t from_real(DType type, double value, bool saturate) {
  if (type == DType::f64) return std::bit_cast<uint64_t>(value);
  if (type == DType::f32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  if (is_float(type)) return encode_float(type, value, saturate);
  if (type == DType::boolean) return value != 0 ? 1 : 0;
  return real_to_integer(type, value);
}

uint64_t from_unsigned(DType type, uint64_t value, bool saturate) {
  return is_integer(type) ? value : from_real(type, without_rounding(type, value), saturate);
}

uint64_t from_signed(DType type, int64_t value, bool saturate) {
  const auto bits = static_cast<uint64_t>(value);
  if (value >= 0 || is_integer(type)) return from_unsigned(type, bits, saturate);
  return from_real(type, -without_rounding(type, 0 - bits), saturate);
}

}  // namespace tk
