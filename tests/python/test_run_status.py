"""What only a run can find or must stop: wrong indices, overflow, noise, and cancelling."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import tensorkiln
from tensorkiln import Error, Session

F32 = np.float32


def model(graph, opset=24, **weights):
    """From ONNX's text. Each node is named as its first result."""
    opsets = f'["": {opset}, "com.microsoft": 1]'
    proto = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {opsets}> g {graph}")
    proto.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()
    )
    for node in proto.graph.node:
        node.name = node.output[0]
    return proto.SerializeToString()


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(F32)


def expected(source, inputs):
    return onnxruntime.InferenceSession(source).run(None, inputs)[0]


def first(outputs):
    return next(iter(outputs.values()))


def relative_error(actual, reference):
    return np.linalg.norm(actual - reference) / np.linalg.norm(reference)


def test_everything_on_the_emulator(emulator):
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "cuda"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr


TABLE = normal(10, 4)
ROTARY = {"x": normal(1, 2, 2, 8), "table": TABLE}
REGIONS = {"maps": normal(3, 2, 4, 4), "boxes": F32([[0, 0, 1, 1], [0.5, 0, 1, 0.5]])}
# The node, its weights, the least and the greatest `i`, and the rest of `i` around that element.
INDEXED = {
    "Gather": ("Gather(table, i)", {"table": TABLE}, -10, 9, lambda i: [[1, i], [2, 3]]),
    "Gather of int32": ("Gather<axis = 1>(table, i)", {"table": TABLE}, -4, 3, np.int32),
    "GatherElements": ("GatherElements(table, i)", {"table": TABLE}, -10, 9, lambda i: [[0, i]]),
    # Flattened, the position would still be inside.
    "GatherND": ("GatherND(table, i)", {"table": TABLE}, -4, 3, lambda i: [[1, i]]),
    "ScatterElements": (
        "ScatterElements(table, i, new)",
        {"table": TABLE, "new": normal(1, 2)},
        -10,
        9,
        lambda i: [[0, i]],
    ),
    "ScatterND": (
        "ScatterND(table, i, new)",
        {"table": TABLE, "new": normal(1, 4)},
        -10,
        9,
        lambda i: [[i]],
    ),
    "ReverseSequence": (
        "ReverseSequence(table, i)",
        {"table": TABLE},
        0,
        10,
        lambda i: [1, 2, i, 3],
    ),
    "RotaryEmbedding": ("RotaryEmbedding(x, table, table, i)", ROTARY, 0, 9, lambda i: [[0, i]]),
    "ONNX Runtime's RotaryEmbedding": (
        "com.microsoft.RotaryEmbedding(x, i, table, table)",
        ROTARY,
        0,
        9,
        lambda i: [[0, i]],
    ),
    "EmbedLayerNormalization": (
        'com.microsoft.EmbedLayerNormalization(i, "", table, table, "", gain, gain)',
        {"table": TABLE, "gain": normal(4)},
        0,
        9,
        lambda i: np.int32([[0, i]]),
    ),
    "TensorScatter": (
        "TensorScatter(cache, new, i)",
        {"cache": normal(1, 8, 4), "new": normal(1, 3, 4)},
        0,
        5,
        lambda i: [i],
    ),
    "Attention": (
        'Attention(x, cache, cache, "", "", "", i)',
        {"x": normal(2, 1, 2, 8), "cache": normal(2, 1, 6, 8)},
        0,
        6,
        lambda i: [3, i],
    ),
    "RoiAlign": ("RoiAlign(maps, boxes, i)", REGIONS, 0, 2, lambda i: [1, i]),
    "MaxRoiPool": (
        "MaxRoiPool<pooled_shape = [2, 2]>(maps, i)",
        REGIONS,
        0,
        2,
        lambda i: F32([[i, 0, 0, 3, 3]]),
    ),
    "CropAndResize": (
        "com.microsoft.CropAndResize(maps, boxes, i, sizes)",
        REGIONS | {"sizes": np.int32([2, 2])},
        0,
        2,
        lambda i: np.int32([1, i]),
    ),
    **{
        cell: (
            f'{cell}<hidden_size = 2>(x, w, w, "", i)',
            {"x": normal(3, 2, 2), "w": normal(1, 2 * gates, 2)},
            0,
            3,
            lambda i: np.int32([2, i]),
        )
        for cell, gates in [("RNN", 1), ("GRU", 3), ("LSTM", 4)]
    },
}


