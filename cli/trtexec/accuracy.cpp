#include "accuracy.h"

#include <cmath>
#include <numeric>

namespace cli::trtexec {

double accuracy_loss(const kiln::Tensor& actual, const kiln::Tensor& expected,
                     const AccuracyCheck& check) {
  using Loss = AccuracyCheck::Loss;
  const std::vector<double> a = actual.values<double>().value();
  const std::vector<double> b = expected.values<double>().value();
  if (a == b) return 0;
  if (check.loss == Loss::cosine) {
    const auto dot = [](const auto& x, const auto& y) {
      return std::inner_product(x.begin(), x.end(), y.begin(), 0.0);
    };
    return 1 - dot(a, b) / std::sqrt(dot(a, a) * dot(b, b));
  }
  double total = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    const double error = a[i] == b[i] ? 0 : std::abs(a[i] - b[i]);
    if (check.loss == Loss::l0) total += error <= check.atol + check.rtol * std::abs(b[i]) ? 0 : 1;
    if (check.loss == Loss::l1) total += error;
    if (check.loss == Loss::l2) total += error * error;
    if (check.loss == Loss::l_inf && (error > total || std::isnan(error))) total = error;
  }
  return check.loss == Loss::l_inf ? total : total / static_cast<double>(a.size());
}

}  // namespace cli::trtexec
