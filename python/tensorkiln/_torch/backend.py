"""`torch.compile(model, backend="tensorkiln")`, which PyTorch finds by an entry point.

Dynamo hands over graphs whose arguments are the inputs, the parameters and the sizes alike, and
calls one graph for every module of the same class. Engines are built when it does.
"""

import functools
import logging
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import torch
from torch import fx

from tensorkiln._error import Error
from tensorkiln._native import identities
from tensorkiln._options import Options, native_options
from tensorkiln._torch import export, split
from tensorkiln._torch.boundary import (
    SET_GRAD_MODE,
    Boundary,
    example,
    is_plain_tensor,
    is_symbolic,
    is_tensor,
)
from tensorkiln._torch.engine import Engine, WritesArguments
from tensorkiln._torch.export import ExportError
from tensorkiln._torch.weights import Snapshot, address_of, can_watch

Runner = Callable[..., Any]

_REBUILDS = 2  # For changes of one weight. From then on it is an input, which costs no build.
_MOST_ENGINES = 8  # For one module's graph, where sizes or floats call for several.
_REMEMBERED_SIZES = 4096

_building = threading.RLock()  # PyTorch's tracing has global state.


def compile_graph(
    module: Any, example_inputs: Sequence[Any], options: Options | None = None, mode: Any = None
) -> Runner:
    """`options` are those of `Session`. A `mode` is for Inductor, and changes nothing."""
    options = options or {}
    native_options(**options)
    export.require_exporter()
    # Dynamo clears its nodes' notes afterwards.
    graph = fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    for node, value in zip(graph.find_nodes(op="placeholder"), example_inputs, strict=True):
        argument = node.meta.pop("grapharg", None)
        node.meta["is_float"] = is_tensor(node) and getattr(argument, "pass_arg_as_tensor", False)
        node.meta["is_weight"] = _is_weight(node, value)
    return _Graph(fx.GraphModule(module, graph), options, _Reporter(options)).run


def _is_weight(node: Any, value: Any) -> bool:
    is_buffer = hasattr(value, "_dynamo_static_input_type")
    is_state = is_buffer or isinstance(value, torch.nn.Parameter)
    return is_state and is_plain_tensor(node) and not any(map(is_symbolic, example(node).shape))


@functools.cache  # A model may have dozens of graphs with the same reason.
def _warn_once(message: str) -> None:
    logging.getLogger("tensorkiln").warning("tensorkiln: %s", message)


class _Reporter:
    """Says why something stays in PyTorch, once for a graph and its pieces."""

    def __init__(self, options: Options) -> None:
        self._log = options.get("log")
        self._said: set[str] = set()

    def __call__(self, what: str, why: object) -> None:
        message = f"{what} stays in PyTorch: {' '.join(str(why).split())}"
        if message in self._said:
            return
        self._said.add(message)
        if self._log:
            self._log("warning", message)
        else:
            _warn_once(message)


class _Instance:
    """The engines that hold one module's weights."""

    def __init__(self, weights: Sequence[Any], on_loss: Callable[[int], None]) -> None:
        self.snapshot = Snapshot(weights)
        self.engines: list[Engine] = []
        self.by_sizes: dict[Any, Runner] = {}
        self._references = [
            weakref.ref(weight, lambda _, i=i: on_loss(i))  # type: ignore[misc]
            for i, weight in enumerate(weights)
        ]


