"""The benchmark must not report a speed for a wrong result, nor stop at a failure."""

import json
import math
import subprocess
import sys

import numpy as np
import pytest

from bench import report
from bench.accuracy import is_accurate, is_faithful, relative_error
from bench.configuration import Configuration
from bench.steps import PACKAGE
from bench.workloads import Workload


def test_error_is_the_worst_outputs():
    reference = np.array([3.0, 4.0])
    assert relative_error([reference, np.array([3.0, 4.5])], [reference] * 2) == pytest.approx(0.1)
    assert relative_error([np.array([3.0, np.nan]), reference], [reference] * 2) == math.inf
    assert relative_error([reference[None]], [reference]) == math.inf


def test_accuracy_rule():
    assert is_accurate(0.009, None) and is_accurate(0.03, 0.02)
    assert not is_accurate(0.011, None) and not is_accurate(0.05, 0.02)
    assert not is_accurate(math.inf, math.inf)
    assert is_faithful(0.029, 0.02) and not is_faithful(0.031, 0.02)
    assert not is_faithful(math.inf, math.inf)


def test_only_tensors_that_are_still_to_be_read_are_alive():
    import torch

    from bench.liveness import peak_elements

    def run():
        a = x + 1
        b = a.view(10, 10).relu_().repeat(1, 3)
        c = b * 2  # With b; a is dead although it is still referred to.
        return [c.repeat(9, 1)]

    x = torch.ones(100)
    assert peak_elements(run) == 600


def test_quantized_models_agree_with_their_simulation(kiln, device, tmp_path):
    command = [sys.executable, "-m", "bench", "resnet50_int8:4", "bert_fp8:4", "--small"]
    command += ["--config=script", f"--device={device}", "--runs=1", f"--kiln={kiln.path}"]
    command += [f"--{name}={tmp_path / name}" for name in ("work", "json")]
    done = subprocess.run(command, cwd=PACKAGE.parent, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    rows = json.loads((tmp_path / "json").read_text())
    for unquantized, quantized in (rows[:2], rows[2:]):
        error = quantized["kiln"]["error"]
        assert error == pytest.approx(quantized["simulated_error"], rel=0.25)
        assert error > 2 * unquantized["kiln"]["error"]
        assert quantized["peer"] is None


def test_mean_leaves_wrong_results_out_and_recorded_times_are_marked():
    def result(batch, median_ms, error):
        peer = report.PeerTime(4.0, None, "another GPU", recorded=True)
        ours = {"median_ms": median_ms, "error": error, "device": "this GPU"}
        return report.Result(Workload("bert", batch), Configuration.parse("fp16"), peer, 0.1, ours)

    table = report.table([result(1, 2.0, 0), result(2, 0.5, 0), result(3, 0.001, 0.5)])
    assert "geometric mean of the ratio 4.00, lowest 2.00, over 2 of 3" in table
    assert "WRONG" in table and "4.000*" in table and "recorded on another GPU" in table


def test_a_crash_fails_only_its_own_measurement(kiln, tmp_path):
    crashing = tmp_path / "kiln"
    crashing.write_text(
        f'#!/bin/sh\ncase "$*" in *--no-vendor*) kill -SEGV $$;; esac\nexec "{kiln.path}" "$@"\n'
    )
    crashing.chmod(0o755)
    command = [sys.executable, "-m", "bench", "unet:1", "--small", "--device=cpu", "--no-peer"]
    command += ["--config=script,no-vendor", "--config=script", "--runs=2", f"--kiln={crashing}"]
    command += [f"--{name}={tmp_path / name}" for name in ("work", "json", "profiles")]
    done = subprocess.run(command, cwd=PACKAGE.parent, capture_output=True, text=True)

    assert done.returncode == 1, done.stderr
    crashed, measured = json.loads((tmp_path / "json").read_text())
    assert not crashed["passed"] and "Segmentation fault" in crashed["failure"]
    assert measured["passed"] and 0 < measured["kiln"]["error"] < 1e-2, done.stderr
    assert "conv" in (tmp_path / "profiles").read_text()
