"""Runs the tests and the benchmarks that need a GPU. One that fails or hangs stops no other."""

import argparse
import contextlib
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.gpu.checks import BUILD, ROOT, Job, checks

SHOWN_LINES = 25


def search_path(variable: str, *folders: Path) -> dict[str, str]:
    parts = [*map(str, folders), os.environ.get(variable)]
    return {variable: os.pathsep.join(filter(None, parts))}


def run(job: Job, timeout: float) -> tuple[bool, str]:
    """Whether it passed, and what it printed."""
    environment = {
        **os.environ,
        **search_path("LD_LIBRARY_PATH", BUILD / "lib"),
        **search_path("PYTHONPATH", BUILD / "python", ROOT),
        "PYTHONUNBUFFERED": "1",
        **job.environment,
    }
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        try:
            process = subprocess.Popen(
                job.command,
                cwd=ROOT,
                env=environment,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except OSError as error:
            return False, f"{error}\n"
        try:
            status = process.wait(timeout)
            ending = f"ended with status {status}\n" if status else ""
        except subprocess.TimeoutExpired:
            ending = f"stopped after {timeout:g} s\n"
        # What it left running would share the GPU with the next timing.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        output.seek(0)
        return not ending, output.read() + ending


def check(name: str, jobs: list[Job], logs: Path, timeout: float) -> bool:
    start = time.monotonic()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda job: run(job, timeout), jobs))
    with (logs / "gpu.log").open("a") as log:
        for job, (ok, text) in zip(jobs, results, strict=True):
            heading = f"--- {name}: {shlex.join(job.command)}"
            print(heading, text, sep="\n", file=log)
            if not ok or len(jobs) == 1:
                print(heading, *text.splitlines()[-SHOWN_LINES:], sep="\n")
    passed = all(ok for ok, _ in results)
    print(f"{name}: {'ok' if passed else 'FAILED'} in {time.monotonic() - start:.0f} s", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.gpu", description=__doc__)
    add = parser.add_argument
    add("checks", nargs="*", metavar="CHECK", help=f"by default all: {', '.join(checks(BUILD))}")
    add("--logs", type=Path, default=BUILD / "gpu", metavar="DIR", help="for gpu.log and figures")
    add("--timeout", type=float, default=600, metavar="S", help="for one process (600)")
    arguments = parser.parse_args()
    logs = arguments.logs.resolve()
    known = checks(logs)
    if unknown := [name for name in arguments.checks if name not in known]:
        parser.error(f"there is no check '{unknown[0]}'; choose from {', '.join(known)}")

    # The tests would skip without a GPU, and so pass.
    example = ["examples/digits/model.onnx", "--input", "image=examples/digits/seven.npy"]
    works, text = run(Job([str(BUILD / "bin/kiln"), "run", *example, "--device=cuda"]), 120)
    if not works:
        sys.exit(f"kiln does not run the example on a GPU: {text.strip()}")

    logs.mkdir(parents=True, exist_ok=True)
    (logs / "gpu.log").write_text("")
    names = arguments.checks or list(known)
    failed = [name for name in names if not check(name, known[name], logs, arguments.timeout)]
    print(f"failed: {', '.join(failed)}" if failed else "all passed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
