"""Checks another way into Tensorkiln, and times it beside `Session`.

Each workload prepares in a process of its own, and then they are timed in turn. A time is the wall
clock's for a call among many in a row, so it counts the host where the host is the slower.
"""

import argparse
import statistics
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from multiprocessing import get_context
from typing import Any

from bench.accuracy import is_accurate, relative_error
from bench.workloads import Workload, select

Run = Callable[[], Iterable[Any]]  # Gives the outputs.
# From a float32 module, its inputs and `Session`'s options: the other way, and then `Session`.
Sides = Callable[[Any, list[Any], Any], Iterable[Run]]

ROUNDS = 7


@dataclass
class Side:
    run: Run
    prepare_s: float
    error: float


# Of this process's workload.
_sides: list[Side] = []
_left_out: list[str] = []


def _prepare(sides: Sides, workload: Workload, small: bool, device: str) -> None:
    import torch

    from bench.architectures import create
    from bench.model import FULL, SMALL

    def log(_: str, message: str) -> None:
        if "stays in PyTorch" in message or "with ONNX Runtime" in message:
            _left_out.append(message)

    def on_host(outputs: Iterable[Any]) -> list[Any]:
        return [torch.as_tensor(output).cpu().numpy() for output in outputs]

    torch.set_grad_enabled(False)
    model = create(workload.model, SMALL if small else FULL)
    torch.manual_seed(1)
    inputs = list(model.inputs(workload.batch).values())
    references = on_host(model.module(*inputs))
    options = {"device": device, "fp16": device == "cuda", "log": log}
    start = time.perf_counter()
    for run in sides(model.module, inputs, options):
        error = relative_error(on_host(run()), references)
        _sides.append(Side(run, time.perf_counter() - start, error))
        start = time.perf_counter()


def milliseconds(run: Run, calls: int) -> float:
    import torch

    wait = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(calls):
        run()
    wait()
    return (time.perf_counter() - start) / calls * 1e3


def _measure(calls: int) -> tuple[str, list[str]]:
    """The figures of a row, and what is wrong."""
    rounds = [[milliseconds(side.run, calls) for side in _sides] for _ in range(ROUNDS)]
    ms, session_ms = map(statistics.median, zip(*rounds, strict=True))
    other, session = _sides
    figures = (
        f"{ms:.3f} | {session_ms:.3f} | {ms / session_ms:.2f} "
        f"| {other.error:.1e}, {session.error:.1e} "
        f"| {other.prepare_s:.0f}, {session.prepare_s:.0f}"
    )
    return figures, _left_out + ["inaccurate"] * (not is_accurate(other.error, None))


@contextmanager
def prepared(
    sides: Sides, workloads: list[Workload], small: bool, device: str
) -> Iterator[dict[Workload, ProcessPoolExecutor]]:
    """The process of each workload that did not fail."""
    with ExitStack() as stack:
        pools = {
            workload: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
            for workload in workloads
        }
        futures = {w: pool.submit(_prepare, sides, w, small, device) for w, pool in pools.items()}
        for workload, future in futures.items():
            if failure := future.exception():
                print(f"{workload} failed:", *traceback.format_exception(failure), flush=True)
                del pools[workload]
        yield pools


def report(name: str, pools: dict[Workload, ProcessPoolExecutor], calls: int) -> int:
    """Prints the table, and counts the workloads that passed."""
    print(f"| Workload | {name}, ms | Session, ms | Ratio | Errors | Preparing, s | Check |")
    print("| --- " * 7 + "|")
    passed = 0
    for workload, pool in pools.items():
        figures, faults = pool.submit(_measure, calls).result()
        print(f"| {workload} | {figures} | {'; '.join(faults) or 'passed'} |", flush=True)
        passed += not faults
    return passed


def main(name: str, sides: Sides, usual: list[str], description: str | None) -> int:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("workloads", nargs="*", default=usual, metavar="MODEL[:BATCH]")
    parser.add_argument("--small", action="store_true", help="miniatures of the models")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--calls", type=int, default=50, help=f"in each of {ROUNDS} rounds")
    arguments = parser.parse_args()
    workloads = list(dict.fromkeys(each for text in arguments.workloads for each in select(text)))
    with prepared(sides, workloads, arguments.small, arguments.device) as pools:
        return 0 if report(name, pools, arguments.calls) == len(workloads) else 1
