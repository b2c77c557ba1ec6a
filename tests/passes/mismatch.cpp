#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "passes/random_graph.h"

namespace tk {
namespace {

std::string tensor_mismatch(const Tensor& expected, const Tensor& actual, double tolerance) {
  if (expected.dtype() != actual.dtype() || expected.shape() != actual.shape()) {
    return str("is {}{} instead of {}{}", actual.dtype(), actual.shape(), expected.dtype(),
               expected.shape());
  }
  double scale = 1;
  for (int64_t i = 0; i < expected.size(); ++i) {
    if (std::isfinite(expected.real(i))) scale = std::max(scale, std::abs(expected.real(i)));
  }
  for (int64_t i = 0; i < expected.size(); ++i) {
    const double a = expected.real(i);
    const double b = actual.real(i);
    const bool agree = is_float(expected.dtype()) ? a == b || (std::isnan(a) && std::isnan(b)) ||
                                                        std::abs(a - b) <= tolerance * scale
                                                  : expected.integer(i) == actual.integer(i);
    if (!agree) return str("{} has {} instead of {} at {}", expected.shape(), b, a, i);
  }
  return {};
}

}  // namespace

std::string mismatch(const std::vector<Tensor>& expected, const std::vector<Tensor>& actual,
                     double tolerance) {
  if (expected.size() != actual.size())
    return str("{} outputs instead of {}", actual.size(), expected.size());
  for (size_t i = 0; i < expected.size(); ++i) {
    const std::string text = tensor_mismatch(expected[i], actual[i], tolerance);
    if (!text.empty()) return str("output {} {}", i, text);
  }
  return {};
}

}  // namespace tk
