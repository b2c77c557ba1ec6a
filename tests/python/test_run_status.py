"""What only a run can find or must stop: wrong indices, noise, and cancelling."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from text_models import F32, expected, first, model, normal, relative_error, run_cuda_tests

import tensorkiln
from tensorkiln import Error, Session


def test_everything_on_the_emulator(emulator):
    run_cuda_tests(__file__)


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
