"""`kiln build --refit --strip`, `kiln refit` and `--weight-budget`, against ONNX Runtime."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser

# For each: the nodes, and the shape of each weight with its type unless that is float32.
MODELS = {
    "control_flow": (
        """positive = Greater(total, zero)  total = ReduceSum<keepdims=0>(x)
        zero = Constant<value=float {0}>()  trips = Constant<value=int64 {20}>()
        h = If(positive) <then_branch = a () => (float[2,32] p) { p = MatMul(x, A) },
                          else_branch = b () => (float[2,32] q) { q = MatMul(x, B) }>
        y = Loop(trips, "", h) <body = c (int64 i, bool go, float[2,32] s)
            => (bool on, float[2,32] t) { on = Identity(go)  u = Mul(s, gain)  t = Add(u, bias) }>
        """,
        {"A": [32, 32], "B": [32, 32], "gain": [], "bias": [32]},
    ),
    "tied": (
        "t = Transpose(W)  h = MatMul(x, W)  g = Tanh(h)  y = MatMul(g, t)",
        {"W": [32, 2100]},
    ),
    "quantized": (
        """step = Constant<value=float {0.0625}>()  zero = Constant<value=int8 {0}>()
        q = QuantizeLinear(x, step, zero)  d = DequantizeLinear(q, step, zero)
        w = DequantizeLinear<axis=1>(codes, scales)  h = MatMul(d, w)  y = Add(h, bias)""",
        {"codes": ([32, 16], np.int8), "scales": [16], "bias": [16]},
    ),
    "four_bits": (
        "y = com.microsoft.MatMulNBits<K=32, N=8, bits=4, block_size=16>(x, packed, scales)",
        {"packed": ([8, 2, 8], np.uint8), "scales": [16]},
    ),
    "scalars": (
        """pads = Constant<value=int64[4] {0, 1, 0, 1}>()
        c = Min(x, high)  p = Pad(c, pads, fill)  y = PRelu(p, slope)""",
        {"high": [1], "fill": [1], "slope": [1]},
    ),
}
X = np.random.default_rng(9).normal(0.2, 1, (2, 32)).astype(np.float32)


def write(path, name, seed):
    nodes, weights = MODELS[name]
    model = parser.parse_model(
        f"""<ir_version: 9, opset_import: ["": 19, "com.microsoft": 1]>
        model (float[2,32] x) => (float[] y) {{ {nodes} }}"""
    )
    model.graph.output[0].type.tensor_type.ClearField("shape")
    random = np.random.default_rng(seed)
    for key, form in weights.items():
        shape, dtype = form if isinstance(form, tuple) else (form, np.float32)
        values = random.uniform(-1, 1, shape) if dtype == np.float32 else random.random(shape) * 100
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(values, dtype), key))
    onnx.save(model, path)
    return path


def reference(model, x):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options).run(None, {"x": x})[0]


@pytest.mark.parametrize("name", MODELS)
def test_refitted_engine_computes_the_new_model(kiln, device, tmp_path, name):
    old, new = write(tmp_path / "old.onnx", name, 1), write(tmp_path / "new.onnx", name, 2)
    engine, fresh = tmp_path / "engine", tmp_path / "fresh"
    kiln.succeed("build", old, "--refit", "--strip", "-o", engine)
    kiln.succeed("refit", engine, new, "-o", engine)
    kiln.succeed("build", new, "--refit", "-o", fresh)
    assert engine.read_bytes() == fresh.read_bytes()
    for x in (X, -X):
        flags = ["--device", device, "--no-tf32", "--weight-budget", "25%"]
        [y] = kiln.run(engine, {"x": x}, *flags)
        np.testing.assert_allclose(y, reference(new, x), rtol=1e-3, atol=1e-3)


def test_formulas_of_one_element_tensors_are_still_fused(kiln, tmp_path):
    model = parser.parse_model(
        """<ir_version: 9, opset_import: ["": 19]>
        model (float[1,2,8,8] q, float[1,2,8,8] k, float[1,2,8,8] v) => (float[1,2,8,8] y)
        <float[1] scale = {0.35}> {
            zero = Constant<value=float[1] {0}>()
            s = MatMul(q, k)  t = Mul(s, scale)  p = Softmax(t)
            bad = IsNaN(p)  w = Where(bad, zero, p)  y = MatMul(w, v) }"""
    )
    onnx.save(model, tmp_path / "model.onnx")
    kiln.succeed("build", tmp_path / "model.onnx", "--refit", "-o", tmp_path / "engine")
    report = json.loads(kiln.succeed("inspect", tmp_path / "engine", "--json", "--device", "cpu"))
    assert {layer["name"] for layer in report["layers"]} - {"copy"} == {"attention"}


def test_stripped_engine_is_small_and_needs_the_same_weights(kiln, tmp_path):
    old, new = write(tmp_path / "old.onnx", "tied", 1), write(tmp_path / "new.onnx", "tied", 2)
    engine, filled = tmp_path / "engine", tmp_path / "filled"
    kiln.succeed("build", old, "--strip", "-o", engine)
    assert engine.stat().st_size < old.stat().st_size / 50
    assert "refit it first" in kiln.refuse("run", engine, *kiln.input_flags({"x": X}))
    assert "'W' differ" in kiln.refuse("refit", engine, new, "-o", filled)
    assert not filled.exists()
    kiln.succeed("refit", engine, old, "-o", filled)
    [y] = kiln.run(filled, {"x": X}, "--device", "cpu")
    np.testing.assert_allclose(y, reference(old, X), rtol=1e-3, atol=1e-3)


def test_refusals(kiln, tmp_path):
    model, engine = write(tmp_path / "model.onnx", "tied", 1), tmp_path / "engine"
    kiln.succeed("build", model, "-o", engine)
    assert "not refittable" in kiln.refuse("refit", engine, model, "-o", engine)
    kiln.succeed("build", model, "--refit", "-o", engine)
    before = engine.read_bytes()
    other = write(tmp_path / "other.onnx", "quantized", 1)
    assert "which the engine has not" in kiln.refuse("refit", engine, other, "-o", engine)
    assert "overwrite the model" in kiln.refuse("refit", engine, model, "-o", model)
    assert engine.read_bytes() == before
    for budget in ("-1", "101%", "nan", "1T", "%"):
        assert "weight budget" in kiln.refuse("run", engine, f"--weight-budget={budget}")
