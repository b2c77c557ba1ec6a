#include <cmath>

#include "network/onnx/activations.h"
#include "network/onnx/experts.h"
#include "network/onnx/matrices.h"
#include "network/onnx/quantization.h"
#include "network/operators.h"

namespace tk {
namespace {

/// Both are [tokens, k].
struct Choices {
  Value experts;
  Value shares;
};

/// Phi's: each of two choices is weighed only against the scores that come close to its own.
Value sparse_mixer_shares(Value scores, Value experts) {
  constexpr double kJitter = 0.01;
  expect(experts.dim(1) == 2, "the sparse mixer chooses 2 experts, not {}", experts.dim(1));
  Values shares;
  for (const int choice : {0, 1}) {
    const Value expert = slice_axis(experts, 1, choice, 1);
    const Value best = gather_elements(scores, expert, 1);
    const Value is_close = best - scores <= maximum(unary(Op::abs, scores), best) * (2 * kJitter);
    shares.push_back(gather_elements(softmax(select(is_close, scores, -INFINITY)), expert, 1));
    scores = select(~equals(positions(scores, 1), expert), scores, -0x1p100);
  }
  return concat(shares, 1);
}

/// `given_shares`, if there are any, take the place of the softmax.
Choices choose_experts(const Call& c, Value given_shares) {
  const Value scores = widened(c.of_rank(1, 2));
  const Value experts = sort(scores, true, c.count("k", 1));
  if (c.flag("use_sparse_mixer")) return {experts, sparse_mixer_shares(scores, experts)};
  const Value shares =
      gather_elements(given_shares ? widened(given_shares) : softmax(scores), experts, 1);
  if (!c.flag("normalize_routing_weights")) return {experts, shares};
  return {experts, shares / reduce(Reduction::sum, shares, {1})};
}

Value clamped_swiglu(Value gate, Value up, double alpha, double beta, double limit,
                     bool limits_after) {
  if (std::isinf(limit)) return swish(gate, alpha) * (up + beta);
  const Value bound = scalar_like(gate, limit);
  const Value open =
      limits_after ? minimum(swish(gate, alpha), bound) : swish(minimum(gate, bound), alpha);
  return open * (clamp(up, -limit, limit) + beta);
}

/// Of the first projection, and of the third if there is one.
Value activated(const Call& c, Value gate, Value up, const Dim& width) {
  const std::string type =
      c.choice("activation_type", {"relu", "gelu", "silu", "swiglu", "identity", "relu2", "geglu"});
  if (type.ends_with("glu") && !up) {
    expect(gate.dim(2) == 2 * width, "'{}' needs a third projection, or a first of twice the size",
           type);
    const bool is_interleaved = c.integer("swiglu_fusion", 0) != 2;
    up = slice_axis(gate, 2, is_interleaved ? 1 : width, width, is_interleaved ? 2 : 1);
    gate = slice_axis(gate, 2, 0, width, is_interleaved ? 2 : 1);
  }
  if (type == "swiglu") {
    return clamped_swiglu(gate, up, c.real("activation_alpha", 1), c.real("activation_beta", 0),
                          c.real("swiglu_limit", INFINITY),
                          c.flag("swiglu_limit_after_activation"));
  }
  if (type.starts_with("relu")) gate = relu(gate);
  if (type == "relu2") gate = gate * gate;
  if (type == "gelu" || type == "geglu") gate = unary(Op::gelu_tanh, gate);
  if (type == "silu") gate = swish(gate);
  return up ? gate * up : gate;
}

/// Each of the three projections has `inputs_each` inputs, the last of which is its bias. `weights`
/// gives its matrices as [tiles, N, K].
Value lower_mixture(const Call& c, size_t inputs_each, Value given_shares,
                    Value (*weights)(const Call&, const Routing&, size_t which)) {
  const Value tokens = merge_axes(c.of_rank_from(0, 2), 0, -1);
  const Choices choices = choose_experts(c, given_shares);
  c.graph().require(equal(tokens.dim(0), c[1].dim(0)), "there are {} tokens, but scores for {}",
                    {tokens.dim(0), c[1].dim(0)});
  c.graph().require(equal(c[2].dim(0), c[1].dim(1)), "there are {} experts, but scores for {}",
                    {c[2].dim(0), c[1].dim(1)});
  const Routing routing(choices.experts, c[2].dim(0));
  const auto project = [&](Value x, Value matrices, size_t which) {
    return routing.project(x, transposed(matrices), c.optional(1 + (which + 1) * inputs_each));
  };
  const Value tiles = routing.dispatch(tokens);
  const Value gate = project(tiles, weights(c, routing, 0), 0);
  const Value up = c.has(2 + 2 * inputs_each) ? project(tiles, weights(c, routing, 2), 2) : Value();
  const Value down = weights(c, routing, 1);
  const Value y = project(activated(c, gate, up, down.dim(2)), down, 1);
  return reshape(routing.mix(y, choices.shares), c[0].shape());
}

Value plain_weights(const Call& c, const Routing& routing, size_t which) {
  return routing.of_tiles(c.of_rank(2 + 2 * which, 3));
}

/// The experts are picked first, so that the others stay narrow.
Value quantized_weights(const Call& c, const Routing& routing, size_t which) {
  const int64_t bits =
      c.count(str("fc{}_expert_weight_bits", which + 1), c.count("expert_weight_bits", 4));
  const Value codes = routing.of_tiles(unpack_bytes(c.of_rank(2 + 3 * which, 3), bits));
  const bool has_blocks = c[3 + 3 * which].rank() == 3;
  const auto spread = [&](Value parameter) {
    parameter = routing.of_tiles(parameter);
    if (!has_blocks) return unsqueeze(slice_axis(parameter, 1, 0, codes.dim(1)), 2);
    const int64_t block = c.count("block_size", (codes.dim(2) / c[3 + 3 * which].dim(2)).value());
    return per_block(parameter, 2, block, codes.dim(2));
  };
  const Value zero_point = c.has(11 + which) ? spread(unpack_bytes(c[11 + which], bits))
                                             : scalar(c.graph(), DType::u8, 1 << (bits - 1));
  return dequantize(codes, spread(c[3 + 3 * which]), zero_point);
}

Value lower_quantized_mixture(const Call& c) {
  if (const std::string type = c.text("quant_type", "int"); type != "int") {
    fail(Fault::unsupported, "weights of type '{}' are not supported; quantize to integers", type);
  }
  // Where the attribute leaves it open, exporters reorder the weights of half-precision models.
  const int64_t layout = c.integer("weights_prepacked", -1);
  if (layout == 1 || (layout == -1 && is_half(c[0].dtype()))) {
    fail(Fault::unsupported,
         "its weights may be packed for one of ONNX Runtime's own kernels; export it with "
         "'weights_prepacked' 0, or for the CPU");
  }
  return lower_mixture(c, 3, c.optional(14), quantized_weights);
}

Value lower_swiglu(const Call& c) {
  const Value x = widened(c.of_rank_from(0, 1));
  const Dim width = c.has(1) ? x.dim(-1) : x.dim(-1) / 2;
  const Value up = c.has(1) ? widened(c[1]) : slice_axis(x, -1, width, width);
  const double limit = c.real("limit", 0);
  const Value y = clamped_swiglu(slice_axis(x, -1, 0, width), up, c.real("activation_alpha", 1),
                                 c.real("activation_beta", 0), limit > 0 ? limit : INFINITY, false);
  return cast(y, c[0].dtype());
}

}  // namespace

OperatorGroup microsoft_expert_operators() {
  std::vector<Operator> rows = {
      {"MoE", [](const Call& c) { return lower_mixture(c, 2, Value(), plain_weights); }},
      {"QMoE", lower_quantized_mixture,
       "Integers of 2, 4 or 8 bits, not packed for CUDA. The input is not quantized."},
      {"SwiGLU", lower_swiglu},
  };
  return {"Mixtures of experts", kMicrosoftDomain, std::move(rows),
          "Only the chosen experts are computed."};
}

}  // namespace tk
