#include "analysis/histogram.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "analysis/difference.h"
#include "base/text.h"

namespace tk::analysis {
namespace {

constexpr size_t kLevels = 128;

/// Sums over the bins before each position, which make a candidate limit cost `kLevels` steps.
struct RunningSums {
  explicit RunningSums(const std::vector<int64_t>& counts) {
    for (const int64_t whole : counts) {
      const auto count = static_cast<double>(whole);
      mass.push_back(mass.back() + count);
      occupied.push_back(occupied.back() + (whole > 0 ? 1 : 0));
      information.push_back(information.back() + (whole > 0 ? count * std::log(count) : 0));
    }
  }

  /// Σ p log(p / q). In p, what lies past `bins` is clipped into the last of them, which must not
  /// be empty. In q, each level spreads what it covers evenly over its occupied bins.
  double divergence(size_t bins) const {
    const double clipped = mass.back() - mass[bins];
    const double last = mass[bins] - mass[bins - 1] + clipped;
    double sum = information[bins - 1] + last * std::log(last);
    for (size_t level = 0; level < kLevels; ++level) {
      const size_t begin = level * bins / kLevels;
      const size_t end = (level + 1) * bins / kLevels;
      const double covered = mass[end] - mass[begin];
      if (covered == 0) continue;
      const double each = covered / (occupied[end] - occupied[begin]);
      sum -= (covered + (end == bins ? clipped : 0)) * std::log(each);
    }
    return sum;
  }

  std::vector<double> mass = {0};
  std::vector<double> occupied = {0};
  std::vector<double> information = {0};
};

}  // namespace

double Histogram::bin_width() const { return std::ldexp(2.0 / kBins, std::ilogb(largest_)); }

float Histogram::end_of(size_t bins) const {
  return static_cast<float>(std::min<double>(static_cast<double>(bins) * bin_width(), largest_));
}

void Histogram::include(const Tensor& tensor) {
  const Tensor floats = as_floats(tensor);
  Span span;
  span.include(floats);
  if (span.peak() == 0) return;
  const auto peak = static_cast<float>(span.peak());
  if (largest_ > 0 && peak > largest_) {
    const int doublings = std::min(std::ilogb(peak) - std::ilogb(largest_), 31);
    for (size_t bin = 1; doublings > 0 && bin < kBins; ++bin) {
      counts_[bin >> doublings] += std::exchange(counts_[bin], 0);
    }
  }
  largest_ = std::max(largest_, peak);
  const double per_unit = 1 / bin_width();
  for (const float value : std::span(floats.data<float>(), floats.size())) {
    if (value == 0 || !std::isfinite(value)) continue;
    ++counts_[static_cast<size_t>(std::abs(value) * per_unit)];
  }
}

float Histogram::quantile(double fraction) const {
  if (largest_ == 0) return 0;
  const RunningSums sums(counts_);
  const auto reached =
      std::lower_bound(sums.mass.begin() + 1, sums.mass.end(), fraction * sums.mass.back());
  return end_of(reached - sums.mass.begin());
}

float Histogram::entropy_limit() const {
  if (largest_ == 0) return 0;
  const RunningSums sums(counts_);
  size_t best = kBins;
  double least = INFINITY;
  for (size_t bins = kBins; bins >= kLevels; --bins) {
    if (counts_[bins - 1] == 0) continue;
    if (const double divergence = sums.divergence(bins); divergence < least) {
      least = divergence;
      best = bins;
    }
  }
  return end_of(best);
}

std::string Histogram::to_text() const { return str("{} {}", largest_, join(counts_, " ")); }

std::optional<Histogram> Histogram::from_text(std::string_view text) {
  const auto take = [&](auto& number) {
    if (text.starts_with(' ')) text.remove_prefix(1);
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    text.remove_prefix(end - text.data());
    return error == std::errc() && number >= 0;
  };
  Histogram histogram;
  const bool is_sound = take(histogram.largest_) && std::isfinite(histogram.largest_) &&
                        std::ranges::all_of(histogram.counts_, take) && text.empty();
  return is_sound ? std::optional(histogram) : std::nullopt;
}

}  // namespace tk::analysis