@pytest.mark.parametrize("case", INDEXED)
def test_an_index_out_of_range_names_the_node_and_the_value(device, case):
    node, weights, least, greatest, around = INDEXED[case]
    like = np.asarray(around(0))
    shape = f"[{', '.join(map(str, like.shape))}]" if like.ndim else ""
    results = "y, lengths" if case == "EmbedLayerNormalization" else "y"
    opset = 20 if "Roi" in case else 24  # The newest for which ONNX Runtime has a kernel.
    dtype = "float" if like.dtype == F32 else like.dtype
    source = model(f"({dtype}{shape} i) => (y) {{ {results} = {node} }}", opset, **weights)
    session = Session(source, device=device)
    for wrong, right in (greatest + 1, greatest), (least - 1, least):
        message = f"node 'y' .* is {wrong}, but must be from {least} to {greatest}"
        with pytest.raises(Error, match=message):
            session.run({"i": np.asarray(around(wrong))})
        inputs = {"i": np.asarray(around(right))}
        np.testing.assert_allclose(first(session.run(inputs)), expected(source, inputs), atol=1e-5)


# ONNX Runtime runs none of these on the CPU, or reads out of bounds. `i` has one wrong element, 9.
CACHE = {"x": normal(2, 1, 8), "cache": normal(2, 1, 4, 8), "two": np.int32([2])}
PAGES = {
    "x": normal(1, 8),
    "cache": normal(3, 2, 1, 8),
    "bounds": np.int32([0, 1]),
    "past": np.int32([2]),
}
OTHERS = {
    "an offset": ("y = com.microsoft.RestorePadding(x, i)", {"x": normal(2, 4)}, [[0, 9, 1]]),
    "a length": ("y, a, b, c = com.microsoft.RemovePadding(x, i)", {"x": normal(2, 3, 4)}, [1, 9]),
    "a beam": (
        """y, k, v = com.microsoft.DecoderMaskedMultiHeadAttention<num_heads = 1,
            past_present_share_buffer = 1>(x, x, x, "", "", cache, cache, two, two, i)""",
        CACHE,
        [[[0, 9, 77, 77], [1, 1, 77, 77]]],
    ),
    "a block": (
        """y, k, v = com.microsoft.PagedAttention<num_heads = 1, kv_num_heads = 1>(
            x, x, x, cache, cache, bounds, past, i)""",
        PAGES,
        [[9, 2, 77]],
    ),
    "a coordinate": (
        "y = PillarScatterPlugin<dense_shape = [2, 3]>(x, i, count)",
        {"x": normal(1, 2, 4), "count": np.int32([1])},
        [[[0, 0, 0, 9], [0, 0, 77, 77]]],
    ),
}


@pytest.mark.parametrize("what", OTHERS)
def test_other_tools_indices_are_checked_where_they_are_used(device, what):
    node, weights, indices = OTHERS[what]
    wrong = np.int32(indices)
    session = Session(
        model(f"(int32{list(wrong.shape)} i) => (y) {{ {node} }}", **weights), device=device
    )
    with pytest.raises(Error, match=f"node 'y' .*: {what} is 9, but must be from 0 to"):
        session.run({"i": wrong})
    assert np.isfinite(session.run({"i": np.where(wrong == 9, 1, wrong)})["y"]).all()


