"""The installed tree, the Debian package, and `kiln exec` from a build tree or an installed one."""

import os
import shlex
import shutil
import signal
import subprocess
import sys

import pytest
from small_models import DIGITS

EXAMPLES = DIGITS.parents[1] / "cpp"


def output(*command, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=600, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def build(kiln):
    folder = kiln.path.parents[1]
    if not (folder / "cmake_install.cmake").exists():
        pytest.skip("$KILN is not in a build tree")
    return folder


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    """Moved after it was installed, so nothing in it may name its place."""
    folder = tmp_path_factory.mktemp("installed")
    output("cmake", "--install", build, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(params=["built", "installed"])
def program(request, kiln):
    return kiln.path if request.param == "built" else request.getfixturevalue("prefix") / "bin/kiln"


def test_a_separate_cmake_project_builds_and_runs(prefix, tmp_path):
    output("cmake", "-S", EXAMPLES, "-B", tmp_path, "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    output("cmake", "--build", tmp_path)
    assert str(prefix) in output("ldd", tmp_path / "run")

    assert output(tmp_path / "run", DIGITS) == "a 7, with probability 0.998\n"
    one, most, too_many = output(tmp_path / "dynamic_shapes", DIGITS).splitlines()
    assert (one, most) == ("batch 1: 1 digits", "batch 32: 32 digits")
    assert too_many.startswith("batch 33 is refused") and "image" in too_many
    assert [line[-1] for line in output(tmp_path / "refit", DIGITS).splitlines()] == ["7", "3", "7"]


def test_pkg_config_and_tensorrts_link_names(prefix, tmp_path):
    (package,) = prefix.rglob("tensorkiln.pc")
    libraries = package.parents[1]
    flags = shlex.split(output("pkg-config", "--cflags", "--libs", package))
    source = tmp_path / "main.cpp"
    source.write_text(
        "#include <NvInferRuntime.h>\n"
        "int main() { return getInferLibVersion() != NV_TENSORRT_VERSION; }\n"
    )
    for linking in flags, [flags[0], f"-L{libraries}/tensorkiln", "-lnvinfer", "-lnvonnxparser"]:
        output("c++", source, "-o", tmp_path / "main", *linking, f"-Wl,-rpath,{libraries}")
        output(tmp_path / "main")


def test_installing_shadows_nothing(prefix):
    assert list(prefix.rglob("NvInfer.h"))
    for path in prefix.rglob("*"):
        if any(word in path.name.lower() for word in ("nvinfer", "nvonnx", "tensorrt", "trtexec")):
            assert "tensorkiln" in path.relative_to(prefix).parts[:-1], path


def test_the_debian_package(build, tmp_path):
    if not shutil.which("dpkg-shlibdeps"):
        pytest.skip("needs dpkg-dev")
    output("cpack", "--config", build / "CPackConfig.cmake", "-B", tmp_path)
    (package,) = tmp_path.glob("tensorkiln_*.deb")
    assert "libfmt" in output("dpkg-deb", "--field", package, "Depends")
    output("dpkg-deb", "--extract", package, tmp_path / "root")
    assert (tmp_path / "root/usr/include/tensorkiln/NvInfer.h").is_file()
    assert "probabilities" in output(tmp_path / "root/usr/bin/kiln", "inspect", DIGITS)


def test_exec_stands_in_for_the_libraries_and_the_tool(program):
    script = """if True:
        import ctypes, subprocess
        names = "tensorrt_rtx.so.1.5.0", "tensorrt_onnxparser_rtx.so.1.5.0", "tensorrt_rtx.so.1"
        libraries = [ctypes.CDLL("lib" + name) for name in (*names, "nvinfer.so.10")]
        factories = [library.createInferRuntime_INTERNAL for library in libraries]
        print(len({ctypes.cast(factory, ctypes.c_void_p).value for factory in factories}))
        print(*{line.split()[-1] for line in open("/proc/self/maps") if "libtensorkiln" in line})
        print(subprocess.check_output(["trtexec", "--help"], text=True))
    """
    copies, library, banner, *_ = output(program, "exec", sys.executable, "-c", script).splitlines()
    assert copies == "1"
    assert library.startswith(str(program.parents[1]))
    assert "[TensorRT v10" in banner


def test_exec_gives_each_major_version_a_library_of_its_own(program):
    script = """if True:
        import ctypes
        for name in "nvinfer.so.10", "nvonnxparser.so.11", "nvinfer.so":
            print(ctypes.CDLL("lib" + name).getInferLibVersion())
    """
    versions = output(program, "exec", sys.executable, "-c", script)
    assert versions.split() == ["101601", "110400", "101699"]


def test_exec_leads_build_scripts_to_the_headers_and_the_link_names(program, tmp_path):
    (tmp_path / "main.cpp").write_text(
        "#include <NvInferRuntime.h>\nint main() { return getInferLibVersion() != 101000; }\n"
    )
    script = """set -e
        c++ main.cpp -I"$TENSORRT_INCLUDE_PATH" -L"$TENSORRT_LIB_PATH" -lnvinfer_10 \\
            -lnvinfer_plugin_10
        ./a.out
        test -f "$TENSORRT_PATH/include/NvOnnxParser.h" -a -f "$TENSORRT_PATH/lib64/libnvinfer.so"
        trtexec --help
    """
    environment = {**os.environ, "KILN_TENSORRT_VERSION": "10.10.0"}
    printed = output(program, "exec", "sh", "-c", script, cwd=tmp_path, env=environment)
    assert "[TensorRT v101000]" in printed.splitlines()[0]


def test_exec_stands_in_for_the_modules_before_any_others(prefix, tmp_path):
    (tmp_path / "tensorkiln").mkdir()
    (tmp_path / "tensorkiln/__init__.py").touch()
    for name in "tensorrt", "tensorrt_rtx":
        (tmp_path / f"tensorkiln/{name}.py").touch()
        (tmp_path / f"{name}.py").write_text("raise SystemExit('NVIDIA')")
    script = "import tensorrt.tensorrt as a, tensorrt_rtx as b; print(a.__name__, b.__name__)"
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    names = output(prefix / "bin/kiln", "exec", sys.executable, "-c", script, env=environment)
    assert names.split() == ["tensorkiln.tensorrt", "tensorkiln.tensorrt_rtx"]


def test_exec_becomes_the_command(kiln):
    assert kiln.succeed("exec", "--", "printf", "%s|", "a b", "--help", "") == "a b|--help||"
    assert kiln.call("exec", "sh", "-c", "exit 42").returncode == 42
    assert kiln.call("exec", "sh", "-c", "kill -XFSZ $$").returncode == -signal.SIGXFSZ
    missing = kiln.call("exec", "no such command")
    assert missing.returncode == 127 and "'no such command'" in missing.stderr
    assert "no command given" in kiln.refuse("exec")


def test_exec_needs_no_home_and_avoids_a_folder_that_others_can_write(kiln, tmp_path):
    shared = tmp_path / "cache/tensorkiln/exec"
    shared.mkdir(parents=True)
    shared.chmod(0o777)
    environment = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "TMPDIR": str(tmp_path)}
    path = kiln.succeed("exec", "printenv", "LD_LIBRARY_PATH", env=environment)
    assert path.startswith(f"{tmp_path}/tensorkiln-exec-") and ":" not in path
    assert not list(shared.iterdir())
