"""What default settings give through `Session` and through TensorRT's API, beside tuned kernels.

Each of the three chooses its tactics anew, and they are then timed in turns. It reuses the
exports and references of `python -m bench`.
"""

import argparse
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch

import tensorkiln
from bench import report
from bench.accuracy import is_accurate, relative_error
from bench.beside_session import milliseconds
from bench.start import wait_until_idle
from bench.steps import PACKAGE, Steps
from bench.workloads import Workload, select

Feed = dict[str, torch.Tensor]
Run = Callable[[], list[torch.Tensor]]

ROUNDS = 7
MOST_IN_THE_MEAN = 1.05
MOST_ON_EACH = 1.15


def settled(run: Run) -> Run:
    """Runs in a row ask for all that the background does for one shape."""
    for _ in range(4):
        run()
    wait_until_idle(0.25)
    return run


def session(engine: bytes, feed: Feed, device: str, tuned: bool) -> Run:
    own = tensorkiln.Session(engine, device=device)
    if tuned:
        own.tune(feed)
    return settled(lambda: list(own.run(feed).values()))


def tensorrt(engine: bytes, feed: Feed, like: list[torch.Tensor]) -> Run:
    loaded = tensorkiln.Runtime(tensorkiln.Logger()).deserialize_cuda_engine(engine)
    context = loaded.create_execution_context()
    outputs = [torch.empty_like(output) for output in like]
    names = [name for name in loaded if name not in feed]
    for name, tensor in feed.items():
        context.set_input_shape(name, tuple(tensor.shape))
    for name, tensor in (feed | dict(zip(names, outputs, strict=True))).items():
        context.set_tensor_address(name, tensor.data_ptr())

    def run() -> list[torch.Tensor]:
        if not context.execute_async_v3(0):
            raise RuntimeError("execute_async_v3 failed")
        return outputs

    return settled(run)


def measure(steps: Steps, workload: Workload, calls: int) -> tuple[list[float], float]:
    """The times of tuned, `Session` and TensorRT's API, and the worst of their errors."""
    steps.make_reference(workload)
    steps.build(workload.export, "dynamo", set())
    engine = tensorkiln.build(steps.onnx(workload.export, "dynamo"), fp16=not workload.float32)
    case = steps.case(workload)
    feed = {name: torch.from_numpy(x).to(steps.device) for name, x in case.inputs().items()}
    with tempfile.TemporaryDirectory() as folder:
        runs: list[Run] = []
        for way in ("tuned", "session", "tensorrt"):
            os.environ["KILN_CACHE_DIR"] = str(Path(folder, way))
            runs.append(
                tensorrt(engine, feed, runs[0]())
                if way == "tensorrt"
                else session(engine, feed, steps.device, way == "tuned")
            )
        rounds = [[milliseconds(run, calls) for run in runs] for _ in range(ROUNDS)]
        references = case.references()
        outputs = [[x.cpu().numpy() for x in run()[: len(references)]] for run in runs]
        error = max(relative_error(each, references) for each in outputs)
    return list(map(statistics.median, zip(*rounds, strict=True))), error


def main() -> int:
    build = PACKAGE.parent / "build"
    parser = argparse.ArgumentParser(prog="python -m bench.defaults", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", default=["zoo", "float32"], help="as for python -m bench")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--small", action="store_true", help="miniature models, to try the procedure out")
    add("--work", type=Path, default=build / "bench", metavar="DIR", help="kept between runs")
    add("--calls", type=int, default=15, help=f"in each of {ROUNDS} rounds (15)")
    arguments = parser.parse_args()
    os.environ["KILN_DEVICE"] = arguments.device
    steps = Steps(
        kiln=build / "bin/kiln",
        work=arguments.work.resolve(),
        device=arguments.device,
        size="small" if arguments.small else "full",
    )
    rows, ratios, passed = [], [], True
    for workload in (each for text in arguments.workloads for each in select(text)):
        (tuned, *others), error = measure(steps, workload, arguments.calls)
        ratios.append([ms / tuned for ms in others])
        passed &= is_accurate(error, None) and max(ratios[-1]) <= MOST_ON_EACH
        rows.append(
            [str(workload), f"{tuned:.3f}", *map("{:.2f}".format, ratios[-1]), f"{error:.1e}"]
        )
        print(*rows[-1], file=sys.stderr, flush=True)
    means = list(map(statistics.geometric_mean, zip(*ratios, strict=True)))
    head = ["Workload", "Tuned, ms", "Session over tuned", "TensorRT's API over tuned", "Error"]
    print(report.markdown([head, *rows, ["Geometric mean", "", *map("{:.3f}".format, means), ""]]))
    return 0 if passed and max(means) <= MOST_IN_THE_MEAN else 1


if __name__ == "__main__":
    sys.exit(main())
