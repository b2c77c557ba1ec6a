#pragma once

#include "api/kiln/generation/key_value_cache.h"
#include "api/kiln/generation/sampler.h"

namespace tk::generation {

struct Sequence {
  kiln::Tokens tokens;  ///< The prompt and what has followed.
  int64_t room = 0;     ///< For more tokens. 0 once it has ended.
  Draws draws;
};
using Batch = std::vector<Sequence*>;

/// Runs a decoder on a batch, and keeps its cache from one step to the next. A step's tokens stay
/// on the device for the next one, so the host can enqueue that before it has seen them.
class Decoder {
 public:
  explicit Decoder(DecoderModel model);
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { cancel(); }

  const kiln::Session& session() const { return model_.session; }
  /// It changes when an overflow has the engine compute a part in float32.
  const void* precision() const;
  bool takes_batches() const { return model_.padding != Padding::none; }
  /// The width of the cache after the steps so far, padding included.
  int64_t slots() const { return cache_.slots(); }
  bool has_step_in_flight() const { return collected_ < enqueued_; }

  /// Enqueues the first step of a new batch. Gives the number of its tokens that were in the cache.
  int64_t begin(const Batch& batch, const kiln::GenerationOptions& options);
  /// Enqueues the next step of the same batch. Rows that have ended go on, without a meaning.
  void step(const Batch& batch);
  /// The same while one is in flight, if that can be done without waiting. It reports no failure,
  /// since the step may never be wanted, and if it is, `step` meets that again.
  void step_ahead(const Batch& batch);
  /// Waits for the earliest step in flight.
  void collect();
  /// What that step chose. Fails unless the row's logits were finite or -inf.
  int64_t token(size_t row) const;
  /// Waits for the steps in flight, and forgets them and their faults.
  void cancel() noexcept;

 private:
  /// In the order of the model's outputs.
  enum class Result : uint8_t { token, id, peak, logits };

  size_t next_lane() const { return enqueued_ % lanes_.size(); }
  /// Of the last `count` tokens of each row: the positions, and what else the model takes but ids.
  kiln::Tensors position_inputs(int64_t count, int64_t slots) const;
  Ints positions(int64_t count) const;
  /// Runs the last `count` tokens of each row, after which the cache has `slots`.
  void feed(const Batch& batch, int64_t count, int64_t slots);
  void run(std::vector<kiln::InputView> inputs, int64_t slots);
  /// Ends a step, by drawing its tokens unless the likeliest will do.
  void choose(const Batch& batch);
  void* memory(Result result, size_t lane);

  DecoderModel model_;  ///< It keeps the device alive, so it must be the last to go.
  Device& device_;
  std::shared_ptr<void> stream_;
  KeyValueCache cache_;
  std::array<Lane, 2> lanes_;
  std::optional<Sampler> sampler_;
  bool is_greedy_ = true;
  int64_t vocabulary_ = 0;
  Ints lengths_;  ///< The tokens of each row that the steps so far take.
  size_t enqueued_ = 0;
  size_t collected_ = 0;
  const int64_t* tokens_ = nullptr;  ///< This and the next are of the step that was collected last.
  const float* peaks_ = nullptr;
  kiln::Tokens history_;  ///< Of a single row: its tokens, as far as the host knows them.
  int64_t cached_ = 0;    ///< How many of those the cache is known to hold.
};

}  // namespace tk::generation
