"""The time for each token through `Generator`, in float16 and with 4-bit weights.

The floor is the time that the weights and the cache take to read, at the bandwidth measured in the
same run. On the CPU, ONNX Runtime runs the same files. Each engine has a process of its own, whose
peak memory includes loading the model and the rows above.
"""

# Libraries are imported where they are needed, so that none counts against another's memory.

import argparse
import itertools
import json
import math
import multiprocessing
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from bench import report

T = TypeVar("T")
# Takes prompts and a number of steps, and yields after each step.
Loop = Callable[[NDArray[np.int64], int], Iterator[None]]


@dataclass(frozen=True)
class Plan:
    device: str
    threads: int
    cases: list[tuple[int, int]]  # Batch, and tokens in each prompt.
    steps: int
    rounds: int
    clock: Callable[[], float]


@dataclass(frozen=True)
class Times:
    prompt_ms: float
    token_ms: float
    peak_mb: float


def in_new_process(function: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def bytes_per_second(plan: Plan) -> float:
    """The best of reading and of copying more than the caches hold."""
    import torch

    torch.set_num_threads(plan.threads)
    source = torch.ones(2**27 if plan.device == "cpu" else 2**30, device=plan.device)
    target = torch.zeros_like(source)

    def rate(work: Callable[[], Any], size: int) -> float:
        repeats = 1 if plan.device == "cpu" else 10
        began = plan.clock()
        [work() for _ in range(repeats)][-1].ravel()[0].item()
        return repeats * size / (plan.clock() - began)

    works = (source.sum, source.nbytes), (lambda: target.copy_(source), 2 * source.nbytes)
    return max(rate(work, size) for work, size in works * 5)


def head_size(folder: Path) -> int:
    return json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]["head_size"]


def bytes_read(folder: Path) -> tuple[int, int]:
    """What a step reads of the weights, and for each token in the cache."""
    import onnx

    def size(kind: int, shape: list[int]) -> int:
        return onnx.helper.tensor_dtype_to_np_dtype(kind).itemsize * math.prod(shape)

    graph = onnx.load(folder / "model.onnx", load_external_data=False).graph
    factors = {name for node in graph.node if "MatMul" in node.op_type for name in node.input}
    weights = [size(w.data_type, list(w.dims)) for w in graph.initializer if w.name in factors]
    cache = [port.type.tensor_type for port in graph.input if port.name.startswith("past")]
    slots = [size(c.elem_type, [c.shape.dim[1].dim_value, head_size(folder)]) for c in cache]
    return sum(weights), sum(slots)


def tensorkiln_loop(folder: Path, plan: Plan) -> Loop:
    import tensorkiln

    generator = tensorkiln.Generator(folder, device=plan.device, threads=plan.threads)

    def loop(prompts: NDArray[np.int64], steps: int) -> Iterator[None]:
        # What `generate_tokens` collects. A step gives its tokens in the order of the prompts.
        previous = len(prompts)
        for row, _ in generator._start(prompts.tolist(), {"max_tokens": steps, "temperature": 0}):
            if row <= previous:
                yield
            previous = row

    return loop


