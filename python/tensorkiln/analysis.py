"""Finding and mending the loss of precision. The fields mean what they do in kiln/analysis.h."""

import itertools
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple, Unpack

import numpy as np

from tensorkiln import _native
from tensorkiln._error import Error
from tensorkiln._options import Options, native_options
from tensorkiln._session import Model

Inputs = Mapping[str, Any]
# One run's inputs, several, or a folder of .npz files or of ONNX test_data_set_* folders.
Samples = Inputs | Iterable[Inputs] | str | PathLike[str]

_Tensors = list[tuple[str, Any]]


class NodeName(NamedTuple):
    name: str
    op_type: str


@dataclass(frozen=True)
class OutputError:
    """An output against the reference. Each figure is the worst of any sample."""

    relative: float
    absolute: float
    cosine: float
    overflows: int


@dataclass(frozen=True)
class Suspect:
    """Where a computation leaves the reference."""

    kind: Literal["overflow", "divergence"]
    nodes: list[NodeName]
    min: float
    max: float
    relative_error: float
    sample: str
    explanation: str


@dataclass(frozen=True)
class Comparison:
    tested: str
    reference: str
    tolerance: float
    passed: bool
    outputs: dict[str, OutputError]
    suspects: list[Suspect]


@dataclass(frozen=True)
class KeptRegion:
    """Nodes that were left in a wider type."""

    nodes: list[NodeName]
    reason: str


@dataclass(frozen=True)
class BuildReport:
    float32_regions: list[KeptRegion]
    unquantized_regions: list[KeptRegion]
    half_share: float
    quantized_share: float
    tolerance: float
    outputs: dict[str, OutputError]
    engine: bytes | None = field(repr=False)  # None if it went into a file.


def compare(
    model: Model,
    samples: Samples,
    *,
    tolerance: float | None = None,
    reference_device: str = "cpu",
    engine: Model | None = None,
    tune: bool = False,
    **options: Unpack[Options],
) -> Comparison:
    """Runs the model as the options say, or else `engine`, beside the model in float32."""
    tested, reference, tolerance, passed, outputs, suspects = _native.compare(
        model,
        _listed(samples),
        native_options(**options),
        tolerance,
        reference_device,
        engine,
        tune,
    )
    suspects = [Suspect(kind, _nodes(nodes), *rest) for kind, nodes, *rest in suspects]
    return Comparison(tested, reference, tolerance, passed, _errors(outputs), suspects)


def build_from_samples(
    model: Model,
    samples: Samples,
    path: str | PathLike[str] | None = None,
    *,
    quantization: Literal["int8", "fp8"] | None = None,
    tolerance: float | None = None,
    **options: Unpack[Options],
) -> BuildReport:
    """Builds in reduced precision, but for the regions that the samples show to need more."""
    kinds = [None, "int8", "fp8"]
    if quantization not in kinds:
        raise ValueError(f"the quantization is {quantization!r}, but must be 'int8' or 'fp8'")
    float32, unquantized, half, quantized, tolerance, outputs, engine = _native.build_from_samples(
        model,
        _listed(samples),
        native_options(**options),
        kinds.index(quantization),
        tolerance,
        path,
    )
    regions = _regions(float32), _regions(unquantized)
    return BuildReport(*regions, half, quantized, tolerance, _errors(outputs), engine)


def _nodes(rows: Any) -> list[NodeName]:
    return [NodeName(*row) for row in rows]


def _regions(rows: Any) -> list[KeptRegion]:
    return [KeptRegion(_nodes(nodes), reason) for nodes, reason in rows]


def _errors(rows: Any) -> dict[str, OutputError]:
    return {name: OutputError(*figures) for name, *figures in rows}


def _listed(samples: Samples) -> list[tuple[str, _Tensors]]:
    if isinstance(samples, str | PathLike):
        return list(_read_folder(Path(samples)))
    listed = []
    for inputs in [samples] if isinstance(samples, Mapping) else samples:
        if not isinstance(inputs, Mapping) or not all(isinstance(name, str) for name in inputs):
            raise TypeError(f"a sample is a dict of arrays by name, not {type(inputs).__name__}")
        # A generator may fill the same arrays again for its next sample.
        listed.append(("", [(name, np.asarray(array).copy()) for name, array in inputs.items()]))
    return listed


def _read_folder(folder: Path) -> Iterator[tuple[str, _Tensors]]:
    for path in sorted(folder.iterdir()):
        if path.suffix == ".npz":
            yield str(path), _read_npz(path)
        elif path.name.startswith("test_data_set_"):
            files = (path / f"input_{position}.pb" for position in itertools.count())
            present = itertools.takewhile(Path.exists, files)
            yield str(path), [_native.read_onnx_tensor(file) for file in present]


def _read_npz(path: Path) -> _Tensors:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            arrays = enumerate(archive.items())
            return [("" if name == f"arr_{i}" else name, array) for i, (name, array) in arrays]
    except (ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise Error(f"cannot read '{path}' as a file from numpy.savez: {error}") from error
