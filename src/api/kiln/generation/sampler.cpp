#include "api/kiln/generation/sampler.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace tk::generation {
namespace {

struct Candidate {
  int64_t id = 0;
  double weight = 0;
};
using Candidates = std::vector<Candidate>;

bool is_likelier(const Candidate& a, const Candidate& b) {
  return a.weight != b.weight ? a.weight > b.weight : a.id < b.id;
}

double total_weight(const Candidates& candidates) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.weight;
  return total;
}

/// The first at which the running sum of the weights reaches this share of them all.
size_t reaching(const Candidates& candidates, double share) {
  const double wanted = share * total_weight(candidates);
  double sum = 0;
  for (size_t i = 0; i < candidates.size(); ++i) {
    sum += candidates[i].weight;
    if (sum >= wanted) return i;
  }
  return candidates.size() - 1;
}

}  // namespace

Sampler::Sampler(const kiln::GenerationOptions& options, size_t sequence) : options_(options) {
  if (!std::isfinite(options.temperature) || options.temperature < 0) {
    fail(Fault::invalid_argument, "temperature is {}, but must be 0 or more", options.temperature);
  }
  if (options.top_k < 0) {
    fail(Fault::invalid_argument, "top_k is {}, but must be 0 or more", options.top_k);
  }
  if (!(options.top_p > 0 && options.top_p <= 1)) {
    fail(Fault::invalid_argument, "top_p is {}, but must be over 0 and at most 1", options.top_p);
  }
  const uint64_t seed = options.seed ? *options.seed : std::random_device()();
  std::seed_seq words{seed, seed >> 32, uint64_t{sequence}};
  random_.seed(words);
}

int64_t Sampler::choose(std::span<const float> logits) {
  const auto best = std::ranges::max_element(logits);
  if (!std::isfinite(*best) || std::ranges::any_of(logits, [](float x) { return std::isnan(x); })) {
    fail(Fault::invalid_model,
         "the model's logits are not finite; if it computes in float16, try float32 or bfloat16");
  }
  if (options_.temperature == 0) return best - logits.begin();

  Candidates candidates;
  for (int64_t id = 0; id < std::ssize(logits); ++id) {
    const double weight = std::exp((double{logits[id]} - *best) / options_.temperature);
    if (weight > 0) candidates.push_back({id, weight});
  }
  if (options_.top_k > 0 && options_.top_k < std::ssize(candidates)) {
    std::ranges::partial_sort(candidates, candidates.begin() + options_.top_k, is_likelier);
    candidates.resize(options_.top_k);
  }
  if (options_.top_p < 1) {
    std::ranges::sort(candidates, is_likelier);
    candidates.resize(reaching(candidates, options_.top_p) + 1);
  }
  return candidates[reaching(candidates, static_cast<double>(random_() >> 11) * 0x1p-53)].id;
}

}  // namespace tk::generation
