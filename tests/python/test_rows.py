"""The proof that a model keeps its rows apart, and the replica that relies on it. Needs no Ray."""

import asyncio

import numpy as np
import onnx.parser
import pytest
import row_models
from onnx import numpy_helper

from tensorkiln import Error, Session
from tensorkiln._replica import Replica
from tensorkiln._rows import why_not_by_rows, why_not_joined


def model_of(signature, body, **weights):
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : 18]> g {signature} {{ {body} }}'
    )
    for node in model.graph.node:
        node.name = node.output[0]
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()
    )
    return model


RANDOM = np.random.default_rng(0)
WEIGHTS = {
    **{f"a{axis}": [axis] for axis in range(4)},
    "zero": 0,
    "one": 1,
    "back": [-1],
    "start": [-(2**62)],
    "flat": [-1, 4],
    "wide": [4, -1],
    "cube": [-1, 4, 4],
    "w": RANDOM.standard_normal((4, 4), np.float32),
    "gain": RANDOM.standard_normal(4, np.float32),
    "kernel": RANDOM.standard_normal((4, 4, 1), np.float32),
    "gates": RANDOM.standard_normal((1, 16, 4), np.float32),
    "order": [2, 0, 3, 1],
    "above": [1, 0, 0, 0, 0, 0],
    "half": np.float32(0.5),
}
COUNT = "$s = Shape(IN)  $n = Gather($s, zero) "
POSITIONS = COUNT + "$r = Range(zero, $n, one)  $u = Unsqueeze($r, a1)  $p = Unsqueeze($u, a2) "
BRANCHES = """<then_branch = t () => (float[?, 4, 4] $t) { $t = Neg(IN) },
               else_branch = e () => (float[?, 4, 4] $e) { $e = Abs(IN) }>"""
LOOP = """$k = Constant<value = int64 {20}>()  OUT = Loop($k, "", IN) <body = b
    (int64 $i, bool $go, float[n, 4, 4] $c) => (bool $on, float[n, 4, 4] $d) {
        $on = Identity($go)  %s }>"""

