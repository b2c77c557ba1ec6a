"""What ONNX's node tests leave out, against ONNX Runtime: dynamic sizes, older opsets, control
flow, sequences, functions and the com.microsoft operators.
"""

import numpy as np
import pytest
from graph_cases import Cases, at, ints, scalars

CASES = Cases()
case = CASES.add

# fmt: off
IMAGE = "float[n, 4, h, w] x"
IMAGES = at(n=[1, 2, 1], h=[7, 10, 5], w=[9, 6, 12])
ROWS = at(n=[3, 1, 7, 0])

case("casts_past_four_bits", "float[25] x", "y, z", """a = Cast<to = 21>(x) y = Cast<to = 6>(a)
     b = Cast<to = 22>(x) z = Cast<to = 6>(b)""", x=np.arange(-9, 16))

case("windows_that_tile_an_image", "float[n, 12, 8] x", "y", ints(image=[4, 12], block=[2, 3]) +
     "y = Col2Im<strides = [2, 3]>(x, image, block)", sizes=at(n=[3, 1]))

# Ranks that depend on a size or a value.
ONES = at(n=[1, 3, 1, 2, 0], m=[1, 1, 4, 5, 1])
SQUEEZE_IF_ONE = ints(axis=[1], one=[1]) + """s = Shape<start = 1>(x) c = Equal(s, one)
     t = If(c) <then_branch = a () => (u) { u = Squeeze(x, axis) },
                else_branch = b () => (v) { v = Identity(x) }> """
case("rank_of_a_squeeze", "float[n, m] x", "y, s, z", "y = Squeeze(x) s = Shape(y) z = Neg(x)",
     sizes=ONES)
case("rank_of_pytorchs_squeeze", "float[n, m] x", "y", SQUEEZE_IF_ONE + "y = Relu(t)", sizes=ONES)
case("rank_that_agrees_again", "float[n, m] x, float[2, 1] w", "y, z",
     SQUEEZE_IF_ONE + ints(row=[1, -1]) + """e = Exp(t) twice = Add(w, w) flat = Reshape(e, row)
     y = MatMul(twice, flat) again = Squeeze(y) z = Softmax(again)""", sizes=ONES[:4])
case("rank_that_the_model_cannot_take", "float[n, m] x", "y",
     SQUEEZE_IF_ONE + "y = Transpose<perm = [1, 0]>(t)", sizes=at(n=[1, 2], m=[4, 5]))
case("rank_of_many_dynamic_sizes", "float[a, b, c, 2, d, e] x", "y", "s = Squeeze(x) y = Relu(s)",
     sizes=at(a=[1, 1, 3, 2], b=[1, 4, 1, 3], c=[1, 1, 5, 2], d=[1, 3, 2, 4], e=[1, 1, 1, 5]))
case("ranks_that_meet", "float[n, 1] x, float[m, 1, 1] w", "y",
     "a = Squeeze(x) b = Squeeze(w) c = Neg(a) y = Add(c, b)",
     sizes=at(n=[1, 3, 1, 2], m=[1, 1, 4, 2]))
case("rank_from_data", "float[n] x", "y, z",
     scalars(zero=0.0) + """m = Greater(x, zero) i = NonZero(m) y = Squeeze(i)
     z = Gather(x, y)""", sizes=at(n=[3, 3, 3], k=[[1, -2, -3], [1, -2, 3], [-1, -2, -3]]),
     x=lambda sizes: sizes["k"])
case("rank_from_a_condition", "float[2, 3] x, bool c", "y", """t = If(c) <
     then_branch = a () => (u) { u = ReduceMax<keepdims = 0>(x) },
     else_branch = b () => (v) { v = Neg(x) }> y = Abs(t)""",
     sizes=at(k=[True, False, True]), c=lambda sizes: sizes["k"])
