"""A norm between two products, which take its scale and its work."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import tensorkiln

LAYERS = """
<ir_version: 10, opset_import: ["" : 18]>
layers (float[batch, length, 32] x) => (float[batch, length, 96] y) {{
    product = MatMul(x, first)
    stream = Add(product, offset)
    norm = LayerNormalization(stream, scale, shift)
    wide = MatMul(norm, up)
    active = Tanh(wide)
    narrow = MatMul(active, down)
    biased = Add(narrow, bias)
    y = Add(biased, {residual})
}}
"""
WEIGHTS = {
    "first": ((32, 96), 0, 0.2),
    "offset": ((96,), 2, 0.5),
    "scale": ((96,), 1, 0.3),
    "shift": ((96,), 0, 0.5),
    "up": ((96, 160), 0, 0.1),
    "down": ((160, 96), 0, 0.1),
    "bias": ((96,), 0, 0.5),
}


def layers(residual):
    model = onnx.parser.parse_model(LAYERS.format(residual=residual))
    random = np.random.default_rng(0)
    for name, (shape, mean, deviation) in WEIGHTS.items():
        values = random.normal(mean, deviation, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    return model.SerializeToString()


@pytest.mark.parametrize("strip", [False, True])
@pytest.mark.parametrize("residual", ["stream", "norm"])
def test_tuned_shapes_agree_with_onnx_runtime(device, residual, strip):
    model = layers(residual)
    session = tensorkiln.Session(tensorkiln.build(model, fp16=True, strip=strip), device=device)
    if strip:
        session.refit(model)
    oracle = onnxruntime.InferenceSession(model)
    for shape in [(1, 5), (3, 50), (2, 1100)]:
        feed = {"x": np.random.default_rng(1).normal(size=(*shape, 32)).astype(np.float32)}
        session.tune(feed)
        (expected,) = oracle.run(None, feed)
        error = session.run(feed)["y"] - expected
        assert np.linalg.norm(error) < 2e-3 * np.linalg.norm(expected)
