"""BERT on requests whose batch size and length never come twice, with PyTorch tensors.

Kernels for classes of sizes serve them. Every output is checked against float32 PyTorch.
"""

import argparse
import itertools
import random
import sys
import tempfile
import time
from pathlib import Path

import torch

import tensorkiln
from bench.accuracy import is_accurate, relative_error
from bench.architectures import create
from bench.export import export
from bench.model import FULL, SMALL, Model
from bench.start import wait_until_idle


def serve(
    session: tensorkiln.Session, model: Model, shapes: list[tuple[int, int]], device: str
) -> tuple[float, float]:
    """The mean milliseconds for a request, and the worst error."""
    seconds, worst = 0.0, 0.0
    for shape in shapes:
        ids = torch.randint(100, shape, device=device)
        mask = torch.ones_like(ids)
        expected = model.module(ids, mask)[0].cpu()
        began = time.perf_counter()
        (output,) = session.run({"input_ids": ids, "attention_mask": mask}).values()
        output[0, 0, 0].item()  # Waits for the device.
        seconds += time.perf_counter() - began
        worst = max(worst, relative_error([output.cpu().numpy()], [expected.numpy()]))
    return seconds / len(shapes) * 1e3, worst


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.varying", description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--small", action="store_true", help="a miniature model")
    arguments = parser.parse_args()
    device = arguments.device
    torch.set_grad_enabled(False)
    model = create("bert", SMALL if arguments.small else FULL)
    with tempfile.TemporaryDirectory() as folder:
        export(model, "script", Path(folder, "model.onnx"))
        session = tensorkiln.Session(Path(folder, "model.onnx"), fp16=True, device=device)
    model.module.to(device)

    longest = model.inputs(1)["input_ids"].shape[1]
    shapes = list(itertools.product(range(1, 33), range(longest // 8, longest + 1)))
    random.Random(0).shuffle(shapes)
    serve(session, model, shapes[:1], device)
    accurate = True
    for when, part in (
        ("at first", shapes[1:11]),
        ("meanwhile", shapes[11:200]),
        ("later", shapes[200:400]),
    ):
        if when == "later":
            wait_until_idle()
        each, error = serve(session, model, part, device)
        tokens = sum(batch * length for batch, length in part) / len(part)
        print(f"{when}: {each:.2f} ms for {tokens:.0f} tokens on average, error {error:.1e}")
        accurate = accurate and is_accurate(error, None)
    return 0 if accurate else 1


if __name__ == "__main__":
    sys.exit(main())
