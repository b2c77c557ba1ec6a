"""A model for the tests of serving, and what NumPy makes of the same inputs."""

import numpy as np
import onnx.parser

TEXT = """
<ir_version: 8, opset_import: ["" : 17]>
rows (float[batch, 3] x, int32[batch, length] ids)
  => (float[batch, 2] y, int32[batch, length] squares)
  <float[3, 2] w = {1, 2, 3, 4, 5, 6}> {
  y = MatMul(x, w)
  squares = Mul(ids, ids)
}"""


def model(batch="batch"):
    return onnx.parser.parse_model(TEXT.replace("batch", str(batch)))


def inputs(seed, rows=1, length=4):
    random = np.random.default_rng(seed)
    return {
        "x": random.integers(-999, 999, (rows, 3)).astype(np.float32),
        "ids": random.integers(0, 999, (rows, length), np.int32),
    }


def check(outputs, given):
    """Whole numbers this small are exact in float32 and in TF32."""
    np.testing.assert_array_equal(outputs["y"], given["x"] @ np.arange(1, 7).reshape(3, 2))
    np.testing.assert_array_equal(outputs["squares"], given["ids"] ** 2)


def counter():
    """Counts to `trips`, one at a time."""
    return onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        counter (int64 trips) => (int64 count) <int64 zero = {0}, int64 one = {1}> {
          count = Loop(trips, "", zero) <body = step (int64 i, bool go, int64 before)
            => (bool on, int64 after) { on = Identity(go)  after = Add(before, one) }>
        }""")
