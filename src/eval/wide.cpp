#include "eval/wide.h"

#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <type_traits>

#include "base/element.h"
#include "base/float_formats.h"

namespace tk::host {
namespace {

template <class T>
struct [[gnu::packed, gnu::may_alias]] Unaligned {
  T value;
};

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
  }
  return static_cast<To>(value);
}

/// Calls `function` with a zero of the C++ type that `type` is, if there is one.
template <class Function>
bool with_native_type(DType type, const Function& function) {
  switch (type) {
    case DType::f64: function(double{}); return true;
    case DType::f32: function(float{}); return true;
    case DType::i64: function(int64_t{}); return true;
    case DType::i32: function(int32_t{}); return true;
    case DType::i16: function(int16_t{}); return true;
    case DType::i8: function(int8_t{}); return true;
    case DType::u64: function(uint64_t{}); return true;
    case DType::u32: function(uint32_t{}); return true;
    case DType::u16: function(uint16_t{}); return true;
    case DType::u8: function(uint8_t{}); return true;
    default: return false;
  }
}

template <class Stored, class T, class Convert>
void load_each(const std::byte* data, Run run, T* values, Convert convert) {
  const auto* from = reinterpret_cast<const Unaligned<Stored>*>(data) + run.first;
  if (run.stride == 1) {
#pragma omp simd
    for (int64_t i = 0; i < run.count; ++i) values[i] = convert(from[i].value);
  } else if (run.stride == 0) {
    const T value = convert(from->value);
#pragma omp simd
    for (int64_t i = 0; i < run.count; ++i) values[i] = value;
  } else {
    for (int64_t i = 0; i < run.count; ++i) values[i] = convert(from[i * run.stride].value);
  }
}

template <class Stored, class T, class Convert>
void store_each(std::byte* data, Run run, const T* values, Convert convert) {
  auto* to = reinterpret_cast<Unaligned<Stored>*>(data) + run.first;
  if (run.stride == 1) {
#pragma omp simd
    for (int64_t i = 0; i < run.count; ++i) to[i].value = convert(values[i]);
  } else {
    for (int64_t i = 0; i < run.count; ++i) to[i * run.stride].value = convert(values[i]);
  }
}

template <class T>
void load_halves(DType type, const std::byte* data, Run run, T* values) {
  for (int64_t done = 0; done < run.count; done += kBlock) {
    const Run block{run.first + done * run.stride, std::min(kBlock, run.count - done), run.stride};
    uint16_t codes[kBlock];
    float floats[kBlock];
    load_each<uint16_t>(data, block, codes, [](uint16_t code) { return code; });
    decode_halves(type, codes, floats, block.count);
#pragma omp simd
    for (int64_t i = 0; i < block.count; ++i) values[done + i] = convert<T>(floats[i]);
  }
}

/// Truncates, and sets the last bit if that lost anything. Rounding this to a shorter float gives
/// what rounding `value` itself would.
float round_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  const uint32_t overshoots = std::fabs(nearest) > std::fabs(value) ? 1 : 0;
  const uint32_t inexact = nearest != value ? 1 : 0;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(nearest) - overshoots) | inexact);
}

void store_halves(DType type, std::byte* data, Run run, const float* values) {
  encode_halves(type, values, data + 2 * run.first, run.count);
}

void store_halves(DType type, std::byte* data, Run run, const double* values) {
  for (int64_t done = 0; done < run.count; done += kBlock) {
    const int64_t count = std::min(kBlock, run.count - done);
    float floats[kBlock];
    std::transform(values + done, values + done + count, floats, round_to_odd);
    store_halves(type, data, {run.first + done, count}, floats);
  }
}

/// The value of each code of a storage-only type.
const std::array<float, 256>& values_of(DType type) {
  static const auto kTables = [] {
    std::array<std::array<float, 256>, static_cast<size_t>(DType::boolean)> tables{};
    for (size_t i = 0; i < tables.size(); ++i) {
      const auto listed = static_cast<DType>(i);
      if (!is_storage_only(listed)) continue;
      for (int code = 0; code < 1 << bit_width(listed); ++code) {
        tables[i][code] = static_cast<float>(to_real(listed, code));
      }
    }
    return tables;
  }();
  return kTables[static_cast<size_t>(type)];
}

template <class T>
void load_coded(DType type, const std::byte* data, Run run, T* values) {
  const std::array<float, 256>& table = values_of(type);
  const int width = bit_width(type);
  for (int64_t i = 0; i < run.count; ++i) {
    const auto bit = static_cast<uint64_t>(run.first + i * run.stride) * width;
    const unsigned code = (static_cast<unsigned>(data[bit / 8]) >> bit % 8) & ((1U << width) - 1);
    if constexpr (std::is_integral_v<T>) {
      values[i] = static_cast<T>(static_cast<int>(table[code]));
    } else {
      values[i] = table[code];
    }
  }
}

template <class T>
uint64_t encode(DType type, T value, bool saturate) {
  if constexpr (std::is_floating_point_v<T>) {
    return from_real(type, value, saturate);
  } else if constexpr (std::is_signed_v<T>) {
    return from_signed(type, value, saturate);
  } else {
    return from_unsigned(type, value, saturate);
  }
}

}  // namespace

template <class T>
void load(DType type, const std::byte* data, Run run, T* values) {
  if (run.count <= 0) return;
  const bool native = with_native_type(type, [&]<class Stored>(Stored) {
    load_each<Stored>(data, run, values, [](Stored value) { return convert<T>(value); });
  });
  if (native) return;
  if (type == DType::boolean) {
    load_each<uint8_t>(data, run, values, [](uint8_t value) { return static_cast<T>(value != 0); });
  } else if (!is_half(type)) {
    load_coded(type, data, run, values);
  } else if (std::is_same_v<T, float> && run.stride == 1) {
    decode_halves(type, data + 2 * run.first, reinterpret_cast<float*>(values), run.count);
  } else {
    load_halves(type, data, run, values);
  }
}

template <class T>
void store(DType type, std::byte* data, Run run, const T* values, bool saturate) {
  if (run.count <= 0) return;
  const bool native = with_native_type(type, [&]<class Stored>(Stored) {
    store_each<Stored>(data, run, values, [](T value) { return convert<Stored>(value); });
  });
  if (native) return;
  if constexpr (std::is_floating_point_v<T>) {
    if (is_half(type) && run.stride == 1) return store_halves(type, data, run, values);
  }
  if (type == DType::boolean) {
    store_each<uint8_t>(data, run, values, [](T value) { return value != 0; });
  } else {
    const int width = bit_width(type);
    for (int64_t i = 0; i < run.count; ++i) {
      write_bits(data, width, run.first + i * run.stride, encode(type, values[i], saturate));
    }
  }
}

template void load(DType, const std::byte*, Run, double*);
template void load(DType, const std::byte*, Run, float*);
template void load(DType, const std::byte*, Run, int64_t*);
template void load(DType, const std::byte*, Run, uint64_t*);
template void store(DType, std::byte*, Run, const double*, bool);
template void store(DType, std::byte*, Run, const float*, bool);
template void store(DType, std::byte*, Run, const int64_t*, bool);
template void store(DType, std::byte*, Run, const uint64_t*, bool);

}  // namespace tk::host
