"""Checks refit and weight streaming at full size, in float16, against float32 PyTorch.

refit      ResNet-50, built with other weights and refitted, must give the outputs of a fresh build
           and run within 2% of its speed.
streaming  BERT-large must be right with a budget of a quarter of its weights, and the budget and
           the scratch memory together must stay under half of them.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import numpy_helper

from bench.accuracy import Array, is_accurate, relative_error
from bench.architectures import create
from bench.export import export
from bench.model import FULL, SMALL, Model
from bench.steps import PACKAGE

ROUNDS = 3
Checks = dict[str, bool]


@dataclass(frozen=True)
class Bench:
    command: Path
    device: str
    runs: int
    folder: Path

    def kiln(self, *arguments: object) -> str:
        done = subprocess.run([self.command, *map(str, arguments)], capture_output=True, text=True)
        if done.returncode != 0:
            sys.exit(f"kiln {arguments[0]} failed:\n{done.stderr}")
        return done.stdout

    def prepare(self, model: Model, batch: int) -> tuple[Path, Array]:
        """Exports the model and saves inputs. Gives the file and PyTorch's output."""
        export(model, "script", self.folder / "model.onnx")
        inputs = model.inputs(batch)
        for name, tensor in inputs.items():
            np.save(self.folder / f"input {name}.npy", tensor.numpy())
        return self.folder / "model.onnx", model.module(*inputs.values())[0].numpy()

    def run(self, engine: Path, runs: int, *flags: str) -> tuple[Array, dict[str, Any]]:
        """The output and the report. All runs share one cache, and so one choice of kernels."""
        command: list[object] = ["run", engine]
        if runs > 0:
            command = ["bench", engine, "--json", "--runs", runs, "--warmup", runs]
        for file in self.folder.glob("input *.npy"):
            command.append(f"--input={file.stem.removeprefix('input ')}={file}")
        command += ["--device", self.device, "--cache-dir", self.folder / "cache"]
        text = self.kiln(*command, "--output-dir", self.folder, *flags)
        return np.load(self.folder / "output_0.npy"), json.loads(text) if runs > 0 else {}


def with_other_weights(source: Path, target: Path) -> None:
    model = onnx.load(source)
    random = np.random.default_rng(0)
    for tensor in model.graph.initializer:
        values = numpy_helper.to_array(tensor)
        if values.dtype == np.float32 and values.ndim > 0:
            tensor.raw_data = random.permutation(values.ravel()).tobytes()
    onnx.save(model, target)


def check_refit(bench: Bench, small: bool) -> Checks:
    model = create("resnet50", replace(SMALL, image=16) if small else FULL)
    file, reference = bench.prepare(model, 1 if small else 32)
    other, fresh, refitted = (bench.folder / name for name in ("other.onnx", "fresh", "refitted"))
    with_other_weights(file, other)
    bench.kiln("build", file, "--fp16", "-o", fresh)
    bench.kiln("build", other, "--fp16", "--refit", "-o", refitted)
    before, _ = bench.run(refitted, 0)
    bench.kiln("refit", refitted, file, "-o", refitted)

    turns = [
        [bench.run(engine, bench.runs) for engine in (fresh, refitted)]
        for _ in range(ROUNDS if bench.runs > 0 else 1)
    ]
    (expected, _), (output, _) = turns[-1]
    old, new = (relative_error([each], [reference]) for each in (before, output))
    checks = {
        f"error {old:.1e} before the refit": not is_accurate(old, None),
        f"error {new:.1e} after it": is_accurate(new, None),
        "the same bits as a fresh build": np.array_equal(output, expected),
    }
    if bench.runs > 0:
        theirs, ours = (min(turn[side][1]["median_ms"] for turn in turns) for side in (0, 1))
        checks[f"{ours:.3f} ms, and {theirs:.3f} ms for a fresh build"] = ours <= 1.02 * theirs
    return checks


def check_streaming(bench: Bench, small: bool) -> Checks:
    scale = replace(SMALL, layers=4, width=64) if small else replace(FULL, layers=24, width=1024)
    file, reference = bench.prepare(create("bert", scale), 1 if small else 8)
    engine = bench.folder / "engine"
    bench.kiln("build", file, "--fp16", "--weight-streaming", "-o", engine)
    output, report = bench.run(engine, max(bench.runs, 1), "--weight-budget", "25%")
    error = relative_error([output], [reference])
    checks = {f"error {error:.1e} at a quarter": is_accurate(error, None)}
    if sizes := report.get("weight_streaming"):
        held = sizes["budget_bytes"] + sizes["scratch_bytes"]
        share = held / sizes["streamable_bytes"]
        checks[f"budget and scratch are {held} bytes, {share:.1%} of the weights"] = share < 0.5
    elif bench.device != "cpu":
        checks["weights were streamed"] = False
    if bench.runs > 0:
        resident = bench.run(engine, bench.runs)[1]["median_ms"]
        print(f"streaming: {report['median_ms']:.3f} ms, and {resident:.3f} ms without a budget")
    return checks


def main() -> int:
    known = {"refit": check_refit, "streaming": check_streaming}
    parser = argparse.ArgumentParser(
        prog="python -m bench.weights",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--only", choices=known, help="by default both")
    add("--small", action="store_true", help="miniature models, to try the procedure out")
    add("--device", default="cuda", help="as for kiln (cuda)")
    add("--runs", type=int, default=100, help="timed runs (100); 0 compares no times")
    add("--kiln", type=Path, default=PACKAGE.parent / "build/bin/kiln", metavar="FILE")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    passed = True
    for name in [arguments.only] if arguments.only else known:
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(arguments.kiln, arguments.device, arguments.runs, Path(folder))
            for text, holds in known[name](bench, arguments.small).items():
                print(f"{name}: {text}: {'ok' if holds else 'FAILED'}", flush=True)
                passed = passed and holds
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
