"""The parity check must be able to fail. Its models are too heavy for the tests."""

import time

import numpy as np
import onnx
import pytest

from tools.parity.comparison import FLOAT32, Failure, Pair, Trial, call, difference

ONES = np.ones(1_000_000, np.float32)


def with_first(value):
    return np.concatenate([np.float32([value]), ONES[1:]])


def test_rounding_is_accepted_and_measured():
    assert difference("y", ONES + 2**-20, ONES, FLOAT32) == pytest.approx(2**-20)


@pytest.mark.parametrize(
    ("actual", "expected", "message"),
    [
        (ONES * 1.0003, ONES, "off by 3.0e-04"),
        (with_first(1.01), ONES, r"at \[0\] it is 1.01, not 1"),
        (with_first(np.nan), ONES, r"at \[0\] it is nan"),
        (ONES[:1], ONES, r"is float32\[1\], not float32\[1000000\]"),
        (ONES.astype(np.float64), ONES, "is float64"),
        (np.array([1_000_001]), np.array([1_000_000]), "it is 1000001, not 1000000"),
        (ONES[:0], ONES[:0], "proves nothing"),
        (ONES * 0, ONES * 0, "proves nothing"),
    ],
)
def test_differences_are_refused(actual, expected, message):
    with pytest.raises(Failure, match=message):
        difference("y", actual, expected, FLOAT32)


def test_a_step_that_fails_or_hangs_is_named():
    with pytest.raises(Failure, match="step: exit status 3\nwhy"):
        call("step", ["sh", "-c", "echo why >&2; exit 3"], time.monotonic() + 600)
    with pytest.raises(Failure, match="step: out of time"):
        call("step", ["sleep", "600"], time.monotonic())


def test_each_engine_gets_its_own_inputs(kiln, tmp_path):
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[n] x) => (float[n] y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "negate.onnx")
    trial = Trial(kiln.path, ["--device", "cpu"], tmp_path, tmp_path, time.monotonic() + 600)
    pair = Pair(trial, "negate")
    actual, _ = pair.compare({"x": np.float32([1, 2])})
    assert actual["y"].tolist() == [-1, -2]
    with pytest.raises(Failure, match=r"negate with x \[2\]: y, .* at \[1\] it is -2, not -3"):
        pair.compare({"x": np.float32([1, 2])}, {"x": np.float32([1, 3])})
