"""The wheel of `./dev wheel`, in a new environment outside the checkout."""

import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    (wheel,) = (ROOT / "build/dist").glob("*.whl")
    folder = tmp_path_factory.mktemp("home")
    venv.create(folder / "env")
    pip = [sys.executable, "-m", "pip", "--python", folder / "env/bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-compile", wheel], check=True)
    shutil.copytree(ROOT / "examples", folder, dirs_exist_ok=True)
    return folder


def run(home, *command):
    environment = {"HOME": str(home), "PATH": str(home / "env/bin"), "KILN_DEVICE": "cpu"}
    done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_python_runs_a_model(home):
    assert run(home, "python", "python/basic.py").startswith("It is a 7")


def test_the_command_builds_and_runs(home):
    run(home, "kiln", "build", "digits/model.onnx", "-o", "digits.engine")
    printed = run(home, "kiln", "run", "digits.engine", "--input", "image=digits/seven.npy")
    assert printed.split()[:3] == ["digit:", "int64[1]", "7"]


def test_it_stands_in_for_tensorrt_only_when_asked(home):
    find = "import importlib.util; print(importlib.util.find_spec('tensorrt'))"
    assert run(home, "python", "-c", find) == "None\n"
    major = "import tensorrt; print(tensorrt.__version__.split('.')[0])"
    assert run(home, "kiln", "exec", "python", "-c", major) == "10\n"


@pytest.mark.parametrize(
    "load", ["import tensorkiln", "import ctypes; ctypes.CDLL('libnvinfer.so')"]
)
def test_it_needs_none_of_the_build_dependencies(home, load):
    maps = run(
        home, "kiln", "exec", "python", "-c", f"{load}; print(open('/proc/self/maps').read())"
    )
    for name in "libtensorkiln", "libdnnl", "libfmt", "libgomp":
        files = {line.split(maxsplit=5)[5] for line in maps.splitlines() if f"/{name}" in line}
        assert files and all(Path(file).is_relative_to(home) for file in files), name


def test_it_is_typed(home):
    (package,) = home.glob("env/lib/*/site-packages/tensorkiln")
    assert (package / "py.typed").exists()
    assert "def execute_async_v3" in (package / "_native/trt.pyi").read_text()
