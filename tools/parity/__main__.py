"""Checks that published models give ONNX Runtime's results, at two sizes from one engine."""

import argparse
import os
import shutil
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from tools.parity.checks import CHECKS, SEEDED_CHECKS
from tools.parity.comparison import Failure, Trial, call

BUILD = Path(__file__).resolve().parents[2] / "build"
CORES = len(os.sched_getaffinity(0))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev parity", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help=f"by default all: {', '.join(SEEDED_CHECKS)}")
    add("--seeded", action="store_true", help="miniatures with seeded weights; needs no network")
    add("--device", default="cpu", help="cpu (the default) or cuda[:N]")
    add("--no-vendor", action="store_true", help="use neither cuBLASLt nor cuDNN")
    add("--exporter", choices=["script", "dynamo"], default="script", help="by default script")
    add("--kiln", type=Path, default=BUILD / "bin/kiln", help="the command to check")
    add("--work", type=Path, default=BUILD / "parity", help="where exports are kept")
    add("--jobs", type=int, default=max(1, CORES // 2), help="models at once")
    add("--timeout", type=float, default=900, help="seconds for one model, with its export")
    arguments = parser.parse_args()

    known = SEEDED_CHECKS if arguments.seeded else CHECKS
    for model in arguments.models:
        if model not in known:
            hint = "needs --seeded" if model in SEEDED_CHECKS else f"is none of {', '.join(known)}"
            parser.error(f"'{model}' {hint}")
    if not arguments.kiln.is_file():
        parser.error(f"{arguments.kiln} is missing; run ./dev build")
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    arguments.kiln = arguments.kiln.resolve()
    arguments.models = list(dict.fromkeys(arguments.models or known))
    return arguments


def empty_folder(path: Path) -> Path:
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir(parents=True)
    return path


def check(model: str, arguments: argparse.Namespace) -> tuple[bool, str]:
    """Whether the model passed, and its row of the table."""
    start = time.monotonic()
    variant = [model, "seeded" if arguments.seeded else "pretrained", arguments.exporter]
    name = "-".join(variant)
    trial = Trial(
        kiln=arguments.kiln,
        flags=["--device", arguments.device, "--no-tf32"] + ["--no-vendor"] * arguments.no_vendor,
        exports=arguments.work / name,
        scratch=empty_folder(arguments.work / f"{name}.scratch"),
        deadline=start + arguments.timeout,
    )
    try:
        if not trial.exports.is_dir():
            partial = empty_folder(trial.scratch / "export")
            export = [sys.executable, "-m", "tools.parity.export", *variant]
            call("export", [*export, partial], trial.deadline)
            partial.rename(trial.exports)
        passed, seen = True, SEEDED_CHECKS[model](trial)
        shutil.rmtree(trial.scratch)
    except Exception as error:  # ONNX Runtime's errors have no narrower base.
        reason = str(error) if isinstance(error, Failure) else f"{type(error).__name__}: {error}"
        passed, seen = False, f"files are in {trial.scratch}\n{textwrap.indent(reason, '    ')}"
    figures = f"{trial.runs:4} {trial.error:8.1e} {time.monotonic() - start:7.1f}"
    return passed, f"{model:10} {'ok' if passed else 'FAILED':6} {figures}  {seen}"


def main() -> int:
    arguments = parse_arguments()
    print(f"{'model':10} {'result':6} {'runs':>4} {'error':>8} {'seconds':>7}", flush=True)
    passes = 0
    pool = ThreadPoolExecutor(arguments.jobs)
    try:
        for future in as_completed(pool.submit(check, m, arguments) for m in arguments.models):
            passed, row = future.result()
            passes += passed
            print(row, flush=True)
    finally:
        pool.shutdown(cancel_futures=True)  # After an interrupt, start nothing more.
    print(f"{passes} of {len(arguments.models)} models match ONNX Runtime on {arguments.device}")
    return 0 if passes == len(arguments.models) else 1


if __name__ == "__main__":
    sys.exit(main())
