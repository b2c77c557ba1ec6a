"""Loops whose trips the host does not follow, run often enough to be replayed as a graph."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from tensorkiln import Session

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
