#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "kiln/benchmark.h"

namespace cli {

/// The distribution of a benchmark's times, in milliseconds. There must be at least one.
class Latency {
 public:
  explicit Latency(const kiln::Benchmark& result)
      : Latency({result.run_ms.begin(), result.run_ms.end()}, result.wall_ms) {}
  Latency(std::vector<double> times, double wall_ms)
      : sorted_(std::move(times)), wall_ms_(wall_ms) {
    std::sort(sorted_.begin(), sorted_.end());
  }

  /// Interpolated between the two nearest runs.
  double percentile(double percent) const {
    const double rank = percent / 100 * (count() - 1);
    const auto below = static_cast<size_t>(rank);
    const size_t above = std::min(below + 1, sorted_.size() - 1);
    return sorted_[below] + (sorted_[above] - sorted_[below]) * (rank - static_cast<double>(below));
  }
  double mean() const { return std::accumulate(sorted_.begin(), sorted_.end(), 0.0) / count(); }
  double runs_per_second() const { return 1000 * count() / wall_ms_; }

 private:
  double count() const { return static_cast<double>(sorted_.size()); }

  std::vector<double> sorted_;
  double wall_ms_;
};

}  // namespace cli
