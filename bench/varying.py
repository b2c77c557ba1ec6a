"""Requests whose shapes never come twice, beside the same shapes when tuned, with PyTorch tensors.

Kernels for classes of sizes serve them. A time is the mean wall time of a call that waits, and its
output is checked against float32 PyTorch.
"""

import argparse
import itertools
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

import tensorkiln
from bench import report
from bench.accuracy import is_accurate, relative_error
from bench.architectures import create
from bench.export import export
from bench.model import FULL, SMALL, Inputs
from bench.start import wait_until_idle


@dataclass(frozen=True)
class Traffic:
    model: str
    sizes: tuple[Sequence[int], Sequence[int]]  # Each request has a pair of its own.
    inputs: Callable[[int, int], Inputs]


def tokens(batch: int, length: int) -> Inputs:
    ids = torch.randint(100, (batch, length))
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def image(height: int, width: int) -> Inputs:
    return {"input": torch.randn(1, 3, height, width)}


TRAFFIC = {
    "lengths": Traffic("bert", ([1], range(8, 257)), tokens),
    "batches": Traffic("bert", (range(1, 33), range(16, 385)), tokens),
    "images": Traffic("yolo11s", (range(288, 801, 32), range(288, 801, 32)), image),
}


class Server:
    def __init__(self, traffic: Traffic, small: bool, device: str) -> None:
        model = create(traffic.model, SMALL if small else FULL)
        axes = model.dynamic_axes or {"input": {2: "height", 3: "width"}}
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "model.onnx")
            export(replace(model, dynamic_axes=axes), "script", file, batch=1)
            self.session = tensorkiln.Session(file, fp16=True, device=device, cache_folder="")
        self._module = model.module.to(device)
        self._wait = torch.cuda.synchronize if device == "cuda" else lambda: None
        self._results: list[tuple[Inputs, torch.Tensor]] = []

    def milliseconds(self, requests: Sequence[Inputs]) -> float:
        seconds = []
        for request in requests:
            self._wait()
            began = time.perf_counter()
            (output,) = self.session.run(request).values()
            self._wait()
            seconds.append(time.perf_counter() - began)
            # Outputs that stayed on the GPU would have PyTorch allocate memory in a timed call.
            self._results.append((request, output.cpu()))
        return statistics.mean(seconds) * 1e3

    def worst_error(self) -> float:
        """Of all timed calls. It comes last, since the first call after other work is slow."""
        return max(
            relative_error([output.numpy()], [self._module(*request.values())[0].cpu().numpy()])
            for request, output in self._results
        )

    def serve(self, requests: Sequence[Inputs]) -> None:
        """And waits for the kernels that they call for."""
        for request in requests:
            self.session.run(request)
        wait_until_idle(0.5)


def with_unaligned_input(request: Inputs) -> Inputs:
    name, last = list(request.items())[-1]
    moved = last.new_empty(last.numel() + 1)[1:].view_as(last).copy_(last)
    return request | {name: moved}


def measure(server: Server, requests: list[Inputs], count: int) -> dict[str, float]:
    """A class's first two runs on new kernels also build its graphs, so those are timed apart."""
    early, rest = requests[: len(requests) * 4 // 5], requests[len(requests) * 4 // 5 :]
    server.serve(early)
    figures = {"First on new kernels": server.milliseconds(rest[:count])}
    server.serve(rest[count : -2 * count])
    last = rest[-count:]
    server.milliseconds(rest[-2 * count : -count])
    figures["Unseen"] = server.milliseconds(last)
    for request in last:
        server.session.tune(request)
    server.milliseconds(last * 3)
    figures["Tuned"] = server.milliseconds(last * 5)
    unaligned = with_unaligned_input(last[0])
    server.serve([unaligned] * 200)
    server.milliseconds([unaligned] * 3)
    ratio = server.milliseconds([unaligned] * 30) / server.milliseconds([last[0]] * 30)
    return figures | {"Unaligned over aligned": ratio}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.varying", description=__doc__)
    parser.add_argument("--traffic", choices=TRAFFIC, nargs="+", default=list(TRAFFIC))
    parser.add_argument("--shapes", type=int, choices=range(1, 13), default=6, help="to time (6)")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--small", action="store_true", help="a miniature BERT, and no detector")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    rows, accurate = [], True
    for name in arguments.traffic:
        traffic = TRAFFIC[name]
        if arguments.small and traffic.model != "bert":
            continue
        server = Server(traffic, arguments.small, arguments.device)
        requests = [
            {key: x.to(arguments.device) for key, x in traffic.inputs(*sizes).items()}
            for sizes in random.Random(0).sample(list(itertools.product(*traffic.sizes)), 240)
        ]
        figures = measure(server, requests, arguments.shapes)
        cells = {"Traffic": name} | {title: f"{figure:.3f}" for title, figure in figures.items()}
        error = server.worst_error()
        rows.append(cells | {"Error": f"{error:.1e}"})
        accurate = accurate and is_accurate(error, None)
    if rows:
        print(report.markdown([list(rows[0]), *(list(row.values()) for row in rows)]))
    return 0 if accurate else 1


if __name__ == "__main__":
    sys.exit(main())
