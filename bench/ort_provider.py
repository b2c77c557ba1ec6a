"""Times models through ONNX Runtime with Tensorkiln's provider, beside `Session`.

Both take the same ONNX file and NumPy arrays, so copies count on both sides. On a GPU they compute
in FP16. Neither is told to tune: each runs for a while first, as in a program.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

from bench.accuracy import is_accurate, relative_error
from bench.workloads import Workload, select

WORKLOADS = ["resnet50:32", "bert:32"]


def milliseconds(run: Callable[[], Any], seconds: float) -> float:
    start, calls = time.perf_counter(), 0
    while calls == 0 or time.perf_counter() - start < seconds:
        run()
        calls += 1
    return (time.perf_counter() - start) / calls * 1e3


def compare(workload: Workload, arguments: argparse.Namespace) -> bool:
    import torch

    import tensorkiln.ort
    from bench.architectures import create
    from bench.model import FULL, SMALL
    from tensorkiln._models import readable

    torch.set_grad_enabled(False)
    model = create(workload.model, SMALL if arguments.small else FULL)
    torch.manual_seed(1)
    inputs = list(model.inputs(workload.batch).values())
    references = [tensor.numpy() for tensor in model.module(*inputs)]
    options: tensorkiln.Options = {"device": arguments.device, "fp16": arguments.device == "cuda"}
    source: Any
    with readable(model.module, inputs) as source:
        provider = tensorkiln.ort.session(source, **options)
        session = tensorkiln.Session(source, **options)
    provider.disable_fallback()
    feed = {info.name: x.numpy() for info, x in zip(session.inputs, inputs, strict=True)}
    runs: list[Callable[[], Any]] = [lambda: provider.run(None, feed), lambda: session.run(feed)]

    for run in runs:
        milliseconds(run, arguments.warm_up)
    rounds = [[milliseconds(run, 0.3) for run in runs] for _ in range(7)]
    ms, session_ms = map(statistics.median, zip(*rounds, strict=True))
    error = relative_error(runs[0](), references)
    print(f"| {workload} | {ms:.3f} | {session_ms:.3f} | {ms / session_ms:.2f} | {error:.1e} |")
    return is_accurate(error, None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, metavar="MODEL[:BATCH]")
    parser.add_argument("--small", action="store_true", help="miniatures of the models")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--warm-up", type=float, default=60, help="seconds for each side")
    arguments = parser.parse_args()
    print("| Workload | Provider, ms | Session, ms | Ratio | Error |\n" + "| --- " * 5 + "|")
    passed = [compare(each, arguments) for name in arguments.workloads for each in select(name)]
    raise SystemExit(not all(passed))


if __name__ == "__main__":
    main()
