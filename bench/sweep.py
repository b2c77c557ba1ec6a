"""Looks for cliffs: times single operators at a realistic size, and at ten times that.

The peer is eager PyTorch on a GPU, and ONNX Runtime on the CPU. The floor is what an H100 needs for
the operator's bytes or its products.
"""

import argparse
import ctypes
import fcntl
import io
import json
import math
import mmap
import multiprocessing
import re
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from onnx import ValueInfoProto, helper, numpy_helper, shape_inference
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

import tensorkiln
from bench import report
from bench.peer import BYTES_PER_MS, FLOPS_PER_MS
from bench.sweep_cases import CLIFFS, OPERATORS, Operator, Problem

CASES = {**CLIFFS, **OPERATORS}
GROWTH = 10
MOST_TIME_GROWTH = 15
MOST_MEMORY_GROWTH = 12
MOST_OVER_PYTORCH = 1.25  # For CLIFFS.
MOST_OVER_ONNXRUNTIME = 2
GROWTH_NOISE_MB = 20  # The rise of a process's peak is too coarse for small cases to be compared.
CPU_TURNS = 5
TOLERANCE = 1e-2


@dataclass
class Measurement:
    ms: float
    megabytes: float  # The inputs, the result, and what a run takes beside them.
    error: float
    repeats: bool  # A second run gave the same bits.
    floor_ms: float
    peer_ms: float | None
    peer_megabytes: float | None


@dataclass
class Row:
    name: str
    device: str = ""
    linear: bool = True
    usual: Measurement | None = None
    grown: Measurement | None = None
    failure: str = ""

    def faults(self, on_gpu: bool) -> list[str]:
        usual, grown = self.usual, self.grown
        if usual is None:
            return [self.failure]
        most = MOST_OVER_PYTORCH if on_gpu else MOST_OVER_ONNXRUNTIME
        is_raced = usual.peer_ms is not None and (self.name in CLIFFS or not on_gpu)
        checks = {
            self.failure: bool(self.failure),
            "WRONG": not all(each.error < TOLERANCE for each in (usual, grown) if each),
            "VARIES": not all(each.repeats for each in (usual, grown) if each),
            "slow": is_raced and usual.ms > most * (usual.peer_ms or 0),
            "large": usual.peer_megabytes is not None
            and usual.megabytes > most * usual.peer_megabytes,
        }
        if grown and self.linear:
            noise = 0 if on_gpu else GROWTH_NOISE_MB
            checks["time grows"] = grown.ms > MOST_TIME_GROWTH * usual.ms
            checks["memory grows"] = grown.megabytes > MOST_MEMORY_GROWTH * (
                usual.megabytes + noise
            )
        return [fault for fault, holds in checks.items() if holds]


class FirstResult(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> Tensor:
        result = self.function(*inputs)
        return result[0] if isinstance(result, tuple) else result


def export(problem: Problem, names: list[str]) -> bytes:
    node = problem.function
    if not isinstance(node, Operator):
        file = io.BytesIO()
        module = FirstResult(node).eval()
        torch.onnx.export(
            module, problem.inputs, file, input_names=names, dynamo=False, opset_version=18
        )
        return file.getvalue()
    inputs = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x[:0].cpu().numpy().dtype), x.shape
        )
        for name, x in zip(names, problem.inputs, strict=True)
    ]
    constants = [
        numpy_helper.from_array(x.cpu().numpy(), f"c{i}") for i, x in enumerate(node.constants)
    ]
    operands = names + [constant.name for constant in constants]
    nodes = [helper.make_node(node.name, operands, ["y"], **node.attributes)]
    graph = helper.make_graph(nodes, node.name, inputs, [ValueInfoProto(name="y")], constants)
    model = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", node.opset)], ir_version=10
    )
    return shape_inference.infer_shapes(model).SerializeToString()


def onnxruntime_run(model: bytes, feed: dict[str, Tensor], threads: int) -> Callable[[], Tensor]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3  # Errors only.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    arrays = {name: x.cpu().numpy() for name, x in feed.items()}
    return lambda: torch.as_tensor(session.run(None, arrays)[0])


def gpu_ms(run: Callable[[], object], seconds: float) -> float:
    """Bursts of five runs, so that the host's work overlaps the device's as in a server."""
    times: list[float] = []
    end = time.monotonic() + seconds
    while len(times) < 3 or time.monotonic() < end:
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        run()
        start.record()
        for _ in range(5):
            run()
        stop.record()
        stop.synchronize()
        times.append(start.elapsed_time(stop) / 5)
    return statistics.median(times)


