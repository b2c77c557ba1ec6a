"""Writes an ONNX model of any length: python -m bench.long_graphs KIND NODES FILE."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH = 8


class Builder:
    """Every value that a block passes on is float32 [batch, sequence, WIDTH]."""

    def __init__(self) -> None:
        self.graph = onnx.GraphProto(name="long")
        self._random = np.random.default_rng(0)

    def add(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"/layers.{len(self.graph.node)}/{op_type}"
        self.graph.node.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def constant(self, array: np.typing.ArrayLike) -> str:
        name = f"weights.{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def weights(self, *shape: int) -> str:
        return self.constant(self._random.standard_normal(shape, np.float32) / WIDTH)

    def linear(self, x: str) -> str:
        product = self.add("MatMul", x, self.weights(WIDTH, WIDTH))
        return self.add("Add", product, self.weights(WIDTH))


def chain(b: Builder, x: str) -> str:
    return b.add("Sin", b.add("Tanh", b.add("Add", x, b.weights(1))))


def residual(b: Builder, x: str) -> str:
    normal = b.add("LayerNormalization", x, b.weights(WIDTH), b.weights(WIDTH))
    return b.add("Add", x, b.linear(b.add("Relu", b.linear(normal))))


def fan_out(b: Builder, _: str) -> str:
    return b.add("Tanh", b.linear("x"))


def shape_arithmetic(b: Builder, x: str) -> str:
    shape = b.add("Shape", x)
    batch, sequence = (b.add("Gather", shape, b.constant([axis])) for axis in (0, 1))
    heads = b.add("Concat", b.add("Mul", batch, sequence), b.constant([2, -1]), axis=0)
    return b.add("Reshape", b.add("Softmax", b.add("Reshape", x, heads)), shape)


BLOCKS: dict[str, Callable[[Builder, str], str]] = {
    "chain": chain,
    "residual": residual,
    "fan-out": fan_out,
    "shapes": shape_arithmetic,
}


def make_model(kind: str, nodes: int) -> onnx.ModelProto:
    b = Builder()
    results = ["x"]
    while len(b.graph.node) < nodes:
        results.append(BLOCKS[kind](b, results[-1]))
    y = b.add("Sum", *results) if kind == "fan-out" else results[-1]
    shape: list[str | int] = ["batch", "sequence", WIDTH]
    b.graph.input.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, shape))
    b.graph.output.append(helper.make_tensor_value_info(y, TensorProto.FLOAT, shape))
    return helper.make_model(b.graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


if __name__ == "__main__":
    onnx.save(make_model(sys.argv[1], int(sys.argv[2])), sys.argv[3])
