"""The wheel of `./dev wheel`, in a new environment outside the checkout."""

import shutil
import subprocess
import sys
import sysconfig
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
    subprocess.run(
        [*pip, "install", "--quiet", "--no-compile", f"{wheel}[onnxruntime]"], check=True
    )
    shutil.copytree(ROOT / "examples", folder, dirs_exist_ok=True)
    return folder


def run(home, *command):
    environment = {
        "HOME": str(home),
        "PATH": str(home / "env/bin"),
        "KILN_DEVICE": "cpu",
        "ORT_DISABLE_TELEMETRY": "1",
    }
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


@pytest.mark.parametrize(
    ("command", "session"),
    [
        ([], "import tensorkiln.ort; make = tensorkiln.ort.session"),
        (["kiln", "exec", "--onnxruntime"], "from onnxruntime import InferenceSession as make"),
    ],
)
def test_onnx_runtime_runs_on_the_provider(home, command, session):
    program = f"""{session}; import numpy
session = make('digits/model.onnx')
digit = session.run(None, {{'image': numpy.load('digits/seven.npy')}})[0]
print(digit, *session.get_providers())"""
    printed = run(home, *command, "python", "-c", program)
    assert printed.split()[:2] == ["[7]", "TensorkilnExecutionProvider"]


def test_pytorch_finds_the_backend(home):
    pytest.importorskip("onnxscript", reason="needs PyTorch, which ./dev test python installs")
    program = f"""import sys; sys.path.append({sysconfig.get_path("purelib")!r}); import torch
said = []
options = {{'log': lambda severity, message: said.append(message)}}
compiled = torch.compile(lambda x: x.relu() + 1, backend='tensorkiln', options=options)
print(compiled(torch.tensor([-1.0, 2.0])).tolist(), any('built an engine' in s for s in said))"""
    assert run(home, "python", "-c", program) == "[1.0, 3.0] True\n"


@pytest.mark.skipif(not shutil.which("dpkg-query"), reason="they come from Debian's packages")
def test_it_has_the_licence_of_what_it_bundles(home):
    (packages,) = home.glob("env/lib/*/site-packages")
    licences = [file.stem for file in packages.glob("tensorkiln-*/licenses/bundled/*.txt")]
    libraries = [file.name.split("-")[0] for file in packages.glob("tensorkiln/lib/*.libs/*")]
    assert "libdnnl" in libraries
    for name in [*libraries, "nanobind", "dagre", "flatbuffers", "Apache-2.0"]:
        package = name.lower().replace("libcrypto", "libssl")
        assert any(package in licence.lower() for licence in licences), name


@pytest.mark.skipif(sys.version_info < (3, 12), reason="nanobind's stable ABI starts with 3.12")
def test_it_serves_later_pythons(home):
    assert list((ROOT / "build/dist").glob("*-cp312-abi3-*.whl"))
    assert [file.name for file in home.glob("env/lib/*/site-packages/tensorkiln/_native*.so")] == [
        "_native.abi3.so"
    ]


def test_it_is_typed(home):
    (package,) = home.glob("env/lib/*/site-packages/tensorkiln")
    assert (package / "py.typed").exists()
    assert "def execute_async_v3" in (package / "_native/trt.pyi").read_text()