case("rank_in_a_function", "float[n, m] x, float f", "y", "t = local.pick(x, f) y = Neg(t)",
     functions="""<domain: "local", opset_import: ["": 21]> pick (x, f) => (y) {
     zero = Constant<value_float = 0.0>() c = Less(f, zero) t = If(c) <
     then_branch = a () => (u) { u = Flatten<axis = 0>(x) },
     else_branch = b () => (v) { v = ReduceSum<keepdims = 0>(x) }> y = Squeeze(t) }""",
     sizes=at(n=[1, 2, 2], m=[1, 3, 3], k=[-1, -1, 1]), f=lambda sizes: sizes["k"])
case("rank_in_a_loop", "float[n, m] x, int64 trips", "y", """go = Constant<value = bool {1}>()
     y = Loop(trips, go) <body = b (int64 i, bool c) => (bool d, u) {
     d = Identity(c) f = Cast<to = 1>(i) t = Squeeze(x) u = Mul(t, f) }>""",
     sizes=ONES[:4], trips=3)
case("rank_from_a_length", "float[12] x, int64[r] shape, int64[q] axes", "y, z",
     "y = Reshape(x, shape) z = Unsqueeze(x, axes)",
     sizes=at(r=[1, 3, 2], q=[1, 1, 2], s=[[12], [2, -1, 2], [3, 4]], a=[[0], [1], [2, 0]]),
     shape=lambda sizes: sizes["s"], axes=lambda sizes: sizes["a"])

# Shape arithmetic, and slices at every length.
case("sizes_through_floats", "float[n, 2] x", "a, b, c, d",
     scalars(three=3.0, half=0.5, odd=0.7, five=5, two=2) + """s = Shape<end = 1>(x)
     f = Cast<to = 1>(s) q = Div(f, three) up = Ceil(q) a = Cast<to = 7>(up)
     h = Mul(f, half) b = Cast<to = 7>(h) o = Mul(f, odd) c = Cast<to = 7>(o)
     less = Sub(s, five) quotient = Div(less, two) rest = Mod(less, two)
     d = Concat<axis = 0>(quotient, rest)""", sizes=at(n=[0, 1, 2, 3, 10, 11]))
for start, end, step in [(1, 2**63 - 1, 1), (-2, 2**31 - 1, 1), (0, -1, 2), (2, 5, 1), (-9, 9, 3),
                         (-1, -(2**63), -1), (4, 0, -2), (-2, -5, -1), (5, 2, 1)]:
    case(f"slice_{start}_{end}_{step}".replace("-", "m"), "float[n, 2] x", "y",
         ints(s=[start], e=[end], a=[0], k=[step]) + "y = Slice(x, s, e, a, k)",
         sizes=at(n=[0, 1, 2, 3, 6, 12]))
case("slice_from_data", "float[5, 3] x, int64[1] s, int64[1] e, int64[1] a, int64[1] k", "y",
     "y = Slice(x, s, e, a, k)",
     sizes=at(s=[-1, 1, 9], e=[-(2**63), 2**63 - 1, 0], a=[0, -1, 0], k=[-2, 1, -(2**62)]),
     **{name: lambda sizes, name=name: [sizes[name]] for name in "seak"})
case("slice_past_the_end_of_weights", "float[n] x, float[4] window", "y",
     ints(zero=[0]) + "e = Shape(x) y = Slice(window, zero, e)",
     sizes=at(n=[3, 9]), weights=["window"])
case("slice_by_another_size", "float[n] x, float[m] z", "y, tail",
     ints(zero=[0], far=[2**63 - 1]) + """e = Shape(z) y = Slice(x, zero, e)
     back = Neg(e) tail = Slice(x, back, far)""", sizes=at(n=[5, 2, 4], m=[3, 6, 0]))
case("reshape_partly_from_data", "float[n, 12] x, int64[2] lengths", "y",
     ints(rest=[-1]) + """b = Shape<end = 1>(x) m = ReduceMax(lengths)
     s = Concat<axis = 0>(b, m, rest) y = Reshape(x, s)""",
     sizes=at(n=[2, 3], m=[4, 3]), lengths=lambda s: [1, s["m"]])
