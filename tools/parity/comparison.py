"""One ONNX file in both engines, and the measure of how far apart their outputs are."""

import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]

# Of ‖actual - expected‖ / ‖expected‖. Float32 rounds by 6e-8, which long sums in another order and
# dozens of layers raise to about 1e-5. One product in TF32 or float16 costs 3e-4, and fails.
FLOAT32 = 1e-4
# A norm hides one wrong element among many, so none may be off by more than this many tolerances,
# as a share of the largest magnitude.
ELEMENT_FACTOR = 10


class Failure(Exception):
    """Says which step of a check went wrong, and how."""


def call(step: str, command: list[str | Path], deadline: float) -> None:
    """Runs a command, which must succeed before `deadline` on the monotonic clock."""
    try:
        done = subprocess.run(
            command, capture_output=True, errors="replace", timeout=deadline - time.monotonic()
        )
    except subprocess.TimeoutExpired:
        raise Failure(f"{step}: out of time (see --timeout)") from None
    if done.returncode != 0:
        raise Failure(f"{step}: exit status {done.returncode}\n{done.stderr.strip()[-1000:]}")


def describe(array: Array) -> str:
    return f"{array.dtype}{list(array.shape)}"


def relative_error(actual: Array, expected: Array) -> float:
    wanted = expected.astype(np.float64)
    return float(np.linalg.norm(actual - wanted) / np.linalg.norm(wanted))


def difference(what: str, actual: Array, expected: Array, tolerance: float) -> float:
    """The relative error, if it is acceptable. Types, shapes and integers must be equal."""
    if describe(actual) != describe(expected):
        raise Failure(f"{what} is {describe(actual)}, not {describe(expected)}")
    if not np.isfinite(expected).all() or not expected.any():
        raise Failure(f"{what} proves nothing: ONNX Runtime's is empty, all zero or not finite")
    if expected.dtype.kind != "f":
        tolerance = 0
    error = relative_error(actual, expected)
    gaps = np.abs(actual - expected.astype(np.float64))
    if error <= tolerance and gaps.max() <= ELEMENT_FACTOR * tolerance * np.abs(expected).max():
        return error
    worst = np.unravel_index(gaps.argmax(), gaps.shape)
    raise Failure(
        f"{what}, {describe(actual)}, is off by {error:.1e} (tolerance {tolerance:.0e}); "
        f"at {[int(i) for i in worst]} it is {actual[worst]:.7g}, not {expected[worst]:.7g}"
    )


@dataclass
class Trial:
    """One model's check: how to run kiln, and what has been seen so far."""

    kiln: Path
    flags: list[str]  # For `kiln run`.
    exports: Path
    scratch: Path
    deadline: float
    runs: int = 0
    error: float = 0.0  # The largest.


class Oracle:
    """ONNX Runtime on the CPU, computing the graph as it is written, with no rewrites."""

    def __init__(self, model: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self.inputs: dict[str, list[int | str]] = {
            port.name: port.shape for port in self._session.get_inputs()
        }
        self.outputs: list[str] = [port.name for port in self._session.get_outputs()]

    def run(self, inputs: Arrays) -> Arrays:
        """Ignores inputs that the model lacks, since exporters drop those that it does not read."""
        results = self._session.run(None, {name: inputs[name] for name in self.inputs})
        return dict(zip(self.outputs, results, strict=True))


class Pair:
    """An export as an ONNX Runtime session, and as one engine that serves every size."""

    def __init__(self, trial: Trial, name: str) -> None:
        self._trial, self._name = trial, name
        model = trial.exports / f"{name}.onnx"
        self._engine = trial.scratch / f"{name}.engine"
        call(
            f"kiln build {model}", [trial.kiln, "build", model, "-o", self._engine], trial.deadline
        )
        self._oracle = Oracle(model)
        self.inputs = self._oracle.inputs

    def compare(
        self, inputs: Arrays, oracle_inputs: Arrays | None = None, tolerance: float = FLOAT32
    ) -> tuple[Arrays, Arrays]:
        """Kiln's outputs and ONNX Runtime's, if they all agree."""
        sizes = ", ".join(f"{name} {list(inputs[name].shape)}" for name in list(self.inputs)[:3])
        step = f"{self._name} with {sizes}"
        expected = self._oracle.run(oracle_inputs or inputs)
        actual = self._run(step, inputs)
        for name in expected:
            error = difference(f"{step}: {name}", actual[name], expected[name], tolerance)
            self._trial.error = max(self._trial.error, error)
        self._trial.runs += 1
        return actual, expected

    def _run(self, step: str, inputs: Arrays) -> Arrays:
        trial = self._trial
        folder = Path(tempfile.mkdtemp(prefix=f"{self._name}-", dir=trial.scratch))
        command: list[str | Path] = [trial.kiln, "run", self._engine, *trial.flags]
        for position, name in enumerate(self.inputs):
            file = folder / f"input_{position}.npy"
            np.save(file, inputs[name])
            command += ["--input", f"{name}={file}"]
        call(f"kiln run {step}", [*command, "--output-dir", folder], trial.deadline)
        names = self._oracle.outputs
        return {name: np.load(folder / f"output_{i}.npy") for i, name in enumerate(names)}
