"""The example that ships with the project, and ONNX files of a few nodes."""

from pathlib import Path

import onnx
from onnx import TensorProto, helper

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/digits"
DIGITS = EXAMPLE / "model.onnx"
SEVEN = EXAMPLE / "seven.npy"


def port(name, shape, element_type=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, element_type, shape)


def save_model(path, nodes, inputs, outputs, weights=()):
    graph = helper.make_graph(nodes, "test", inputs, outputs, weights)
    opsets = [helper.make_opsetid("", 21)]
    onnx.save(helper.make_model_gen_version(graph, opset_imports=opsets), path)
    return path


def identity(folder, shape, element_type=TensorProto.FLOAT, name="x"):
    node = helper.make_node("Identity", [name], ["y"])
    ports = [[port(name, shape, element_type)], [port("y", shape, element_type)]]
    return save_model(folder / "identity.onnx", [node], *ports)


def difference(folder, names=("left", "right")):
    """Of two float32[rows, 3]."""
    node = helper.make_node("Sub", names, ["difference"], name="subtract")
    inputs = [port(name, ["rows", 3]) for name in names]
    return save_model(folder / "difference.onnx", [node], inputs, [port("difference", ["rows", 3])])