case("range_from_data", "int64 a, int64 b, int64 k, float f", "y, z",
     scalars(zero=0.0, step=0.3) + "y = Range(a, b, k) z = Range(zero, f, step)",
     sizes=at(k=[2, -3, 1], b=[9, -7, -4]), a=1, b=lambda s: s["b"], k=lambda s: s["k"], f=2)
case("split_uneven", "float[n, 2] x", "a, b, c", "a, b, c = Split<num_outputs = 3>(x)",
     sizes=at(n=[3, 7, 8]))
case("axes_from_data", "float[n, 3, 4] x, int64[1] a, int64 k", "sum, wide, scanned",
     "sum = ReduceSum<keepdims = 0>(x, a) wide = Unsqueeze(x, a) scanned = CumSum(x, k)",
     sizes=at(n=[2, 5, 1], a=[0, -1, 1]), a=lambda s: [s["a"]], k=lambda s: s["a"])
for mode in ["constant", "reflect", "edge"]:
    case(f"pad_{mode}", IMAGE, "y",
         ints(p=[0, 0, 2, -1, 0, 0, 1, 3]) + f'y = Pad<mode = "{mode}">(x, p)', sizes=IMAGES)

# Windows.
for name, attributes in {
    "same_upper": 'auto_pad = "SAME_UPPER", strides = [2, 3]',
    "same_lower": 'auto_pad = "SAME_LOWER", strides = [2, 1]',
    "uneven": "pads = [1, 0, 2, 1], strides = [2, 2], dilations = [1, 2]",
}.items():
    case(f"conv_{name}", IMAGE + ", float[4, 2, 3, 2] k, float[4] b", "y, z",
         f"y = Conv<group = 2, {attributes}>(x, k, b)"
         f"z = ConvTranspose<group = 2, {attributes}>(x, k, b)".replace("[2, 3]", "[2, 2]"),
         sizes=IMAGES, weights=["k", "b"])
WINDOW = "kernel_shape = [3, 2], strides = [2, 3], pads = [1, 0, 1, 1], ceil_mode = 1"
case("pools_with_ceil_mode", IMAGE, "a, b, y, i",
     f"a = AveragePool<{WINDOW}>(x) b = AveragePool<{WINDOW}, count_include_pad = 1>(x)"
     f"y, i = MaxPool<{WINDOW}>(x)", sizes=IMAGES)
case("lp_pools", IMAGE, "a, b",
     "a = LpPool<kernel_shape = [2, 2], pads = [1, 1, 0, 1], p = 3>(x) b = GlobalLpPool(x)",
     sizes=IMAGES)
case("norms", IMAGE + ", float[4] g, float[4] b", "a, c, d",
     """a = InstanceNormalization(x, g, b) c = GroupNormalization<num_groups = 2>(x, g, b)
     d = LRN<size = 3, alpha = 0.5>(x)""", sizes=IMAGES)

# Resizing and sampling.
for mode in ["nearest", "linear", "cubic"]:
    for transform in ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"]:
        attributes = f'mode = "{mode}", coordinate_transformation_mode = "{transform}"'
        case(f"resize_{mode}_{transform}", IMAGE, "y, z",
             ints(size=[8, 4]) + f"""f = Constant<value_floats = [1.0, 1.0, 2.0, 3.0]>()
             y = Resize<{attributes}>(x, , f) front = Shape<end = 2>(x)
             s = Concat<axis = 0>(front, size) z = Resize<{attributes}>(x, , , s)""", sizes=IMAGES)
for opset, operator, scales in [(9, "Upsample", [1.5, 2.0]), (10, "Resize", [0.6, 1.7])]:
    case(f"resize_opset_{opset}", IMAGE + ", float[4] f", "y, z",
         f'y = {operator}(x, f) z = {operator}<mode = "linear">(x, f)', opset=opset,
         sizes=IMAGES, f=[1, 1, *scales])
