"""Model files as people really have them."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from small_models import port, save_model

X = np.float32([1, -2, 3])
W = np.float32([10, 20, 30])


def plus_weights(path, weights, inputs=()):
    node = helper.make_node("Add", ["x", "w"], ["y"])
    return save_model(path, [node], [port("x", [3]), *inputs], [port("y", [3])], [weights])


def external(location, offset=0):
    weights = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[3])
    weights.data_location = TensorProto.EXTERNAL
    weights.external_data.add(key="location", value=location)
    weights.external_data.add(key="offset", value=str(offset))
    return weights


def parsed(path, graph):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {graph}'), path)
    return path


def test_unsorted_nodes_with_repeated_names_and_stale_types(kiln, tmp_path):
    nodes = [
        helper.make_node("Mul", ["中間", "{x}"], ["y"], name="same"),
        helper.make_node("Neg", ["{x}"], ["中間"], name="same"),
    ]
    graph = helper.make_graph(nodes, "g", [port("{x}", [3])], [port("y", [7, 7])])
    graph.value_info.append(port("中間", [1], TensorProto.INT8))
    onnx.save(helper.make_model(graph), tmp_path / "a model.onnx")
    assert kiln.run(tmp_path / "a model.onnx", {"{x}": X})[0].tolist() == [-1, -4, -9]


def test_initializer_listed_as_an_input(kiln, tmp_path):
    model = plus_weights(tmp_path / "m", numpy_helper.from_array(W, "w"), [port("w", [3])])
    assert kiln.run(model, {"x": X})[0].tolist() == [11, 18, 33]


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]], ids=["flat", "coordinates"])
def test_sparse_initializer(kiln, tmp_path, indices):
    model = onnx.load(parsed(tmp_path / "m", "(float[3] x) => (y) { y = Add(x, w) }"))
    values = numpy_helper.from_array(W[:2], "w")
    places = numpy_helper.from_array(np.int64(indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 3]))
    onnx.save(model, tmp_path / "m")
    assert kiln.run(tmp_path / "m", {"x": X})[0].tolist() == [[1, 8, 3], [1, -2, 23]]


def test_external_data_past_four_gibibytes(kiln, tmp_path):
    with (tmp_path / "w").open("wb") as sparse:
        sparse.seek(2**32 + 4)
        sparse.write(W.tobytes())
    model = plus_weights(tmp_path / "m", external("w", 2**32 + 4))
    assert kiln.run(model, {"x": X})[0].tolist() == [11, 18, 33]


def test_links_into_a_model_cache(kiln, tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    (blobs / "2").write_bytes(b"?" + W.tobytes())
    (snapshot / "model.onnx").symlink_to(plus_weights(blobs / "1", external("model.data", 1)))
    (snapshot / "model.data").symlink_to("../blobs/2")
    (tmp_path / "shortcut").symlink_to(plus_weights(blobs / "3", external("2", 1)))
    for model in (snapshot / "model.onnx", tmp_path / "shortcut"):
        assert kiln.run(model, {"x": X})[0].tolist() == [11, 18, 33]


@pytest.mark.parametrize(
    ("location", "offset", "cause"),
    [
        ("../data", 0, "not a path inside"),
        ("inner/../../data", 0, "not a path inside"),
        ("{outer}/data", 0, "not a path inside"),
        ("absent", 0, "put it beside the model"),
        ("data", 4, "truncated"),
        ("data", -4, "no offset"),
        ("pointer", 0, "git lfs pull"),
    ],
)
def test_external_data_that_is_refused(kiln, tmp_path, location, offset, cause):
    folder = tmp_path / "model"
    (folder / "inner").mkdir(parents=True)
    (tmp_path / "data").write_bytes(W.tobytes())
    (folder / "data").write_bytes(W.tobytes())
    (folder / "pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    model = plus_weights(folder / "m", external(location.format(outer=tmp_path), offset))
    assert cause in kiln.refuse("inspect", model)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'\x08\0\0\0\0\0\0\0{"a":{}}', "safetensors"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", "PyTorch"),
        (b"ftrt" + bytes(60), "NVIDIA"),
        (b"<!DOCTYPE html><html></html>", "web page"),
    ],
)
def test_other_formats_are_named(kiln, tmp_path, content, cause):
    (tmp_path / "m").write_bytes(content)
    assert cause in kiln.refuse("inspect", "m", cwd=tmp_path)


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        ("(string[2] x) => (y) { y = Identity(x) }", "input 'x' is a tensor of type string"),
        ("(seq(float[2]) x) => (y) { y = SequenceLength(x) }", "input 'x' is a sequence"),
        ("(float[2] x) => (y) { y = SequenceConstruct(x) }", "only tensors can be outputs"),
        ("(float[] x) => (y) { y = Neg(x) }", "declares no rank"),
        ("(float[2] x) => (y) { y = Add(x, z) }", "reads 'z', which nothing gives"),
        ("(int8[2] x) => (y) { y = DequantizeLinear(x) }", "input 1 is missing"),
        ("(float[2] x) => (y) { y = Neg(x) y = Abs(x) }", "'y' is defined twice"),
        ('(float[2] x) => (y) { y = Gelu<approximate = "x">(x) }', "one of [none, tanh]"),
        (f"(float[{'1,' * 16}1] x) => (y) {{ y = Neg(x) }}", "limit of 16"),
    ],
)
def test_models_that_are_refused(kiln, tmp_path, graph, cause):
    assert cause in kiln.refuse("build", parsed(tmp_path / "m", graph), "-o", tmp_path / "e")


def test_functions_that_double_the_model_are_refused_before_they_are_expanded(kiln, tmp_path):
    imports = 'opset_import: ["": 21, "local": 1]'
    bodies = [f"t = local.f{i + 1}(x) y = local.f{i + 1}(t)" for i in range(40)] + ["y = Sin(x)"]
    text = f"<ir_version: 10, {imports}> g (float[2] x) => (y) {{ y = local.f0(x) }}"
    for i, body in enumerate(bodies):
        text += f' <domain: "local", {imports}> f{i} (x) => (y) {{ {body} }}'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m")
    message = kiln.refuse("build", tmp_path / "m", "-o", tmp_path / "e")
    assert "limit of 2000000" in message and "node '" not in message


def test_a_branch_that_cannot_run_fails_only_when_it_is_taken(kiln, tmp_path):
    graph = """(float[3] x, bool c) => (y) { y = If(c) <
        then_branch = a () => (u) { u = Neg(x) },
        else_branch = b () => (v) { v = Gather<axis = 1>(x, x) }> }"""
    model = parsed(tmp_path / "m", graph)
    assert kiln.run(model, {"x": X, "c": np.True_})[0].tolist() == [-1, 2, -3]
    message = kiln.refuse("run", model, *kiln.input_flags({"x": X, "c": np.False_}))
    assert "node 'v' (Gather): axis 1 does not exist" in message


def test_a_rank_that_the_model_cannot_take_fails_only_its_own_runs(kiln, tmp_path):
    graph = """(float[1, 3] x, bool c) => (y) { t = If(c) <
        then_branch = a () => (u) { u = Squeeze(x) },
        else_branch = b () => (v) { v = Neg(x) }> y = Softmax<axis = 1>(t) }"""
    model = parsed(tmp_path / "m", graph)
    assert kiln.run(model, {"x": X[None], "c": np.False_})[0].shape == (1, 3)
    message = kiln.refuse("run", model, *kiln.input_flags({"x": X[None], "c": np.True_}))
    assert "node 'y' (Softmax)" in message and "axis 1" in message


def test_a_rank_that_a_branch_assumes_is_checked_even_if_only_it_is_read(kiln, tmp_path):
    graph = """(float[n] x, bool c) => (y) { t = If(c) <
        then_branch = a () => (u) { w = NonZero(x) s = Squeeze(w) u = Shape(s) },
        else_branch = b () => (v) { v = Shape(x) }> y = Size(t) }"""
    model = parsed(tmp_path / "m", graph)
    assert kiln.run(model, {"x": X, "c": np.True_})[0] == 1
    flags = kiln.input_flags({"x": np.float32([0, 5]), "c": np.True_})
    assert "node 's' (Squeeze): a dynamic size is 1" in kiln.refuse("run", model, *flags)


def test_a_squeeze_of_a_long_axis_is_refused_by_its_axis(kiln, tmp_path):
    graph = "(float[2, 5] x) => (y) { a = Constant<value_ints = [-1]>() y = Squeeze(x, a) }"
    model = parsed(tmp_path / "m", graph)
    assert "axis -1 has size 5" in kiln.refuse("build", model, "-o", tmp_path / "engine")


def test_a_list_of_dynamic_length_is_limited(kiln, tmp_path):
    model = parsed(tmp_path / "m", "(float[3] x, int64[n] s) => (y) { y = Reshape(x, s) }")
    assert kiln.run(model, {"x": X, "s": np.int64([1] * 7 + [3])})[0].ndim == 8
    flags = kiln.input_flags({"x": X, "s": np.int64([1] * 8 + [3])})
    assert "longer than 8" in kiln.refuse("run", model, *flags)


def test_noise_has_its_distribution(kiln, tmp_path):
    graph = """(float[n] x, float[1, 3] odds) => (a, b, c, d) {
        a = RandomNormalLike<mean = 2.0, scale = 3.0>(x) b = RandomUniformLike<low = -1.0>(x)
        c = Bernoulli(x) d = Multinomial<sample_size = 40000>(odds) }"""
    inputs = {"x": np.full(40000, 0.3, np.float32), "odds": np.log(np.float32([[1, 2, 5]]))}
    normal, uniform, coins, draws = kiln.run(parsed(tmp_path / "m", graph), inputs)
    assert (normal.mean(), normal.std()) == pytest.approx((2, 3), abs=0.06)
    assert np.quantile(uniform, [0, 0.25, 1]) == pytest.approx([-1, -0.5, 1], abs=0.02)
    assert coins.mean() == pytest.approx(0.3, abs=0.01)
    assert np.bincount(draws[0]) / 40000 == pytest.approx([1 / 8, 2 / 8, 5 / 8], abs=0.01)
    assert abs(np.corrcoef(normal, uniform)[0, 1]) < 0.02
