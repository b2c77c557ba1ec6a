"""What exporters write and ONNX's node tests leave out: loops, old versions, names of sizes, and
the operators that are algorithms, at more sizes than those tests have."""

import numpy as np
import onnx
import pytest
from graph_cases import Cases, at, formula, ints, parse, reference, scalars, standard

CASES = Cases()
case = CASES.add


def uniform(low, high, *shape):
    return np.random.default_rng(2).uniform(low, high, shape)


def parts(z):
    return np.stack([z.real, z.imag], -1)


def mean_variance(x, axes):
    return (x - x.mean(axes, keepdims=True)) / x.std(axes, keepdims=True)


def gru_unit(hidden, gates, lengths, t):
    _, update, output = np.split(gates, 3, -1)
    update = 1 / (1 + np.exp(-update))
    return np.where((t < lengths)[:, None], hidden * update + np.tanh(output) * (1 - update), 0)


# fmt: off
YES = "yes = Constant<value = bool {1}>() "
ROWS = at(n=[3, 1, 5])

# Loops.
case("counter_of_rank_one", "float[2, n] x, int64[1] trips, bool[1] yes", "y",
     """y = Loop(trips, yes) <body = trip (int64[1] i, bool[1] go) => (again, column)
     { again = Identity(go) column = Gather<axis = 1>(x, i) }>""", sizes=ROWS,
     trips=lambda s: [s["n"]], yes=[True])
case("carried_vector_becomes_matrix", "float[5, 2, 3] x, float[3] start, int64 trips", "y, sums",
     YES + """y, sums = Loop(trips, yes, start) <body = trip (int64 i, bool go, before)
     => (again, after, float sum) { again = Identity(go) row = Gather(x, i) after = Mul(before, row)
     sum = ReduceSum<keepdims = 0>(after) }>""", sizes=at(k=[3, 1, 0, 5]), trips=lambda s: s["k"])
case("carried_rank_grows_in_each_trip", "float[n] x", "y",
     YES + scalars(trips=3) + ints(front=[0]) + """y = Loop(trips, yes, x)
     <body = trip (int64 i, bool go, before) => (again, after) { again = Identity(go)
     after = Unsqueeze(before, front) }>""", sizes=ROWS)
case("sizes_cut_at_the_trip", "float[2, 1] x, int64[m] all, int64 trips", "y",
     YES + ints(front=[0], two=[2]) + """y = Loop(trips, yes) <body = trip (int64 i, bool go)
     => (again, sum) { again = Identity(go) here = Unsqueeze(i, front) past = Add(here, two)
     repeats = Slice(all, here, past) tiled = Tile(x, repeats) sum = ReduceSum<keepdims = 0>(tiled)
     }>""", sizes=at(m=[4, 2]), all=lambda s: [2, 3, 1, 4][:s["m"]], trips=lambda s: s["m"] - 1)
case("sizes_from_a_sequence", "float[n, 2] x, int64[n] counts, int64[n] ones", "y",
     YES + ints(width=[2]) + """trips = Size(counts) pieces = SplitToSequence(counts, ones)
     none = SequenceEmpty() all = Loop(trips, yes, none) <body = trip (int64 i, bool go, before)
     => (again, after) { again = Identity(go) count = SequenceAt(pieces, i) row = Gather(x, i)
     shape = Concat<axis = 0>(count, width) rows = Expand(row, shape) after = SequenceInsert(before,
     rows) }> y = ConcatFromSequence<axis = 0>(all)""", sizes=ROWS,
     counts=lambda s: [2, 1, 3, 1, 2][:s["n"]], ones=lambda s: [1] * s["n"])
case("mean_of_nothing", "float[2, n, 3] x", "y", ints(axes=[1]) + "y = ReduceMean(x, axes)",
     sizes=at(n=[2, 0, 1]))

# Sizes.
case("one_name_on_unrelated_inputs", "float[n, 2] x, float[n, 2] w", "y, z",
     "y = Concat<axis = 0>(x, w) z = Neg(w)", sizes=at(n=[3, 3], k=[3, 5]),
     w=lambda s: uniform(0, 1, s["k"], 2))
case("one_name_on_two_axes", "float[1, 2, n, n] x, float[3, 2, 3, 3] w", "y", "y = Conv(x, w)",
     weights=["w"], sizes=at(n=[4, 4], k=[4, 7]), x=lambda s: uniform(0, 1, 1, 2, 4, s["k"]))
case("computed_zero_copies", "float[2, a, 4] x, float[b] other", "y",
     ints(two=[2], rest=[-1]) +
     "b = Shape(other) sizes = Concat<axis = 0>(two, b, rest) y = Reshape(x, sizes)",
     sizes=at(a=[3, 3], b=[0, 6]))

# Sampling.
FAR = [[[[1e30, 0.3], [-3e38, -1e9]], [[0.2, 2e8], [0.5, -0.5]]]]
NEAR = [[[[9, 0.3], [-9, -9]], [[0.2, 9], [0.5, -0.5]]]]
for padding in ("zeros", "border"):
    for mode in ("linear", "nearest", "cubic"):
        node = f'y = GridSample<padding_mode = "{padding}", mode = "{mode}", align_corners = 1>'
        case(f"far_{mode}_{padding}",
             "float[1, 2, 3, 6] x, float[1, 2, 2, 2] far, float[1, 2, 2, 2] near", "y",
             node + "(x, far)", oracle=standard(node + "(x, near)"), far=FAR, near=NEAR)