@pytest.mark.parametrize(("rows", "wrong", "what"), [(16, 8, "seqlens_k"), (4, 4, "a position")])
def test_a_decoder_cannot_outrun_its_cache_or_its_table(device, rows, wrong, what):
    graph = """(float[1, 1, 16] x, int32[1] last, int32 total) => (y, k, v) {
        y, k, v = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1, do_rotary = 1>(
            x, x, x, cache, cache, last, total, table, table) }"""
    source = model(graph, cache=normal(1, 1, 8, 16), table=normal(rows, 8))
    session = Session(source, device=device, tf32=False)
    inputs = {"x": normal(1, 1, 16), "last": np.int32([wrong]), "total": np.array(wrong, np.int32)}
    with pytest.raises(Error, match=f"{what} is {wrong}, but must be from 0 to {wrong - 1}"):
        session.run(inputs)
    inputs["last"] -= 1
    np.testing.assert_allclose(first(session.run(inputs)), expected(source, inputs), atol=1e-4)


def test_an_index_is_checked_only_where_it_exists(device):
    # The padding around the gathered rows reads no index, and 0 - 20 would be outside.
    graph = """(int64[n] i) => (y) { j = Sub(i, twenty) rows = Gather(table, j)
        y = Pad(rows, pads) }"""
    source = model(graph, twenty=20, table=TABLE, pads=[2, 0, 2, 0])
    inputs = {"i": np.array([20, 29, 25])}
    actual = first(Session(source, device=device).run(inputs))
    np.testing.assert_array_equal(actual, expected(source, inputs))


def test_a_wrong_constant_fails_only_the_branch_that_holds_it(device):
    graph = """(bool taken) => (y) { y = If(taken) <
        then_branch = t () => (a) { a = Gather(table, ten) },
        else_branch = e () => (b) { b = Gather(table, one) }> }"""
    session = Session(model(graph, table=TABLE, ten=10, one=1), device=device)
    np.testing.assert_array_equal(first(session.run({"taken": np.array(False)})), TABLE[1])
    with pytest.raises(Error, match="is 10"):
        session.run({"taken": np.array(True)})


def test_a_wrong_index_ends_a_loop_that_it_would_keep_going(device):
    graph = """(int64 trips) => (y) { y = Loop(trips, yes) <body = b (int64 i, bool go) => (on, v) {
        v = Gather(table, i) on = Less(v, one) }> }"""
    session = Session(model(graph, yes=True, table=np.zeros(3, F32), one=F32(1)), device=device)
    with pytest.raises(Error, match="is 3"):
        session.run({"trips": np.array(2**62)})


class Half:
    """A session in float16, with what it has said."""

    def __init__(self, source, device, **options):
        self.said = []
        self.session = Session(source, device=device, fp16=True, log=self._log, **options)

    def _log(self, severity, message):
        if "overflow" in message:
            self.said.append(message)

    def run(self, inputs):
        return first(self.session.run(inputs))


def squared_distances():
    centres = np.random.default_rng(0).uniform(0, 255, (8, 16)).astype(F32)
    graph = """(float[32, 16] x) => (y) { xx = ReduceSumSquare(x, axes)
        xc = Gemm<alpha = -2.0, transB = 1>(x, centres) part = Add(xx, xc) y = Add(part, cc) }"""
    source = model(graph, axes=[1], centres=centres, cc=(centres**2).sum(1))
    return source, centres[np.arange(32) % 8] + 5 * normal(32, 16)


def large_scale():
    graph = "(float[16, 32] x) => (y) { h = MatMul(x, a) g = Mul(h, scale) y = MatMul(g, b) }"
    source = model(graph, a=normal(32, 32) / 6, scale=F32(1e5), b=normal(32, 32, seed=1) / 6)
    return source, normal(16, 32)


@pytest.mark.parametrize("make", [squared_distances, large_scale])
def test_the_build_keeps_what_it_can_see_is_unsafe(device, make):
    source, x = make()
    half = Half(source, device, tf32=False)
    assert relative_error(half.run({"x": x}), expected(source, {"x": x})) < 2e-3
    assert half.said == []


