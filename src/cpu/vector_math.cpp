#include "cpu/vector_math.h"

#include <algorithm>
#include <bit>

#include "base/vectorized.h"
#include "cpu/approximations.h"
#include "eval/arithmetic.h"

namespace tk::cpu {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr int kLanes = 16;

/// Folds `term(i)` in independent lanes, which is the order that a vector unit can take.
template <class Term, class Combine>
[[gnu::always_inline]] inline float fold(int64_t begin, int64_t end, float start, Term term,
                                         Combine combine) {
  float lanes[kLanes];
  fill(lanes, kLanes, [=](int64_t) { return start; });
  for (; begin + kLanes <= end; begin += kLanes) {
    fill(lanes, kLanes, [&](int64_t i) { return combine(lanes[i], term(begin + i)); });
  }
  fill(lanes, 8, [&](int64_t i) { return combine(lanes[i], lanes[i + 8]); });
  fill(lanes, 4, [&](int64_t i) { return combine(lanes[i], lanes[i + 4]); });
  float total = combine(combine(lanes[0], lanes[2]), combine(lanes[1], lanes[3]));
  for (; begin < end; ++begin) total = combine(total, term(begin));
  return total;
}

/// Sums short stretches in float32 and those sums in double, so error does not grow with length.
template <class Term>
[[gnu::always_inline]] inline double sum(int64_t count, Term term) {
  constexpr int64_t kStretch = 1024;
  double total = 0;
  for (int64_t begin = 0; begin < count; begin += kStretch) {
    total += fold(begin, std::min(count, begin + kStretch), 0, term,
                  [](float a, float b) { return a + b; });
  }
  return total;
}

// Two selects each, where `||` would be a branch.
constexpr auto kLesser = [](auto a, auto b) { return host::is_nan(a) ? a : a < b ? a : b; };
constexpr auto kGreater = [](auto a, auto b) { return host::is_nan(a) ? a : a > b ? a : b; };

constexpr float truth(bool holds) { return holds ? 1 : 0; }

/// Whole bytes are read as vectors.
[[gnu::always_inline]] inline void load_nibbles(DType type, const std::byte* data, host::Run run,
                                                float* values) {
  const int64_t pairs = run.stride == 1 && run.first % 2 == 0 ? run.count / 2 : 0;
  const uint8_t* bytes = reinterpret_cast<const uint8_t*>(data) + run.first / 2;
  const int sign = type == DType::i4 ? 8 : 0;
#pragma omp simd
  for (int64_t i = 0; i < pairs; ++i) {
    values[2 * i] = static_cast<float>(((bytes[i] & 15) ^ sign) - sign);
    values[2 * i + 1] = static_cast<float>(((bytes[i] >> 4) ^ sign) - sign);
  }
  host::load(type, data, {run.first + 2 * pairs, run.count - 2 * pairs, run.stride},
             values + 2 * pairs);
}

KILN_VECTORIZED void map_unary(Op op, const float* x, float* result, int64_t count) {
  const auto map = [=](auto function) {
    fill(result, count, [=](int64_t i) { return function(x[i]); });
  };
  switch (op) {
    case Op::neg: return map([](float v) { return -v; });
    case Op::abs: return map([](float v) { return std::fabs(v); });
    case Op::sign: return map([](float v) { return v > 0 ? 1 : v < 0 ? -1 : v; });
    case Op::floor: return map([](float v) { return std::floor(v); });
    case Op::ceil: return map([](float v) { return std::ceil(v); });
    case Op::round: return map([](float v) { return std::nearbyint(v); });
    case Op::sqrt: return map([](float v) { return std::sqrt(v); });
    case Op::exp: return map([](float v) { return approximate::exp(v); });
    case Op::erf: return map([](float v) { return approximate::erf(v); });
    case Op::tanh: return map([](float v) { return approximate::tanh(v); });
    case Op::sigmoid: return map([](float v) { return approximate::sigmoid(v); });
    case Op::gelu: return map([](float v) { return approximate::gelu(v); });
    case Op::gelu_tanh: return map([](float v) { return approximate::gelu_tanh(v); });
    case Op::is_nan: return map([](float v) { return truth(host::is_nan(v)); });
    case Op::bit_not: return map([](float v) { return 1 - v; });
    default:
      const host::RealFunction function = host::real_function(op);
      for (int64_t i = 0; i < count; ++i) result[i] = static_cast<float>(function(x[i]));
  }
}

KILN_VECTORIZED void map_binary(Op op, const float* x, const float* y, float* result,
                                int64_t count) {
  const auto map = [=](auto function) {
    fill(result, count, [=](int64_t i) { return function(x[i], y[i]); });
  };
  switch (op) {
    case Op::add: return map([](float a, float b) { return a + b; });
    case Op::sub: return map([](float a, float b) { return a - b; });
    case Op::bit_and:
    case Op::mul: return map([](float a, float b) { return a * b; });
    case Op::div: return map([](float a, float b) { return a / b; });
    case Op::min: return map(kLesser);
    case Op::bit_or:
    case Op::max: return map(kGreater);
    case Op::equal: return map([](float a, float b) { return truth(a == b); });
    case Op::less: return map([](float a, float b) { return truth(a < b); });
    case Op::less_equal: return map([](float a, float b) { return truth(a <= b); });
    case Op::bit_xor: return map([](float a, float b) { return truth(a != b); });
    default:
      for (int64_t i = 0; i < count; ++i) {
        result[i] = op == Op::pow ? std::pow(x[i], y[i]) : std::fmod(x[i], y[i]);
      }
  }
}

KILN_VECTORIZED void map_select(const float* condition, const float* x, const float* y,
                                float* result, int64_t count) {
  fill(result, count, [=](int64_t i) {
    const float a = x[i];
    const float b = y[i];
    return condition[i] != 0 ? a : b;
  });
}

template <int kLowest>
struct ByteInteger {
  static int32_t integer(float v) {
    const float clamped = std::min<float>(std::max<float>(v, kLowest), kLowest + 255);
    return static_cast<int32_t>(host::is_nan(v) ? 0 : clamped);
  }
  static float narrow(float v) { return static_cast<float>(integer(v)); }
  static uint8_t code(float v) { return static_cast<uint8_t>(integer(v)); }
};

struct ByteTruth {
  static float narrow(float v) { return truth(v != 0); }
  static uint8_t code(float v) { return v != 0 ? 1 : 0; }
};

template <int kMantissa, int kBias, int kLargest, uint32_t kNanCode>
struct ByteFloat {
  static constexpr float kSmallestNormal = 1.0F / (1 << (kBias - 1));
  static constexpr int kDropped = 23 - kMantissa;