# Each is from IN, and maybe OTHER, to OUT: all [n, 4, 4]. Its own names start with $.
APART = {
    "sum": "OUT = Add(IN, OTHER)",
    "tanh": "OUT = Tanh(IN)",
    "linear": "OUT = MatMul(IN, w)",
    "linear_from_the_left": "OUT = MatMul(w, IN)",
    "product": "$m = MatMul(IN, OTHER)  OUT = Tanh($m)",
    "softmax": "OUT = Softmax<axis=1>(IN)",
    "layer_norm": "OUT = LayerNormalization(IN, gain)",
    "instance_norm": "OUT = InstanceNormalization(IN, gain, gain)",
    "convolution": "OUT = Conv(IN, kernel)",
    "pool": "OUT = MaxPool<kernel_shape=[3], pads=[1, 1]>(IN)",
    "scan": "OUT = CumSum(IN, one)",
    "centre": "$m = ReduceMean(IN, a1)  OUT = Sub(IN, $m)",
    "merged": "$f = Reshape(IN, flat)  $m = MatMul($f, w)  OUT = Reshape($m, cube)",
    "merged_inside": """$t = Transpose<perm=[1, 0, 2]>(IN)  $f = Reshape($t, flat)
        $m = MatMul($f, w)  $s = Shape($t)  $b = Reshape($m, $s)
        OUT = Transpose<perm=[1, 0, 2]>($b)""",
    "reorder": "OUT = Gather<axis=2>(IN, order)",
    "split": "$a, $b = Split<axis=1, num_outputs=2>(IN)  OUT = Concat<axis=1>($b, $a)",
    "sorted": """$k = Constant<value = int64[1] {4}>()  $v, $i = TopK(OTHER, $k)
        OUT = GatherElements<axis=2>(IN, $i)""",
    "scattered": """$i = ArgMax<axis=1>(OTHER)  $v = ReduceMin(IN, a1)
        OUT = ScatterElements<axis=1>(IN, $i, $v)""",
    "picked": """$m = ReduceMax<keepdims=0>(OTHER, a2)  $i = ArgMax<axis=1>($m)
        $g = GatherND<batch_dims=1>(IN, $i)  $v = Unsqueeze($g, a1)  OUT = Add(IN, $v)""",
    "picked_by_position": COUNT
    + """$r = Range(zero, $n, one)  $u = Unsqueeze($r, a1)  $m = ReduceMax<keepdims=0>(OTHER, a2)
        $i = ArgMax<axis=1>($m)  $c = Concat<axis=1>($u, $i)  $g = GatherND(IN, $c)
        $v = Unsqueeze($g, a1)  OUT = Add(IN, $v)""",
    "filled": "$s = Shape(IN)  $e = Expand(w, $s)  OUT = Mul(IN, $e)",
    "recurrent": """$t = Transpose<perm=[1, 0, 2]>(IN)  $y = LSTM<hidden_size=4>($t, gates, gates)
        $q = Squeeze($y, a1)  OUT = Transpose<perm=[1, 0, 2]>($q)""",
    "loop": LOOP % "$m = Mul($c, half)  $d = Add($m, OTHER)",
}
# In each, the node `$x` is the first at fault.
MIXING = {
    "centre": "$x = ReduceMean(IN, a0)  OUT = Sub(IN, $x)",
    "softmax": "$x = Softmax<axis=0>(IN)  OUT = Add(IN, $x)",
    "scan": "$x = CumSum(IN, zero)  OUT = Add(IN, $x)",
    "reversed": "$x = Slice(IN, back, start, a0, back)  OUT = Add(IN, $x)",
    "shifted": """$x = Pad(IN, above)  $p = Slice($x, a0, back, a0)  OUT = Add(IN, $p)""",
    "first": "$x = Gather(IN, a0)  OUT = Add(IN, $x)",
    "refolded": """$x = Reshape(IN, wide)  $m = MatMul(w, $x)  OUT = Reshape($m, cube)""",
    "transposed": """$t = Transpose<perm=[1, 0, 2]>(IN)  $s = Shape(IN)  $x = Reshape($t, $s)
        OUT = Add(IN, $x)""",
    "pairs": """$f = Reshape(IN, flat)  $x = Gemm<transB=1>($f, $f)  $m = MatMul($x, $f)
        $t = Tanh($m)  OUT = Reshape($t, cube)""",
    "quantized": """$x, $scale, $shift = DynamicQuantizeLinear(IN)
        OUT = DequantizeLinear($x, $scale, $shift)""",
    "counted": COUNT.replace("$n", "$x") + "$f = Cast<to=1>($x)  OUT = Div(IN, $f)",
    "numbered": POSITIONS.replace("$r", "$x") + "$f = Cast<to=1>($p)  OUT = Add(IN, $f)",
    "addressed": """$b = Greater(OTHER, half)  $c = Cast<to=7>($b)  $i = Neg($c)
        $x = GatherElements<axis=0>(IN, $i)  OUT = Add(IN, $x)""",
    "spilled": POSITIONS
    + """$k = Constant<value = int64 {4}>()  $o = Mul($u, $k)  $j = Sub(order, one)
        $i = Add($o, $j)  $f = Reshape(IN, flat)  $x = Gather($f, $i)  OUT = Add(IN, $x)""",
    "branch": f"""$x = ReduceSum<keepdims=0>(OTHER)  $b = Greater($x, half)
        OUT = If($b) {BRANCHES}""",
    "loop": LOOP % "$x = ReduceMax($c, a0)  $m = Mul($x, half)  $d = Sub(OTHER, $m)",
}


def session_of(steps, device="cpu", rows="n"):
    """Each step reads the one before it, and one earlier value."""
    body = " ".join(
        text.replace("OTHER", f"v{other}")
        .replace("IN", f"v{i}")
        .replace("OUT", f"v{i + 1}")
        .replace("$", f"step{i}_")
        .replace("[n,", f"[{rows},")
        for i, (text, other) in enumerate(steps)
    )
    signature = f"(float[{rows}, 4, 4] v0) => (float[{rows}, 4, 4] v{len(steps)})"
    return Session(model_of(signature, body, **WEIGHTS), device=device, tf32=False)


def requests_of(seed, rows=(1, 3, 2)):
    random = np.random.default_rng(seed)
    return [{"v0": random.standard_normal((count, 4, 4), np.float32)} for count in rows]


