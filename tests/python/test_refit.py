"""`kiln build --refit --strip`, `kiln refit` and `--weight-budget`, against ONNX Runtime."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser

import tensorkiln as trt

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


TWO_LAYERS = "h = MatMul(x, A)  g = LeakyRelu<alpha=0.1>(h)  z = MatMul(g, B)  y = Neg(z)"


def two_layers(nodes, seed=0, opset=17):
    header = f'<ir_version: 8, opset_import: ["" : {opset}]>'
    model = parser.parse_model(f"{header} g (float[2,32] x) => (float[2,32] y) {{ {nodes} }}")
    random = np.random.default_rng(seed)
    for name in "AB":
        values = random.standard_normal((32, 32), np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    for node in model.graph.node:
        node.name = f"makes_{node.output[0]}"
    return model


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (two_layers(TWO_LAYERS.replace("LeakyRelu", "Elu")), r"'makes_g' \(Elu\)"),
        (two_layers(TWO_LAYERS.replace("0.1", "0.5")), r"'makes_g' \(LeakyRelu\)"),
        (two_layers(TWO_LAYERS.translate(str.maketrans("AB", "BA"))), "'makes_h'"),
        (two_layers(TWO_LAYERS.replace("z = MatMul(g, B)  y = Neg(z)", "y = MatMul(g, B)")), "'y'"),
        (two_layers(TWO_LAYERS, opset=12), "opset 12"),
    ],
    ids=["operator", "attribute", "connections", "shorter", "opset"],
)
def test_another_network_is_refused(other, cause):
    session = trt.Session(two_layers(TWO_LAYERS), refit=True, device="cpu")
    with pytest.raises(trt.Error, match=cause):
        session.refit(other)


def test_the_names_and_order_of_nodes_do_not_matter():
    session = trt.Session(two_layers(TWO_LAYERS), refit=True, device="cpu")
    new = two_layers(
        "k = MatMul(x, A)  m = LeakyRelu<alpha=0.1>(k)  n = MatMul(m, B) y = Neg(n)", 1
    )
    [expected] = onnxruntime.InferenceSession(new.SerializeToString()).run(None, {"x": X})
    new.graph.node.reverse()
    session.refit(new)
    np.testing.assert_allclose(session.run({"x": X})["y"], expected, rtol=1e-4, atol=1e-4)


def test_a_network_that_was_edited_refits_from_the_model_as_it_was_parsed(monkeypatch):
    monkeypatch.setenv("KILN_DEVICE", "cpu")
    builder = trt.Builder(trt.Logger())
    network, config = builder.create_network(), builder.create_builder_config()
    assert trt.OnnxParser(network, builder.logger).parse(two_layers(TWO_LAYERS).SerializeToString())
    network.get_input(0).name = "renamed"
    network.get_layer(3).set_input(0, network.get_layer(1).get_output(0))
    network.mark_output(network.get_layer(2).get_output(0))
    config.set_flag(trt.BuilderFlag.REFIT)
    refitter = trt.Refitter(builder.build_engine_with_config(network, config), builder.logger)
    from_onnx = trt.OnnxParserRefitter(refitter, builder.logger)
    assert from_onnx.refit_from_bytes(two_layers(TWO_LAYERS, 1).SerializeToString())
    assert not from_onnx.refit_from_bytes(
        two_layers(TWO_LAYERS.replace("Neg", "Abs")).SerializeToString()
    )


@pytest.mark.parametrize("name", ["without_structure", "with_structure"])
def test_stored_engines_still_refit(name):
    """Both are of `two_layers(TWO_LAYERS)`, stripped, and are never regenerated."""
    session = trt.Session(Path(__file__).parent / f"refittable/{name}.kiln", device="cpu")
    new = two_layers(TWO_LAYERS, 1)
    session.refit(new)
    [expected] = onnxruntime.InferenceSession(new.SerializeToString()).run(None, {"x": X})
    np.testing.assert_allclose(session.run({"x": X})["y"], expected, rtol=1e-4, atol=1e-4)