  /// A sum with a power of two this much larger has just the bits that the format keeps.
  static float narrow(float v) {
    const float magnitude = std::min<float>(std::fabs(v), kLargest);
    const uint32_t exponent =
        std::bit_cast<uint32_t>(std::max(magnitude, kSmallestNormal)) & 0x7f800000;
    const float shifter = std::bit_cast<float>(exponent) * (1 << kDropped);
    return std::copysign((magnitude + shifter) - shifter, v);
  }
  /// Adding the smallest normal value to a subnormal one gives it an exponent and keeps its bits.
  static uint8_t code(float v) {
    const float magnitude = std::fabs(narrow(v));
    const bool subnormal = magnitude < kSmallestNormal;
    const uint32_t wide = std::bit_cast<uint32_t>(magnitude + (subnormal ? kSmallestNormal : 0));
    const uint32_t bits = (wide >> kDropped) - (((subnormal ? 128 : 127) - kBias) << kMantissa);
    return static_cast<uint8_t>((std::bit_cast<uint32_t>(v) >> 31 << 7) |
                                (host::is_nan(v) ? kNanCode : bits));
  }
};

template <class Function>
[[gnu::always_inline]] inline void with_byte_format(DType type, Function function) {
  switch (type) {
    case DType::boolean: return function(ByteTruth{});
    case DType::i8: return function(ByteInteger<-128>{});
    case DType::u8: return function(ByteInteger<0>{});
    case DType::f8e4m3fn: return function(ByteFloat<3, 7, 448, 0x7f>{});
    default: return function(ByteFloat<2, 15, 57344, 0x7e>{});
  }
}

/// Rows too short to fill a vector, turned so that each takes one lane.
class ShortRows {
 public:
  static constexpr int64_t kMost = 64;

  ShortRows(const float* x, int64_t rows, int64_t width) : rows_(rows), width_(width) {
    for (int64_t j = 0; j < width; ++j) {
      fill(columns_[j], rows, [=](int64_t i) { return x[i * width + j]; });
    }
  }