case("far_reflection", "float[1, 1, 3, 4] x, float[1, 1, 2, 2] far, float[1, 1, 2, 2] near", "y",
     'y = GridSample<padding_mode = "reflection">(x, far)',
     oracle=standard('y = GridSample<padding_mode = "reflection">(x, near)'),
     far=[[[[2.5e38, 0.25], [-4000.5, 4097.75]]]], near=[[[[0, 0.25], [-0.5, 1.75]]]])
case("align_corners_by_scales", "float[1, 1, n] x, float[3] scales", "y",
     """y = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(x, "",
     scales)""", sizes=at(n=[7, 3, 5], k=[0.6, 0.5, 2.3]), scales=lambda s: [1, 1, s["k"]])
for mode in ("linear", "nearest"):
    case(f"tf_half_pixel_{mode}_keeps_other_axes", "float[2, 3, 4, n] x, float[4] scales", "y, z",
         "roi = Constant<value = float[0] {}>() fixed = Constant<value = float[4] {1, 1, 1, 1.7}>()"
         + "".join(f""" {y} = Resize<mode = "{mode}", nearest_mode = "ceil",
         coordinate_transformation_mode = "tf_half_pixel_for_nn">(x, roi, {scales})"""
         for y, scales in [("y", "scales"), ("z", "fixed")]), opset=11, sizes=at(n=[5, 3]),
         scales=[1, 1, 2, 1])
case("unpool_to_a_shape", "float[2, 2, n] x", "y",
     """small, places = MaxPool<kernel_shape = [3], strides = [3]>(x) sizes = Shape(x)
     y = MaxUnpool<kernel_shape = [3], strides = [3]>(small, places, sizes)""", sizes=at(n=[8, 9]))
for ratio in (0, 2):
    case(f"many_regions_of_ratio_{ratio}",
         "float[2, 40, 20, 24] x, float[601, 4] boxes, int64[601] images", "y",
         f"""y = RoiAlign<output_height = 7, output_width = 7, sampling_ratio = {ratio}>(x, boxes,
         images)""", images=np.arange(601) % 2,
         boxes=np.sort(uniform(-2, 25, 601, 2, 2), 1).reshape(-1, 4))

# Algorithms.
case("unique_rows", "int64[n, m] x", "y, first, inverse, counts",
     "y, first, inverse, counts = Unique<axis = 0>(x)", sizes=at(n=[90, 7, 40], m=[3, 1, 5]))
for length in (1, 2, 30, 97, 143, 1024, "n"):
    case(f"dft_of_{length}", f"float[2, {length}, 2] x", "y, z",
         "y = DFT(x) z = DFT<inverse = 1>(x)", sizes=at(n=[5, 16, 1, 77]), atol=3e-4,
         oracle=formula(lambda x: tuple(parts(f(x @ [1, 1j])) for f in (np.fft.fft, np.fft.ifft))))
case("real_dft_and_back", "float[3, 400, 1] x", "y, z",
     "y = DFT<onesided = 1>(x) z = DFT<onesided = 1, inverse = 1>(y)",
     oracle=formula(lambda x: (parts(np.fft.rfft(x[..., 0])), x)))

# Old operators and versions.
case("old_scalers", "float[n, 2, 5, 6] x", "a, b, c, d, e, f",
     """a = Affine<alpha = 2.0, beta = 1.0>(x) b = Scale<scale = 3.0>(x)
     c = ScaledTanh<alpha = 2.0, beta = 0.5>(x) d = ParametricSoftplus<alpha = 2.0, beta = 0.5>(x)
     e = ImageScaler<scale = 2.0, bias = [1.0, -1.0]>(x) f = Crop<border = [2, 1, 0, 0],
     scale = [2, 3]>(x)""", opset=7, sizes=ROWS)
case("old_fills", "float[n, 4] x, int64[2] starts, int64[2] ends", "a, b, c",
     """a = ConstantFill<extra_shape = [2], value = 3.0>(x) b = DynamicSlice(x, starts, ends)
     c = GivenTensorFill<shape = [2, 1], values = [1.0, 2.0]>()""", opset=8, sizes=ROWS,
     starts=[0, 1], ends=[2, -1],
     oracle=formula(lambda x, *_: (np.full((*x.shape, 2), 3.0), x[:2, 1:-1], [[1.0], [2.0]])))
case("old_gru_unit", "float[1, 3, 2] h, float[1, 3, 6] gates, int32[3] lengths, int32 t", "y",
     "y = GRUUnit<drop_states = 1>(h, gates, lengths, t)", opset=7, lengths=[1, 3, 2], t=1,
     oracle=formula(gru_unit))
