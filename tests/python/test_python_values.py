"""Lists and numbers as a session's inputs, and asking for some outputs only."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper
from small_models import DIGITS, SEVEN

from tensorkiln import Error, Session


def echo(dtype, shape):
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    x, y = (helper.make_tensor_value_info(name, element, shape) for name in "xy")
    graph = helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "echo", [x], [y])
    return Session(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]))


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        (np.float32, [[1, 0.1], [-np.inf, np.nan]]),
        (np.float32, 3),
        (np.float16, (65504, 1e-10)),
        (ml_dtypes.bfloat16, [0.1, 1e30]),
        (np.int32, [2.0, -(2**31)]),
        (np.int64, [2**63 - 1, True]),
        (np.int64, []),
        (np.uint64, [2**64 - 1, 1]),
        (ml_dtypes.int4, [-8, 7]),
        (np.bool_, [1, 0]),
        (np.bool_, True),
    ],
)
def test_values_take_the_inputs_type(dtype, values):
    expected = np.array(values, dtype)
    actual = echo(dtype, expected.shape).run({"x": values})["y"]
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (np.int64, 1.5),
        (np.int64, float("nan")),
        (np.int64, 2**63),
        (np.int32, 2**31),
        (np.uint8, -1),
        (np.uint64, -1),
        (ml_dtypes.int4, 8),
        (np.bool_, 2),
        (np.float16, 70000),
        (np.float32, 1e39),
        (ml_dtypes.float8_e4m3fn, float("inf")),
    ],
)
def test_a_value_that_does_not_fit_is_refused(dtype, value):
    for values, shape in (value, []), ([0, value], [2]):
        with pytest.raises(Error, match=f"input 'x': .* does not fit {np.dtype(dtype)}"):
            echo(dtype, shape).run({"x": values})


def test_bad_lists_are_named():
    session = echo(np.float32, [2, 1])
    with pytest.raises(Error, match="'x': its lists differ in length"):
        session.run({"x": [[1], [2, 3]]})
    with pytest.raises(TypeError, match="'x': a list may hold only numbers"):
        session.run({"x": [["1"], [None]]})
    with pytest.raises(Error, match="'z'"):
        session.run({"x": [[1], [2]], "z": [1]})


def test_some_outputs_only(device):
    session, inputs = Session(DIGITS, device=device), {"image": np.load(SEVEN).tolist()}
    outputs = session.run(inputs, outputs=["digit"])
    assert {name: array.tolist() for name, array in outputs.items()} == {"digit": [7]}
    backwards = ["probabilities", "digit"]
    assert list(session.run(inputs, outputs=backwards)) == backwards
    with pytest.raises(Error, match="no output 'digits'; the outputs are: 'digit', 'prob"):
        session.run(inputs, outputs=["digits"])