for mode in ["nearest", "linear"]:
    for padding in ["zeros", "border", "reflection"]:
        attributes = f'mode = "{mode}", padding_mode = "{padding}"'
        case(f"grid_sample_{mode}_{padding}", IMAGE + ", float[n, 3, 5, 2] g", "y, z",
             f"y = GridSample<{attributes}>(x, g)"
             f"z = GridSample<{attributes}, align_corners = 1>(x, g)",
             sizes=IMAGES)
BOXES = np.array([[0, 1, 1, 6, 4], [1, -2, 0.5, 3, 9], [1, 2, 2, 2.5, 12]])
for opset in [10, 16]:
    case(f"roi_align_opset_{opset}", "float[2, 3, 8, 7] x, float[r, 4] boxes, int64[r] b", "y, z",
         """y = RoiAlign<output_height = 2, output_width = 3, spatial_scale = 0.9>(x, boxes, b)
         z = RoiAlign<output_height = 2, output_width = 2, sampling_ratio = 2>(x, boxes, b)""",
         opset=opset, sizes=at(r=[3, 0, 1]),
         boxes=lambda s: BOXES[: s["r"], 1:], b=lambda s: BOXES[: s["r"], 0])
case("max_roi_pool", "float[2, 3, 8, 7] x, float[3, 5] boxes", "y",
     "y = MaxRoiPool<pooled_shape = [2, 3], spatial_scale = 0.9>(x, boxes)", boxes=BOXES)

# Older opsets.
case("opset_7", IMAGE, "a, b, c, d, e, f, g",
     """a = Softmax<axis = 2>(x) b = Clip<min = -0.5>(x) c = ReduceL2<axes = [-1]>(x)
     d = Slice<starts = [1], ends = [1000], axes = [2]>(x) e, i = TopK<k = 2, axis = 1>(x)
     f = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 3.0>(x) g = Unsqueeze<axes = [0, 5]>(x)""",
     opset=7, sizes=IMAGES)

# Matrices and selection.
case("einsum", "float[n, 3, 4] a, float[n, 4, 4] b, float[4, 2] c", "x, y, z",
     """x = Einsum<equation = "bij,bjk,kl->lbi">(a, b, c) y = Einsum<equation = "...ii,ik">(b, c)
     z = Einsum<equation = "bij, jk -> bikj">(a, c)""", sizes=at(n=[1, 3]))
case("determinants", "float[2, n, n] x", "y", "y = Det(x)", sizes=at(n=[1, 4, 6]))
case("unique_rows", "int64[n, 2] x", "a, b, c, d, e, f, g, h",
     "a, b, c, d = Unique<axis = 0, sorted = 0>(x) e, f, g, h = Unique(x)", sizes=at(n=[20, 1]))
case("unique_of_many_rows", "int64[n, 4] x", "a, b, c, d", "a, b, c, d = Unique<axis = 0>(x)",
     sizes=at(n=[2100]))
for axis in range(3):
    case(f"arithmetic_on_lists_along_{axis}", "float[3, 4, n] x, int64[5] i, int64[5] j", "y, z",
         f"""a = Gather<axis = {axis}>(x, i) b = Gather<axis = {axis}>(x, j) y = Mul(a, b)
         t = Transpose<perm = [2, 0, 1]>(x) c = Gather<axis = {axis}>(t, j) d = Exp(c)
         z = ReduceSum<keepdims = 0>(d)""", sizes=at(n=[3, 1100]), i=[2, -1, 0, 0, -3],
         j=[1, 1, -2, 2, 0])
case("softmax_of_listed_rows", "float[5, n] x, int64[3000] i", "y",
     "a = Gather(x, i) y = Softmax(a)", sizes=at(n=[1, 2]), i=np.arange(3000) % 5)
case("masked_rows", "float[n, 3] x, bool[n] keep", "y, z",
     "i = NonZero(keep) t = Transpose(i) y = GatherND(x, t) z = Compress<axis = 0>(x, keep)",
     sizes=ROWS)

