#pragma once

#include <span>

#include "api/kiln/generation/key_value_cache.h"

namespace tk::generation {

/// The tokens so far of each row of a batch.
using Batch = std::vector<const kiln::Tokens*>;

/// Runs a decoder on a batch, and keeps its cache from one run to the next.
class Decoder {
 public:
  explicit Decoder(DecoderModel model);

  const kiln::Session& session() const { return model_.session; }
  bool takes_batches() const { return model_.padding != Padding::none; }
  /// The width of the cache, padding included.
  int64_t slots() const { return cache_.slots(); }

  /// Starts on a new batch. Gives the number of its tokens that were in the cache.
  int64_t begin(const Batch& batch);
  /// Goes on with the same batch, whose rows have each grown by a token. One that has not gets
  /// logits without a meaning.
  void step(const Batch& batch);
  /// The likeliest token to follow the row. Fails unless the row's logits are finite or -inf.
  int64_t likeliest(size_t row) const;
  /// Those logits, which only this brings to the host.
  std::span<const float> logits(size_t row);

 private:
  /// Runs the last `count` tokens of each row, after which the cache has `slots`.
  void feed(const Batch& batch, int64_t count, int64_t slots);
  kiln::Tensors token_inputs(const Batch& batch, int64_t count, int64_t slots) const;
  void* result_memory(size_t result, int64_t rows, const kiln::Shape& shape);

  DecoderModel model_;  ///< It keeps the device alive, so it must be the last to go.
  Device& device_;
  std::shared_ptr<void> stream_;
  KeyValueCache cache_;
  kiln::Tokens cached_;           ///< What the cache holds, if that is a single row.
  int64_t rows_ = 0;              ///< That the next three have room for.
  std::shared_ptr<void> tokens_;  ///< Kernels write this and the next straight to the host.
  std::shared_ptr<void> peaks_;
  DeviceMemory device_logits_;
  std::vector<float> logits_;  ///< Empty until they are asked for.
  size_t logit_count_ = 0;
  size_t vocabulary_ = 0;
};

}  // namespace tk::generation
