#pragma once

// The parts of attention that ONNX's operators and ONNX Runtime's share.

#include "network/call.h"

namespace tk {

/// [B, S, heads * D] to [B, heads, S, D], and back.
Value split_heads(Value x, const Dim& heads);
Value merge_heads(Value x);

/// Turns pairs of the first features of `x` [B, H, S, D] by angles [B or 1, S, pairs].
Value rotate(Value x, Value cos, Value sin, bool is_interleaved);

/// `cache` with `values` along an axis, from `starts` [B] on.
Value write_cache(Value cache, Value values, Value starts, int64_t axis, bool is_circular = false);

/// What is added to the scores [B, H, S, T] before the softmax.
struct ScoreBias {
  DType dtype;
  Value value;  ///< None until something is added.

  void add(Value bias);
  /// Adds `penalty` where `is_visible` is false.
  void hide_all_but(Value is_visible, double penalty = -std::numeric_limits<double>::infinity());
};

/// The attribute "scale", or 1 / sqrt(D) if it is missing or 0. In the second case `q` is scaled
/// instead if D is not a constant.
double attention_scale(const Call& c, Value& q);

/// Attention spelled out, for when the scores are changed or wanted.
struct AttentionSteps {
  Value product;
  Value capped;
  Value biased;
  Value weights;
  Value y;
};
struct ScoreOptions {
  double scale = 1;
  double softcap = 0;
  Value bias;
  Value sink;  ///< One more score for each row, which takes part in the softmax and has no value.
  Value lengths;  ///< As the primitive's.
};
AttentionSteps spell_attention(Value q, Value k, Value v, const ScoreOptions& options);

}  // namespace tk
