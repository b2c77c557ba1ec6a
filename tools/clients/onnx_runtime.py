"""Piper, fastembed, RapidOCR and Optimum under `kiln exec --onnxruntime`, against plain runs."""

import os
import subprocess
import sysconfig
import venv
from pathlib import Path

import numpy as np

KILN = Path(__file__).resolve().parents[2] / "build/bin/kiln"
PROGRAMS = Path(__file__).with_name("_onnx_runtime_programs.py")
PACKAGES = {
    "piper": "piper-tts==1.8.0",
    "fastembed": "fastembed==0.10.0",
    "rapidocr": "rapidocr==3.10.0",
    "optimum": "optimum-onnx==0.1.0",
}
TOLERANCE = 1e-3  # Of a result's largest value.


def environment_with(package: str, folder: Path) -> Path:
    """Its interpreter. It sees this one's packages after its own, so as to share PyTorch."""
    python = folder / "bin/python"
    if not python.exists():
        venv.create(folder, symlinks=True)
        (packages,) = folder.glob("lib/*/site-packages")
        (packages / "shared.pth").write_text(sysconfig.get_path("purelib"))
    install = "-m", "pip", "install", "--quiet", "--no-compile", "--no-warn-conflicts"
    subprocess.run([python, *install, package], check=True)
    return python


def check_client(name: str, work: Path) -> None:
    python = environment_with(PACKAGES[name], work / name)
    results = []
    for prefix in [], [str(KILN), "exec", "--onnxruntime"]:
        file = work / f"{name}.npz"
        subprocess.run([*prefix, python, "-P", PROGRAMS, name, file], cwd=work, check=True)
        with np.load(file) as saved:
            results.append(dict(saved))
    expected, actual = results

    # From ONNX Runtime's profiler.
    assert list(expected.pop("providers")) == ["CPUExecutionProvider"]
    providers = list(actual.pop("providers"))
    assert providers == ["TensorkilnExecutionProvider"], f"{name}'s nodes ran on {providers}"
    assert actual.keys() == expected.keys()
    worst = 0.0
    for key, theirs in expected.items():
        assert theirs.size > 0 and actual[key].shape == theirs.shape, f"{name}: {key}"
        if theirs.dtype.kind == "f":
            worst = max(worst, np.abs(actual[key] - theirs).max() / np.abs(theirs).max())
            np.testing.assert_allclose(
                actual[key], theirs, rtol=0, atol=TOLERANCE * np.abs(theirs).max(), err_msg=key
            )
        else:
            np.testing.assert_array_equal(actual[key], theirs, err_msg=key)
    print(f"{name}: every node ran on Tensorkiln; results differ by {worst:.1e}", flush=True)


def check(work: Path) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    for name in PACKAGES:
        check_client(name, work)
