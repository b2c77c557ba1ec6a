"""Checks models through `torch.compile(backend="tensorkiln")`, and times them beside `Session`.

Both take the same float32 module and tensors, and on a GPU compute in FP16. A time is the wall
clock's for a call among many in a row, so it counts the host where the host is the slower.
Each workload prepares in a process of its own, and then they are timed in turn.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from multiprocessing import get_context
from typing import Any

from bench.accuracy import is_accurate, relative_error
from bench.workloads import Workload, select

WORKLOADS = ["resnet50:32", "bert:32", "gpt2_prefill:1"]


@dataclass
class Contender:
    run: Callable[[], Any]
    prepare_s: float
    error: float


_contenders: dict[str, Contender] = {}  # Of this process's workload.


def prepare(workload: Workload, small: bool, device: str) -> list[str]:
    """Gives what the backend left to PyTorch."""
    import torch

    import tensorkiln
    from bench.architectures import create
    from bench.model import FULL, SMALL
    from tensorkiln._torch.backend import compile_graph  # A checkout has no entry points.

    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    model = create(workload.model, SMALL if small else FULL)
    module = model.module.to(device)
    torch.manual_seed(1)
    inputs = [tensor.to(device) for tensor in model.inputs(workload.batch).values()]
    references = [tensor.cpu().numpy() for tensor in module(*inputs)]
    messages: list[str] = []
    options: tensorkiln.Options = {
        "device": device,
        "fp16": device == "cuda",
        "log": lambda _, message: messages.append(message),
    }

    def compiled() -> Callable[[], Any]:
        function = torch.compile(module, backend=compile_graph, options=options)
        return lambda: function(*inputs)

    def session() -> Callable[[], Any]:
        opened = tensorkiln.Session(module, inputs, **options)
        feed = {info.name: tensor for info, tensor in zip(opened.inputs, inputs, strict=True)}
        opened.tune(feed)
        return lambda: opened.run(feed).values()

    for make in compiled, session:
        start = time.perf_counter()
        run = make()
        error = relative_error([tensor.cpu().numpy() for tensor in run()], references)
        _contenders[make.__name__] = Contender(run, time.perf_counter() - start, error)
    return [message for message in messages if "stays in PyTorch" in message]


def measure(device: str, calls: int) -> list[tuple[float, float, float]]:
    """Milliseconds a call, the error and the seconds to prepare, of the backend and the session."""
    import torch

    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    times: dict[str, list[float]] = {name: [] for name in _contenders}
    for _ in range(7):
        for name, contender in _contenders.items():
            wait()
            start = time.perf_counter()
            for _ in range(calls):
                contender.run()
            wait()
            times[name].append((time.perf_counter() - start) / calls * 1e3)
    return [
        (statistics.median(times[name]), c.error, c.prepare_s) for name, c in _contenders.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, metavar="MODEL[:BATCH]")
    parser.add_argument("--small", action="store_true", help="miniatures of the models")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--calls", type=int, default=50, help="in each of seven rounds")
    arguments = parser.parse_args()
    workloads = [workload for name in arguments.workloads for workload in select(name)]

    failed = False
    with ExitStack() as stack:
        pools = {
            workload: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
            for workload in workloads
        }
        preparing = {
            workload: pool.submit(prepare, workload, arguments.small, arguments.device)
            for workload, pool in pools.items()
        }
        failures = {workload: future.exception() for workload, future in preparing.items()}
        print("| Workload | Backend, ms | Session, ms | Ratio | Errors | Preparing, s | Check |")
        print("| --- " * 7 + "|")
        for workload, pool in pools.items():
            if failure := failures[workload]:
                failed = True
                print(f"| {workload} | | | | | | {failure!r} |")
                continue
            rows = pool.submit(measure, arguments.device, arguments.calls).result()
            (ms, error, seconds), (session_ms, session_error, session_seconds) = rows
            faults = preparing[workload].result() + ["inaccurate"] * (not is_accurate(error, None))
            failed |= bool(faults)
            print(
                f"| {workload} | {ms:.3f} | {session_ms:.3f} | {ms / session_ms:.2f} "
                f"| {error:.1e}, {session_error:.1e} | {seconds:.0f}, {session_seconds:.0f} "
                f"| {'; '.join(faults) or 'passed'} |",
                flush=True,
            )
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
