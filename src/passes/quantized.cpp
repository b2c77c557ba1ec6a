#include "passes/quantized.h"

#include <algorithm>
#include <cmath>

#include "ir/derivation.h"
#include "passes/patterns.h"

namespace tk {
namespace {

/// Rows of codes are then multiples of the 16 bytes that vector loads and tensor maps need.
constexpr int64_t kDepthAlignment = 16;
constexpr double kWidestScale = 0x1p40;

bool is_byte(DType type) { return type == DType::i8 || type == DType::u8; }
bool is_ocp_float8(DType type) { return type == DType::f8e4m3fn || type == DType::f8e5m2; }

/// Whether `x` applies `op` to a first input that is not broadcast.
bool applies(Value x, Op op) { return x.is(op) && x.input(0).shape() == x.shape(); }

}  // namespace

bool is_code(DType type) {
  return bit_width(type) <= 8 && type != DType::boolean && type != DType::f8e8m0;
}

bool is_real_cast(Value x) {
  return x.is(Op::cast) && is_real(x.dtype()) && is_real(x.input(0).dtype());
}

Value under_views_and_casts(Value x) {
  x = under_views(x);
  return is_real_cast(x) ? under_views(x.input(0)) : x;
}

bool is_decoding(Value x) {
  return x.is(Op::cast) && is_code(x.input(0).dtype()) && bit_width(x.dtype()) > 8;
}

bool decodes_matrix(Value x) {
  return is_decoding(x) && x.rank() - std::count(x.shape().begin(), x.shape().end(), 1) >= 2;
}

bool is_zero(Value x) {
  x = under_views(x);
  const Tensor* tensor = (is_decoding(x) ? under_views(x.input(0)) : x).constant();
  if (tensor == nullptr || tensor->dtype() == DType::f8e8m0 || is_refittable(*tensor)) return false;
  const std::byte* data = tensor->bytes().data();
  return std::all_of(data, data + tensor->bytes().size(),
                     [](std::byte bits) { return bits == std::byte{0}; });
}

std::optional<Dequantization> as_dequantization(Value x) {
  Dequantization found;
  if (!is_real(x.dtype())) return std::nullopt;
  if (applies(x, Op::mul)) {
    found.scale = x.input(1);
    x = x.input(0);
  }
  if (applies(x, Op::sub)) {
    found.zero_point = x.input(1);
    x = x.input(0);
  }
  found.decoded = x;
  return is_decoding(x) ? std::optional(found) : std::nullopt;
}

std::optional<Dequantization> as_blocks(Value x) {
  if (x.rank() < 2) return std::nullopt;
  const Dim rows = x.dim(-2);
  const Dim columns = x.dim(-1);
  if (!rows.is_constant() || !columns.is_constant() || product(x.shape()) != rows * columns) {
    return std::nullopt;
  }
  const std::optional<Dequantization> real =
      as_dequantization(under_views_and_casts(under_views_and_casts(x)));
  if (!real || !real->scale || !under_views(real->codes()).is(Op::constant)) return std::nullopt;
  const Tensor* scales = under_views_and_casts(real->scale).constant();
  if (scales == nullptr) return std::nullopt;
  // Blocks can happen to be as many as the channels, but only their scales are repeated.
  const bool is_repeated = scales->size() > 1 && scales->size() < (rows * columns).value() &&
                           real->scale.shape() == real->decoded.shape();
  const bool in_blocks = is_repeated || scales->size() > std::max(rows.value(), columns.value());
  return in_blocks ? real : std::nullopt;
}

std::optional<Quantization> as_quantization(Value codes) {
  if (!codes.is(Op::cast) || !is_code(codes.dtype()) || codes.input(0).dtype() != DType::f32) {
    return std::nullopt;
  }
  const bool rounds = is_integer(codes.dtype());
  Quantization found{codes.input(0)};
  if (applies(found.real, Op::add)) {
    const Value term = found.real.input(1);
    const std::optional<double> zero_point = is_zero(term) ? 0 : uniform(term);
    if (zero_point && (rounds || *zero_point == 0)) found = {found.real.input(0), 1, *zero_point};
  }
  if (rounds) {
    if (!found.real.is(Op::round)) return std::nullopt;
    found.real = found.real.input(0);
  }
  const Value quotient = is_real_cast(found.real) ? found.real.input(0) : found.real;
  if (applies(quotient, Op::div)) {
    const double scale = uniform(quotient.input(1)).value_or(0);
    if (scale > 1 / kWidestScale && scale < kWidestScale) {
      found = {quotient.input(0), scale, found.zero_point};
    }
  }
  return found;
}

bool suits_codes(Value contraction, Value data, Value weights) {
  const bool types_suit = (is_byte(data.dtype()) && is_byte(weights.dtype())) ||
                          (is_ocp_float8(data.dtype()) && is_ocp_float8(weights.dtype()));
  if (!types_suit) return false;
  const bool is_matmul = contraction.is(Op::matmul);
  const bool is_one_matrix = is_matmul
                                 ? product(weights.shape()) == weights.dim(-2) * weights.dim(-1)
                                 : contraction.attributes().integer("groups") == 1;
  const Dim& depth = weights.dim(is_matmul ? -2 : 1);
  return is_one_matrix && depth.is_constant() && depth.value() % kDepthAlignment == 0;
}

bool is_quantized_contraction(Value x) {
  return (x.is(Op::matmul) || x.is(Op::conv)) && x.dtype() == DType::f32 &&
         is_decoding(x.input(0)) && is_decoding(x.input(1)) &&
         suits_codes(x, x.input(0).input(0), x.input(1).input(0));
}

}  // namespace tk