# Recurrent layers, short enough to be spelled out and of any length.
for operator, gates, attributes in [("RNN", 1, 'activations = ["Relu", "Tanh"]'),
                                    ("GRU", 3, "linear_before_reset = 1"),
                                    ("GRU", 3, "clip = 0.8"), ("LSTM", 4, "input_forget = 0")]:
    for steps, sizes in [("t", at(t=[5, 2])), (4, at(t=[4]))]:
        case(f"{operator}_{attributes.split()[0]}_{steps}",
             f"float[{steps}, 2, 3] x, float[2, {gates * 5}, 3] w, float[2, {gates * 5}, 5] r,"
             f"float[2, {gates * 10}] b, int32[2] lengths, float[2, 2, 5] h", "y, last",
             f'y, last = {operator}<hidden_size = 5, direction = "bidirectional", {attributes}>'
             "(x, w, r, b, lengths, h)",
             sizes=sizes, weights=["w", "r", "b"], lengths=lambda s: [s["t"], s["t"] - 1])

# Control flow, sequences and functions.
case("nested_control_flow", "float[n, 2] x, float[2] bias", "total, history",
     scalars(zero=0, two=2) + """s = Shape(x) count = Gather(s, zero)
     total, history = Loop(count, , bias) <body = body (int64 i, bool go, float[2] sum)
         => (bool again, float[2] next, float[2] shown) {
       again = Identity(go) row = Gather(x, i) parity = Mod(i, two) even = Equal(parity, zero)
       next = If(even) <then_branch = a () => (float[2] u) { u = Add(sum, row) },
                        else_branch = b () => (float[2] v) { t = Mul(bias, row) v = Sub(sum, t) }>
       shown = Neg(next)
     }>""", sizes=at(n=[3, 1, 6]))
case("squeeze_as_pytorch_exports_it", "float[n, 3] x", "y",
     ints(one=[1], axis=[0]) + """s = Shape<end = 1>(x) c = Equal(s, one)
     y = If(c) <then_branch = a () => (u) { u = Squeeze(x, axis) },
                else_branch = b () => (v) { v = Identity(x) }>""", sizes=at(n=[1]))
case("branch_that_cannot_run_is_not_taken", "float[6] x, bool c", "y",
     ints(bad=[4, 2], good=[3, 2]) + """
     y = If(c) <then_branch = a () => (u) { u = Reshape(x, bad) },
                else_branch = b () => (v) { v = Reshape(x, good) }>""", c=False)
case("decoder_with_and_without_a_cache", "float[s, 4] x, float[p, 4] past, float[4, 4] w,"
     "bool[1] cached", "y, present", """y, present = If(cached) <
       then_branch = a () => (u, all) { k = MatMul(x, w) all = Concat<axis = 0>(past, k)
                                        u = Gemm<transB = 1>(x, all) },
       else_branch = b () => (v, own) { own = MatMul(x, w) v = Gemm<transB = 1>(x, own) }>""",
     sizes=at(s=[3, 1, 1], p=[0, 3, 4]), weights=["w"], cached=lambda s: [s["p"] > 0])
case("loops_in_a_loop_that_grow", "float[n] x, int64 count", "grown",
     scalars(limit=20) + """yes = Constant<value = bool {1}>()
     grown = Loop(count, yes, x) <body = outer (int64 i, bool go, float[a] v)
         => (bool again, float[b] longer) {
       longer = Loop(i, go, v) <body = inner (int64 j, bool on, float[c] u)
           => (bool still, float[d] t) {
         t = Concat<axis = 0>(u, x) still = Identity(on)
       }>
       size = Size(longer) again = Less(size, limit)
     }>""",
     sizes=at(n=[2, 3, 1], k=[3, 9, 0]), count=lambda s: s["k"])