def onnxruntime_loop(folder: Path, plan: Plan) -> Loop:
    """As ONNX Runtime GenAI drives it, with the past and the present in one buffer."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = plan.threads
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])

    def loop(ids: NDArray[np.int64], steps: int) -> Iterator[None]:
        batch, length = ids.shape
        binding, cache = session.io_binding(), []
        for past in (port for port in session.get_inputs() if port.name.startswith("past")):
            shape = batch, past.shape[1], length + steps, head_size(folder)
            zeros = np.zeros(shape, np.float16 if "16" in past.type else np.float32)
            cache.append(onnxruntime.OrtValue.ortvalue_from_numpy(zeros))
            binding.bind_ortvalue_input(past.name, cache[-1])
            binding.bind_ortvalue_output(past.name.replace("past_key_values", "present"), cache[-1])
        for step in range(steps):
            binding.bind_cpu_input("input_ids", ids)
            binding.bind_cpu_input("attention_mask", np.ones((batch, length + step), np.int64))
            binding.bind_output("logits")
            session.run_with_iobinding(binding)
            ids = binding.get_outputs()[-1].numpy()[:, -1:].astype(np.float32).argmax(-1)
            yield

    return loop


def measure(engine: Callable[[Path, Plan], Loop], folder: Path, plan: Plan) -> list[Times]:
    """The best round of each case. Every prompt is new, so that none is found in the cache."""
    loop, random = engine(folder, plan), np.random.default_rng(0)
    found = []
    for case in plan.cases:
        for _ in range(0 if plan.device == "cpu" else 3):  # For the kernels that are made later.
            from bench.start import wait_until_idle

            list(loop(random.integers(512, size=case), plan.steps + 1))
            wait_until_idle()
        prompts, tokens = [], []
        for _ in range(plan.rounds):
            marks = [plan.clock()]
            marks += (plan.clock() for _ in loop(random.integers(512, size=case), plan.steps + 1))
            prompts.append(marks[1] - marks[0])
            tokens.append((marks[-1] - marks[1]) / (len(marks) - 2) if marks[2:] else math.inf)
        (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        found.append(Times(min(prompts) * 1e3, min(tokens) * 1e3, int(peak) * 1024 / 1e6))
    return found


def rows_for(name: str, folder: Path, plan: Plan, bandwidth: float) -> list[dict[str, str]]:
    weights, slot = bytes_read(folder)
    engines = {"Tensorkiln": tensorkiln_loop}
    if plan.device == "cpu":
        engines["ONNX Runtime"] = onnxruntime_loop
    rows = []
    for engine, loop in engines.items():
        measured = in_new_process(measure, loop, folder, plan)
        for (batch, prompt), times in zip(plan.cases, measured, strict=True):
            floor_ms = (weights + slot * batch * (prompt + plan.steps / 2)) / bandwidth * 1e3
            row = {
                "Weights": name,
                "Engine": engine,
                "Batch": str(batch),
                "Prompt": str(prompt),
                "Prompt, ms": f"{times.prompt_ms:.1f}",
                "Token, ms": f"{times.token_ms:.3f}",
                "Floor, ms": f"{floor_ms:.3f}",
                "Over the floor": f"{times.token_ms / floor_ms:.2f}",
                "Host memory, MB": f"{times.peak_mb:.0f}",
            }
            rows.append(row)
    return rows


def case_of(text: str) -> tuple[int, int]:
    batch, prompt = map(int, text.split("x"))
    if min(batch, prompt) < 1:
        raise ValueError
    return batch, prompt


def main() -> None:
    from bench.decoders import FAMILIES, write_decoder

    parser = argparse.ArgumentParser(prog="python -m bench.generation", description=__doc__)
    add = parser.add_argument
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--family", choices=FAMILIES, nargs="+", default=list(FAMILIES))
    add("--weights", choices=["float16", "4-bit"], nargs="+", default=["float16", "4-bit"])
    add("--model", type=Path, metavar="DIR", help="a folder from ONNX Runtime GenAI, instead")
    add("--cases", type=case_of, nargs="+", metavar="BATCHxPROMPT", help="1x512 1x4096 16x512")
    add("--steps", type=int, default=64, help="tokens that are timed after each prompt (64)")
    add("--rounds", type=int, default=3, help="of which the best counts (3)")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--cpu-time", action="store_true", help="for one thread on a busy machine")
    add("--small", action="store_true", help="a miniature model, to try the procedure out")
    given = parser.parse_args()
    if min(given.steps, given.rounds, given.threads) < 1:
        parser.error("--steps, --rounds and --threads must be at least 1")
    usual = [(1, 8), (1, 64), (16, 8)] if given.small else [(1, 512), (1, 4096), (16, 512)]
    clock = time.process_time if given.cpu_time else time.perf_counter
    plan = Plan(given.device, given.threads, given.cases or usual, given.steps, given.rounds, clock)

    bandwidth = in_new_process(bytes_per_second, plan)
    rows = rows_for(given.model.name, given.model, plan, bandwidth) if given.model else []
    for name, weights in itertools.product([] if given.model else given.family, given.weights):
        with tempfile.TemporaryDirectory() as folder:
            family = FAMILIES[name].small() if given.small else FAMILIES[name]
            write_decoder(Path(folder), family, weights == "4-bit")
            rows += rows_for(f"{name}, {weights}", Path(folder), plan, bandwidth)
    print(f"{plan.device}; memory at {bandwidth / 1e9:.1f} GB/s\n")
    print(report.markdown([list(rows[0]), *(list(row.values()) for row in rows)]))


if __name__ == "__main__":
    main()
