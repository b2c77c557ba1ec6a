#pragma once

#include <random>
#include <span>

#include "kiln/generator.h"

namespace tk::generation {

/// Chooses the tokens of one sequence. Its draws depend on no other's, nor on the C++ library.
class Sampler {
 public:
  /// Fails on an option that is out of range. `sequence` is its position in the batch.
  Sampler(const kiln::GenerationOptions& options, size_t sequence);

  bool is_greedy() const { return options_.temperature == 0; }
  /// For one that is not. No logit is NaN, and the greatest is finite.
  int64_t choose(std::span<const float> logits);

 private:
  kiln::GenerationOptions options_;
  std::mt19937_64 random_;
};

}  // namespace tk::generation
