#include "analysis/difference.h"

#include <algorithm>

#include "base/float_formats.h"

namespace tk::analysis {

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

  bool comparable = true;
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
    error_squares += (a - e) * (a - e);
    actual_squares += a * a;
    expected_squares += e * e;
    products += a * e;
  }
  if (!comparable) return unrelated;
  if (largest == 0) return {};
  const double lengths = std::sqrt(actual_squares) * std::sqrt(expected_squares);
  return {.relative = std::sqrt(error_squares / expected_squares),
          .absolute = largest,
          .cosine = lengths > 0 ? products / lengths : 0};
}

}  // namespace tk::analysis
