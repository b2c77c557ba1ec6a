"""Weights that the host seldom reads leave its memory, and are there when they are needed."""

import gc
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import tensorkiln as trt

MIB = 1 << 20
IDS = np.array([0, 77, -1])
WIDTH = 64


@pytest.fixture(autouse=True)
def folder(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as path:
        if subprocess.check_output(["stat", "-f", "-c%T", path], text=True).strip() == "tmpfs":
            pytest.skip("/var/tmp is not on a disk")
        monkeypatch.setenv("TMPDIR", path)
        yield path
        assert not list(Path(path).glob("tensorkiln-*"))


@pytest.fixture
def gpu(device):
    if device == "cpu":
        pytest.skip("the CPU computes from the engine's own bytes")
    return device


def spilled(folder):
    """The MiB that files in the folder stand behind, and those of them that are in the process."""
    maps = Path("/proc/self/smaps").read_text()
    found = re.findall(rf"{folder}/tensorkiln-.*\nSize: +(\d+)(?s:.*?)Rss: +(\d+)", maps)
    return tuple(np.array(found, int).reshape(-1, 2).sum(0) / 1024)


def await_spill(folder, mebibytes):
    deadline = time.monotonic() + 120
    while (found := spilled(folder))[0] < mebibytes or found[1] > 8:
        assert time.monotonic() < deadline, found
        time.sleep(0.02)


def weights_of(mebibytes, seed=0):
    random = np.random.default_rng(seed)
    table = random.random((mebibytes * MIB // 4 // WIDTH, WIDTH), np.float32)
    return {"table": table, "w": random.random((WIDTH, WIDTH), np.float32)}


def model_of(weights, last="y = MatMul(sums, w)"):
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 20]>
        g (int64[3] ids, float[3, {WIDTH}] x) => (y) {{
            rows = Gather(table, ids)  sums = Add(rows, x)  {last} }}"""
    )
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    return model.SerializeToString()


def check(session, weights, shift=1):
    y = session.run({"ids": IDS, "x": np.full((3, WIDTH), shift, np.float32)})["y"]
    np.testing.assert_allclose(y, (weights["table"][IDS] + shift) @ weights["w"], rtol=5e-3)


def test_everything_on_the_emulator(emulator):
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "cuda"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("options", [{}, {"weight_budget": "0"}], ids=["whole", "streamed"])
def test_a_spilled_engine_is_widened_and_refitted(gpu, folder, tmp_path, options):
    weights, said = weights_of(72), []
    trt.build(model_of(weights), tmp_path / "engine", fp16=True, refit=True)
    session = trt.Session(
        tmp_path / "engine", device=gpu, log=lambda _, text: said.append(text), **options
    )
    assert (spilled(folder)[0] >= 32) == bool(options)  # Streaming does not wait for a run.
    check(session, weights)
    await_spill(folder, 36)
    (tmp_path / "engine").write_bytes(b"")

    check(session, weights, shift=1e5)
    assert any("overflowed float16" in text for text in said)
    weights["w"] = weights_of(1, seed=1)["w"]
    session.refit({"w": weights["w"]})
    check(session, weights)
    del session
    gc.collect()
    assert spilled(folder) == (0, 0)


def test_the_cpu_spills_a_table_that_is_only_gathered_from(folder):
    weights = weights_of(130)
    session = trt.Session(model_of(weights), device="cpu")
    size, resident = spilled(folder)
    assert size >= 126 and resident <= 8
    check(session, weights)
    del session
    tied = trt.Session(model_of(weights, "y = Gemm<transB = 1>(sums, table)"), device="cpu")
    assert spilled(folder) == (0, 0), tied


def test_a_runtime_says_whether_and_where_to_spill(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_DEVICE", "cpu")
    trt.build(model_of(weights_of(130)), tmp_path / "engine")
    plan = (tmp_path / "engine").read_bytes()
    runtime = trt.Runtime(trt.Logger())
    runtime.temporary_directory = chosen = tempfile.mkdtemp(dir=folder)
    engine = runtime.deserialize_cuda_engine(plan)
    assert bytes(engine.serialize()) == plan
    size, resident = spilled(chosen)
    assert size >= 126 and resident <= 8

    runtime.tempfile_control_flags = 1 << int(trt.TempfileControlFlag.ALLOW_IN_MEMORY_FILES)
    other = runtime.deserialize_cuda_engine(plan)
    assert bytes(other.serialize()) == plan
    assert spilled(chosen)[0] == size and spilled(folder) == (0, 0)
