"""The tests and examples of the Rust crates for TensorRT, with host memory for CUDA's."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
BUILD = FOLDER.parents[1] / "build"
KILN = BUILD / "bin/kiln"


@dataclass(frozen=True)
class Crate:
    name: str
    version: str
    examples: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)
    # Tests that need a GPU, or NVIDIA's file format. docs/compatibility.md has the reasons.
    failing: frozenset[str] = frozenset()


# The third, basic_workflow, builds a network without outputs and says that this must fail.
TRTX_EXAMPLES = ("tiny_network", "rustnn_executor")
CRATES = [
    Crate("trtx", "0.7.0", TRTX_EXAMPLES),
    Crate(
        "trtx",
        "0.8.0",
        TRTX_EXAMPLES,
        failing=frozenset({"deferred_weights_can_be_loaded_asynchronously"}),
    ),
    Crate("easy-tensorrt-sys", "0.2.1", variables={"KILN_TENSORRT_VERSION": "10.10.0"}),
    Crate("async-tensorrt", "0.9.1", failing=frozenset({"test_engine_serialize"})),
]


def make_toolkit(folder: Path) -> None:
    """What the build scripts take for CUDA 12, of the headers that Tensorkiln was built with."""
    shutil.rmtree(folder, ignore_errors=True)
    for part in "bin", "lib64":
        (folder / part).mkdir(parents=True)
    cache = (BUILD / "CMakeCache.txt").read_text()
    (folder / "include").symlink_to(re.findall(r"CudaHeaders_cuda_h:PATH=(.*)", cache)[0])
    library = folder / "lib64/libcuda.so"
    subprocess.run(["cc", "-shared", "-fPIC", FOLDER / "host_cuda.c", "-o", library], check=True)
    for name in "libcudart.so", "libnvrtc.so":
        (folder / "lib64" / name).symlink_to(library)
    nvcc = folder / "bin/nvcc"  # cudarc reads the fourth line of its version, and compiles nothing.
    nvcc.write_text("#!/bin/sh\nprintf '\\n\\n\\nA stand-in, release 12.9\\n'\n")
    nvcc.chmod(0o755)


def unpack(crate: Crate, work: Path) -> Path | None:
    """A copy of the crate as it was published, or None if the registry lacks it."""
    folder = work / f"{crate.name}-{crate.version}"
    if folder.exists():
        return folder
    asker = work / "asker"
    asker.mkdir(exist_ok=True)
    (asker / "Cargo.toml").write_text(
        '[package]\nname = "asker"\nedition = "2021"\n[lib]\npath = "lib.rs"\n'
        f'[dependencies]\n{crate.name} = "={crate.version}"\n'
    )
    done = subprocess.run(
        ["cargo", "metadata", "--format-version=1"], cwd=asker, capture_output=True, text=True
    )
    if f"no matching package named `{crate.name}`" in done.stderr:
        return None
    if done.returncode != 0:
        raise RuntimeError(done.stderr)
    (package,) = (p for p in json.loads(done.stdout)["packages"] if p["name"] == crate.name)
    shutil.copytree(Path(package["manifest_path"]).parent, folder)
    return folder


def faults_of(crate: Crate, folder: Path, variables: dict[str, str]) -> list[str]:
    def cargo(*arguments: str) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(
            [str(KILN), "exec", "cargo", *arguments],
            cwd=folder,
            env=variables | crate.variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        with log.open("a") as file:
            file.write(done.stdout)
        return done

    log = folder.with_name(f"{folder.name}.log")
    log.write_text("")
    printed = cargo("test", "--no-fail-fast").stdout
    passed = sum(map(int, re.findall(r"^test result: \w+\. (\d+) passed", printed, re.M)))
    failed = set(re.findall(r"^test (?:\S*::)?(.+) \.\.\. FAILED$", printed, re.M))
    print(
        f"{folder.name}: {passed} passed; failed: {', '.join(sorted(failed)) or 'none'}", flush=True
    )

    faults = [f"{test} fails" for test in failed - crate.failing]
    faults += [f"{test} no longer fails" for test in crate.failing - failed]
    started = len(re.findall(r"^running \d+ tests?$", printed, re.M))
    if passed == 0 or started != printed.count("\ntest result: "):
        faults.append("its tests did not build, or crashed")
    faults += [
        f"{name} fails"
        for name in crate.examples
        if cargo("run", "--example", name).returncode != 0
    ]
    return [f"{folder.name}: {fault}; see {log}" for fault in faults]


def check(work: Path) -> None:
    toolkit = work / "cuda"
    make_toolkit(toolkit)
    variables = os.environ | {
        "CUDA_PATH": str(toolkit),
        "PATH": f"{toolkit}/bin:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": str(toolkit / "lib64"),
        "CARGO_PROFILE_DEV_DEBUG": "false",
    }
    variables.setdefault("CARGO_TARGET_DIR", str(work / "target"))
    faults = []
    for crate in CRATES:
        if folder := unpack(crate, work):
            faults += faults_of(crate, folder, variables)
        else:
            print(f"{crate.name}: NOT RUN, since this machine's registry lacks it", flush=True)
    if faults:
        raise RuntimeError("\n".join(faults))
