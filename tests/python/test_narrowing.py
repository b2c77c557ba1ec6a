"""A model that reads one token of a sequence of any length computes only that one."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tensorkiln import Error, Session

WIDTH = 1 << 18
PICKS = {
    "i = Constant<value_int = 1>() y = Gather<axis = 1>(z, i)": 1,
    "i = Constant<value_int = -2>() y = Gather<axis = 1>(z, i)": -2,
    "i = Constant<value_ints = [-1]>() y = Gather<axis = 1>(z, i)": [-1],
    """i = Constant<value_ints = [-1]>() end = Constant<value_ints = [9223372036854775807]>()
    axis = Constant<value_ints = [1]>() y = Slice(z, i, end, axis)""": [-1],
}
WEIGHTS = np.arange(2 * WIDTH, dtype=np.float32).reshape(2, WIDTH) % 7 - 3


def session_that_picks(pick, device):
    model = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["": 17]>
        g (float[n, t, 2] x) => (y) {{ product = MatMul(x, w) z = Relu(product) {pick} }}"""
    )
    model.graph.initializer.append(numpy_helper.from_array(WEIGHTS, "w"))
    return Session(model, device=device)


@pytest.mark.parametrize("pick", PICKS, ids=map(str, PICKS.values()))
def test_the_other_tokens_are_never_computed(device, pick):
    """They would take 2 TiB."""
    session = session_that_picks(pick, device)
    for tokens in 2, 1 << 20:
        x = np.random.default_rng(0).integers(-4, 5, (2, tokens, 2)).astype(np.float32)
        expected = np.maximum(x[:, PICKS[pick]] @ WEIGHTS, 0)
        np.testing.assert_array_equal(session.run({"x": x})["y"], expected, strict=True)


@pytest.mark.parametrize("pick", list(PICKS)[:2], ids=["1", "-2"])
def test_a_token_that_is_not_there_is_an_error(device, pick):
    message = f"node 'y' .* an index is {PICKS[pick]}, but its axis has size 1"
    with pytest.raises(Error, match=message):
        session_that_picks(pick, device).run({"x": np.ones((1, 1, 2), np.float32)})


@pytest.mark.parametrize("sizes", ["2, 8, 4", "n, t, 4"])
@pytest.mark.parametrize("least", [0, 6])
def test_a_slice_whose_start_is_data(device, sizes, least):
    model = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["": 17]> g (float[{sizes}] x, int64[1] given) => (y) {{
        z = Relu(x) least = Constant<value_ints = [{least}]>() start = Max(given, least)
        end = Constant<value_ints = [99]>() axis = Constant<value_ints = [1]>()
        y = Slice(z, start, end, axis) }}"""
    )
    x = np.random.default_rng(0).standard_normal((2, 8, 4), np.float32)
    y = Session(model, device=device).run({"x": x, "given": [7]})["y"]
    np.testing.assert_array_equal(y, np.maximum(x[:, 7:], 0), strict=True)


def test_a_row_of_a_product_of_many_sizes(device):
    model = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["": 17]> g (float[a, b, c, d, e, f, g] x) => (y) {
        shape = Constant<value_ints = [-1, 1]>() rows = Reshape(x, shape) z = Neg(rows)
        start = Constant<value_ints = [0]>() end = Constant<value_ints = [1]>()
        y = Slice(z, start, end) }"""
    )
    y = Session(model, device=device).run({"x": np.full((2,) * 7, 3, np.float32)})["y"]
    assert y.tolist() == [[-3]]
