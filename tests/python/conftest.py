"""The tests drive the kiln command as a user does: $KILN, or else build/bin/kiln."""

import ctypes
import functools
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Before any test imports ONNX Runtime.


class Kiln:
    def __init__(self, path, folders):
        self.path = path
        self._folders = folders

    def call(self, *arguments, **options):
        """The finished process, with its output as text. Options are `subprocess.run`'s."""
        command = [self.path, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)

    def succeed(self, *arguments, **options):
        """What it printed."""
        done = self.call(*arguments, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def refuse(self, *arguments, **options):
        """The message, which must come with exit status 1, and must not blame a bug."""
        done = self.call(*arguments, **options)
        assert done.returncode == 1, done.stdout + done.stderr
        assert done.stdout == ""
        _, found, message = done.stderr.partition("kiln: error: ")
        assert found and "internal error" not in message.lower(), done.stderr
        return message

    def input_flags(self, inputs):
        folder = self._folders.mktemp("inputs")
        flags = []
        for position, (name, array) in enumerate(inputs.items()):
            np.save(folder / f"{position}.npy", array)
            flags += ["--input", f"{name}={folder}/{position}.npy"]
        return flags

    def run(self, model, inputs, *flags, command="run"):
        """The outputs for a dictionary of arrays, in the model's order."""
        folder = self._folders.mktemp("outputs")
        self.succeed(command, model, *self.input_flags(inputs), "--output-dir", folder, *flags)
        return [np.load(folder / f"output_{i}.npy") for i in range(len(list(folder.iterdir())))]


@pytest.fixture(scope="session")
def kiln(tmp_path_factory):
    path = Path(os.environ.get("KILN", ROOT / "build/bin/kiln")).resolve()
    assert path.is_file(), f"{path} is missing; run ./dev build"
    return Kiln(path, tmp_path_factory)


@pytest.fixture(scope="session", autouse=True)
def private_kernel_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(cache / "huggingface")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@functools.cache
def has_gpu():
    """Asks the driver, not kiln: a fault in kiln must fail the GPU tests, not skip them."""
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not has_gpu():
        pytest.skip("needs an NVIDIA GPU")
    return request.param


@pytest.fixture
def package_for_children(monkeypatch):
    """Lets the processes that the test starts import tensorkiln."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "build/python"), prepend=os.pathsep)


@pytest.fixture
def emulator(monkeypatch):
    """Is the GPU of the processes that the test starts."""
    if not (ROOT / "build/emulator/libcuda.so.1").exists():
        pytest.skip("needs the emulator, which ./dev test cpp builds")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(ROOT / "build/emulator"))
