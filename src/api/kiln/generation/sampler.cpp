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
  // With top-k, a heap keeps the best so far, and most logits are only compared with its worst.
  const size_t most = options_.top_k > 0 ? options_.top_k : logits.size();
  const bool selects = most < logits.size();
  Candidates candidates;
  for (int64_t id = 0; id < std::ssize(logits); ++id) {
    if (candidates.size() == most) {
      if (logits[id] <= candidates.front().weight) continue;
      std::ranges::pop_heap(candidates, is_likelier);
      candidates.pop_back();
    }
    candidates.push_back({id, logits[id]});
    if (selects) std::ranges::push_heap(candidates, is_likelier);
  }
  if (selects) std::ranges::sort_heap(candidates, is_likelier);
  const double peak = std::ranges::max(candidates, {}, &Candidate::weight).weight;
  for (Candidate& each : candidates)
    each.weight = std::exp((each.weight - peak) / options_.temperature);
  std::erase_if(candidates, [](const Candidate& each) { return each.weight == 0; });
  if (options_.top_p < 1) {
    std::ranges::sort(candidates, is_likelier);
    candidates.resize(reaching(candidates, options_.top_p) + 1);
  }
  return candidates[reaching(candidates, static_cast<double>(random_() >> 11) * 0x1p-53)].id;
}

}  // namespace tk::generation