case("scan_both_ways", "float[2] start, float[2, n] x, float[n, 2] z", "last, all",
     """last, all = Scan(start, x, z) <num_scan_inputs = 2, scan_input_axes = [1, 0],
         scan_input_directions = [0, 1], scan_output_axes = [1], scan_output_directions = [1],
         body = body (float[2] s, float[2] a, float[2] b) => (float[2] next, float[2] shown) {
       p = Mul(s, a) next = Add(p, b) shown = Abs(next)
     }>""", sizes=at(n=[4, 1]))
case("scan_with_lengths", "int64[n] lengths, float[n, 2] start, float[n, 4, 2] x", "last, all",
     """last, all = Scan(lengths, start, x, x) <num_scan_inputs = 2, directions = [0, 1],
         body = body (float[2] s, float[2] a, float[2] b) => (float[2] next, float[2] shown) {
       p = Mul(s, a) next = Add(p, b) shown = Abs(next)
     }>""", opset=8, sizes=at(n=[3, 1]), lengths=lambda sizes: [2, 4, 1][: sizes["n"]])
case("list_built_in_a_loop", "float[2, 6, 3] x, int64 count", "joined, second, rest, length",
     scalars(first=0, back=-1) + ints(zero=[0], one=[1]) + """empty = SequenceEmpty()
     list = Loop(count, , empty) <body = body (int64 i, bool go, seq(float[a, b, c]) items)
         => (bool again, seq(float[a, b, c]) more) {
       again = Identity(go) e = Add(i, one) part = Slice(x, zero, e, one)
       more = SequenceInsert(items, part)
     }>
     joined = ConcatFromSequence<axis = 1>(list) second = SequenceAt(list, back)
     longer = SequenceInsert(list, x, back) shorter = SequenceErase(longer, first)
     rest = ConcatFromSequence<axis = 1>(shorter) length = SequenceLength(longer)""",
     sizes=at(k=[4, 2]), count=lambda s: s["k"])
case("split_into_a_list", "float[2, n, 3] x, int64 i", "item, stacked, chunk, whole",
     scalars(two=2) + """rows = SplitToSequence<axis = 1, keepdims = 0>(x)
     item = SequenceAt(rows, i) stacked = ConcatFromSequence<axis = -1, new_axis = 1>(rows)
     chunks = SplitToSequence<axis = 1>(x, two) chunk = SequenceAt(chunks, i)
     whole = ConcatFromSequence<axis = 1>(chunks)""", sizes=at(n=[5, 2]), i=-1)
case("list_of_fixed_length", "float[n, 2] a, float[3, 2] b, int64 i", "picked, joined",
     """list = SequenceConstruct(a, b) picked = SequenceAt(list, i)
     scaled = SequenceMap(list) <body = body (float[k, 2] v) => (float[k, 2] u) { u = Neg(v) }>
     joined = ConcatFromSequence<axis = 0>(scaled)""",
     sizes=at(n=[1, 4], i=[0, 1]), i=lambda s: s["i"])
case("functions", "float[n, 3] x", "y, z", "y = local.Outer<slope = 0.5>(x) z = local.Outer(x)",
     sizes=ROWS, functions="""
     <domain: "local", opset_import: ["": 21, "local": 1]>
     Outer <slope: float = 3.0> (a) => (b) { t = local.Inner<alpha: float = @slope>(a) b = Neg(t) }
     <domain: "local", opset_import: ["": 21]>
     Inner <alpha> (a) => (b) { b = LeakyRelu<alpha: float = @alpha>(a) }""")

# com.microsoft
TOKENS = at(b=[2, 1], s=[5, 3], p=[2, 4], t=[7, 7])


def padding_mask(length):
    return lambda s: np.arange(s[length]) < s[length] - np.arange(s["b"])[:, None]


case("gelus", "float[b, s, 8] x, float[8] bias", "a, c, d, e",
     """a = com.microsoft.Gelu(x) c = com.microsoft.FastGelu(x, bias)
     d = com.microsoft.BiasGelu(x, bias) e = com.microsoft.QuickGelu(x)""", sizes=TOKENS)
