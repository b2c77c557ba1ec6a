#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace tk {

/// Element types. Those under 8 bits are packed from the low bits of a byte up, as in ONNX.
// clang-format off
enum class DType : uint8_t {
  f64, f32, f16, bf16,
  f8e4m3fn, f8e4m3fnuz, f8e5m2, f8e5m2fnuz, f8e8m0, f4e2m1,
  i64, i32, i16, i8, i4, i2,
  u64, u32, u16, u8, u4, u2,
  boolean,
};
// clang-format on

/// "float32", "int8", "bool" and so on: the name that users see and that engine files store.
std::string_view to_string(DType type);
std::optional<DType> parse_dtype(std::string_view name);

int bit_width(DType type);
/// Bytes that `count` packed elements take. Fails if that overflows.
int64_t byte_size(DType type, int64_t count);

constexpr bool is_float(DType type) { return type <= DType::f4e2m1; }
constexpr bool is_half(DType type) { return type == DType::f16 || type == DType::bf16; }
constexpr bool is_signed_integer(DType type) { return type >= DType::i64 && type <= DType::i2; }
constexpr bool is_unsigned(DType type) { return type >= DType::u64 && type <= DType::u2; }
constexpr bool is_integer(DType type) { return is_signed_integer(type) || is_unsigned(type); }
/// Floats under 16 bits and integers under 8 can be moved, selected and cast, but not computed in.
bool is_storage_only(DType type);

}  // namespace tk