def test_the_build_keeps_all_that_goes_into_a_phase(device):
    graph = """(float[1, 256, 16] x) => (y) { h = MatMul(x, a) pitch = MatMul(h, b)
        phase = CumSum(pitch, axis) y = Sin(phase) }"""
    a, b = abs(normal(16, 16)) / 4, abs(normal(16, 8)) / 4
    x = np.tile(abs(normal(1, 1, 16)), (1, 256, 1))
    half = Half(model(graph, a=a, b=b, axis=1), device, tf32=False)
    # In float64, since ONNX Runtime's running sum drifts.
    assert relative_error(half.run({"x": x}), np.sin(np.cumsum(x.astype(float) @ a @ b, 1))) < 2e-3


def residual_blocks(count=3):
    """As in T5, each block adds more than float16 holds to a sum that only norms read."""
    lines = ["s0 = MatMul(x, first)"]
    weights = {"first": normal(32, 32) / 6, "gain": np.full(32, 1000, F32), "one": np.ones(32, F32)}
    for i in range(count):
        weights[f"w{i}"] = normal(32, 32, seed=i + 1) * 30
        lines += [
            f"n{i} = RMSNormalization(s{i}, gain) p{i} = MatMul(n{i}, w{i})",
            f"s{i + 1} = Add(s{i}, p{i})",
        ]
    lines.append(f"last = RMSNormalization(s{count}, one) y = MatMul(last, first)")
    return model(f"(float[n, 32] x) => (y) {{ {' '.join(lines)} }}", **weights), normal(5, 32)


def large_inputs():
    source = model("(float[n, 32] x) => (y) { y = MatMul(x, w) }", w=normal(32, 4) * F32(1e-3))
    return source, normal(16, 32) * F32(1e5)


def large_image():
    graph = """(float[1, 3, 6, 6] x) => (y) { a = Conv<pads = [1, 1, 1, 1]>(x, v) b = Relu(a)
        c = Conv(b, w) y = GlobalAveragePool(c) }"""
    source = model(graph, v=normal(8, 3, 3, 3) * 30, w=normal(8, 8, 1, 1) * F32(1e-3))
    return source, normal(1, 3, 6, 6) * 1000


def hidden_by_a_choice():
    """No infinity reaches the output."""
    graph = """(float[8, 16] x) => (y) { h = MatMul(x, a) g = MatMul(h, b) s = Softmax(g)
        i = ArgMax<axis = 1, keepdims = 0>(s) y = Cast<to = 1>(i) }"""
    source = model(graph, a=normal(16, 16) * 30, b=np.eye(16, dtype=F32))
    return source, normal(8, 16) * 1000


def inside_a_loop():
    graph = """(float[2, 8] x) => (y) { y = Loop(trips, yes, x) <
        body = b (int64 i, bool go, float[2, 8] v) => (on, w) {
            on = Identity(go) u = MatMul(v, twice) r = Abs(u) w = MatMul(r, same) }> }"""
    eye = np.eye(8, dtype=F32)
    return model(graph, trips=24, yes=True, twice=2 * eye, same=eye), np.ones((2, 8), F32)


@pytest.mark.parametrize(
    "make", [residual_blocks, large_inputs, large_image, hidden_by_a_choice, inside_a_loop]
)
def test_the_first_run_is_right_after_one_widening(device, make):
    source, x = make()
    half = Half(source, device)
    for _ in range(2):
        assert relative_error(half.run({"x": x}), expected(source, {"x": x})) < 5e-3
    assert len(half.said) == 1


