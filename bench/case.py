"""A workload's inputs and reference outputs, in a folder that outlasts the run."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.accuracy import Array


@dataclass(frozen=True)
class Case:
    folder: Path

    @property
    def _index(self) -> Path:
        return self.folder / "case.json"

    def exists(self) -> bool:
        return self._index.exists()

    def save(
        self, inputs: dict[str, Array], references: list[Array], floor_ms: float, peak_elements: int
    ) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        for name, array in inputs.items():
            np.save(self.folder / f"{name}.npy", array)
        for position, array in enumerate(references):
            np.save(self.folder / f"reference_{position}.npy", array)
        # Last, so that a case that was cut short does not exist.
        index = {
            "inputs": list(inputs),
            "outputs": len(references),
            "floor_ms": floor_ms,
            "peak_elements": peak_elements,
        }
        self._index.write_text(json.dumps(index))

    def input_files(self) -> dict[str, Path]:
        names = json.loads(self._index.read_text())["inputs"]
        return {name: self.folder / f"{name}.npy" for name in names}

    def inputs(self) -> dict[str, Array]:
        return {name: np.load(file) for name, file in self.input_files().items()}

    def references(self) -> list[Array]:
        count = json.loads(self._index.read_text())["outputs"]
        return [np.load(self.folder / f"reference_{position}.npy") for position in range(count)]

    def floor_ms(self) -> float:
        return float(json.loads(self._index.read_text())["floor_ms"])

    def peak_elements(self) -> int:
        """See `bench.liveness`."""
        return int(json.loads(self._index.read_text())["peak_elements"])