def cpu_ms(runs: list[Callable[[], Tensor]], seconds: float, threads: int) -> list[float]:
    """The least time of each. They take turns, so that other work on the machine hits all alike."""
    clock = time.thread_time if threads == 1 else time.perf_counter
    least = [math.inf] * len(runs)
    for _ in range(CPU_TURNS):
        for i, run in enumerate(runs):
            end = clock() + seconds / CPU_TURNS
            count = 0
            # The first run of a turn finds the caches cold.
            while count < 2 or clock() < end:
                start = clock()
                run()
                least[i] = min(least[i], (clock() - start) * 1e3)
                count += 1
    return least


def keep_freed_memory() -> None:
    """Has the C library reuse large blocks, as ONNX Runtime's arena does.

    It would map each result of over 32 MB anew, and the page faults would pass for our growth.
    """
    trim_threshold, mmap_max = -1, -4
    with suppress(OSError, AttributeError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_max, 0)
        mallopt(trim_threshold, 2**31 - 1)


def forget_freed_memory() -> None:
    """What the process keeps would hide new use, and huge pages for old arrays would inflate it."""
    library = ctypes.CDLL(None)
    library.malloc_trim(0)
    for line in Path("/proc/self/maps").read_text().splitlines():
        if line.endswith("[heap]"):
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            size = ctypes.c_size_t(end - start)
            library.madvise(ctypes.c_void_p(start), size, mmap.MADV_NOHUGEPAGE)


def first_run(
    load: Callable[[], Callable[[], Tensor]],
) -> tuple[Callable[[], Tensor], Tensor, float]:
    """The run, its first result, and the megabytes by which they raised this process's memory.

    Pages of the libraries' code are left out: they would count against the first case to use them.
    """

    def megabytes(field: str) -> float:
        return int(Path("/proc/self/status").read_text().split(field)[1].split()[0]) / 1e3

    with suppress(OSError, AttributeError):
        forget_freed_memory()
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = megabytes("VmRSS:") - megabytes("RssFile:")
    run = load()
    result = run()
    return run, result, megabytes("VmHWM:") - megabytes("RssFile:") - before


def arena_bytes(engine: bytes) -> int:
    runtime = tensorkiln.Runtime(tensorkiln.Logger(tensorkiln.Logger.ERROR))
    return runtime.deserialize_cuda_engine(engine).device_memory_size_v2


def relative_error(result: Tensor, expected: Tensor) -> float:
    if result.shape != expected.shape:
        return math.inf
    difference = (result.float() - expected.float()).norm() / expected.float().norm()
    return difference.nan_to_num(math.inf, math.inf).item()


@contextmanager
def turn(lock: str, kind: int) -> Iterator[None]:
    """Processes prepare side by side, and each times alone."""
    with Path(lock).open() as file:
        fcntl.flock(file, kind)
        yield


def measure(problem: Problem, options: argparse.Namespace, row: Row) -> Measurement:
    on_gpu = options.device == "cuda"
    feed = {f"x{i}": x for i, x in enumerate(problem.inputs)}
    flops = 0
    with turn(options.lock, fcntl.LOCK_SH):
        model = export(problem, list(feed))
        engine = tensorkiln.build(model)

        def load() -> Callable[[], Tensor]:
            session = tensorkiln.Session(engine, device=options.device, threads=options.threads)
            row.device = session.device_name
            if on_gpu:
                session.tune(feed)
            given = (
                feed if on_gpu else {name: x.numpy() for name, x in feed.items()}
            )  # As the peer's.
            return lambda: torch.as_tensor(next(iter(session.run(given).values())))

        ours, result, megabytes = first_run(load)
        peer_megabytes = None
        has_peer = not (on_gpu and isinstance(problem.function, Operator))
        peer: Callable[[], Tensor]
        if on_gpu and not isinstance(problem.function, Operator):
            peer = partial(FirstResult(problem.function).forward, *problem.inputs)
            with FlopCounterMode(display=False) as counter:
                expected = peer()
            flops = counter.get_total_flops()
        else:
            peer, expected, peer_megabytes = first_run(
                partial(onnxruntime_run, model, feed, options.threads)
            )
        error = relative_error(result, expected.to(result.device))
        repeats = torch.equal(ours(), result)
        size = sum(x.nbytes for x in (*problem.inputs, result))
        if on_gpu:
            megabytes, peer_megabytes = (size + arena_bytes(engine)) / 1e6, None
            torch.cuda.synchronize()

    with turn(options.lock, fcntl.LOCK_EX):
        peer_ms: float | None
        if on_gpu:
            ms = gpu_ms(ours, options.seconds)
            peer_ms = gpu_ms(peer, options.seconds) if has_peer else None
        else:
            ms, peer_ms = cpu_ms([ours, peer], options.seconds, options.threads)
    return Measurement(
        ms=ms,
        megabytes=megabytes,
        error=error,
        repeats=repeats,
        floor_ms=max((size + len(model)) / BYTES_PER_MS, flops / FLOPS_PER_MS),
        peer_ms=peer_ms,
        peer_megabytes=peer_megabytes,
    )


