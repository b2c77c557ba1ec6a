"""Inserts QuantizeLinear and DequantizeLinear into a float32 model where NVIDIA's tools place them.

python -m bench.quantize int8|fp8 MODEL CALIBRATION FILE

All scales are symmetric, and come from the largest magnitude. `int8` takes every convolution and
linear layer, with a scale for each channel of the weights, and the shortcut of each residual sum.
`fp8` takes the linear layers, with one scale for each tensor. CALIBRATION is a .npz of inputs.
"""

import os
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from bench.accuracy import Array

# The element type and its largest value.
FORMATS = {"int8": (TensorProto.INT8, 127), "fp8": (TensorProto.FLOAT8E4M3FN, 448)}


def run_as_written(model: bytes | Path, inputs: dict[str, Array]) -> list[Array]:
    """By ONNX Runtime, which without its optimizations computes a quantized model in float32."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", 0))
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return list(session.run(None, inputs))


def _largest_magnitudes(
    model: ModelProto, names: list[str], inputs: dict[str, Array]
) -> dict[str, Array]:
    outputs = model.graph.output
    count = len(outputs)
    outputs.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names)
    values = run_as_written(model.SerializeToString(), inputs)[count:]
    del outputs[count:]
    return {name: np.abs(value).max() for name, value in zip(names, values, strict=True)}


def _channel_axis(layer: NodeProto) -> int:
    transposed = any(a.name == "transB" and a.i for a in layer.attribute)
    return 0 if layer.op_type == "Conv" or transposed else 1


def _shortcuts(nodes: list[NodeProto]) -> dict[str, int]:
    """For each sum with a convolution, the position of the input that has passed fewer of them."""
    depths: dict[str, int] = {}
    convolved = {node.output[0] for node in nodes if node.op_type == "Conv"}
    found = {}
    for node in nodes:
        before = [depths.get(name, 0) for name in node.input]
        depths |= dict.fromkeys(node.output, max(before, default=0) + (node.op_type == "Conv"))
        if node.op_type == "Add" and min(before) > 0 and convolved.intersection(node.input):
            found[node.output[0]] = before.index(min(before))
    return found


def quantize(model: ModelProto, kind: str, calibration: dict[str, Array]) -> None:
    """In place. Each reader gets a pair of nodes of its own, and the weights stay float32."""
    code, limit = FORMATS[kind]
    graph, int8 = model.graph, kind == "int8"
    nodes = list(graph.node)
    weights = {tensor.name: tensor for tensor in graph.initializer}
    layers = {"MatMul", "Gemm", "Conv"} if int8 else {"MatMul", "Gemm"}
    shortcuts = _shortcuts(nodes) if int8 else {}

    def positions(node: NodeProto) -> list[int]:
        if node.op_type in layers and node.input[1] in weights:
            return [0, 1]
        return [shortcuts[node.output[0]]] if node.output[0] in shortcuts else []

    read = {node.input[position] for node in nodes for position in positions(node)}
    largest = _largest_magnitudes(model, sorted(read - weights.keys()), calibration)

    def pair(node: NodeProto, position: int) -> list[NodeProto]:
        source, name = node.input[position], f"{node.output[0]}/input_{position}"
        axis = _channel_axis(node)
        if source in weights:
            values = np.abs(numpy_helper.to_array(weights[source]))
            others = tuple(other for other in range(values.ndim) if other != axis)
            magnitude = values.max(axis=others if int8 else None)
        else:
            magnitude = largest[source]
        scale = np.asarray(np.maximum(magnitude, 1e-8) / limit, np.float32)
        zero = helper.make_tensor(f"{name}/zero", code, scale.shape, bytes(scale.size), raw=True)
        graph.initializer.extend([numpy_helper.from_array(scale, f"{name}/scale"), zero])
        node.input[position] = f"{name}/real"
        steps = [("QuantizeLinear", source, "codes"), ("DequantizeLinear", f"{name}/codes", "real")]
        return [
            helper.make_node(
                op, [x, f"{name}/scale", zero.name], [f"{name}/{y}"], f"{name}/{op}", axis=axis
            )
            for op, x, y in steps
        ]

    ordered = []
    for node in nodes:
        ordered += [added for position in positions(node) for added in pair(node, position)]
        ordered.append(node)
    del graph.node[:]
    graph.node.extend(ordered)


def main() -> None:
    kind, source, calibration, file = sys.argv[1:]
    model = onnx.load(source)
    quantize(model, kind, dict(np.load(calibration)))
    partial = Path(file).with_suffix(".partial")
    partial.write_bytes(model.SerializeToString())
    partial.replace(file)


if __name__ == "__main__":
    main()