def test_a_widened_sum_leaves_its_products_in_float16(device):
    source, x = residual_blocks()
    half = Half(source, device)
    half.run({"x": x})
    assert "100% of the products stay in float16" in half.said[0]


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(F32).min, -1e9])
def test_a_mask_is_no_overflow(device, hidden):
    graph = """(float[4, 16] x, float[4, 16] mask) => (y) { s = MatMul(x, w) m = Add(s, mask)
        p = Softmax(m) y = MatMul(p, w) }"""
    source = model(graph, w=normal(16, 16) / 4)
    inputs = {"x": normal(4, 16), "mask": np.triu(np.full((4, 16), hidden, F32), 1)}
    half = Half(source, device)
    assert relative_error(half.run(inputs), expected(source, inputs)) < 5e-3
    assert half.said == []


@pytest.mark.parametrize("width", [1, 8])
@pytest.mark.parametrize(("value", "overflows"), [(65519, 0), (-65520, 1), (3e38, 1), (np.nan, 0)])
def test_an_overflow_starts_where_float16_rounds_to_infinity(device, width, value, overflows):
    source = model(f"(float[3, {width}] x) => (y) {{ y = MatMul(x, w) }}", w=normal(width, 8) / 9)
    x = normal(3, width)
    x[1, 0] = -np.inf  # A neighbour must not hide it.
    x[2 if width == 1 else 1, -1] = value
    half = Half(source, device)
    half.run({"x": x})
    assert len(half.said) == overflows


# The node, and the shapes of its operands.
TILED = {
    "product": ("Gemm<transB = 1>", [200, 64], [136, 64]),
    "ragged product": ("Gemm<transB = 1>", [70, 64], [33, 64]),
    "deep product": ("Gemm<transB = 1>", [70, 4096], [128, 4096]),
    "convolution": ("Conv", [2, 64, 12, 12], [64, 64, 3, 3]),
    "few channels": ("Conv", [1, 3, 20, 20], [40, 3, 3, 3]),
    "depthwise": ("Conv<group = 16>", [1, 16, 9, 13], [16, 1, 3, 3]),
}


