"""The time for each token through `Generator`, in float16 and with 4-bit weights.

The floor is the time that the weights and the cache take to read, at the bandwidth measured in the
same run. On the CPU, ONNX Runtime runs the same files. Each engine has a process of its own, whose
peak memory includes loading the model and the rows above. On a GPU those load side by side, and
then take turns.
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
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench import report

# Takes prompts and a number of steps, and yields after each step.
Loop = Callable[[NDArray[np.int64], int], Iterator[None]]
# A prompt of 30,000 tokens leaves a cache of 32,768 slots, and one of 512 a cache of 1,024.
USUAL_CASES = "1x512 1x4096 16x512 1x512/30000"


@dataclass(frozen=True)
class Case:
    batch: int
    prompt: int  # The tokens in each.
    earlier: int = 0  # Those of a prompt before, whose larger cache a conversation keeps.

    def __str__(self) -> str:
        return f"{self.prompt}, after {self.earlier}" if self.earlier else str(self.prompt)


@dataclass(frozen=True)
class Plan:
    device: str
    threads: int
    cases: list[Case]
    steps: int
    rounds: int
    clock: Callable[[], float]


@dataclass(frozen=True)
class Times:
    prompt_ms: float
    token_ms: float
    peak_mb: float


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def wait_for(futures: list[Future[None]]) -> None:
    for future in futures:
        future.result()


def load_torch() -> None:
    import torch

    torch.cuda.init()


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


class Engine:
    """One engine with one model, in the process that has opened it."""

    loop: Loop

    @classmethod
    def open(cls, make: Callable[[Path, Plan], Loop], folder: Path, plan: Plan) -> None:
        cls.loop = make(folder, plan)

    @classmethod
    def rounds(cls, case: Case, steps: int) -> Iterator[Iterator[None]]:
        """Every prompt is new, so that no more than its first token is found in the cache."""
        random = np.random.default_rng(0)
        for round_ in itertools.count():
            prompts = random.integers(512, size=(case.batch, case.prompt))
            prompts[:, 0] = 511 if case.earlier else round_ % 511
            if case.earlier and round_ == 0:
                list(cls.loop(np.full((case.batch, case.earlier), 511), 1))
            yield cls.loop(prompts, steps + 1)

    @classmethod
    def settle(cls, plan: Plan) -> None:
        """A GPU's kernels are made and timed in the background, as shapes repeat."""
        from bench.start import wait_until_idle

        for case in plan.cases:
            for steps in itertools.islice(cls.rounds(case, plan.steps), 4):
                list(steps)
                wait_until_idle(0.25)

    @classmethod
    def measure(cls, plan: Plan) -> list[Times]:
        """The best round of each case. A GPU rests before each, since the prompts of the rounds
        before may leave its clock low."""
        from bench.start import wait_until_idle

        found = []
        for case in plan.cases:
            prompts, tokens = [], []
            for steps in itertools.islice(cls.rounds(case, plan.steps), plan.rounds):
                if plan.device != "cpu":
                    wait_until_idle(0.3)
                marks = [plan.clock()]
                marks += (plan.clock() for _ in steps)
                prompts.append(marks[1] - marks[0])
                tokens.append((marks[-1] - marks[1]) / (len(marks) - 2) if marks[2:] else math.inf)
            (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
            found.append(Times(min(prompts) * 1e3, min(tokens) * 1e3, int(peak) * 1024 / 1e6))
        return found


def rows_for(
    name: str, engine: str, folder: Path, measured: list[Times], plan: Plan, bandwidth: float
) -> Iterator[dict[str, str]]:
    weights, slot = bytes_read(folder)
    for case, times in zip(plan.cases, measured, strict=True):
        floor_ms = (weights + slot * case.batch * (case.prompt + plan.steps / 2)) / bandwidth * 1e3
        yield {
            "Weights": name,
            "Engine": engine,
            "Batch": str(case.batch),
            "Prompt": str(case),
            "Prompt, ms": f"{times.prompt_ms:.1f}",
            "Token, ms": f"{times.token_ms:.3f}",
            "Floor, ms": f"{floor_ms:.3f}",
            "Over the floor": f"{times.token_ms / floor_ms:.2f}",
            "Host memory, MB": f"{times.peak_mb:.0f}",
        }


def table(folders: dict[str, Path], plan: Plan) -> str:
    engines = {"Tensorkiln": tensorkiln_loop}
    if plan.device == "cpu":
        engines["ONNX Runtime"] = onnxruntime_loop
    pairs = list(itertools.product(folders, engines))
    with ExitStack() as stack:
        probe = stack.enter_context(new_process())
        processes = {pair: stack.enter_context(new_process()) for pair in pairs}

        def start(name: str, engine: str) -> Future[None]:
            return processes[name, engine].submit(Engine.open, engines[engine], folders[name], plan)

        if plan.device != "cpu":
            wait_for([probe.submit(load_torch), *itertools.starmap(start, pairs)])
            # One at a time, or each would time its tactics on a GPU that the others keep busy.
            for process in processes.values():
                process.submit(Engine.settle, plan).result()
        bandwidth = probe.submit(bytes_per_second, plan).result()
        rows: list[dict[str, str]] = []
        for (name, engine), process in processes.items():
            if plan.device == "cpu":
                start(name, engine).result()
            measured = process.submit(Engine.measure, plan).result()
            if plan.device == "cpu":
                process.shutdown()
            rows += rows_for(name, engine, folders[name], measured, plan, bandwidth)
    cells = [list(rows[0]), *(list(row.values()) for row in rows)]
    return f"{plan.device}; memory at {bandwidth / 1e9:.1f} GB/s\n\n{report.markdown(cells)}"


def case_of(text: str) -> Case:
    sizes = [int(size) for size in re.split("[x/]", text)]
    if len(sizes) not in (2, 3) or min(sizes) < 1:
        raise ValueError
    return Case(*sizes)


def main() -> None:
    from bench.decoders import FAMILIES, write_decoder

    parser = argparse.ArgumentParser(prog="python -m bench.generation", description=__doc__)
    add = parser.add_argument
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--family", choices=FAMILIES, nargs="+", default=list(FAMILIES))
    add("--weights", choices=["float16", "4-bit"], nargs="+", default=["float16", "4-bit"])
    add("--model", type=Path, metavar="DIR", help="a folder from ONNX Runtime GenAI, instead")
    add("--cases", type=case_of, nargs="+", metavar="BATCHxPROMPT[/EARLIER]", help=USUAL_CASES)
    add("--work", type=Path, metavar="DIR", help="keeps the models between runs")
    add("--steps", type=int, default=64, help="tokens that are timed after each prompt (64)")
    add("--rounds", type=int, default=3, help="of which the best counts (3)")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--cpu-time", action="store_true", help="for one thread on a busy machine")
    add("--small", action="store_true", help="a miniature model, to try the procedure out")
    given = parser.parse_args()
    if min(given.steps, given.rounds, given.threads) < 1:
        parser.error("--steps, --rounds and --threads must be at least 1")
    usual = [case_of(text) for text in ("1x8 1x64 16x8" if given.small else USUAL_CASES).split()]
    usual = [case for case in usual if given.device != "cpu" or not case.earlier]
    clock = time.process_time if given.cpu_time else time.perf_counter
    plan = Plan(given.device, given.threads, given.cases or usual, given.steps, given.rounds, clock)
    if given.model:
        print(table({given.model.name: given.model}, plan))
        return

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(given.threads) as pool:
        folders, writing = {}, []
        for name, weights in itertools.product(given.family, given.weights):
            folder = Path(given.work or scratch, f"{name}-{weights}{'-small' * given.small}")
            folders[f"{name}, {weights}"] = folder
            family = FAMILIES[name].small() if given.small else FAMILIES[name]
            if not (folder / "tokenizer.json").exists():
                folder.mkdir(parents=True, exist_ok=True)
                writing.append(pool.submit(write_decoder, folder, family, weights == "4-bit"))
        wait_for(writing)
        print(table(folders, plan))


if __name__ == "__main__":
    main()
