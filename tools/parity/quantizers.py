"""Variants of a dynamically quantized model, which tell a fault from a difference in rounding."""

from pathlib import Path

import numpy as np
import onnx
from onnx.helper import make_tensor_value_info

from tools.parity.comparison import Oracle

NUDGE = 1e-5  # What float32 rounding adds up to in a deep model.


def write_nudged_model(folder: Path) -> None:
    """nudged.onnx is model.onnx with each float32 weight, other than scalars, slightly changed."""
    model = onnx.load(folder / "model.onnx")
    random = np.random.default_rng(0)
    for weight in model.graph.initializer:
        if weight.data_type == onnx.TensorProto.FLOAT and weight.dims:
            values = onnx.numpy_helper.to_array(weight)
            values = values * (1 + NUDGE * random.standard_normal(values.shape, np.float32))
            weight.CopyFrom(onnx.numpy_helper.from_array(values, weight.name))
    onnx.save(model, folder / "nudged.onnx")


def write_cut_models(folder: Path) -> None:
    """Writes two variants of model.onnx, a text encoder.

    observed.onnx also returns each tensor X that is quantized. So does cut.onnx, but its quantizer
    reads a new input, fed.X, instead.
    """
    model = onnx.load(folder / "model.onnx")
    graph = model.graph
    quantizers = [node for node in graph.node if node.op_type == "DynamicQuantizeLinear"]
    names = dict.fromkeys(node.input[0] for node in quantizers)
    graph.output.extend(
        make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in names
    )
    onnx.save(model, folder / "observed.onnx")

    # An input needs a rank, which ONNX's shape inference loses at a Reshape.
    oracle = Oracle(folder / "observed.onnx")
    seen = oracle.run({name: np.ones((1, 2), np.int64) for name in oracle.inputs})
    for name in names:
        shape = [None] * seen[name].ndim
        graph.input.append(make_tensor_value_info(f"fed.{name}", onnx.TensorProto.FLOAT, shape))
    for node in quantizers:
        node.input[0] = f"fed.{node.input[0]}"
    onnx.save(model, folder / "cut.onnx")
