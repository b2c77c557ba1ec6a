"""A graph's pure function as a session, for the sizes for which its export holds."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.export.graph_signature import ConstantArgument

from tensorkiln._options import Options
from tensorkiln._session import Session
from tensorkiln._torch import export
from tensorkiln._torch.boundary import Boundary, example
from tensorkiln._torch.export import ExportError
from tensorkiln._torch.rewrites import drop_type_assertions


class WritesArguments(Exception):
    """The function was not pure after all: it changes the arguments at these positions."""

    def __init__(self, positions: set[int]) -> None:
        self.positions = positions


def _numbers(inputs: Sequence[Any]) -> list[Any]:
    return [number for each in inputs for number in getattr(each, "shape", [each])]


class _Assumptions:
    """What tracing took for granted about the sizes. It can be more than Dynamo guards."""

    def __init__(self, program: Any) -> None:
        count = len(program.graph_signature.user_inputs)  # They come after the weights.
        nodes = program.graph.find_nodes(op="placeholder", sort=False)
        numbers = _numbers([node.meta["val"] for node in nodes[-count:]])
        self._fixed = {i: each for i, each in enumerate(numbers) if isinstance(each, int)}
        symbols = [each for each in numbers if not isinstance(each, int)]
        self._shapes = symbols[0].node.shape_env if symbols else None
        self._guards = self._shapes and self._shapes.produce_guards_expression(symbols)

    def hold(self, inputs: Sequence[Any]) -> bool:
        numbers = _numbers(inputs)
        if any(numbers[i] != fixed for i, fixed in self._fixed.items()):
            return False
        free = [number for i, number in enumerate(numbers) if i not in self._fixed]
        return (
            not self._shapes
            or not self._guards
            or bool(self._shapes.evaluate_guards_expression(self._guards, free))
        )


def _refuse_draws(program: Any) -> None:
    for operator, arguments in export.calls(program):
        is_random = torch.Tag.nondeterministic_seeded in operator.tags
        if is_random and not export.is_switched_off(arguments):
            name = operator._schema.name
            raise ExportError(f"{name} draws from PyTorch's generator", name)


def _trace(boundary: Boundary, arguments: Sequence[Any]) -> Any:
    inputs = tuple(
        each.detach().clone(memory_format=torch.contiguous_format)
        if isinstance(each, torch.Tensor)
        else each
        for each in boundary.prologue(arguments)
    )
    any_size = torch.export.Dim.AUTO
    shapes = tuple(
        any_size if axes is None else dict.fromkeys(axes, any_size)
        for axes in boundary.varying_axes()
    )
    with contextlib.redirect_stderr(io.StringIO()):  # Some failures print the whole graph.
        function = boundary.pure_function(arguments)
        return torch.export.export(function, inputs, dynamic_shapes=shapes, strict=False)


def _to_onnx(traced: Any) -> Any:
    drop_type_assertions(traced)
    if torch.is_autocast_enabled("cuda") or torch.is_autocast_enabled("cpu"):
        traced = traced.run_decompositions({})  # Spells out autocast's conversions.
    with torch.autocast("cuda", enabled=False), torch.autocast("cpu", enabled=False):
        return torch.onnx.export(traced, dynamo=True, verbose=False)


class Engine:
    def __init__(self, boundary: Boundary, arguments: Sequence[Any], options: Options) -> None:
        with export.exporting():
            traced = _trace(boundary, arguments)
            export.refuse_training(traced)
            _refuse_draws(traced)
            program = _to_onnx(traced)
            self._assumptions = [_Assumptions(traced), _Assumptions(program.exported_program)]
        if written := export.written_by(program):
            raise WritesArguments({int(name.removeprefix("argument_")) for name in written})
        self._boundary = boundary
        self._floats = boundary.sizes(arguments)[0]
        options = {"device": str(boundary.device), **options}
        self._session = Session(program, **options)
        # By position, since the exporter renames some inputs and drops an integer that it fixes.
        specs = program.exported_program.graph_signature.input_specs[-len(boundary.fed) :]
        kept = [i for i, spec in enumerate(specs) if not isinstance(spec.arg, ConstantArgument)]
        inputs, axes = dict(zip(kept, self._session.inputs, strict=True)), boundary.varying_axes()
        self._tensors = [(i, info.name) for i, info in inputs.items() if axes[i] is not None]
        self._integers = [(i, info) for i, info in inputs.items() if axes[i] is None]
        self._check_results()
        if self._session.on_gpu:  # Who compiles expects a slow first call, and then full speed.
            self._session.tune(self._inputs(arguments))

    def _check_results(self) -> None:
        for node, output in zip(self._boundary.results, self._session.outputs, strict=True):
            tensor = example(node)
            if f"torch.{output.dtype}" != str(tensor.dtype) or len(output.shape) != tensor.ndim:
                raise ExportError(f"PyTorch exports {node.name} with another type or rank")

    def suits(self, arguments: Sequence[Any]) -> bool:
        inputs = self._boundary.prologue(arguments)
        is_same = self._boundary.sizes(arguments)[0] == self._floats
        return is_same and all(each.hold(inputs) for each in self._assumptions)

    def _inputs(self, arguments: Sequence[Any]) -> dict[str, Any]:
        values = self._boundary.prologue(arguments)
        inputs = {name: values[i] for i, name in self._tensors}
        for i, info in self._integers:
            inputs[info.name] = np.full(info.shape, values[i], info.dtype)
        return inputs

    def __call__(self, *arguments: Any) -> Any:
        results = self._session.run(self._inputs(arguments))
        return self._boundary.epilogue(arguments, [*results.values()])