class _Graph:
    """Chooses the engine for each call, or builds it, or leaves the call to PyTorch."""

    def __init__(self, module: Any, options: Options, report: _Reporter) -> None:
        self._module, self._options, self._report = module, options, report
        self._in_pytorch: Runner = module.forward
        self._nodes = module.graph.find_nodes(op="placeholder")
        self._freeze([i for i, node in enumerate(self._nodes) if node.meta.get("is_weight")])
        self._written: list[int] = []
        self._changes: Counter[int] = Counter()
        self._instances: dict[bytes, _Instance] = {}  # By their weights' identities.
        self._boundary: Boundary | None = None
        self._substitute: Runner | None = None

    def run(self, *arguments: Any) -> Any:
        if self._substitute:
            return self._substitute(*arguments)
        weights = self._weights(arguments)
        instance = self._instances.get(identities(weights))
        if (
            instance
            and self._boundary
            and not instance.snapshot.changed(weights)
            and (runner := instance.by_sizes.get(self._boundary.sizes(arguments)))
        ):
            return (self._in_pytorch if self._overlap(arguments) else runner)(*arguments)
        with _building:
            try:
                runner = self._prepare(arguments)
                return (self._in_pytorch if self._overlap(arguments) else runner)(*arguments)
            except Error as error:
                if error.code not in ("unsupported", "invalid_model"):
                    raise
                refusal = error
            return self._retreat(arguments, refusal)

    def _overlap(self, arguments: Sequence[Any]) -> bool:
        """Whether a write to one argument may show in another, which an engine would miss."""
        if not self._written:
            return False
        owners = Counter(address_of(each) for each in arguments if isinstance(each, torch.Tensor))
        if all(owners[address_of(arguments[position])] == 1 for position in self._written):
            return False
        self._report("a call", "it writes to an argument that shares memory with another")
        return True

    def _prepare(self, arguments: Sequence[Any]) -> Runner:
        instance = self._instance(arguments)
        boundary = self._boundary = self._boundary or self._divide()
        may_write = any(is_tensor(node) and example(node)._version for node in self._nodes)
        if not boundary.input_device or not (boundary.results or may_write):  # Nothing to gain.
            self._substitute = self._in_pytorch
            return self._in_pytorch
        runner: Runner | None = next((e for e in instance.engines if e.suits(arguments)), None)
        if not runner and len(instance.engines) == _MOST_ENGINES:
            self._report("a call", f"its sizes or floats suit none of {_MOST_ENGINES} engines")
            runner = self._in_pytorch
        if not runner:
            try:
                runner = Engine(boundary, arguments, self._options)
            except WritesArguments as found:
                self._written += sorted(found.positions)
                self._thaw(found.positions)
                return self._prepare(arguments)
            instance.engines.append(runner)
        if len(instance.by_sizes) == _REMEMBERED_SIZES:
            instance.by_sizes.clear()
        instance.by_sizes[boundary.sizes(arguments)] = runner
        return runner

    def _divide(self) -> Boundary:
        with export.exporting():
            boundary = Boundary(self._module, self._frozen, self._written)
        modes = self._module.graph.find_nodes(op="call_function", target=SET_GRAD_MODE)
        records = torch.is_grad_enabled() or any(node.args[0] for node in modes)
        if records and any(example(node).requires_grad for node in boundary.results):
            raise ExportError("it records gradients; for inference, call it under torch.no_grad()")
        return boundary

    def _instance(self, arguments: Sequence[Any]) -> _Instance:
        """The one whose engines hold the weights as they are now."""
        weights = self._weights(arguments)
        key, frozen = identities(weights), self._frozen
        if instance := self._instances.get(key):
            if not (changed := instance.snapshot.changed(weights)):
                return instance
            self._changes.update(frozen[i] for i in changed)
        if loose := {
            i for i in frozen if self._changes[i] > _REBUILDS or not can_watch(arguments[i])
        }:
            self._thaw(loose)
            return self._instance(arguments)

        def on_loss(index: int) -> None:
            if self._instances.pop(key, None):
                self._changes[frozen[index]] += 1

        instance = self._instances[key] = _Instance(weights, on_loss)
        return instance

    def _freeze(self, positions: list[int]) -> None:
        """These arguments are the weights."""
        self._frozen = positions
        self._weights: Callable[[Sequence[Any]], tuple[Any, ...]] = (
            itemgetter(*positions)
            if len(positions) > 1
            else lambda arguments: tuple(arguments[position] for position in positions)
        )

    def _thaw(self, positions: set[int]) -> None:
        """From now on these arguments are inputs."""
        self._instances.clear()
        self._freeze([position for position in self._frozen if position not in positions])
        self._boundary = None

    def _retreat(self, arguments: Sequence[Any], error: Error) -> Any:
        """Runs this call in PyTorch, and settles how much of the later ones will."""
        self._instances.clear()
        self._substitute = self._in_pytorch
        if not (operator := getattr(error, "operator", None)):
            self._report("a graph", error)
            return self._in_pytorch(*arguments)
        outputs, callers = split.run_and_find(self._module, arguments, operator)
        self._report("an operator" if callers else "a graph", error)
        if callers:
            whole, names = split.split(self._module, callers)
            for name in names:
                piece = _Graph(getattr(whole, name), self._options, self._report)
                delattr(whole, name)
                setattr(whole, name, piece.run)
            self._substitute = whole.forward
        return outputs
