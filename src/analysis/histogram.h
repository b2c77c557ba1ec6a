#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/tensor.h"

namespace tk::analysis {

/// Counts magnitudes, to choose the one at which quantization clips. It leaves out NaNs, infinities
/// and zeros, which no scale serves better than another.
class Histogram {
 public:
  /// The counts do not depend on the order of the calls.
  void include(const Tensor& tensor);

  float largest() const { return largest_; }
  /// The magnitude that this fraction of the values stays within.
  float quantile(double fraction) const;
  /// The limit at which 128 levels lose the least information, by Kullback-Leibler divergence.
  float entropy_limit() const;

  /// One line, and back. Nothing for a line that `to_text` did not give.
  std::string to_text() const;
  static std::optional<Histogram> from_text(std::string_view text);

 private:
  static constexpr size_t kBins = 4096;
  /// The bins end at the first power of two past the largest magnitude.
  double bin_width() const;
  float end_of(size_t bins) const;

  float largest_ = 0;
  std::vector<int64_t> counts_ = std::vector<int64_t>(kBins);
};

}  // namespace tk::analysis
