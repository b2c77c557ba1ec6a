"""Divides one of Dynamo's graphs into a pure function, for an engine, and an epilogue for PyTorch.

The epilogue does what ONNX has no words for: it writes to arguments, makes the outputs that share
memory, gives each output its strides, and computes those that are not tensors.
"""

import operator
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_leaves

from tensorkiln._torch.export import ExportError
from tensorkiln._torch.rewrites import exportable_target

SET_GRAD_MODE = torch._C._set_grad_enabled

# Their results depend on where elements lie, or their effects are not on values.
_BEYOND_VALUES = {
    *("as_strided", "as_strided_", "as_strided_scatter", "stride", "storage_offset", "data_ptr"),
    *("set_", "resize_", "resize_as_", "requires_grad_", "backward", "manual_seed"),
    *("record_stream", "set_stream", "wait_stream", "record_event", "wait_event", "synchronize"),
}
_RESHAPES_IN_PLACE = {"t_", "transpose_", "swapaxes_", "swapdims_", "squeeze_", "unsqueeze_"}


def example(node: Any) -> Any:
    """The fake tensor or symbolic number with which Dynamo traced the node."""
    return node.meta.get("example_value")


def name_of(node: Any) -> str:
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0]


def is_tensor(node: Any) -> bool:
    return isinstance(example(node), torch.Tensor)


