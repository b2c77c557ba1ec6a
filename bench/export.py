"""Writes a model as float32 ONNX, by either of PyTorch's stock exporters.

python -m bench.export MODEL[-BATCH] full|small dynamo|script FILE

A model that is also measured quantized gets a .npz of calibration inputs beside it.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import torch

from bench.architectures import create
from bench.model import FULL, SMALL, Model
from bench.workloads import GROUPS


def export(model: Model, exporter: str, path: Path, batch: int = 2) -> None:
    """`exporter` is "dynamo" or "script". The file appears only once it is complete."""
    inputs = (model.trace_inputs or model.inputs)(batch)
    axes = model.dynamic_axes
    partial = path.with_suffix(".partial")
    dynamo = exporter == "dynamo"
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model.module,
            tuple(inputs.values()),
            str(partial),
            input_names=list(inputs),
            output_names=model.outputs,
            dynamo=dynamo,
            dynamic_shapes=(tuple(axes[name] for name in inputs),) if dynamo and axes else None,
            dynamic_axes=None if dynamo else axes,
            external_data=not axes,
            verbose=False,
        )
    partial.replace(path)


def save_calibration(model: Model, path: Path) -> None:
    """Other samples than those that are timed."""
    torch.manual_seed(2)
    np.savez(path, **{name: tensor.numpy() for name, tensor in model.inputs(4).items()})


if __name__ == "__main__":
    name, size, exporter, file = sys.argv[1:]
    name, _, batch = name.partition("-")
    created = create(name, SMALL if size == "small" else FULL)
    if name in {workload.unquantized.model for workload in GROUPS["quantized"]}:
        save_calibration(created, Path(file).with_suffix(".npz"))
    export(created, exporter, Path(file), int(batch or 2))