def sweep(options: argparse.Namespace, name: str) -> Row:
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.benchmark = True
    if options.device == "cpu":
        keep_freed_memory()
    row = Row(name)

    def at(factor: int) -> Measurement:
        with torch.device(options.device):
            problem = CASES[name](factor)
        row.linear = problem.linear
        return measure(problem, options, row)

    try:
        row.usual = at(1)
        if not options.no_growth:
            row.grown = at(GROWTH)
    except Exception as failure:  # One case must not end the sweep.
        row.failure = f"{type(failure).__name__}: {failure}".splitlines()[0][:100]
    if options.device == "cuda":
        torch.cuda.empty_cache()
    print(" | ".join(cells(row, options.device == "cuda")), file=sys.stderr, flush=True)
    return row


def cells(row: Row, on_gpu: bool) -> list[str]:
    usual, grown = row.usual, row.grown
    figures = [""] * 8
    if usual:
        figures = [
            f"{usual.ms:.3f}",
            f"{usual.peer_ms:.3f}" if usual.peer_ms else "",
            f"{usual.ms / usual.peer_ms:.2f}" if usual.peer_ms else "",
            f"{usual.ms / usual.floor_ms:.1f}" if on_gpu else "",
            f"{usual.megabytes:.0f}",
            f"{grown.ms / usual.ms:.1f}" if grown else "",
            f"{grown.megabytes / max(usual.megabytes, 0.1):.1f}" if grown else "",
            f"{usual.error:.0e}",
        ]
    return [row.name, *figures, ", ".join(row.faults(on_gpu)) or "ok"]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.sweep", description=__doc__)
    add = parser.add_argument
    add(
        "cases", nargs="*", help="cliffs, operators, or patterns of names; on a GPU, all by default"
    )
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--no-growth", action="store_true", help="only the realistic size")
    add("--threads", type=int, default=1, help="of each side on the CPU (1)")
    add("--jobs", type=int, default=1, help="processes that prepare at once (1)")
    add("--seconds", type=float, default=0.1, help="for one timing (0.1)")
    add("--json", type=Path, metavar="FILE", help="write the results here")
    options = parser.parse_args()
    on_gpu = options.device == "cuda"
    if on_gpu and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; try --device cpu")
    names: list[str] = []
    for pattern in options.cases or ["." if on_gpu else "operators"]:
        sets = {"cliffs": CLIFFS, "operators": OPERATORS}
        found = sets.get(pattern) or [name for name in CASES if re.search(pattern, name)]
        if not found:
            parser.error(f"no case matches {pattern!r}; the cases are: {'; '.join(CASES)}")
        names += [name for name in found if name not in names]

    spawn = multiprocessing.get_context("spawn")
    with tempfile.NamedTemporaryFile() as lock, ProcessPoolExecutor(options.jobs, spawn) as pool:
        options.lock = lock.name
        rows = list(pool.map(partial(sweep, options), names))
    peer = f"PyTorch {torch.__version__}" if on_gpu else f"ONNX Runtime {onnxruntime.__version__}"
    print(f"{max(row.device for row in rows)}; {peer}\n")
    head = ["Case", "ms", "Peer, ms", "Over peer", "Over floor", "MB"]
    head += [f"Time at {GROWTH}x", f"Memory at {GROWTH}x", "Error", "Check"]
    print(report.markdown([head, *(cells(row, on_gpu) for row in rows)]))
    if options.json:
        options.json.write_text(json.dumps(list(map(asdict, rows)), indent=1) + "\n")
    return 1 if any(row.faults(on_gpu) for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
