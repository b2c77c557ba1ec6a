"""An initializer that is also an input of the graph is that input's default."""

import numpy as np
import onnx
import pytest
from graph_cases import parse, runtime

import tensorkiln

X = np.float32([1, 2, 3, 4])


@pytest.fixture
def model(tmp_path):
    inputs = "float[4] x, float[1] w = {2}, int64[2] shape = {2, 2}"
    model = parse("scaled", inputs, "y", "t = Mul(x, w) y = Reshape(t, shape)", 21)
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "n"
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.mark.parametrize("as_bytes", [False, True])
def test_a_run_may_give_it_or_leave_it(model, device, as_bytes):
    session = tensorkiln.Session(model.read_bytes() if as_bytes else model, device=device)
    assert [port.name for port in session.inputs] == ["x"]
    for given in ({}, {"w": X}, {"shape": np.int64([4, 1])}, {"w": X[2:3]}, {}):
        feed = {"x": X, **given}
        assert np.array_equal(session.run(feed)["y"], runtime(onnx.load(model))(feed)[0])


def test_it_is_listed_and_takes_a_list(model):
    session = tensorkiln.Session(model)
    listed = [(port.name, port.dtype, port.shape) for port in session.optional_inputs]
    assert listed == [("w", np.float32, (1,)), ("shape", np.int64, (2,))]
    assert session.run({"x": X, "w": [3], "shape": [1, 4]})["y"].tolist() == [[3, 6, 9, 12]]


def test_the_command_takes_it(kiln, model):
    assert kiln.run(model, {"x": X, "w": X})[0].tolist() == [[1, 4], [9, 16]]


def test_a_model_that_has_changed_is_not_mixed_in(model):
    session = tensorkiln.Session(model)
    model.write_bytes(model.read_bytes().replace(b"Mul", b"Add"))
    with pytest.raises(tensorkiln.Error, match="has changed"):
        session.run({"x": X, "w": X})