def is_symbolic(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and not size.node.expr.is_number


def _storages(node: Any) -> set[int]:
    tensors = (leaf for leaf in tree_leaves(example(node)) if isinstance(leaf, torch.Tensor))
    return {tensor.untyped_storage()._cdata for tensor in tensors}


def _viewed(node: Any) -> Any:
    """The operand whose memory the node's value is in, if any."""
    for operand in node.all_input_nodes:
        if _storages(operand) & _storages(node) and (is_tensor(operand) or _viewed(operand)):
            return operand
    return None


def _memory_order(tensor: Any) -> list[int] | None:
    """The axes from the outermost in memory to the innermost, unless they are in order."""
    sizes, strides = (
        [each.node.hint if isinstance(each, torch.SymInt) else each for each in numbers]
        for numbers in (tensor.shape, tensor.stride())
    )
    steps = [stride for size, stride in zip(sizes, strides, strict=True) if size != 1]
    if not all(strides) or steps == sorted(steps, reverse=True):
        return None
    return sorted(range(tensor.ndim), key=lambda axis: -strides[axis])


def _to_memory_order(graph: Any, value: Any, tensor: Any) -> Any:
    order = _memory_order(tensor)
    return graph.call_method("permute", (value, order)) if order else value


def _from_memory_order(graph: Any, value: Any, tensor: Any) -> Any:
    if order := _memory_order(tensor):
        return graph.call_method("permute", (value, [order.index(i) for i in range(len(order))]))
    return value


def _function(graph: Any) -> Callable[..., Any]:
    function: Callable[..., Any] = fx.GraphModule({}, graph).forward
    return function


class Boundary:
    """Arguments are known by position. `frozen` become weights, and the graph changes `written`.

    - `prologue(arguments)` gives the pure function's inputs, which come from the positions `fed`.
    - `sizes(arguments)` gives the numbers that may differ between calls.
    - `epilogue(arguments, results)` gives the graph's outputs.
    """

    def __init__(self, module: Any, frozen: Collection[int], written: Collection[int]) -> None:
        self._module = module
        self._arguments = module.graph.find_nodes(op="placeholder", sort=False)
        self._frozen, self._written = frozen, written
        self._size_sources: dict[Any, tuple[int, int]] = {}  # By expression: position and axis.
        self._floats: list[int] = []
        self.fed: list[int] = []
        self.results: list[Any] = []
        self._sort_arguments()
        self.devices = {
            example(self._arguments[i]).device for i in self.fed if is_tensor(self._arguments[i])
        }
        self.device = max(self.devices, key=lambda each: each.type != "cpu", default=None)
        self.prologue = self._make_prologue()
        self.sizes = self._make_sizes()
        self.epilogue = self._make_epilogue()

    def _sort_arguments(self) -> None:
        integers = []
        for position, node in enumerate(self._arguments):
            value = example(node)
            if not node.users or position in self._frozen:
                continue
            if node.meta.get("is_float") or isinstance(value, float | torch.SymFloat):
                self._floats.append(position)
            elif isinstance(value, torch.SymInt):
                integers.append(position)
            elif type(value) is torch._subclasses.FakeTensor and value.layout == torch.strided:
                if value.is_complex():
                    raise ExportError("an engine takes no complex numbers")
                self.fed.append(position)
                for axis, size in enumerate(value.shape):
                    if is_symbolic(size):
                        self._size_sources.setdefault(size.node.expr, (position, axis))
            else:
                raise ExportError(f"an engine cannot take {node.name}, a {type(value).__name__}")
        self.fed += [
            i for i in integers if example(self._arguments[i]).node.expr not in self._size_sources
        ]

    def _make_prologue(self) -> Callable[..., Any]:
        graph = fx.Graph()
        arguments, inputs = graph.placeholder("arguments"), []
        for position in self.fed:
            node = self._arguments[position]
            value = graph.call_function(operator.getitem, (arguments, position))
            if is_tensor(node):
                value = _to_memory_order(graph, value, example(node))
            inputs.append(value)
        graph.output(inputs)
        return _function(graph)

    def _make_sizes(self) -> Callable[..., Any]:
        graph = fx.Graph()
        arguments = graph.placeholder("arguments")

        def at(position: int) -> Any:
            return graph.call_function(operator.getitem, (arguments, position))

        floats = tuple(graph.call_function(float, (at(i),)) for i in self._floats)
        integers = [at(i) for i in self.fed if not is_tensor(self._arguments[i])]
        sizes = [
            graph.call_method("size", (at(i), axis)) for i, axis in self._size_sources.values()
        ]
        graph.output((floats, *integers, *sizes))
        return _function(graph)

    def _make_epilogue(self) -> Callable[..., Any]:
        graph = fx.Graph()
        arguments, results = graph.placeholder("arguments"), graph.placeholder("results")
        outputs = self._module.graph.output_node()
        owners = Counter(each for node in outputs.all_input_nodes for each in _storages(node))
        shared = {storage for storage, count in owners.items() if count > 1}
        shared.update(*map(_storages, self._arguments))
        for node in self._module.graph.nodes:
            name = name_of(node) if node.op.startswith("call") else ""
            if name in _BEYOND_VALUES or (name in _RESHAPES_IN_PLACE and _storages(node) & shared):
                raise ExportError(f"ONNX has nothing like {name}()")
        placed: dict[Any, Any] = {}

        def result(node: Any) -> Any:
            tensor = example(node)
            if tensor.is_complex():
                raise ExportError("an engine gives no complex numbers")
            value = graph.call_function(operator.getitem, (results, len(self.results)))
            self.results.append(node)
            if tensor.device != self.device:
                value = graph.call_method("to", (value, tensor.device))
            return _from_memory_order(graph, value, tensor)

        def place(node: Any) -> Any:
            if node not in placed:
                placed[node] = make(node)
            return placed[node]

        def make(node: Any) -> Any:
            if node.op == "placeholder":
                position = self._arguments.index(node)
                return graph.call_function(operator.getitem, (arguments, position))
            if viewed := _viewed(node) if _storages(node) & shared else None:
                is_same = example(viewed) is example(node)  # As after an operator in place.
                return place(viewed) if is_same else graph.node_copy(node, place)
            if is_tensor(node):
                return result(node)
            if name_of(node) in ("item", "tolist") and not node.args[0].meta.get("is_float"):
                raise ExportError("the graph returns a tensor's value as a Python number")
            if _storages(node):
                raise ExportError(f"the graph returns all of {node.name}, which is not a tensor")
            return graph.node_copy(node, place)

        for position in self._written:
            node = self._arguments[position]
            graph.call_method("copy_", (place(node), result(node)))
        returned = fx.map_arg(outputs.args[0], place)
        for node in self._module.graph.find_nodes(op="call_function", target=SET_GRAD_MODE)[-1:]:
            graph.node_copy(node)
        graph.output(returned)
        return _function(graph)

    def pure_function(self, arguments: Sequence[Any]) -> Any:
        """A module from the prologue's values to the results, with these weights and floats.
        It calls the argument at position N `argument_N`."""
        graph, attributes = fx.Graph(), {}
        values: dict[Any, Any] = {}
        for position in self.fed:
            values[self._arguments[position]] = graph.placeholder(f"argument_{position}")
        for position, node in enumerate(self._arguments):
            if position in self._frozen:
                attributes[f"argument_{position}"] = arguments[position].detach()
                values[node] = graph.get_attr(f"argument_{position}")
            elif position in self._floats:
                values[node] = float(arguments[position])
            elif node in values and is_tensor(node):
                values[node] = _from_memory_order(graph, values[node], example(node))
                if position in self._written:
                    values[node] = graph.call_method("clone", (values[node],))

        def size(symbol: Any) -> Any:
            position, axis = self._size_sources[symbol.node.expr]
            return graph.call_method("size", (values[self._arguments[position]], axis))

        for node in self._module.graph.nodes:
            if node.op == "placeholder":
                if node.users and node not in values:
                    values[node] = size(example(node))
            elif name_of(node) == "item" and isinstance(values.get(node.args[0]), float):
                values[node] = values[node.args[0]]
            elif node.op != "output" and node.target is not SET_GRAD_MODE:
                if node.op in ("get_attr", "call_module"):
                    attributes[node.target] = operator.attrgetter(node.target)(self._module)
                values[node] = graph.node_copy(node, values.__getitem__)
                values[node].target, values[node].meta = exportable_target(node), {}
        graph.output([_to_memory_order(graph, values[n], example(n)) for n in self.results])
        return fx.GraphModule(attributes, graph).eval()

    def varying_axes(self) -> list[list[int] | None]:
        """Of each of the prologue's values, or None for an integer."""
        varying: list[list[int] | None] = []
        for node in (self._arguments[position] for position in self.fed):
            if is_tensor(node):
                shape = example(node).shape
                order = _memory_order(example(node)) or range(len(shape))
                varying.append([i for i, axis in enumerate(order) if is_symbolic(shape[axis])])
            else:
                varying.append(None)
        return varying
