"""What run, bench and inspect print."""

import json
import os
import pty
import subprocess

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper
from small_models import DIGITS, SEVEN, difference, identity


def test_the_example_reads_a_seven(kiln, tmp_path, device):
    arguments = ["run", DIGITS, "--input", f"image={SEVEN}", "--device", device]
    printed = kiln.succeed(*arguments, cwd=tmp_path)
    assert printed.startswith("digit: int64[1]\n  7\nprobabilities: float32[1, 10]\n")
    assert printed.endswith(" at [0, 7]\n")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("array", "summary"),
    [
        (
            np.arange(200_000, dtype=np.int32).reshape(2, -1),
            "0 1 2 3 ... 199996 199997 199998 199999\n"
            "  min 0, mean 1e+05, max 199999 at [1, 99999]",
        ),
        (
            np.array([np.nan, -0.5, 1.5, -np.inf], np.float16),
            "nan -0.5 1.5 -inf\n  min -0.5, mean 0.5, max 1.5 at [2], 1 NaN, 1 infinite",
        ),
        (np.array(2**64 - 1, np.uint64), "18446744073709551615"),
        (np.array([True, False, True]), "true false true\n  2 of 3 true"),
        (np.zeros((0, 2), np.float32), "no elements"),
    ],
    ids=["large", "not finite", "exact", "bool", "empty"],
)
def test_summary(kiln, tmp_path, array, summary):
    model = identity(tmp_path, array.shape, helper.np_dtype_to_tensor_dtype(array.dtype))
    printed = kiln.succeed("run", model, *kiln.input_flags({"x": array}))
    assert printed == f"y: {array.dtype}{list(array.shape)}\n  {summary}\n"


def test_summary_of_packed_elements(kiln, tmp_path):
    flags = kiln.input_flags({"x": np.arange(-8, 7, dtype=np.int8)})
    printed = kiln.succeed("run", identity(tmp_path, [15], TensorProto.INT4), *flags)
    assert printed == "y: int4[15]\n  -8 -7 -6 -5 ... 3 4 5 6\n  min -8, mean -1, max 6 at [14]\n"


def test_bench_json(kiln, device):
    flags = ["--shape", "image=3x1x8x8", "--runs", 7, "--layers", "--json", "--device", device]
    report = json.loads(kiln.succeed("bench", DIGITS, *flags))
    assert report["runs"] == 7
    assert [output["shape"] for output in report["outputs"]] == [[3], [3, 10]]
    percentiles = [report[f"{name}_ms"] for name in ("min", "median", "p90", "p99", "max")]
    assert percentiles == sorted(percentiles) and percentiles[0] > 0
    assert report["io_bytes"] == 3 * (64 * 4 + 8 + 10 * 4)
    assert any("conv" in layer["name"] and layer["tactic"] for layer in report["layers"])


@pytest.mark.parametrize("flags", [[], ["--no-vendor"], ["--no-cuda-graphs"]], ids=str)
def test_bench_writes_the_outputs_that_it_timed(kiln, device, flags):
    inputs = {"image": np.load(SEVEN)}
    _, expected = onnxruntime.InferenceSession(DIGITS).run(None, inputs)
    _, actual = kiln.run(DIGITS, inputs, "--device", device, "--no-tf32", *flags, command="bench")
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


def test_bench_finds_the_shapes_it_is_not_given(kiln, tmp_path):
    def shapes(*arguments):
        report = json.loads(kiln.succeed("bench", *arguments, "--runs", 1, "--json"))
        return [given["shape"] for given in report["inputs"]]

    model, engine = difference(tmp_path), tmp_path / "engine"
    ranges = ["--shape", "left=1x3:4x3:9x3", "--shape", "right=1x3:4x3:9x3"]
    kiln.succeed("build", model, "-o", engine, *ranges)
    assert shapes(model, "--shape", "right=5x3") == [[5, 3], [5, 3]]
    assert shapes(model, "--shape", "left=6, 3\r") == [[6, 3], [6, 3]]
    assert shapes(engine) == [[4, 3], [4, 3]]
    assert shapes(model) == [[1, 3], [1, 3]]
    assert "taking 1 for 'rows'" in kiln.call("bench", model).stderr


def test_bench_for_people(kiln):
    printed = kiln.succeed("bench", DIGITS, SEVEN, "--layers")
    for word in ("float32[1, 1, 8, 8]", "conv", "median", "p99", "runs/s", "First result"):
        assert word in printed


def test_inspect(kiln, tmp_path):
    engine = tmp_path / "engine"
    kiln.succeed("build", DIGITS, "-o", engine, "--shape", "image=1x1x8x8:2x1x8x8:4x1x8x8")
    printed = kiln.succeed("inspect", engine)
    for word in ("float32[batch, 1, 8, 8]", "min 1x1x8x8  opt 2x1x8x8  max 4x1x8x8", "conv"):
        assert word in printed
    report = json.loads(kiln.succeed("inspect", engine, "--json"))
    assert report["kind"] == "engine" and report["engine_bytes"] == engine.stat().st_size
    assert [output["name"] for output in report["outputs"]] == ["digit", "probabilities"]
    assert report["profiles"][0][0]["max"] == [4, 1, 8, 8]


def test_names_stay_text(kiln, tmp_path):
    name = 'a "b" \\ {} %n \x1b[2J 名'
    model = identity(tmp_path, [1], name=name)
    assert json.loads(kiln.succeed("inspect", model, "--json"))["inputs"][0]["name"] == name
    assert name.replace("\x1b", "\\x1b") in kiln.succeed("inspect", model)


def test_progress_shows_only_on_a_terminal_and_is_erased(kiln, tmp_path):
    arguments = ["build", DIGITS, "-o", tmp_path / "engine"]
    assert kiln.call(*arguments).stderr == ""
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    subprocess.run([kiln.path, *arguments], stderr=terminal, env=environment, check=True)
    os.write(terminal, b"end")
    shown = b""
    while not shown.endswith(b"end"):
        shown += os.read(screen, 4096)
    os.close(terminal)
    os.close(screen)
    assert shown.count(b"\r") > 1 and shown.endswith(b"\r\x1b[Kend")