@pytest.mark.parametrize("case", TILED)
@pytest.mark.parametrize(("place", "value", "overflows"), [(0, 1e4, 1), (-1, 1e4, 1), (-1, 6e3, 0)])
def test_a_tile_tells_one_overflow_from_an_infinity(device, case, place, value, overflows):
    node, shape, filters = TILED[case]
    x, w = np.zeros(shape, F32), np.zeros(filters, F32)
    w[place] = 10
    width = filters[0] if len(shape) == 2 else shape[-1] - 2
    graph = f"(float{shape} x) => (y) {{ h = {node}(x, w) g = Abs(h) y = MatMul(g, v) }}"
    half = Half(model(graph, w=w, v=normal(width, 8) / 100), device)
    half.session.tune({"x": x})
    x.flat[x.size // 2] = np.inf
    x.flat[place] = value  # Only the first or the last element of `h` sees it.
    half.run({"x": x})
    assert len(half.said) == overflows


@pytest.mark.parametrize("gain", [1e3, 1e4])
def test_a_norm_tells_an_overflow_from_a_nan(device, gain):
    graph = """(float[4, 768] x) => (y) { h = MatMul(x, same) n = LayerNormalization(h, gains)
        y = MatMul(n, w) }"""
    gains, x = np.ones(768, F32), normal(4, 768)
    gains[-1], x[3, -1], x[0, 0] = gain, 20, np.nan  # Normalized, that 20 is 16.
    source = model(graph, same=np.eye(768, dtype=F32), gains=gains, w=normal(768, 8) / 100)
    half = Half(source, device)
    assert relative_error(half.run({"x": x})[1:], expected(source, {"x": x})[1:]) < 5e-3
    assert gain == 1e4 or half.said == []


# The GPU adds up the taps of these that meet one pixel.
TAPS = {
    "branches": "a = Conv<pads = [1, 1, 1, 1]>(h, w) b = Conv(h, v) y = Add(a, b)",
    "upsampled": 'u = Resize(h, "", twice) y = Conv<pads = [1, 1, 1, 1]>(u, w)',
}


def filters_of(value):
    w = np.zeros((8, 8, 3, 3), F32)
    w[0, 0] = value
    return w


def summed_taps(case, value):
    graph = f"(float[1, 8, 8, 8] x) => (y) {{ h = Conv(x, same) {TAPS[case]} }}"
    same = np.eye(8, dtype=F32).reshape(8, 8, 1, 1)
    w = filters_of(value)
    return model(graph, same=same, w=w, v=w[..., :1, :1], twice=F32([1, 1, 2, 2]))


@pytest.mark.parametrize("case", TAPS)
def test_filters_whose_sum_float16_cannot_hold_give_the_right_result(device, case):
    source, inputs = summed_taps(case, 4e4), {"x": np.full((1, 8, 8, 8), 0.01, F32)}
    assert relative_error(Half(source, device).run(inputs), expected(source, inputs)) < 5e-3


@pytest.mark.parametrize("case", TAPS)
def test_a_refit_to_such_filters_is_right_or_changes_nothing(device, case):
    half = Half(summed_taps(case, 1), device, refit=True)
    inputs, value = {"x": np.full((1, 8, 8, 8), 0.01, F32)}, 4e4
    half.run(inputs)
    try:
        half.session.refit(summed_taps(case, value))
    except Error as error:
        assert "overflow float16" in str(error)
        value = 1
    assert relative_error(half.run(inputs), expected(summed_taps(case, value), inputs)) < 5e-3


def test_infinities_that_are_given_or_declared_stay(device):
    graph = """(float[2, 8] x, float[2] big) => (y, z) { h = MatMul(x, w) g = Abs(h)
        y = MatMul(g, w) z = Cast<to = 10>(big) }"""
    half = Half(model(graph, w=np.ones((8, 8), F32)), device)
    x = np.ones((2, 8), F32)
    x[0, 0] = np.inf
    outputs = half.session.run({"x": x, "big": F32([1e6, 1])})
    assert outputs["y"].tolist() == [[np.inf] * 8, [64] * 8]
    assert outputs["z"].tolist() == [np.inf, 1]
    assert half.said == []


@pytest.mark.parametrize("options", [{}, {"weight_budget": "0"}], ids=["resident", "streamed"])
def test_widened_weights_follow_a_refit(device, options):
    source, x = large_inputs()
    half = Half(source, device, refit=True, **options)
    for seed in 1, 2:
        w = normal(32, 4, seed=seed) * F32(1e-3)
        half.session.refit({"w": w})
        assert relative_error(half.run({"x": x}), x @ w) < 5e-3
    assert len(half.said) == 1


def test_refittable_weights_that_float16_cannot_hold_stay_float32(device):
    x, w = normal(4, 8), normal(8, 8) * F32(1e6)
    half = Half(model("(float[4, 8] x) => (y) { y = MatMul(x, w) }", w=w), device, refit=True)
    assert relative_error(half.run({"x": x}), x @ w) < 1e-5


def test_compare_still_finds_the_overflow():
    source, x = large_image()
    found = tensorkiln.compare(source, {"x": x}, fp16=True, device="cpu")
    assert not found.passed and found.suspects[0].kind == "overflow"


NOISE = [
    "RandomNormal<shape = [4, 64]{}>()",
    "RandomUniform<shape = [4, 64]{}>()",
    "RandomNormalLike<scale = 1.0{}>(x)",
    "RandomUniformLike<low = 0.0{}>(x)",
    "Bernoulli<dtype = 1{}>(x)",
    "Multinomial<sample_size = 64{}>(x)",
]


@pytest.mark.parametrize("node", NOISE, ids=lambda node: node.partition("<")[0])
def test_noise_is_new_in_each_run_and_a_seed_repeats_the_sequence(device, node):
    def draws(seed):
        source = model(f"(float[4, 64] x) => (y) {{ y = {node.format(seed)} }}")
        session = Session(source, device=device)
        return [first(session.run({"x": np.full((4, 64), 0.5, F32)})).tobytes() for _ in range(3)]

    seeded = draws(", seed = 1.0")
    assert draws(", seed = 1.0") == seeded
    assert len({*seeded, *draws(", seed = 2.0"), *draws(""), *draws("")}) == 12


@pytest.mark.parametrize("trips", ["given", "three"])
@pytest.mark.parametrize("seed", ["", ", seed = 1.0"])
def test_each_trip_draws_independent_noise(device, trips, seed):
    graph = f"""(int64 given) => (y) {{ y = Loop({trips}, yes) <body = b (int64 i, bool go) =>
        (on, v) {{ on = Identity(go) v = RandomNormal<shape = [2000]{seed}>() }}> }}"""
    session = Session(model(graph, yes=True, three=3), device=device)
    rows = np.concatenate([first(session.run({"given": np.array(3)})) for _ in range(2)])
    # Seven standard deviations.
    assert abs(np.corrcoef(rows) - np.eye(6)).max() < 0.16


def test_compare_draws_the_same_noise_on_both_sides():
    graph = "(float[4, 8] x) => (y) { e = RandomNormalLike(x) z = Add(x, e) y = MatMul(z, w) }"
    samples = [{"x": normal(4, 8, seed=seed)} for seed in range(2)]
    found = tensorkiln.compare(model(graph, w=normal(8, 8)), samples, fp16=True, device="cpu")
    assert not found.suspects


COUNTING = """(int64 trips, float x) => (y) { y = Loop(trips, yes, x) <
    body = b (int64 i, bool go, float v) => (on, w) { w = Add(v, one) on = Less(nil, w) }> }"""
ENDLESS = {"trips": np.array(2**62), "x": np.array(0, F32)}


@pytest.fixture
def counter(device):
    """A session that must still count when the test has ended its runs."""
    session = Session(model(COUNTING, yes=True, one=F32(1), nil=F32(0)), device=device)
    short = ENDLESS | {"trips": np.array(3)}
    session.run(short)
    yield session
    assert first(session.run(short)) == 3


def wait_until_busy(session):
    """A run of no trips reaches its timeout only behind another."""
    with pytest.raises(Error, match="timeout"):
        while True:
            session.run(ENDLESS | {"trips": np.array(0)}, timeout=0.5)


def test_a_timeout_ends_the_run(counter):
    with pytest.raises(Error, match=r"timeout of 0\.05 s") as caught:
        counter.run(ENDLESS, timeout=0.05)
    assert caught.value.code == "cancelled"


def test_another_thread_cancels(counter):
    with ThreadPoolExecutor() as pool:
        endless = pool.submit(counter.run, ENDLESS, timeout=120)
        wait_until_busy(counter)
        counter.cancel()
        with pytest.raises(Error, match="was cancelled"):
            endless.result()


def test_ctrl_c_interrupts(counter):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            counter.run(ENDLESS, timeout=120)
    finally:
        signal.signal(signal.SIGINT, previous)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("device", ["cpu"])
def test_a_child_gets_a_result_or_an_error(counter):
    def outcome_in_child():
        if (child := os.fork()) == 0:
            signal.alarm(60)
            try:
                os._exit(int(first(counter.run(ENDLESS | {"trips": np.array(3)}))))
            except Error as error:
                os._exit(1 if "forked" in str(error) else 2)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    assert outcome_in_child() == 3
    with ThreadPoolExecutor() as pool:
        pool.submit(counter.run, ENDLESS, timeout=120)
        wait_until_busy(counter)
        outcome = outcome_in_child()
        counter.cancel()
    assert outcome == 1


def test_the_environment_can_turn_tf32_off(device, monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    x, w = normal(128, 64), normal(64, 64)
    session = Session(model("(float[128, 64] x) => (y) { y = MatMul(x, w) }", w=w), device=device)
    assert relative_error(first(session.run({"x": x})), x.astype(float) @ w) < 1e-6