case("skip_norms", "float[b, s, 8] x, float[b, s, 8] z, float[8] g, float[8] e, float[8] bias",
     "a, sum, c, other, d",
     """a, , , sum = com.microsoft.SkipLayerNormalization(x, z, g, e, bias)
     c, , , other = com.microsoft.SkipSimplifiedLayerNormalization<epsilon = 0.01>(x, z, g)
     d = SimplifiedLayerNormalization(x, g)""", sizes=TOKENS)
case("embed_norm", "int32[b, s] ids, int32[b, s] kinds, float[4, 8] w, float[9, 8] p,"
     "float[4, 8] k, float[8] g, float[8] e, int32[b, s] mask", "y, lengths",
     "y, lengths = com.microsoft.EmbedLayerNormalization(ids, kinds, w, p, k, g, e, mask)",
     sizes=TOKENS, mask=padding_mask("s"))
case("fused_matmul", "float[s, b, 4] x, float[b, 3, 4] w", "y",
     "y = com.microsoft.FusedMatMul<transBatchA = 1, transB = 1, alpha = 0.5>(x, w)", sizes=TOKENS)
PROJECTED = "float[b, s, 8] x, float[8, 24] w, float[24] bias"
case("attention_with_lengths", PROJECTED + ", int32[b] lengths, float[1, 2, s, s] extra", "y",
     "y = com.microsoft.Attention<num_heads = 2>(x, w, bias, lengths, , extra)",
     sizes=TOKENS, lengths=lambda s: s["s"] - np.arange(s["b"]))
case("attention_with_past", PROJECTED + ", int32[b, t] mask, float[2, b, 2, p, 4] past",
     "y, present", "y, present = com.microsoft.Attention<num_heads = 2, unidirectional = 1>"
     "(x, w, bias, mask, past)", sizes=TOKENS, mask=padding_mask("t"))
case("quantized_attention", "uint8[b, s, 8] x, int8[8, 24] w, float[24] bias, float a, float c,"
     "uint8 zx, int8 zw", "y",
     "y = com.microsoft.QAttention<num_heads = 2>(x, w, bias, a, c, , zx, zw)",
     sizes=TOKENS, a=0.01, c=0.02, zx=120, zw=30)
case("multi_head_attention", "float[b, s, 8] q, float[b, s, 8] k, float[b, s, 8] v, float[24] bias,"
     "int32[b, t] mask, float[b, 2, p, 4] pk, float[b, 2, p, 4] pv", "y, keys, values, cross",
     """y, keys, values = com.microsoft.MultiHeadAttention<num_heads = 2, unidirectional = 1>
         (q, k, v, bias, mask, , pk, pv)
     cross = com.microsoft.MultiHeadAttention<num_heads = 2, scale = 0.3>(q, pk, pv)""",
     sizes=TOKENS, mask=padding_mask("t"))
for name, attributes in {
    "plain": "scale = 0.2",
    "rotary": "do_rotary = 1",
    "windowed": "do_rotary = 1, rotary_interleaved = 1, local_window_size = 2",
    "capped": "softcap = 1.5, smooth_softmax = 1",
}.items():
    case(f"group_query_attention_{name}",
         "float[b, s, 64] q, float[b, s, 32] k, float[b, s, 32] v, float[b, 2, p, 16] pk,"
         "float[b, 2, p, 16] pv, int32[b] last, int32 total, float[12, 8] cos, float[12, 8] sin",
         "y, keys, values",
         f"y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2,"
         f"{attributes}>(q, k, v, pk, pv, last, total{', cos, sin' * ('rotary' in attributes)})",
         sizes=at(b=[2, 2, 1], s=[5, 1, 3], p=[0, 5, 4]),
         last=lambda s: [s["p"] + s["s"] - 1] * s["b"], total=lambda s: s["p"] + s["s"])
case("rotary_embedding", "float[b, s, 16] x, int64[b, s] at, int64[1] first, float[12, 4] cos,"
     "float[12, 4] sin", "y, z", """y = com.microsoft.RotaryEmbedding(x, at, cos, sin)
     z = com.microsoft.RotaryEmbedding<interleaved = 1>(x, first, cos, sin)""", sizes=TOKENS)
