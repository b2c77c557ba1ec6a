"""Adds an operator that is written with NumPy, for the CPU device.

One for the GPU has no `HOST_NAMESPACE`, and launches a kernel on `stream` in `enqueue`.
"""

import ctypes
from typing import Any

import numpy as np

import tensorkiln as trt


def floats(address: int, tensor: trt.PluginTensorDesc) -> Any:
    memory = (ctypes.c_float * trt.volume(tensor.dims)).from_address(address)
    return np.frombuffer(memoryview(memory), np.float32)


class Power(trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime):
    plugin_name, plugin_version, plugin_namespace = "Power", "1", trt.HOST_NAMESPACE
    num_outputs = 1

    def __init__(self, exponent: float) -> None:
        self.exponent = exponent

    def get_output_data_types(self, input_types: Any) -> Any:
        return input_types

    def get_output_shapes(self, inputs: Any, shape_inputs: Any, expr_builder: Any) -> Any:
        return inputs

    def supports_format_combination(self, pos: int, in_out: Any, num_inputs: int) -> bool:
        tensor = in_out[pos].desc
        return (tensor.type, tensor.format) == (trt.float32, trt.TensorFormat.LINEAR)

    def get_fields_to_serialize(self) -> list[trt.PluginField]:
        return [trt.PluginField("exponent", [self.exponent], trt.PluginFieldType.FLOAT32)]

    def enqueue(
        self,
        input_desc: Any,
        output_desc: Any,
        inputs: Any,
        outputs: Any,
        workspace: int,
        stream: int,
    ) -> None:
        floats(outputs[0], output_desc[0])[:] = floats(inputs[0], input_desc[0]) ** self.exponent


class PowerCreator(trt.IPluginCreatorV3One):
    name, plugin_version, plugin_namespace = "Power", "1", trt.HOST_NAMESPACE
    field_names = (trt.PluginField("exponent", type=trt.PluginFieldType.FLOAT32),)

    def create_plugin(self, name: str, field_collection: Any, phase: Any) -> Power:
        return Power(float(field_collection[0].data[0]))


if __name__ == "__main__":
    trt.get_plugin_registry().register_creator(PowerCreator(), trt.HOST_NAMESPACE)
    builder = trt.Builder(trt.Logger())
    network = builder.create_network()
    x = network.add_input("x", trt.float32, (-1,))
    y = network.add_plugin_v3([x], [], Power(3)).get_output(0)
    y.name = "y"
    network.mark_output(y)
    engine = builder.build_serialized_network(network, builder.create_builder_config())
    print(trt.Session(bytes(engine), device="cpu").run({"x": np.arange(4, dtype="f4")})["y"])
