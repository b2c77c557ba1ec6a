#pragma once

// Draws tokens from logits on the device, through a small engine of its own.

#include <array>
#include <random>

#include "api/kiln/generation/lane.h"
#include "kiln/generator.h"

namespace tk::generation {

/// Fails on an option that is out of range.
void check_sampling(const kiln::GenerationOptions& options);

/// The random numbers of one sequence. They depend on no other's, nor on the C++ library.
class Draws {
 public:
  /// `sequence` is its position in the batch.
  Draws(const kiln::GenerationOptions& options, size_t sequence);

  /// From 0, and below 1.
  double next() { return static_cast<double>(random_() >> 11) * 0x1p-53; }

 private:
  std::mt19937_64 random_;
};

class Sampler {
 public:
  /// All that the engine depends on.
  struct Form {
    int64_t vocabulary = 0;
    int64_t ranked = 0;  ///< How many of the likeliest are sorted to draw from. 0 draws from all.
    kiln::DataType id_type = kiln::DataType::int64;
    bool operator==(const Form&) const = default;
  };
  static Form form_for(const kiln::GenerationOptions& options, int64_t vocabulary,
                       kiln::DataType id_type);

  /// On the device of `decoder`.
  Sampler(const Form& form, const kiln::Session& decoder, Stream stream);

  const Form& form() const { return form_; }
  /// No run may be in flight.
  void configure(const kiln::GenerationOptions& options);

  /// Where a token for each row goes: as int64, and in the type of the model's ids.
  struct Targets {
    void* tokens;
    void* ids;
  };
  /// `logits` are float32 on the device, with a row for each draw. A row gets a token without a
  /// meaning unless its greatest logit is finite.
  void enqueue(size_t lane, const void* logits, const std::vector<double>& draws, Targets targets);
  void wait(size_t lane) { lanes_.at(lane).wait(); }

 private:
  Form form_;
  kiln::Session session_;
  std::array<Lane, 2> lanes_;
  kiln::InputView settings_;
};

}  // namespace tk::generation