  /// Gives each row's `combine(total, element)`.
  template <class Combine>
  void fold(float start, float* totals, Combine combine) const {
    fill(totals, rows_, [=](int64_t) { return start; });
    for (int64_t j = 0; j < width_; ++j) {
      fill(totals, rows_, [&](int64_t i) { return combine(totals[i], columns_[j][i]); });
    }
  }

  /// Replaces each element by `function(element, its row's operand)`.
  template <class Function>
  void map(const float* operands, Function function) {
    for (int64_t j = 0; j < width_; ++j) {
      fill(columns_[j], rows_, [&](int64_t i) { return function(columns_[j][i], operands[i]); });
    }
  }

  void store(float* result) const {
    for (int64_t j = 0; j < width_; ++j) {
      for (int64_t i = 0; i < rows_; ++i) result[i * width_ + j] = columns_[j][i];
    }
  }

 private:
  int64_t rows_;
  int64_t width_;
  float columns_[kLanes][kMost];
};

/// Calls `function(block, first row, count, room for a float of each row)`.
template <class Function>
[[gnu::always_inline]] inline void for_short_rows(const float* x, int64_t rows, int64_t width,
                                                  Function function) {
  for (int64_t first = 0; first < rows; first += ShortRows::kMost) {
    const int64_t count = std::min(ShortRows::kMost, rows - first);
    ShortRows block(x + first * width, count, width);
    float totals[ShortRows::kMost];
    function(block, first, count, totals);
  }
}

constexpr bool are_short(int64_t width) { return width < kLanes; }
constexpr auto kPlus = [](auto a, auto b) { return a + b; };

}  // namespace

KILN_VECTORIZED void cast_floats(DType type, const float* x, uint8_t* result, int64_t count) {
  with_byte_format(type, [=](auto format) {
    fill(result, count, [=](int64_t i) { return format.code(x[i]); });
  });
}

KILN_VECTORIZED void narrow_floats(DType type, const float* x, float* result, int64_t count) {
  with_byte_format(type, [=](auto format) {
    fill(result, count, [=](int64_t i) { return format.narrow(x[i]); });
  });
}

KILN_VECTORIZED void load_run(DType type, const std::byte* data, host::Run run, float* values) {
  if (run.count == 0 || (run.stride != 0 && run.stride != 1))
    return host::load(type, data, run, values);
  const auto read = [&]<class Stored>(Stored, auto convert) {
    const Stored* x = reinterpret_cast<const Stored*>(data) + run.first;
    if (run.stride == 1) return fill(values, run.count, [=](int64_t i) { return convert(x[i]); });
    fill(values, run.count, [value = convert(*x)](int64_t) { return value; });
  };
  const auto widen = [](auto x) { return static_cast<float>(x); };
  switch (type) {
    case DType::f32: return read(float{}, widen);
    case DType::i8: return read(int8_t{}, widen);
    case DType::u8: return read(uint8_t{}, widen);
    case DType::i4:
    case DType::u4: return load_nibbles(type, data, run, values);
    case DType::boolean:
      return read(uint8_t{}, [](uint8_t x) { return static_cast<float>(std::min<uint8_t>(x, 1)); });
    default: return host::load(type, data, run, values);
  }
}

void map_floats(Op op, const float* const* operands, float* result, int64_t count) {
  if (is_unary(op)) return map_unary(op, operands[0], result, count);
  if (is_binary(op)) return map_binary(op, operands[0], operands[1], result, count);
  map_select(operands[0], operands[1], operands[2], result, count);
}

KILN_VECTORIZED double fold_floats(Reduction kind, const float* x, int64_t count) {
  const auto term = [x](int64_t i) { return x[i]; };
  if (kind == Reduction::min) return fold(0, count, kInfinity, term, kLesser);
  if (kind == Reduction::max) return fold(0, count, -kInfinity, term, kGreater);
  return sum(count, term);
}

KILN_VECTORIZED void fold_floats_into(Reduction kind, const float* x, double* totals,
                                      int64_t count) {
  const auto update = [=](auto combine) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) totals[i] = combine(totals[i], double{x[i]});
  };
  if (kind == Reduction::min) return update(kLesser);
  if (kind == Reduction::max) return update(kGreater);
  update([](double a, double b) { return a + b; });
}

