"""Times BERT's first result with a warm kernel cache, and its first run at unseen lengths."""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import tensorkiln
from bench import report
from bench.steps import PACKAGE, StepError, Steps


@dataclass(frozen=True)
class Start:
    device: str
    first_result_ms: float
    entries_added: int  # To the cache, by the first result.
    unseen_ms: list[float]
    seen_ms: list[float]
    settled_ms: list[float]  # Other unseen lengths, once nothing is being compiled.


def run_ms(session: tensorkiln.Session, length: int) -> float:
    inputs = {tensor.name: np.ones((1, length), tensor.dtype) for tensor in session.inputs}
    began = time.perf_counter()
    session.run(inputs)
    return (time.perf_counter() - began) * 1e3


def wait_until_idle(seconds: float = 1) -> None:
    before = -1.0
    while time.process_time() - before > 0.05 * seconds:
        before = time.process_time()
        time.sleep(seconds)


def start(engine: Path, cache: Path, device: str, lengths: list[int]) -> Start:
    """The first length gives the first result. Half of the others are then run, and run again. The
    rest wait for the kernels of their size class."""
    # This starts CUDA, which is not counted, and compiles nothing.
    tensorkiln.Session(
        PACKAGE.parent / "examples/digits/model.onnx", device=device, cache_folder=""
    )
    entries = len(list(cache.iterdir()))
    began = time.perf_counter()
    # Without CUDA graphs, a second run makes the same launches as the first.
    session = tensorkiln.Session(engine, device=device, cache_folder=cache, cuda_graphs=False)
    run_ms(session, lengths[0])
    first_result_ms = (time.perf_counter() - began) * 1e3
    added = len(list(cache.iterdir())) - entries
    unseen = [run_ms(session, length) for length in lengths[1::2]]
    seen = [run_ms(session, length) for length in lengths[1::2]]
    wait_until_idle()
    settled = [run_ms(session, length) for length in lengths[2::2]]
    return Start(session.device_name, first_result_ms, added, unseen, seen, settled)


def in_new_process(engine: Path, cache: Path, device: str, lengths: list[int]) -> Start:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(start, engine, cache, device, lengths).result()


def table(cold: Start, warm: Start) -> str:
    added = [unseen - seen for unseen, seen in zip(warm.unseen_ms, warm.seen_ms, strict=True)]
    return report.markdown(
        [
            ["Figure", "Measured", "Goal"],
            ["First result, empty cache", f"{cold.first_result_ms:.0f} ms", ""],
            ["First result, warm cache", f"{warm.first_result_ms:.0f} ms", "Under 500 ms"],
            ["Kernels compiled, empty cache", str(cold.entries_added), ""],
            ["Kernels compiled, warm cache", str(warm.entries_added), "0"],
            ["Run at an unseen length, median", f"{statistics.median(warm.unseen_ms):.2f} ms", ""],
            ["Added by being unseen, median", f"{statistics.median(added):.2f} ms", "Under 2 ms"],
            ["Added by being unseen, most", f"{max(added):.2f} ms", ""],
            ["Run at an unseen length, later", f"{statistics.median(warm.settled_ms):.2f} ms", ""],
        ]
    )


def main() -> int:
    build = PACKAGE.parent / "build"
    parser = argparse.ArgumentParser(prog="python -m bench.start", description=__doc__)
    add = parser.add_argument
    add("--device", default="cuda", help="cuda (the default), cuda:N or cpu")
    add("--small", action="store_true", help="a miniature model, to try the procedure out")
    add("--lengths", type=int, default=40, help="unseen lengths, from 2 to 120 (40)")
    add("--work", type=Path, default=build / "bench", metavar="DIR", help="kept between runs")
    arguments = parser.parse_args()
    if not 2 <= arguments.lengths <= 120:
        parser.error("--lengths must be from 2 to 120")
    longest = arguments.lengths + 2 if arguments.small else 128
    lengths = [longest - i for i in range(arguments.lengths + 1)]
    steps = Steps(
        kiln=build / "bin/kiln",
        work=arguments.work.resolve(),
        device=arguments.device,
        size="small" if arguments.small else "full",
        runs=1,
        threads=len(os.sched_getaffinity(0)),
        prepare_timeout=600,
        run_timeout=600,
    )
    try:
        steps.build("bert", "script", set())
        with tempfile.TemporaryDirectory(dir=steps.work) as folder:
            engine, cache = Path(folder, "bert.engine"), Path(folder, "kernels")
            cache.mkdir()
            tensorkiln.build(steps.onnx("bert", "script"), engine, fp16=True)
            cold = in_new_process(engine, cache, arguments.device, lengths[:1])
            warm = in_new_process(engine, cache, arguments.device, lengths)
    except (StepError, tensorkiln.Error) as error:
        sys.exit(str(error))
    print(f"{warm.device}; float16, batch 1\n\n{table(cold, warm)}")
    return 0 if warm.entries_added == 0 else 1


if __name__ == "__main__":
    sys.exit(main())
