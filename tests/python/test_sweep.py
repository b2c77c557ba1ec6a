"""The sweep must call a cliff a cliff, and run from end to end."""

import json
import os
import subprocess
import sys
from dataclasses import replace

from bench.steps import PACKAGE


def test_verdicts():
    from bench.sweep import Measurement, Row

    usual = Measurement(1.0, 100, 0, True, floor_ms=0.5, peer_ms=1.0, peer_megabytes=None)
    grown = replace(usual, ms=10.0, megabytes=1000)

    def faults(name="sum of 64M", on_gpu=True, linear=True, usual=usual, grown=grown):
        return Row(name, linear=linear, usual=usual, grown=grown).faults(on_gpu)

    assert faults() == []
    assert faults(usual=replace(usual, peer_ms=0.7)) == ["slow"]
    assert faults("sum of rows", usual=replace(usual, peer_ms=0.7)) == []
    assert faults("sum of rows", False, usual=replace(usual, peer_ms=0.4)) == ["slow"]
    assert faults(on_gpu=False, usual=replace(usual, peer_megabytes=10)) == ["large"]
    quadratic = replace(usual, ms=100.0, megabytes=10_000)
    assert faults(grown=quadratic) == ["time grows", "memory grows"]
    assert faults(grown=quadratic, linear=False) == []
    assert faults(grown=replace(grown, error=float("nan"), repeats=False)) == ["WRONG", "VARIES"]
    assert Row("sum of rows", failure="Error: refused").faults(True) == ["Error: refused"]


def test_a_sweep_on_the_cpu(tmp_path):
    results = tmp_path / "sweep.json"
    command = [sys.executable, "-m", "bench.sweep", "argmax of rows", "local response"]
    options = ["--device", "cpu", "--no-growth", "--seconds", "0", "--json", results]
    path = {"PYTHONPATH": os.pathsep.join(sys.path)}
    run = subprocess.run(
        command + options, cwd=PACKAGE.parent, env=os.environ | path, capture_output=True, text=True
    )
    assert "| argmax of rows" in run.stdout, run.stderr
    rows = json.loads(results.read_text())
    assert [row["failure"] for row in rows] == ["", ""]
    assert all(row["usual"]["error"] < 1e-5 and row["usual"]["repeats"] for row in rows)
