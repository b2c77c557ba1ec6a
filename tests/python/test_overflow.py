"""Float16 never overflows silently: the build avoids it, or a run finds it and widens."""

import numpy as np
import pytest
from text_models import F32, expected, first, model, normal, relative_error, run_cuda_tests

import tensorkiln
from tensorkiln import Error, Session


def test_everything_on_the_emulator(emulator):
    run_cuda_tests(__file__)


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


@pytest.mark.parametrize("operator", ["ReduceSum", "ReduceL1"])
@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("reader", ["MatMul(s, b)", "Identity(s)", "Mul(s, small)"])
def test_a_short_sum_that_overflows_is_widened(device, operator, axis, reader):
    graph = f"""(float[3, 2, 16] x) => (y) {{ h = MatMul(x, a) s = {operator}(h, axes)
        y = {reader} }}"""
    b = normal(1 if axis == 2 else 4, 8) / 100
    source = model(graph, a=np.full((16, 4), 25, F32), axes=[axis], b=b, small=F32(0.125))
    x = np.full((3, 2, 16), 100, F32)  # Each term is 40,000.
    assert relative_error(Half(source, device).run({"x": x}), expected(source, {"x": x})) < 2e-3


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


def test_one_query_that_overflows_as_attention_rotates_it(device):
    graph = """(float[1, 2, 1, 16] x, float[1, 2, 9, 16] k, float[1, 2, 9, 16] v) => (y) {
        q = RotaryEmbedding(x, cos, sin) y = Attention<scale = 1e-5>(q, k, v) }"""
    turn = np.full((1, 1, 8), 0.5**0.5, F32)
    source = model(graph, cos=turn, sin=turn)
    inputs = {name: normal(1, 2, 9, 16, seed=seed) for seed, name in enumerate("kv")}
    inputs["x"] = np.full((1, 2, 1, 16), 6e4, F32)
    found = Half(source, device, tf32=False).run(inputs)
    assert relative_error(found, expected(source, inputs)) < 2e-3


def test_a_rotation_after_a_product_that_is_declared_half_is_watched(device):
    def heads(name, place):
        return f"""{name}s = Slice(wide, at{place}, at{place + 1}, two)
            {name}r = Reshape({name}s, apart) {name} = Transpose<perm = [0, 2, 1, 3]>({name}r)"""

    def rotated(x):
        return f"""{x}a, {x}b = Split<axis = 3, num_outputs = 2>({x}) {x}n = Neg({x}b)
            {x}t = Concat<axis = 3>({x}n, {x}a) {x}c = Mul({x}, cos) {x}d = Mul({x}t, sin)
            {x}y = Add({x}c, {x}d)"""

    graph = f"""(float16[1, 20, 16] x, float[1, 1, 20, 8] cos, float[1, 1, 20, 8] sin) => (y) {{
        all = MatMul(x, w) wide = Cast<to = 1>(all) {heads("q", 0)} {heads("k", 1)} {heads("v", 2)}
        {rotated("q")} {rotated("k")} keys = Transpose<perm = [0, 1, 3, 2]>(ky)
        scores = MatMul(qy, keys) shares = Softmax(scores) y = MatMul(shares, v) }}"""
    places = {f"at{i}": [16 * i] for i in range(4)}
    w = np.sign(normal(16, 48)).astype(np.float16)
    source = model(graph, w=w, two=[2], apart=[1, 20, 2, 8], **places)
    inputs = {
        "x": np.sign(normal(1, 20, 16)).astype(np.float16),
        "cos": normal(1, 1, 20, 8) * F32(3e4),
        "sin": normal(1, 1, 20, 8, seed=1) * F32(3e4),
    }
    half = Half(source, device, tf32=False)
    assert relative_error(half.run(inputs), expected(source, inputs)) < 2e-3
    assert half.said
