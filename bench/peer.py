"""One workload's PyTorch process: it saves the float32 reference, then compiles the peer.

Many of these prepare side by side. Each then writes `{}` and waits for a line, so that they
are timed in turn, and answers with its result as JSON.
"""

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
import torch._inductor.config
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from bench import architectures
from bench.accuracy import Array, relative_error
from bench.case import Case
from bench.liveness import peak_elements
from bench.model import FULL, SMALL, Model

# An H100 80GB HBM3's measured float16 products and memory bandwidth.
FLOPS_PER_MS = 798e9
BYTES_PER_MS = 3.0e9


def to_numpy(tensors: Sequence[Tensor]) -> list[Array]:
    return [tensor.cpu().contiguous().numpy() for tensor in tensors]


def weight_bytes(module: nn.Module) -> int:
    """In float16. Embedding tables are left out, since a run reads only a few of their rows."""
    layers = [layer for layer in module.modules() if not isinstance(layer, nn.Embedding)]
    return sum(2 * weight.numel() for layer in layers for weight in layer.parameters(recurse=False))


def save_reference(model: Model, batch: int, device: str, case: Case) -> None:
    torch.manual_seed(1)
    inputs = model.inputs(batch)
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False
    placed = [tensor.to(device) for tensor in inputs.values()]
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        outputs = model.module(*placed)
    floor_ms = max(
        counter.get_total_flops() / FLOPS_PER_MS, weight_bytes(model.module) / BYTES_PER_MS
    )
    peak = peak_elements(lambda: model.module(*placed))  # With fused attention this time.
    references = to_numpy(outputs[: model.checked_outputs])
    case.save({name: x.numpy() for name, x in inputs.items()}, references, floor_ms, peak)


def lower_precision(module: nn.Module, inputs: list[Tensor]) -> list[Tensor]:
    # `module.half()` would also round the frequencies of rotary embeddings.
    for weight in module.parameters():
        weight.data = weight.data.half()
    for layer in module.modules():
        if not hasattr(layer, "inv_freq"):
            for name, buffer in layer.named_buffers(recurse=False):
                if buffer.is_floating_point():
                    setattr(layer, name, buffer.half())
        if isinstance(layer, nn.LSTM):
            layer.flatten_parameters()
    return [x.half() if x.is_floating_point() else x for x in inputs]


def to_channels_last(module: nn.Module, inputs: list[Tensor]) -> list[Tensor]:
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    kinds = (nn.Conv2d, nn.ConvTranspose2d, nn.Conv3d)
    convolutions = [layer for layer in module.modules() if isinstance(layer, kinds)]
    for layer in convolutions:
        layer.to(memory_format=formats[layer.weight.ndim])
    return [
        x.contiguous(memory_format=formats[x.ndim]) if convolutions and x.ndim in formats else x
        for x in inputs
    ]


class CpuPeer:
    """The compiled module in float32, by the wall clock."""

    def __init__(self, run: Callable[[], Sequence[Tensor]]) -> None:
        self.run = run
        self.outputs = run()

    def times_ms(self, runs: int) -> list[float]:
        times = []
        for _ in range(runs):
            start = time.perf_counter()
            self.outputs = self.run()
            times.append((time.perf_counter() - start) * 1e3)
        return times


class CudaPeer:
    """The compiled module as one CUDA graph, timed by events."""

    def __init__(self, run: Callable[[], Sequence[Tensor]]) -> None:
        self.run = run  # The graph holds only the addresses of the inputs and frozen weights.
        torch.backends.cudnn.benchmark = True
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):  # Compiling and tuning cannot be captured.
                run()
        torch.cuda.synchronize()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=stream):
            self.outputs = run()
        torch.cuda.synchronize()

    def times_ms(self, runs: int) -> list[float]:
        starts = [torch.cuda.Event(enable_timing=True) for _ in range(runs)]
        ends = [torch.cuda.Event(enable_timing=True) for _ in range(runs)]
        for start, end in zip(starts, ends, strict=True):
            start.record()
            self.graph.replay()
            end.record()
        torch.cuda.synchronize()
        return [start.elapsed_time(end) for start, end in zip(starts, ends, strict=True)]


def compile_peers(model: Model, device: str, case: Case, float32: bool) -> list[CpuPeer | CudaPeer]:
    """Compiled PyTorch, and eager PyTorch if the model asks for that."""
    architectures.specialize_for_compiling(model)
    inputs = [torch.from_numpy(array).to(device) for array in case.inputs().values()]
    if device == "cuda" and not float32:
        inputs = lower_precision(model.module, inputs)
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True
    inputs = to_channels_last(model.module, inputs)
    torch._inductor.config.freezing = True
    mode = "max-autotune-no-cudagraphs" if model.autotune and device == "cuda" else None
    kind = CudaPeer if device == "cuda" else CpuPeer
    compiled = torch.compile(model.module, dynamic=False, mode=mode)
    modules = [model.module, compiled] if model.eager_peer else [compiled]
    return [kind(partial(module, *inputs)) for module in modules]


def median_ms(peer: CpuPeer | CudaPeer, runs: int) -> float:
    peer.times_ms(runs)  # Brings the clocks up.
    return statistics.median(peer.times_ms(runs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("batch", type=int)
    parser.add_argument("size", choices=["full", "small"])
    parser.add_argument("device", choices=["cuda", "cpu"])
    parser.add_argument("case", type=Path)
    parser.add_argument("--runs", type=int, help="without this, only the reference is made")
    parser.add_argument("--float32", action="store_true", help="with TF32, in place of float16")
    arguments = parser.parse_args()

    # What the libraries and their child processes print must not get into the replies.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)

    torch.set_grad_enabled(False)
    scale = SMALL if arguments.size == "small" else FULL
    model = architectures.create(arguments.model, scale)
    model.module.to(arguments.device)
    case = Case(arguments.case)
    if not case.exists():
        save_reference(model, arguments.batch, arguments.device, case)
    if not arguments.runs:
        return

    start = time.perf_counter()
    peers = compile_peers(model, arguments.device, case, arguments.float32)
    compile_s = time.perf_counter() - start
    print("{}", file=replies)
    if not sys.stdin.readline():
        return
    times = {peer: median_ms(peer, arguments.runs) for peer in peers}
    peer = min(times, key=times.__getitem__)
    error = relative_error(to_numpy(peer.outputs[: model.checked_outputs]), case.references())
    name = torch.cuda.get_device_name() if arguments.device == "cuda" else "CPU"
    result = {"median_ms": times[peer], "error": error, "device": name, "compile_s": compile_s}
    print(json.dumps(result), file=replies)


if __name__ == "__main__":
    main()
