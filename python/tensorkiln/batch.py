"""Batch inference as a stage of a Ray Data pipeline. docs/serving.md describes it."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np
import ray
from numpy.typing import NDArray
from ray.data import ActorPoolStrategy, Dataset

from tensorkiln import Error, Options, Session, TensorInfo, _shipment, cluster
from tensorkiln._rows import Arrays, alike, why_not_by_rows, why_not_joined
from tensorkiln._session import Model

__all__ = ["infer"]


def infer(
    dataset: Dataset,
    model: Model,
    *,
    batch_size: int = 64,
    workers: int | None = None,
    gpus: float | None = None,
    columns: Mapping[str, str] | None = None,
    keep_inputs: bool = False,
    example: Mapping[str, Any] | None = None,
    **options: Unpack[Options],
) -> Dataset:
    """The dataset with a column for each of the model's outputs, in place of those it reads.

    `workers` is the number of actors, each with its own engine; by default Ray scales them.
    `gpus` is each one's share of a GPU; by default a whole one, if the cluster has any.
    `columns` gives the column for each input or output that does not go by its own name.
    `example` is one batch of inputs, for which a GPU's kernels are tuned before the job starts.
    """
    for name, value in ("batch_size", batch_size), ("workers", workers):
        if value is not None and value < 1:
            raise Error(f"{name} is {value}, but must be at least 1")
    engine = _shipment.read_engine(model, options)
    options, gpus = cluster.place(options, gpus, workers or 1)
    threads = options["threads"] = options.get("threads") or 1
    arrays = None if example is None else {name: np.asarray(x) for name, x in example.items()}
    shipment = _shipment.prepare(engine, options, gpus, arrays, [batch_size])
    if reason := why_not_by_rows(shipment.inputs, shipment.outputs):
        raise Error(f"the model does not give a row for each row that it is given: {reason}")
    if reason := shipment.why_not_joined:
        _shipment.warn(options, f"rows run one at a time, since {reason}")

    names = {tensor.name: tensor.name for tensor in shipment.inputs + shipment.outputs}
    for name in columns or {}:
        if name not in names:
            raise Error(f"columns: the model has no tensor {name!r}; it has {_listed(names)}")
    return dataset.map_batches(
        Infer,
        fn_constructor_args=(ray.put(shipment), {**names, **(columns or {})}, keep_inputs),
        batch_size=batch_size,
        batch_format="numpy",
        compute=ActorPoolStrategy(size=workers) if workers else ActorPoolStrategy(min_size=1),
        num_cpus=threads,
        num_gpus=gpus,
        udf_modifying_row_count=False,
    )


class Stage:
    """From one batch of rows to the next. It keeps nothing between them, so Ray can repeat any."""

    def __init__(self, session: Session, columns: dict[str, str], keep_inputs: bool) -> None:
        self._session = session
        self._joins = why_not_joined(session) is None
        self._columns = columns
        self._dropped = set() if keep_inputs else {columns[x.name] for x in self._session.inputs}

    def __call__(self, batch: Arrays) -> Arrays:
        inputs = {tensor.name: self._column(batch, tensor) for tensor in self._session.inputs}
        result = {name: column for name, column in batch.items() if name not in self._dropped}
        ragged = any(column.dtype == object for column in inputs.values())
        for name, values in (self._run_ragged if ragged else self._run)(inputs).items():
            if self._columns[name] in result:
                raise Error(
                    f"output {name!r} would replace the column {self._columns[name]!r}; give it "
                    f"another with columns={{{name!r}: ...}}"
                )
            result[self._columns[name]] = values
        return result

    def _column(self, batch: Arrays, tensor: TensorInfo) -> NDArray[Any]:
        name = self._columns[tensor.name]
        if name not in batch:
            raise Error(
                f"input {tensor.name!r} needs a column {name!r}, but the dataset has "
                f"{_listed(batch)}; choose one with columns={{{tensor.name!r}: ...}}"
            )
        return batch[name]

    def _run_ragged(self, inputs: Arrays) -> Arrays:
        """Rows of equal shapes run together. Padding them could change their results."""
        count = len(next(iter(inputs.values())))
        rows = [{name: _dense(x[i])[None] for name, x in inputs.items()} for i in range(count)]
        outputs = {tensor.name: np.empty(count, object) for tensor in self._session.outputs}
        for group in alike(rows):
            joined = {name: np.concatenate([rows[i][name] for i in group]) for name in inputs}
            for name, values in self._run(joined).items():
                for position, value in zip(group, values, strict=True):
                    outputs[name][position] = value
        for tensor in self._session.outputs:
            if -1 not in tensor.shape[1:]:
                outputs[tensor.name] = np.stack(list(outputs[tensor.name]))
        return outputs

    def _run(self, inputs: Arrays) -> Arrays:
        session = self._session
        inputs = {tensor.name: _converted(inputs[tensor.name], tensor) for tensor in session.inputs}
        count, fixed = len(inputs[session.inputs[0].name]), session.inputs[0].shape[0]
        if fixed < 1 and (self._joins or count == 0):
            return session.run(inputs)
        # If the model takes only one batch size, copies of a run's last row fill it.
        step = fixed if self._joins else 1
        parts = []
        for start in range(0, count, step):
            end = min(start + step, count)
            rows = np.minimum(np.arange(start, start + max(fixed, 1)), end - 1)
            outputs = session.run({name: x[rows] for name, x in inputs.items()})
            parts.append({name: y[: end - start] for name, y in outputs.items()})
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


class Infer(Stage):
    """What each actor runs."""

    def __init__(self, shipment: Any, columns: dict[str, str], keep_inputs: bool) -> None:
        super().__init__(ray.get(shipment).open(), columns, keep_inputs)


def _dense(value: Any) -> NDArray[Any]:
    """Arrow's lists of lists arrive as arrays of arrays."""
    array = np.asarray(value)
    if array.dtype == object and array.ndim > 0 and len(array) > 0:
        return np.stack([_dense(item) for item in array])
    return array


def _converted(values: NDArray[Any], tensor: TensorInfo) -> NDArray[Any]:
    """Datasets widen Python's numbers to 64 bits, so floats are rounded. All must be in range."""
    if values.dtype == tensor.dtype:
        return values
    whole = tensor.dtype.kind in "biu"
    if values.dtype.kind in ("biu" if whole else "biuf"):
        with np.errstate(over="ignore"):
            converted = values.astype(tensor.dtype)
        kept = converted == values if whole else np.isfinite(converted) == np.isfinite(values)
        if np.all(kept):
            return converted
    raise Error(
        f"input {tensor.name!r} is {tensor.dtype}, which cannot hold these {values.dtype} values"
    )


def _listed(names: Sequence[str] | Mapping[str, object]) -> str:
    return ", ".join(map(repr, names))
