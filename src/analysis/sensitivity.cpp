#include "analysis/sensitivity.h"

#include <algorithm>
#include <numeric>

#include "base/text.h"

namespace tk::analysis {
namespace {

/// Parts are ranked on this many of the samples: those with the largest errors.
constexpr size_t kRankingSamples = 4;
/// What keeping a part costs apart from its contractions, as a fraction of the mean part's work.
constexpr double kFixedCost = 0.1;

std::vector<size_t> count_to(size_t end) {
  std::vector<size_t> numbers(end);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

class Search {
 public:
  Search(const std::vector<double>& work, const Candidate& candidate, const Reference& reference,
         double target, const Progress& progress)
      : work_(work),
        candidate_(candidate),
        reference_(reference),
        target_(target),
        progress_(progress),
        samples_(count_to(reference.samples().size())),
        errors_(work.size()) {}

  std::vector<KeptPart> run() {
    if (work_.empty()) return {};
    const Runner all_reduced = candidate_(std::vector<bool>(work_.size(), true));
    std::vector<double> errors;
    for (const size_t sample : samples_) errors.push_back(error_in(all_reduced, sample));
    if (std::ranges::max(errors) <= target_) return {};
    std::ranges::stable_sort(samples_, std::greater(), [&](size_t i) { return errors[i]; });

    blame(0, work_.size(), errors[samples_[0]]);
    std::vector<size_t> ranking = by_error_for_work();
    ranking.resize(fewest_that_suffice(ranking));
    std::ranges::sort(ranking);
    std::vector<KeptPart> kept;
    for (const size_t part : ranking) kept.push_back({part, errors_[part]});
    return kept;
  }

 private:
  double error_in(const Runner& run, size_t sample) const {
    Difference worst;
    for (const Difference& output : reference_.errors(run, sample)) worst.include(output);
    return worst.relative;
  }

  /// With only the parts in [begin, end) reduced.
  double error_of(size_t begin, size_t end) const {
    std::vector<bool> is_reduced(work_.size());
    std::fill(is_reduced.begin() + begin, is_reduced.begin() + end, true);
    const Runner run = candidate_(is_reduced);
    double worst = 0;
    for (size_t i = 0; i < std::min(samples_.size(), kRankingSamples); ++i) {
      worst = std::max(worst, error_in(run, samples_[i]));
    }
    return worst;
  }

  /// Shares out the error of a run of parts. The errors of parts add as squares, so a run that is
  /// within its share of the target need not be split, and a few culprits take few trials.
  void blame(size_t begin, size_t end, double error) {
    const auto count = static_cast<double>(end - begin);
    if (count > 1 && error > target_ * std::sqrt(count / static_cast<double>(work_.size()))) {
      const size_t middle = std::midpoint(begin, end);
      blame(begin, middle, error_of(begin, middle));
      blame(middle, end, error_of(middle, end));
      return;
    }
    std::fill(errors_.begin() + begin, errors_.begin() + end, error / std::sqrt(count));
    if (!progress_) return;
    progress_("Measuring what each layer loses", static_cast<int>(end),
              static_cast<int>(work_.size()));
  }

  std::vector<size_t> by_error_for_work() const {
    const double mean = std::reduce(work_.begin(), work_.end()) / static_cast<double>(work_.size());
    std::vector<size_t> parts = count_to(work_.size());
    std::ranges::stable_sort(parts, std::greater(), [&](size_t part) {
      return errors_[part] * errors_[part] / (work_[part] + kFixedCost * mean + 1);
    });
    return parts;
  }

  /// How many parts from the start of the ranking must be kept. None is known to be too few.
  size_t fewest_that_suffice(const std::vector<size_t>& ranking) const {
    size_t too_few = 0;
    size_t enough = ranking.size();
    while (enough - too_few > 1) {
      const size_t count = std::midpoint(too_few, enough);
      std::vector<bool> is_reduced(work_.size(), true);
      for (size_t i = 0; i < count; ++i) is_reduced[ranking[i]] = false;
      const Runner run = candidate_(is_reduced);
      const auto is_within = [&](size_t sample) { return error_in(run, sample) <= target_; };
      (std::ranges::all_of(samples_, is_within) ? enough : too_few) = count;
    }
    return enough;
  }

  const std::vector<double>& work_;
  const Candidate& candidate_;
  const Reference& reference_;
  double target_;
  const Progress& progress_;
  std::vector<size_t> samples_;  ///< The worst first.
  std::vector<double> errors_;
};

}  // namespace

std::vector<KeptPart> choose_kept_parts(const std::vector<double>& work, const Candidate& candidate,
                                        const Reference& reference, double target,
                                        const Progress& progress) {
  return Search(work, candidate, reference, target, progress).run();
}

std::string explain(const KeptPart& kept, DType reduced) {
  if (std::isinf(kept.error)) return str("in {}, it alone ruins an output", reduced);
  return str("in {}, it alone gives the outputs a relative error of {:.2g}", reduced, kept.error);
}

}  // namespace tk::analysis
