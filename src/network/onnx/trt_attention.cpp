// The nodes that stand for TensorRT's own attention layers, and are lowered as those.

#include <cmath>

#include "network/layers/domain.h"
#include "network/onnx/attention.h"
#include "network/onnx/fields.h"
#include "network/operators.h"

namespace tk {
namespace {

int64_t is_packed(const Call& c, std::string_view form) {
  return c.choice(form, {"padded_bhnd", "packed_nhd"}) == "packed_nhd" ? 1 : 0;
}

NetworkAttributes attention_settings(const Call& c, const std::string& causal) {
  const bool is_softmax = c.choice("TRT_normalization_op", {"softmax", "none"}) == "softmax";
  return {{"query_form", is_packed(c, "query_form")},
          {"key_form", is_packed(c, "kv_form")},
          {"causal", int64_t{causal == "upper_left"    ? 1
                             : causal == "lower_right" ? 2
                                                       : 0}},
          {"operation", int64_t{is_softmax ? 1 : 0}}};
}

Value mask_of(const Call& c) { return c.has(3) ? with_rank(c[3], 4) : Value(); }

Values lower_attention(const Call& c) {
  refuse_attributes(c, {"nb_rank"}, 1);
  const std::string causal = c.choice("causal_kind", {"none", "upper_left", "lower_right"});
  const Values inputs = {c[0], c[1], c[2], mask_of(c), Value(), c.optional(4), c.optional(5)};
  return lower_as(c, "Attention", inputs, attention_settings(c, causal), kLayerDomain);
}

/// Unlike TRT_Attention, this one splits heads and scales as the standard operator does.
Value lower_quantized_attention(const Call& c) {
  const auto has_merged_heads = [&](size_t input) {
    return c[input].rank() == 3 && is_packed(c, input == 0 ? "query_form" : "kv_form") == 0;
  };
  const auto by_head = [&](size_t input) {
    if (!has_merged_heads(input)) return c[input];
    return split_heads(c[input], c.count(input == 0 ? "q_num_heads" : "kv_num_heads"));
  };
  Value q = by_head(0);
  const double scale = attention_scale(c, q);
  // A node without a mask may have the scale in its place.
  const bool is_short = c.operands().size() == 4;
  const Values inputs = {
      q * scale,           by_head(1),    by_head(2),   is_short ? Value() : mask_of(c),
      c[is_short ? 3 : 4], c.optional(5), c.optional(6)};
  NetworkAttributes settings = attention_settings(c, c.flag("is_causal") ? "upper_left" : "none");
  settings["quantized"] =
      std::string(to_string(c.dtype("normalization_quantize_to_type", DType::f8e4m3fn)));
  const Value y = lower_as(c, "Attention", inputs, settings, kLayerDomain)[0];
  return has_merged_heads(0) ? merge_heads(y) : y;
}

Values lower_cache_update(const Call& c) {
  c.choice("mode", {"linear"});
  expect(c.axis(4, -2) == 2, "a cache is updated along its axis of positions");
  const Value starts = c.has(2) ? c[2] : full(c.graph(), DType::i64, {c[0].dim(0)}, 0);
  return lower_as(c, "KVCacheUpdate", {c[0], c[1], starts, c.optional(3)},
                  {{"form", is_packed(c, "update_form")}}, kLayerDomain);
}

Values lower_experts(const Call& c) {
  refuse_attributes(c, {"quantization_mode"});
  return lower_as(c, "MoE", leading_inputs(c, 9),
                  {{"operation", c.integer("activation_type", 0)},
                   {"limit", c.real("swiglu_limit", INFINITY)},
                   {"alpha", c.real("swiglu_alpha", 1)},
                   {"beta", c.real("swiglu_beta", 0)}},
                  kLayerDomain);
}

}  // namespace

OperatorGroup trt_attention_operators() {
  std::vector<Operator> rows = {
      {"TRT_Attention", lower_attention},
      {"TRT_KVCacheUpdate", lower_cache_update},
      {"TRT_MoE", lower_experts, "`quantization_mode` is refused."},
      {"TRT_QuantizedAttention", lower_quantized_attention},
  };
  return {"TensorRT's attention", kAnyDomain, std::move(rows)};
}

}  // namespace tk
