"""The com.microsoft operators that optimizers, quantizers and exporters write. Those without a CPU
kernel in ONNX Runtime are compared with standard nodes or with their published formula."""

import math

import ml_dtypes
import numpy as np
import pytest
from graph_cases import Cases, at, formula, ints, scalars, standard

CASES = Cases()
case = CASES.add
MS = "com.microsoft."


def uniform(low, high, *shape):
    return np.random.default_rng(2).uniform(low, high, shape)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def attend(q, k, v, heads):
    """Of one sequence [tokens, features], causally with `q` at the end if `heads` is negative."""
    q, k, v = (x.reshape(len(x), abs(heads), -1).swapaxes(0, 1) for x in (q, k, v))
    scores = q @ k.swapaxes(1, 2) / math.sqrt(q.shape[2])
    if heads < 0:
        scores = np.where(np.tri(*scores.shape[1:], k.shape[1] - q.shape[1]), scores, -np.inf)
    return (softmax(scores) @ v).swapaxes(0, 1).reshape(q.shape[1], -1)


def group_norm(x, gamma, beta, groups):
    grouped = x.reshape(len(x), -1, groups, x.shape[-1] // groups)
    centered = grouped - grouped.mean((1, 3), keepdims=True)
    normal = centered / np.sqrt(centered.var((1, 3), keepdims=True) + 1e-5)
    return normal.reshape(x.shape) * gamma + beta


def skip_group_norm(x, gamma, beta, skip, bias):
    total = x + skip[:, None, None] + bias
    return group_norm(total, gamma, beta, 3), total


def without_padding(x, lengths, w, b):
    """The attention of each sequence alone, and the bounds of the sequences."""
    y = np.zeros((*x.shape[:2], 8))
    for row, length in enumerate(lengths):
        y[row, :length] = attend(*np.split(x[row, :length] @ w + b, 3, 1), 2)
    return y, y, np.cumsum([0, *lengths], dtype=np.int32)


def t5_bias(table, n):
    offset = np.arange(n) - np.arange(n)[:, None]
    far = 4 + np.floor(np.log2(np.maximum(abs(offset), 4) / 4)).astype(int)
    bucket = np.where(abs(offset) < 4, abs(offset), np.minimum(far, 7)) + 8 * (offset > 0)
    return table.reshape(3, 16)[None, :, bucket]


def gated_bias(q, q_bias, positions, w, b, eco):
    heads = (q + q_bias).reshape(2, 3, 2, 4).swapaxes(1, 2)
    gates = sigmoid((heads @ w + b).reshape(2, 2, 3, 2, 3).sum(-1))
    return (gates[..., :1] * (gates[..., 1:] * eco - 1) + 2) * positions


def paged(q, k, v, keys, values, bounds, past, table):
    caches = [keys.copy(), values.copy()]
    rows = []
    for start, end, before, pages in zip(bounds, bounds[1:], past, table, strict=False):
        places = np.arange(before + end - start)
        where = pages[places // 4], places % 4
        for cache, new in zip(caches, (k, v), strict=True):
            cache[where[0][before:], where[1][before:]] = new[start:end].reshape(-1, 2, 4)
        rows.append(attend(q[start:end], *(cache[where].reshape(-1, 8) for cache in caches), -2))
    return np.concatenate(rows), *caches


def masked_self_attention(x, w, b, past, filled):
    q, *new = np.split(x @ w + b, 3, 2)
    present = past.copy()
    present[:, :, :, filled] = np.reshape(new, (2, 2, 2, 4))
    seen = present[:, :, :, : filled + 1].swapaxes(2, 3).reshape(2, 2, -1, 8)
    return np.stack([attend(q[i], *seen[:, i], 2) for i in range(2)]), present


# fmt: off
ROWS = at(n=[3, 1, 17])

# Attention.
case("unidirectional", """float[2, s, 8] q, float[2, t, 8] k, float[2, t, 8] v,
     float[2, 2, p, 4] pk, float[2, 2, p, 4] pv""", "y",
     f"""y, keys, values = {MS}MultiHeadAttention<num_heads = 2, unidirectional = 1>(q, k, v, "",
     "", "", pk, pv)""", sizes=at(s=[3, 4, 2], t=[6, 1, 2], p=[2, 1, 3]))
case("mask_with_offsets", "float[2, 3, 8] q, float[2, 4, 8] k, float[2, 4, 8] v, int32[8] mask",
     "y", f'y = {MS}MultiHeadAttention<num_heads = 2>(q, k, v, "", mask)',
     mask=[3, 2, 0, 3, 6, 0, 4, 8])
case("positions_of_a_first_prompt", """float[2, 3, 48] q, int32[2] last, int32 total,
     float[12, 8] cos, float[12, 8] sin, int64[2, 3] places""", "y, keys",
     f"""y, keys, values = {MS}GroupQueryAttention<num_heads = 1, kv_num_heads = 1,
     do_rotary = 1>(q, "", "", "", "", last, total, cos, sin, places)""", last=[2, 2], total=3,
     places=[[4, 7, 9], [1, 2, 3]])
case("normalized_queries_and_keys", """float[1, 3, 8] q, float[1, 3, 8] k, float[1, 3, 8] v,
     int32[1] last, int32 total, float[8] a, float[8] b""", "y",
     f"""y, keys, values = {MS}GroupQueryAttention<num_heads = 1, kv_num_heads = 1>(q, k, v, "", "",
     last, total, "", "", "", "", "", "", "", a, b)""", last=[2], total=3,
     oracle=standard(f"""nq = RMSNormalization<epsilon = 1e-6>(q, a)
     nk = RMSNormalization<epsilon = 1e-6>(k, b) y = {MS}MultiHeadAttention<num_heads = 1,
     unidirectional = 1>(nq, nk, v)""", opset=23))
case("packed_batch", "float[3, 4, 6] x, int32[3] lengths, float[6, 24] w, float[24] b",
     "y, z, bounds", f"""tokens, offsets, bounds, longest = {MS}RemovePadding(x, lengths)
     a = {MS}PackedAttention<num_heads = 2>(tokens, w, b, offsets, bounds)
     y = {MS}RestorePadding(a, offsets) all = MatMul(tokens, w)
     q, k, v = Split<axis = 1, num_outputs = 3>(all) m = {MS}PackedMultiHeadAttention<num_heads =
     2>(q, k, v, b, offsets, bounds) z = {MS}RestorePadding(m, offsets)""", lengths=[1, 4, 2],
     oracle=formula(without_padding))
case("t5_bias", "float[16, 3] table, int64 n", "y",
     f"""y = {MS}RelativePositionBias<max_distance = 64, is_bidirectional = 1>(table, n, n)""",
     n=70, oracle=formula(t5_bias))
case("gated_bias", """float[2, 3, 8] q, float[8] qb, float[1, 2, 3, 3] p, float[4, 6] w, float[6] b,
     float[1, 2, 1, 1] eco""", "y",
     f"y = {MS}GatedRelativePositionBias<num_heads = 2>(q, qb, p, w, b, eco)",
     oracle=formula(gated_bias))
case("masked_decoder", """float[4, 1, 64] q, float[4, 1, 64] k, float[4, 1, 64] v, int32[4, 4] mask,
     float[4, 2, 6, 32] pk, float[4, 2, 6, 32] pv, int32[1] filled, int32[1] width,
     int32[2, 2, 6] beams""", "y", f"""y, keys,
     values = {MS}DecoderMaskedMultiHeadAttention<num_heads = 2, past_present_share_buffer = 1>(q,
     k, v, mask, "", pk, pv, filled, width, beams)""", filled=[3], width=[2],
     beams=uniform(0, 2, 2, 2, 6), mask=[[1, 0, 1, 1]] * 4)
case("masked_self_attention",
     "float[2, 1, 5] x, float[5, 24] w, float[24] b, float[2, 2, 2, 6, 4] past, int32 filled",
     "y, present", f"""y, present = {MS}DecoderMaskedSelfAttention<num_heads = 2,
     past_present_share_buffer = 1>(x, w, b, "", past, "", filled)""", filled=3,
     oracle=formula(masked_self_attention))
case("paged_attention", """float[5, 8] q, float[5, 8] k, float[5, 8] v, float[5, 4, 2, 4] keys,
     float[5, 4, 2, 4] values, int32[3] bounds, int32[2] past, int32[2, 2] table""", "y, a, b",
     f"""y, a, b = {MS}PagedAttention<num_heads = 2, kv_num_heads = 2>(q, k, v, keys, values,
     bounds, past, table)""", bounds=[0, 3, 5], past=[3, 0], table=[[4, 1], [2, -1]],
     oracle=formula(paged))
case("sparse_attention", """float[1, 40, 16] q, float[1, 40, 8] k, float[1, 40, 8] v,
     float[1, 1, 48, 8] pk, float[1, 1, 48, 8] pv, int32[2, 4] starts, int32[2, 5] columns,
     int32 total, int32[1] lengths, bool[1, 2, 40, 40] mask""", "y",
     f"""y, keys, values = {MS}SparseAttention<num_heads = 2, kv_num_heads = 1, sparse_block_size =
     16>(q, k, v, pk, pv, starts, columns, total, lengths)""", starts=[[0, 1, 2, 4], [0, 1, 3, 5]],
     columns=[[0, 1, 0, 2, -1], [0, 0, 1, 1, 2]], total=40, lengths=[40],
     mask=np.kron([[[1, 0, 0], [0, 1, 0], [1, 0, 1]], [[1, 0, 0], [1, 1, 0], [0, 1, 1]]],
     np.ones((16, 16)))[None, :, :40, :40],
     oracle=standard("""y = Attention<q_num_heads = 2, kv_num_heads = 1, is_causal = 1>(q, k, v,
     mask)""", opset=23))
case("linear_attention", """float[1, n, 8] q, float[1, n, 8] k, float[1, n, 12] v,
     float[1, n, 4] decay, float[1, 8, n] x, float[8, 1, 3] w""", "y, state, z, history",
     f"""y, state = {MS}LinearAttention<q_num_heads = 2, kv_num_heads = 4, update_rule = "gated">(q,
     k, v, "", decay) z, history = {MS}CausalConvWithState<activation = "silu">(x, w)""",
     sizes=at(n=[3, 1]))

# Experts.
EXPERTS = "float[n, 32] x, float[n, 6] scores, "
for activation in ("gelu", "silu", "identity"):
    case(f"experts_with_{activation}", EXPERTS + "float[6, 4, 32] a, float[6, 32, 4] b", "y",
         f'y = {MS}MoE<k = 3, activation_type = "{activation}">(x, scores, a, "", b)',
         weights=["a", "b"], sizes=ROWS, atol=5e-4)
case("experts_with_swiglu", EXPERTS + "float[6, 8, 32] a, float[6, 8] c, float[6, 32, 4] b", "y",
     f"""y = {MS}MoE<k = 2, activation_type = "swiglu", swiglu_fusion = 1, swiglu_limit = 3.0,
     activation_alpha = 1.7, activation_beta = 1.0, normalize_routing_weights = 1>(x, scores, a, c,
     b)""", weights=["a", "b"], sizes=ROWS)
for name, (bits, blocks) in {"columns": (8, ""), "blocks": (4, ", 2")}.items():
    case(f"quantized_experts_by_{name}", EXPERTS + f"""uint8[6, 64, {4 * bits}] a,
         float[6, 64{blocks}] s, uint8[6, 32, {4 * bits}] b, float[6, 32{blocks}] t""", "y",
         f"""y = {MS}QMoE<k = 2, activation_type = "swiglu", swiglu_fusion = 1, expert_weight_bits =
         {bits}, normalize_routing_weights = 1 {", block_size = 16" * bool(blocks)}>(x, scores, a,
         s, "", b, t)""", weights=["a", "b"], sizes=ROWS, atol=2e-3,
         s=uniform(0, 0.5**bits, 6, 64, *[2] * bool(blocks)),
         t=uniform(0, 0.5**bits, 6, 32, *[2] * bool(blocks)))

# Fused layers.
case("fused_products",
     "float[n, 2, 7] x, float[3, 2, 3] w, float[n, 5] a, float[4, 5] b, float[4] c", "y, z",
     f"""y = {MS}FusedConv<activation = "HardSigmoid", activation_params = [0.3, 0.4],
     strides = [2]>(x, w) z = {MS}FusedGemm<activation = "LeakyRelu", activation_alpha = 0.2,
     transB = 1, alpha = 2.0>(a, b, c)""", sizes=ROWS, weights=["w"])
case("channels_last", "float[n, 5, 6, 2] x, float[4, 2, 3, 1] w, float[4] b", "y, z",
     f"""t = Transpose<perm = [0, 2, 3, 1]>(w) y = {MS}NhwcConv<strides = [1, 2]>(x, t, b)
     a = {MS}NhwcFusedConv<strides = [1, 2], activation = "Relu">(x, w, b, y)
     z = {MS}NhwcMaxPool<kernel_shape = [2, 2]>(a)""", sizes=ROWS,
     oracle=standard(""" t = Transpose<perm = [0, 3, 1, 2]>(x) c = Conv<strides = [1, 2]>(t, w, b)
     d = Add(c, c) a = Relu(d) p = MaxPool<kernel_shape = [2, 2]>(a)
     y = Transpose<perm = [0, 2, 3, 1]>(c) z = Transpose<perm = [0, 2, 3, 1]>(p)"""))
case("skip_group_norm",
     "float[n, 2, 3, 6] x, float[6] gamma, float[6] beta, float[n, 6] skip, float[6] bias",
     "y, sum",
     f"""y, sum = {MS}SkipGroupNorm<groups = 3, activation = 0>(x, gamma, beta, skip, bias)""",
     sizes=ROWS, oracle=formula(skip_group_norm))
case("biases", "float[n, 3, 6] x, float[6] b, float[n, 1, 6] mask, float[6, 6] w", "y, z, s, g",
     f"""y = {MS}BiasAdd(x, b, x) z = {MS}BiasSplitGelu(x, b) g = {MS}GemmFastGelu(x, w, b)
     s = {MS}BiasSoftmax<axis = 2, is_inner_broadcast = 1>(x, mask)""", sizes=ROWS,
     oracle=standard(""" t = Add(x, b) y = Add(t, x) l, r = Split<axis = 2, num_outputs = 2>(t)
     e = Gelu(r) z = Mul(l, e) m = Add(x, mask) s = Softmax(m) p = MatMul(x, w) q = Add(p, b)
     g = Gelu<approximate = "tanh">(q)"""))

# Quantized layers. A result may be one step off where it falls on a tie.
STEPS = scalars(s=0.02) + "z = Constant<value = uint8 {100}>() "
for name, (inputs, node) in {
    "pool": ("uint8[n, 5, 6, 3] x", "QLinearAveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1],"
             "count_include_pad = 1, channels_last = 1>(x, s, z, s, z)"),
    "softmax": ("uint8[n, 2, 3] x", "QLinearSoftmax<axis = 1, opset = 11>(x, s, z, s, z)"),
    "where": ("bool[n, 1] c, uint8[n, 3] x, uint8[3] w, float t",
              "QLinearWhere(c, x, t, z, w, s, z, s, z)"),
    "conv": ("uint8[n, 5, 5, 2] x, uint8[3, 2, 3, 3] w",
             "QLinearConv<channels_last = 1>(x, s, z, w, s, z, one, z)"),
}.items():
    case(f"qlinear_{name}", inputs, "y",
         STEPS + scalars(one=1.0) + f"q = {MS}{node} y = DequantizeLinear(q, s, z)", sizes=ROWS,
         atol=0.021, t=0.013)
case("quantized_lstm",
     "float[n, 2, 3] x, int8[2, 3, 16] w, int8[2, 4, 16] r, float[2, 16] s, int8[2, 16] z",
     "y, h, c", f"""y, h, c = {MS}DynamicQuantizeLSTM<hidden_size = 4,
     direction = "bidirectional">(x, w, r, "", "", "", "", "", s, z, s, z)""", sizes=ROWS,
     atol=0.02, s=uniform(0.001, 0.005, 2, 16), z=np.zeros((2, 16)))
case("quantized_embedding",
     "int32[2, 3] ids, uint8[4, 8] words, uint8[5, 8] places, uint8[8] gamma, uint8[8] beta", "y",
     STEPS + f"""y, lengths = {MS}QEmbedLayerNormalization(ids, "", words, places, "", gamma, beta,
     "", s, s, "", s, s, z, z, "", z, z)""")
case("scales_by_column", "uint8[4, 4] a, uint8[4, 4] b, float[4] t", "y",
     STEPS + f"y = {MS}MatMulIntegerToFloat(a, b, t, s, z, z)")
case("shared_scales", "float[5, 32] x, int64[3] rows, float[1, 1] one, float[1, 2] two", "y, z",
     f"""codes = Cast<to = 17>(x) y = {MS}GatherBlockQuantized<block_size = 0>(codes, rows, one)
     z = {MS}GatherBlockQuantized<block_size = 16>(codes, rows, two)""", rows=[3, 0, -1],
     oracle=formula(lambda x, rows, one, two: tuple(x.astype(ml_dtypes.float8_e4m3fn).astype(float)[
         rows] * scales for scales in (one, np.repeat(two, 16)))))

# Tensors.
case("namesakes",
     "float[4, 5] x, int64[2, 1] rows, int64[4] pads, int32 axis, float[1, 1, 2, 2] grid",
     "a, b, c, d, e, f, g", scalars(low=1, high=5) + ints(shape=[1, 1, 4,
     5]) + f"""a = {MS}GatherND(x, rows) b = {MS}Pad<mode = "edge">(x, pads)
     c = {MS}ExpandDims(x, axis) d = {MS}Range(low, high) e = {MS}Trilu<upper = 0>(x)
     image = Reshape(x, shape) f = {MS}GridSample(image, grid)
     g = {MS}UnfoldTensor<dim = 0, size = 2>(x)""", axis=-2)
case("distances_and_inverses", "float[n, 3] a, float[4, 3] b, float[2, 4, 4] m, float[6] x",
     "y, z, u, places, counts", f"""y = {MS}CDist<metric = "euclidean">(a, b) z = {MS}Inverse(m)
     u, places, counts = {MS}Unique(x)""", sizes=ROWS, x=[2, 1, 1, 3, 4, 3])
for mode in ("bilinear", "nearest"):
    case(f"crops_{mode}", "float[2, 3, 6, 7] x, float[4, 4] boxes, int32[4] images, int32[2] size",
         "y", f"""y = {MS}CropAndResize<mode = "{mode}", extrapolation_value = 9.0>(x, boxes,
         images, size)""", boxes=uniform(-0.1, 1.1, 4, 4), images=[0, 1, 1, 0], sizes=at(k=[3, 1]),
         size=lambda s: [s["k"], 4])
# fmt: on


@pytest.fixture(scope="module")
def verdicts(kiln, device, tmp_path_factory):
    return CASES.run(kiln, device, tmp_path_factory.mktemp("microsoft"))


@pytest.mark.parametrize("name", CASES)
def test_matches_its_oracle(verdicts, name):
    assert verdicts[name].startswith("PASS"), verdicts[name]
