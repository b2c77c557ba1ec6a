#include "analysis/difference.h"

#include <algorithm>

#include "base/float_formats.h"

namespace tk::analysis {
namespace {

/// Whether masks use such a value: a huge one, or one of the two that suit float16.
bool may_be_fill(double value) {
  const auto is_near = [&](double fill) { return std::abs(value / fill - 1) <= 0.01; };
  return std::abs(value) >= 1e6 || is_near(-1e4) || is_near(-65504);
}

/// The least magnitude of a mask's fill values, or infinity if there are none. Unlike values that
/// are merely large, they are alike, and far from all the others.
double least_fill(std::span<const float> values) {
  constexpr double kSpread = 4;
  constexpr double kGap = 100;
  double least = INFINITY;
  double greatest = 0;
  double others = 0;
  for (const double value : values) {
    if (!std::isfinite(value)) continue;
    if (may_be_fill(value)) {
      least = std::min(least, std::abs(value));
      greatest = std::max(greatest, std::abs(value));
    } else {
      others = std::max(others, std::abs(value));
    }
  }
  if (others > 0 && least >= kGap * others && greatest <= kSpread * least) return least;
  return INFINITY;
}

/// The share of the elements that differ.
double mismatch_rate(const Tensor& tensor, const Tensor& reference) {
  int64_t count = 0;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    count += tensor.integer(i) != reference.integer(i) ? 1 : 0;
  }
  return count == 0 ? 0 : static_cast<double>(count) / static_cast<double>(tensor.size());
}

}  // namespace

Tensor as_floats(const Tensor& tensor) {
  if (tensor.dtype() == DType::f32) return tensor.aligned();
  Tensor floats(DType::f32, tensor.shape());
  if (is_half(tensor.dtype())) {
    decode_halves(tensor.dtype(), tensor.bytes().data(), floats.data<float>(), tensor.size());
    return floats;
  }
  for (int64_t i = 0; i < tensor.size(); ++i) floats.set_real(i, tensor.real(i));
  return floats;
}

void Span::include(const Tensor& tensor) {
  const Tensor floats = as_floats(tensor);
  for (const float value : std::span(floats.data<float>(), floats.size())) {
    if (!std::isfinite(value)) continue;
    low_ = std::min(low_, value);
    high_ = std::max(high_, value);
  }
}

void Difference::include(const Difference& other) {
  relative = std::max(relative, other.relative);
  absolute = std::max(absolute, other.absolute);
  cosine = std::min(cosine, other.cosine);
  overflows += other.overflows;
}

Difference difference(const Tensor& tensor, const Tensor& reference) {
  Difference unrelated{.relative = INFINITY, .absolute = INFINITY, .cosine = 0};
  if (tensor.shape() != reference.shape()) return unrelated;
  const Tensor actual = as_floats(tensor);
  const Tensor expected = as_floats(reference);
  const bool is_discrete = !is_float(tensor.dtype()) && !is_float(reference.dtype());
  const double fill = least_fill(std::span(expected.data<float>(), expected.size()));

  bool comparable = true;
  double fill_error = 0;
  double largest = 0;
  double error_squares = 0;
  double actual_squares = 0;
  double expected_squares = 0;
  double products = 0;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double a = actual.data<float>()[i];
    const double e = expected.data<float>()[i];
    if (!std::isfinite(a) || !std::isfinite(e)) {
      comparable = comparable && (a == e || (std::isnan(a) && std::isnan(e)));
      unrelated.overflows += std::isfinite(e) ? 1 : 0;
      continue;
    }
    largest = std::max(largest, std::abs(a - e));
    if (std::abs(e) >= fill) {
      fill_error = std::max(fill_error, std::abs((a - e) / e));
      continue;
    }
    error_squares += (a - e) * (a - e);
    actual_squares += a * a;
    expected_squares += e * e;
    products += a * e;
  }
  if (!comparable) return unrelated;
  const double mismatches = is_discrete ? mismatch_rate(tensor, reference) : 0;
  if (largest == 0) return {.relative = mismatches};
  const double lengths = std::sqrt(actual_squares) * std::sqrt(expected_squares);
  const double error = std::max(fill_error, std::sqrt(error_squares / expected_squares));
  return {.relative = is_discrete ? mismatches : error,
          .absolute = largest,
          .cosine = lengths > 0 ? products / lengths : 0};
}

}  // namespace tk::analysis
