"""How the CPU time and the peak memory of `kiln build` grow with the length of the graph."""

# Linux starts a child's peak memory at its parent's, so this process imports nothing large.

import argparse
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
KINDS = ["chain", "residual", "fan-out", "shapes"]


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.3f} s, {self.megabytes:.0f} MB"


def cost_of(command: list[str]) -> Cost:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"this failed: {' '.join(command)}")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def write_model(kind: str, nodes: int, folder: Path) -> Path:
    model = folder.resolve() / f"{kind}-{nodes}.onnx"
    if not model.exists():
        folder.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", "bench.long_graphs", kind, str(nodes), str(model)]
        subprocess.run(command, cwd=ROOT, check=True)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev scaling", description=__doc__)
    parser.add_argument("--kind", action="append", choices=KINDS, help="by default, all")
    parser.add_argument("--nodes", type=int, default=100_000, help="of the longest graph")
    parser.add_argument("--runs", type=int, default=5, help="the quickest counts")
    parser.add_argument("--fp16", action="store_true")
    parser.add_argument("--kiln", default=str(ROOT / "build/bin/kiln"))
    parser.add_argument("--work", type=Path, default=ROOT / "build/scaling")
    options = parser.parse_args()

    def build(model: Path) -> Cost:
        output = ["-o", str(model.with_suffix(".engine"))]
        return cost_of([options.kiln, "build", str(model), *output, *["--fp16"] * options.fp16])

    lengths = [options.nodes // 100, options.nodes // 10, options.nodes]
    print("| Graph |", *(f"{nodes:,} nodes |" for nodes in lengths), "Last step: time, memory |")
    print("| --- " * (len(lengths) + 2) + "|")
    for kind in options.kind or KINDS:
        models = [write_model(kind, nodes, options.work) for nodes in lengths]
        # The lengths take turns, so that a busy spell does not fall on one of them.
        rounds = [[build(model) for model in models] for _ in range(options.runs)]
        costs = [min(runs) for runs in zip(*rounds, strict=True)]
        growth = (f"×{long / short:.1f}" for short, long in zip(*costs[-2:], strict=True))
        print(f"| {kind} |", *(f"{cost} |" for cost in costs), ", ".join(growth), "|", flush=True)


if __name__ == "__main__":
    main()