KILN_VECTORIZED void fold_rows_into(Reduction kind, const float* x, double* totals, int64_t rows,
                                    int64_t width) {
  if (!are_short(width)) {
    for (int64_t i = 0; i < rows; ++i) {
      totals[i] = host::combine(kind, totals[i], fold_floats(kind, x + i * width, width));
    }
    return;
  }
  for_short_rows(x, rows, width, [=](ShortRows& block, int64_t first, int64_t count, float* own) {
    if (kind == Reduction::min) {
      block.fold(kInfinity, own, kLesser);
    } else if (kind == Reduction::max) {
      block.fold(-kInfinity, own, kGreater);
    } else {
      block.fold(0, own, kPlus);
    }
    fold_floats_into(kind, own, totals + first, count);
  });
}

KILN_VECTORIZED float dot_floats(const float* a, const float* b, int64_t count) {
  return static_cast<float>(sum(count, [=](int64_t i) { return a[i] * b[i]; }));
}

KILN_VECTORIZED void scale_floats(float* x, float scale, const float* shift, int64_t count) {
  if (shift == nullptr) return fill(x, count, [=](int64_t i) { return scale * x[i]; });
  fill(x, count, [=](int64_t i) { return scale * x[i] + shift[i]; });
}

KILN_VECTORIZED float softmax_terms(const float* x, float* result, int64_t count) {
  // A NaN may miss the peak, but it reaches the sum.
  const float greatest = fold(
      0, count, -kInfinity, [x](int64_t i) { return x[i]; },
      [](float a, float b) { return b > a ? b : a; });
  const float peak = greatest == -kInfinity ? 0 : greatest;
  fill(result, count, [=](int64_t i) { return approximate::decay(x[i] - peak); });
  return static_cast<float>(sum(count, [result](int64_t i) { return result[i]; }));
}

KILN_VECTORIZED void softmax_rows(const float* x, float* result, int64_t rows, int64_t width) {
  if (!are_short(width)) {
    for (int64_t at = 0; at < rows * width; at += width) {
      scale_floats(result + at, 1 / softmax_terms(x + at, result + at, width), nullptr, width);
    }
    return;
  }
  for_short_rows(x, rows, width, [=](ShortRows& block, int64_t first, int64_t, float* own) {
    block.fold(-kInfinity, own, kGreater);
    block.map(own, [](float v, float peak) { return approximate::decay(v - peak); });
    block.fold(0, own, kPlus);
    block.map(own, [](float v, float total) { return v / total; });
    block.store(result + first * width);
  });
}

KILN_VECTORIZED void normalize_rows(const float* x, float* result, int64_t rows, int64_t width,
                                    double epsilon, bool center) {
  const auto length = static_cast<double>(width);
  if (!are_short(width)) {
    for (int64_t row = 0; row < rows; ++row, x += width, result += width) {
      // Summing differences from one element loses nothing to an offset that they all share.
      const float pivot = center ? x[0] : 0;
      const double rest = center ? sum(width, [=](int64_t i) { return x[i] - pivot; }) / length : 0;
      const auto mean = static_cast<float>(pivot + rest);
      const double squares = sum(width, [=](int64_t i) { return (x[i] - mean) * (x[i] - mean); });
      const auto scale = static_cast<float>(1 / std::sqrt(squares / length + epsilon));
      fill(result, width, [=](int64_t i) { return (x[i] - mean) * scale; });
    }
    return;
  }
  for_short_rows(x, rows, width, [=](ShortRows& block, int64_t first, int64_t count, float* own) {
    if (center) {
      fill(own, count, [=](int64_t i) { return x[(first + i) * width]; });
      block.map(own, [](float v, float pivot) { return v - pivot; });
      block.fold(0, own, kPlus);
      block.map(own, [=](float v, float total) { return v - total / static_cast<float>(width); });
    }
    block.fold(0, own, [](float total, float v) { return total + v * v; });
    fill(own, count,
         [=](int64_t i) { return static_cast<float>(1 / std::sqrt(own[i] / length + epsilon)); });
    block.map(own, [](float v, float scale) { return v * scale; });
    block.store(result + first * width);
  });
}

KILN_VECTORIZED bool overflows_f16(const float* x, int64_t count) {
  constexpr float kRoundsToInfinity = 65520;
  int found = 0;
#pragma omp simd reduction(| : found)
  for (int64_t i = 0; i < count; ++i) {
    const float magnitude = std::fabs(x[i]);
    found |= int{magnitude >= kRoundsToInfinity} & int{magnitude < kInfinity};
  }
  return found != 0;
}

}  // namespace tk::cpu