for bits, weights in [(4, ["w", "zeros"]), (4, []), (8, ["w", "zeros"])]:
    attributes = f"K = 40, N = 6, bits = {bits}, block_size = 16"
    case(f"matmul_{bits}_bits_{len(weights)}", f"float[b, s, 40] x, uint8[6, 3, {2 * bits}] w,"
         f"float[6, 3] scales, uint8[6, {(3 * bits + 7) // 8}] zeros", "y, z",
         f"y = com.microsoft.MatMulNBits<{attributes}>(x, w, scales, zeros)"
         f"z = com.microsoft.MatMulNBits<{attributes}>(x, w, scales)",
         sizes=TOKENS, weights=weights, scales=np.linspace(0.01, 0.03, 18).reshape(6, 3))
case("matmul_bnb4", "float[b, s, 16] x, uint8[48] w, float[3] scales", "y, z",
     """y = com.microsoft.MatMulBnb4<K = 16, N = 6, block_size = 32, quant_type = 0>(x, w, scales)
     z = com.microsoft.MatMulBnb4<K = 16, N = 6, block_size = 32, quant_type = 1>(x, w, scales)""",
     sizes=TOKENS, weights=["w", "scales"])
case("gather_block_quantized", "uint8[4, 16] w, int64[b, s] i, float[4, 2] f, uint8[4, 1] zeros",
     "y, z", """y = com.microsoft.GatherBlockQuantized<block_size = 16>(w, i, f, zeros)
     z = com.microsoft.GatherBlockQuantized<block_size = 16>(w, i, f)""",
     sizes=TOKENS, weights=["w"])
case("quantized_products", "float[s, 8] x, uint8[s, 8] a, int8[8, 3] w, float[3] f, int8[3] zw,"
     "float g, uint8 za, float[3] bias, int32[3] c", "y, z, u",
     """y = com.microsoft.DynamicQuantizeMatMul(x, w, f, zw, bias)
     z = com.microsoft.MatMulIntegerToFloat(a, w, g, f, za, zw, bias)
     u = com.microsoft.QGemm<alpha = 0.5>(a, g, za, w, f, zw, c)""",
     sizes=TOKENS, f=[0.01, 0.02, 0.03], g=0.05)
case("qlinear_layers", "uint8[b, 3, s, 2] x, uint8[b, 3, s, 2] v, float f, float g, float h,"
     "uint8 z", "a, c, d, e, i, j", """a = com.microsoft.QLinearAdd(x, f, z, v, g, z, h, z)
     c = com.microsoft.QLinearMul(x, f, z, v, g, z, h, z)
     d = com.microsoft.QLinearSigmoid(x, f, z, g, z)
     j = com.microsoft.QLinearLeakyRelu<alpha = 0.1>(x, f, z, g, z)
     e = com.microsoft.QLinearGlobalAveragePool(x, f, z, g, z)
     i = com.microsoft.QLinearConcat<axis = 1>(h, z, x, f, z, v, g, z)""",
     sizes=TOKENS, f=0.0213, g=0.01171, h=0.03137, z=117)
case("scatter_elements_of_whole_rows", "float[2, 5, 3] x, int64[2, n, 1] i, float[2, n, 3] u", "y",
     """s = Shape(u) wide = Expand(i, s)
     y = ScatterElements<axis = 1, reduction = "add">(x, wide, u)""", sizes=at(n=[1, 7]),
     i=lambda sizes: (np.arange(2 * sizes["n"]) * 3 % 10 - 5).reshape(2, -1, 1))
# fmt: on


@pytest.fixture(scope="module")
def verdicts(kiln, device, tmp_path_factory):
    return CASES.run(kiln, device, tmp_path_factory.mktemp("operators"))


@pytest.mark.parametrize("name", CASES)
def test_matches_onnx_runtime(verdicts, name):
    assert verdicts[name].startswith("PASS"), verdicts[name]