case("old_mean_variance", "float[2, 3, 2, 4] x", "y, z",
     """y = MeanVarianceNormalization<normalize_variance = 0>(x)
     z = MeanVarianceNormalization<across_channels = 1>(x)""", opset=8,
     oracle=formula(lambda x: (x - x.mean((0, 2, 3), keepdims=True), mean_variance(x, None))))
case("first_versions", "float[1, 2, 2, 4] x, float tiles, float axis", "a, b, c, d, e",
     """a = Cast<to = "INT32">(x) b = GlobalLpPool<p = 1.5>(x) c = Tile(x, tiles, axis)
     d = Upsample<height_scale = 3.0, width_scale = 1.0>(x)
     e = LpPool<p = 1.0, kernel_shape = [2, 1]>(x)""", opset=1, tiles=2, axis=2,
     oracle=formula(lambda x, *_: (x.astype(np.int32), (abs(x) ** 1.5).sum((2, 3),
     keepdims=True) ** (1 / 1.5), np.tile(x, (1, 1, 2, 1)), x.repeat(3, 2), abs(x).sum(2,
     keepdims=True))))
case("batch_norm_by_place",
     "float[n, 2, 3] x, float[2, 3] s, float[2, 3] b, float[2, 3] m, float[2, 3] v", "y",
     "y = BatchNormalization<spatial = 0>(x, s, b, m, v)", opset=7, sizes=ROWS,
     v=uniform(1, 2, 2, 3))

# Opset 29.
case("log_cum_sum_exp", "float[2, n] x", "y", "y = LogCumSumExp<axis = 1>(x)", opset=29,
     sizes=at(n=[1, 37, 4]), x=lambda s: uniform(-300, 300, 2, s["n"]),
     oracle=formula(lambda x: np.logaddexp.accumulate(x, 1)))
case("grouped_matmul", "float[n, 5] x, int64[n, 3] groups, float[4, 5, 2] w", "y",
     "y = GroupedMatMul(x, w, groups)", opset=29, weights=["w"], sizes=at(n=[1, 2, 23, 0]),
     oracle=formula(lambda x, groups, w: np.einsum("mk,mskn->msn", x, w[groups])))
case("packed_and_back", "uint8[n, 2] x", "y, z",
     """y = Pack<axis = 0, radix = 5, group_size = 19, output_type = 12>(x) n = Shape<end = 1>(x)
     count = Squeeze(n) z = Unpack<axis = 0, radix = 5, group_size = 19>(y, count)""", opset=29,
     oracle=reference, sizes=at(n=[1, 60]), x=lambda s: uniform(0, 5, s["n"], 2))
for kind, (elements, size) in {
    "q1_0": (128, 18), "q2_0": (64, 18), "q4_0": (32, 18), "q4_1": (32, 20), "q5_0": (32, 22),
    "q5_1": (32, 24), "q8_0": (32, 34), "q8_1": (32, 36), "q2_k": (256, 84), "q3_k": (256, 110),
    "q4_k": (256, 144), "q5_k": (256, 176), "q6_k": (256, 210), "q8_k": (256, 292),
    "iq4_nl": (32, 18), "iq4_xs": (256, 136), "tq1_0": (256, 54), "tq2_0": (256, 66),
    "mxfp4": (32, 17), "nvfp4": (64, 36),
}.items():
    case(f"gguf_{kind}", f"uint8[{6 * size}] x", "y",
         f"""y = DequantizePacked<format = "gguf:{kind}", shape = [3, {2 * elements}]>(x)""",
         opset=29, oracle=reference)
# fmt: on


@pytest.fixture(scope="module")
def verdicts(kiln, device, tmp_path_factory):
    with np.errstate(all="ignore"):  # Random bytes make any scale.
        return CASES.run(kiln, device, tmp_path_factory.mktemp("forms"))


@pytest.mark.parametrize("name", CASES)
def test_matches_its_oracle(verdicts, name):
    assert verdicts[name].startswith("PASS"), verdicts[name]


def saved(folder, *parts):
    onnx.save(parse("model", *parts, 21), folder / "model.onnx")
    return folder / "model.onnx"


@pytest.mark.parametrize("body", ["y = Add(x, w)", "i = Cast<to = 7>(w) y = Gather(x, i)"])
def test_axes_of_one_name_that_meet_are_one_size(kiln, tmp_path, body):
    described = kiln.succeed("inspect", saved(tmp_path, "float[n] x, float[n] w", "y", body))
    assert "x  float32[n]" in described and "w  float32[n]" in described


@pytest.mark.parametrize(
    ("node", "advice"),
    [
        ("StringConcat(x, x)", "ONNX Runtime"),
        ("ai.onnx.ml.Binarizer(x)", "ONNX Runtime"),
        ("com.microsoft.BeamSearch(x)", "ONNX Runtime"),
        ("com.microsoft.nchwc.ReorderInput(x)", "ORT_ENABLE_EXTENDED"),
        ("QuantizeLinear<axis = 0, block_size = 2>(x, x)", "2 blocks"),
    ],
)
def test_a_refusal_says_what_to_do(kiln, tmp_path, node, advice):
    model = saved(tmp_path, "float[4] x", "y", f"y = {node}")
    assert advice in kiln.refuse("build", model, "-o", tmp_path / "engine")
