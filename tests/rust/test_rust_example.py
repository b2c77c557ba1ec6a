"""examples/rust, whose crate trtx is compiled against NVIDIA's own headers for TensorRT-RTX."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TARGET = ROOT / "build/cargo"


def test_it_reads_the_digit_on_the_cpu_device(tmp_path):
    subprocess.run(
        ["cargo", "build", "--locked", "--target-dir", TARGET],
        cwd=ROOT / "examples/rust",
        check=True,
    )
    printed = subprocess.check_output(
        [ROOT / "build/bin/kiln", "exec", TARGET / "debug/digit"],
        env={**os.environ, "KILN_DEVICE": "cpu", "XDG_CACHE_HOME": str(tmp_path)},
        text=True,
    )
    assert printed == "a 7, with probability 0.998\n"