def agrees_when_joined(session, requests):
    alone = np.concatenate([next(iter(session.run(each).values())) for each in requests])
    [joined] = session.run({"v0": np.concatenate([each["v0"] for each in requests])}).values()
    return np.allclose(joined, alone, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", APART)
def test_what_keeps_rows_apart_is_proven_to(device, name):
    session = session_of([(APART[name], 0)], device)
    assert why_not_joined(session) is None
    assert agrees_when_joined(session, requests_of(0))


@pytest.mark.parametrize("name", MIXING)
def test_the_node_that_mixes_rows_is_named(name):
    session = session_of([(APART["tanh"], 0), (MIXING[name], 0), (APART["linear"], 0)])
    assert not all(agrees_when_joined(session, requests_of(seed)) for seed in range(4))
    assert "'step1_x'" in why_not_joined(session)


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_agree_whenever_they_may_be_joined(seed):
    random = np.random.default_rng(seed)
    kinds = [MIXING if random.random() < 0.12 else APART for _ in range(5)]
    steps = [
        (random.choice(list(kind.values())), random.integers(i + 1)) for i, kind in enumerate(kinds)
    ]
    session = session_of(steps)
    if why_not_joined(session) is None:
        assert agrees_when_joined(session, requests_of(seed))
    else:
        assert MIXING in kinds


@pytest.mark.parametrize("seed", range(40))
def test_random_views_agree_whenever_they_may_be_joined(seed):
    """The rows are moved, merged and split at random, and a scan runs along some axis."""
    random = np.random.default_rng(seed)
    proven = 0
    for _ in range(10):
        shape = random.permutation([-1, *random.choice([1, 2, 4], 2)])
        first, second = (list(map(int, random.permutation(3))) for _ in range(2))
        text = f"""$t = Transpose<perm={first}>(IN)  $s = Shape($t)
            $to = Constant<value = int64[3] {{{", ".join(map(str, shape))}}}>()
            $axis = Constant<value = int64 {{{random.integers(3)}}}>()
            $r = Reshape($t, $to)  $p = Transpose<perm={second}>($r)  $c = CumSum($p, $axis)
            $q = Transpose<perm={np.argsort(second).tolist()}>($c)  $b = Reshape($q, $s)
            OUT = Transpose<perm={np.argsort(first).tolist()}>($b)"""
        session = session_of([(text, 0)])
        if why_not_joined(session) is None:
            proven += 1
            assert agrees_when_joined(session, requests_of(seed)), text
    assert proven > 0


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y = Tanh(x)  z = Neg(w)", None),
        ("top = ReduceMax(w, a0)  y = Add(x, top)  z = Neg(w)", "'top'"),
        ("pairs = Gemm<transB=1>(x, w)  y = MatMul(pairs, w)  z = Neg(w)", "'pairs'"),
    ],
)
def test_inputs_whose_rows_are_counted_apart(body, cause):
    signature = "(float[n, 4] x, float[m, 4] w) => (float[n, 4] y, float[m, 4] z)"
    reason = why_not_joined(Session(model_of(signature, body, a0=[0]), device="cpu"))
    assert cause in reason if cause else reason is None


def test_rows_never_share_a_random_draw():
    session = session_of([("$x = RandomNormal<shape=[4]>()  OUT = Add(IN, $x)", 0)])
    assert "'step0_x'" in why_not_joined(session)


def test_a_fixed_number_of_rows_is_proven_too():
    # With 4 rows of [4, 4], shapes cannot tell which axis is which.
    for name in "linear", "merged", "merged_inside", "softmax", "recurrent":
        assert why_not_joined(session_of([(APART[name], 0)], rows=4)) is None, name
    for name in "centre", "transposed", "refolded", "pairs", "spilled":
        assert why_not_joined(session_of([(MIXING[name], 0)], rows=4)), name


@pytest.mark.parametrize(
    ("outputs", "body", "cause"),
    [
        ("float y", "y = ReduceSum<keepdims=0>(x)", "'y' is a scalar"),
        ("float[2, n] y", "y = Transpose(x)", "first dimension of 'y' is 2"),
        ("float[n, n] y", "y = Gemm<transB=1>(x, x)", "n as more than its first"),
    ],
)
def test_shapes_that_rule_out_batching(outputs, body, cause):
    session = Session(model_of(f"(float[n, 2] x) => ({outputs})", body), device="cpu")
    assert cause in why_not_by_rows(session.inputs, session.outputs)


def answer(session, requests):
    return asyncio.run(Replica(session).answer(requests))


def test_a_replica_joins_requests_and_splits_a_batch_that_is_refused(device):
    shapes = {"x": ((1, 3), (4, 3), (4, 3)), "ids": ((1, 4), (4, 4), (4, 4))}
    requests = [row_models.inputs(i, rows) for i, rows in enumerate([1, 2, 1, 5, 2, 2])]
    answers = answer(Session(row_models.model(), device=device, shapes=shapes), requests)
    assert isinstance(answers.results.pop(3), Error)
    del requests[3]
    for result, request in zip(answers.results, requests, strict=True):
        row_models.check(result, request)
    assert answers.runs == [3, 2]


def test_a_replica_never_joins_rows_that_are_mixed(device):
    requests = requests_of(0)
    answers = answer(session_of([(MIXING["centre"], 0)], device), requests)
    assert answers.runs == [1, 1, 1]
    for result, request in zip(answers.results, requests, strict=True):
        np.testing.assert_allclose(result["v1"], request["v0"] - request["v0"].mean(0), atol=1e-6)


def test_a_replica_outlives_an_endless_run(device):
    session = Session(row_models.counter(), device=device)
    endless, short = ([{"trips": np.array(trips)}] for trips in (2**62, 3))

    async def abandon_then_ask():
        replica = Replica(session)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(replica.answer(endless), 0.3)
        return await replica.answer(short)

    assert asyncio.run(abandon_then_ask()).results[0]["count"] == 3
    [late] = asyncio.run(Replica(session, max_run_seconds=0.2).answer(endless)).results
    assert late.code == "cancelled"
