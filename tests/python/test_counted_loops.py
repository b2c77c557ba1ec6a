"""Loops whose trips the host does not follow, run often enough to be replayed as a graph."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from tensorkiln import Session, build

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def recurrent(kind, hidden):
    random = np.random.default_rng(0)
    shapes = {"w": (2, GATES[kind] * hidden, 4), "r": (2, GATES[kind] * hidden, hidden)}
    weights = [
        numpy_helper.from_array(random.uniform(-0.5, 0.5, shape).astype(np.float32), name)
        for name, shape in shapes.items()
    ]
    node = helper.make_node(
        kind, ["x", "w", "r"], ["all", "last"], hidden_size=hidden, direction="bidirectional"
    )
    graph = helper.make_graph(
        [node],
        kind,
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["steps", 2, 4])],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in node.output],
        weights,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    return model.SerializeToString()


@pytest.mark.parametrize(("kind", "hidden"), [("LSTM", 4), ("GRU", 2), ("RNN", 3)])
def test_each_run_has_its_own_inputs_and_length(device, kind, hidden):
    model = recurrent(kind, hidden)
    session = Session(model, device=device, tf32=False)
    oracle = onnxruntime.InferenceSession(model)
    random = np.random.default_rng(1)
    for steps in [5, 5, 5, 5, 1, 2, 40, 5, 5]:
        inputs = {"x": random.standard_normal((steps, 2, 4), np.float32)}
        results = session.run(inputs).values()
        for actual, expected in zip(results, oracle.run(None, inputs), strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("second", ["Tanh", "Relu"])
def test_wide_directions_with_lengths_and_states(device, second):
    model = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["": 17]>
        g (float[steps, 3, 4] x, int32[3] lengths, float[2, 3, 40] h, float[2, 3, 40] c)
        => (all, last, cell) {{
        all, last, cell = LSTM<hidden_size = 40, direction = "bidirectional", activations = [
            "Sigmoid", "Tanh", "Tanh", "Sigmoid", "Tanh", "{second}"]>(x, w, r, b, lengths, h, c, p)
        }}"""
    )
    random = np.random.default_rng(2)
    shapes = {"w": (2, 160, 4), "r": (2, 160, 40), "b": (2, 320), "p": (2, 120)}
    for name, shape in shapes.items():
        values = random.uniform(-0.2, 0.2, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    inputs = {name: random.standard_normal((2, 3, 40), np.float32) for name in "hc"}
    inputs |= {"x": random.standard_normal((7, 3, 4), np.float32), "lengths": np.int32([7, 1, 4])}
    results = Session(model, device=device, tf32=False).run(inputs).values()
    oracle = onnxruntime.InferenceSession(model.SerializeToString())
    for actual, expected in zip(results, oracle.run(None, inputs), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    "step",
    [
        """y = Loop<body = b (int64 i, bool go, float[1, 256] v) => (bool on, float[1, 256] u) {
            on = Identity(go) u = MatMul(v, w) }>(trips, "", x)""",
        """y = If<then_branch = t () => (u) { a = MatMul(x, w) u = MatMul(a, w) },
            else_branch = e () => (v) { v = Identity(x) }>(flag)""",
    ],
)
def test_weights_that_are_computed_outside_are_rounded_by_the_build(step):
    model = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["": 17]>
        g (float[1, 256] x, int64 trips, bool flag) => (y) {{
        w = Concat<axis = 0>(top, bottom) {step} }}"""
    )
    random = np.random.default_rng(3)
    w, x = (random.standard_normal((rows, 256), np.float32) / 16 for rows in (256, 1))
    model.graph.initializer.extend(map(numpy_helper.from_array, np.split(w, 2), ["top", "bottom"]))
    engine = build(model, fp16=True)
    assert len(engine) < 0.6 * w.nbytes
    y = Session(engine, device="cpu").run({"x": x, "trips": 2, "flag": True})["y"]
    np.testing.assert_allclose(y, x @ w @ w, atol=3e-4)
