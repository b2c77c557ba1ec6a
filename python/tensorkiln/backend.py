"""ONNX's backend interface, for `onnx.backend.test` and the like. It needs the `onnx` package."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from tensorkiln import Error, Session, build


class BackendRep(base.BackendRep):
    def __init__(self, session: Session) -> None:
        self.session = session
        self._outputs = base.namedtupledict("Outputs", [output.name for output in session.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a dict, a list in the model's order, or the only input."""
        if not isinstance(inputs, Mapping):
            given = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = [tensor.name for tensor in self.session.inputs]
            if len(given) != len(names):
                raise Error(f"{len(given)} inputs were given, but the model takes {names}")
            inputs = dict(zip(names, given, strict=True))
        outputs = self.session.run(inputs)
        return tuple.__new__(
            self._outputs, [outputs[output.name] for output in self.session.outputs]
        )


class Backend(base.Backend):
    """`device` is "CPU", "CUDA" or "CUDA:N". Further keywords are `Session`'s."""

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            build(model)
        except Error:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        # ONNX's test runner passes each case's tolerances on.
        options = {name: value for name, value in kwargs.items() if name not in ("atol", "rtol")}
        return BackendRep(Session(model, device=device.lower(), **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """`opset_version` defaults to that in which the operator last changed."""
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        arrays = {name: np.asarray(array) for name, array in inputs.items()}
        graph = helper.make_graph(
            [node],
            node.op_type,
            [
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
                )
                for name, array in arrays.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        version = kwargs.pop("opset_version", None)
        version = version or onnx.defs.get_schema(node.op_type, node.domain).since_version
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
        return cls.prepare(model, device, **kwargs).run(arrays)

    @classmethod
    @functools.cache
    def supports_device(cls, device: str) -> bool:
        tensor = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1])
        try:
            cls.prepare(
                helper.make_model(helper.make_graph([], "probe", [tensor], [tensor])), device
            )
        except Error:
            return False
        return True


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
