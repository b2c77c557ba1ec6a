#include "base/dtype.h"

#include <array>

#include "base/error.h"

namespace tk {
namespace {

struct Row {
  std::string_view name;
  int bits;
};

constexpr auto kRows = std::to_array<Row>({
    {"float64", 64},     {"float32", 32},       {"float16", 16},   {"bfloat16", 16},
    {"float8e4m3fn", 8}, {"float8e4m3fnuz", 8}, {"float8e5m2", 8}, {"float8e5m2fnuz", 8},
    {"float8e8m0", 8},   {"float4e2m1", 4},     {"int64", 64},     {"int32", 32},
    {"int16", 16},       {"int8", 8},           {"int4", 4},       {"int2", 2},
    {"uint64", 64},      {"uint32", 32},        {"uint16", 16},    {"uint8", 8},
    {"uint4", 4},        {"uint2", 2},          {"bool", 8},
});
static_assert(kRows.size() == static_cast<size_t>(DType::boolean) + 1);

}  // namespace

std::string_view to_string(DType type) { return kRows.at(static_cast<size_t>(type)).name; }

std::optional<DType> parse_dtype(std::string_view name) {
  for (size_t i = 0; i < kRows.size(); ++i) {
    if (kRows[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

int bit_width(DType type) { return kRows.at(static_cast<size_t>(type)).bits; }

int64_t byte_size(DType type, int64_t count) {
  int64_t bits = 0;
  if (count < 0 || __builtin_mul_overflow(count, bit_width(type), &bits)) {
    fail(Fault::unsupported, "a tensor of {} {} elements is too large to address", count, type);
  }
  return bits / 8 + (bits % 8 != 0 ? 1 : 0);
}

bool is_storage_only(DType type) { return bit_width(type) < (is_float(type) ? 16 : 8); }

}  // namespace tk
