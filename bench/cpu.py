"""Times Tensorkiln against ONNX Runtime on the CPU: one float32 file, the same cores, in turns."""

import argparse
import json
import os
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import onnxruntime

from bench import report, workloads
from bench.accuracy import relative_error
from bench.case import Case
from bench.configuration import Configuration
from bench.steps import PACKAGE, StepError, Steps
from bench.workloads import Workload

CONFIGURATION = Configuration.parse("fp32")
TOLERANCE = 1e-4
CORES = len(os.sched_getaffinity(0))


def time_onnxruntime(model: Path, case: Case, threads: int, runs: int) -> dict[str, Any]:
    """The session ends with the call, so that its spinning threads leave the cores."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    inputs, times = case.inputs(), []
    for _ in range(2 * runs):
        start = time.perf_counter()
        outputs = session.run(None, inputs)
        times.append((time.perf_counter() - start) * 1e3)
    error = relative_error(outputs, case.references())
    return {"median_ms": statistics.median(times[runs:]), "error": error}


def compare(steps: Steps, workload: Workload, rounds: int) -> dict[str, Any]:
    steps.build(workload.model, CONFIGURATION.exporter, {False})
    steps.make_reference(workload)
    model, case = steps.onnx(workload.model, CONFIGURATION.exporter), steps.case(workload)
    ours, theirs = [], []
    for _ in range(rounds):
        ours.append(steps.measure(workload, CONFIGURATION, layers=False, cold=False))
        theirs.append(time_onnxruntime(model, case, steps.threads, steps.runs))
    ours_ms, theirs_ms = (min(run["median_ms"] for run in side) for side in (ours, theirs))
    error = max(run["error"] for run in ours)
    return {
        "workload": str(workload),
        "device": ours[0]["device"],
        "kiln_ms": ours_ms,
        "onnxruntime_ms": theirs_ms,
        "error": error,
        "onnxruntime_error": theirs[0]["error"],
        "passed": error < TOLERANCE,
    }


def table(rows: list[dict[str, Any]]) -> str:
    head = ["Workload", "Tensorkiln, ms", "ONNX Runtime, ms", "Ours over theirs", "Error"]
    cells = [
        [
            row["workload"],
            f"{row['kiln_ms']:.2f}",
            f"{row['onnxruntime_ms']:.2f}",
            f"{row['kiln_ms'] / row['onnxruntime_ms']:.2f}",
            f"{row['error']:.1e}",
            f"{row['onnxruntime_error']:.1e}",
            "ok" if row["passed"] else "WRONG",
        ]
        for row in rows
    ]
    return report.markdown([[*head, "Their error", "Check"], *cells])


def main() -> int:
    build = PACKAGE.parent / "build"
    parser = argparse.ArgumentParser(prog="python -m bench.cpu", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", default=["cpu"], help="cpu (the default), MODEL or MODEL:BATCH")
    add("--small", action="store_true", help="miniature models, to try the procedure out")
    add("--kiln", type=Path, default=build / "bin/kiln", metavar="FILE", help="the kiln command")
    add("--work", type=Path, default=build / "bench", metavar="DIR", help="kept between runs")
    add("--json", type=Path, metavar="FILE", help="write the results here")
    add("--runs", type=int, default=20, help="timed runs, after as many that are not (20)")
    add("--rounds", type=int, default=3, help="turns of each side; its best median counts (3)")
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = str(CORES)  # The kiln command follows it.
    if min(arguments.runs, arguments.rounds) < 1:
        parser.error("--runs and --rounds must be at least 1")
    if not os.access(arguments.kiln, os.X_OK):
        parser.error(f"{arguments.kiln} is not a program; run ./dev build, or name one with --kiln")
    try:
        selected = [w for name in arguments.workloads for w in workloads.select(name)]
    except ValueError as error:
        parser.error(str(error))
    if any(workload.quantization for workload in selected):
        parser.error("this comparison is of float32 models")
    steps = Steps(
        kiln=arguments.kiln.resolve(),
        work=arguments.work.resolve(),
        device="cpu",
        size="small" if arguments.small else "full",
        runs=arguments.runs,
        threads=CORES,
        prepare_timeout=600,
        run_timeout=600,
    )
    try:
        rows = [compare(steps, workload, arguments.rounds) for workload in selected]
    except StepError as error:
        sys.exit(str(error))
    print(f"{rows[0]['device']}; ONNX Runtime {onnxruntime.__version__}; cores: {CORES}\n")
    print(table(rows))
    if arguments.json:
        arguments.json.write_text(json.dumps(list(map(report.finite, rows)), indent=1) + "\n")
    return 0 if all(row["passed"] for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
