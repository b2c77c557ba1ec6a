"""Cuts a graph around an operator that stays in PyTorch."""

from collections.abc import Sequence
from typing import Any

from torch import fx
from torch.fx.passes.split_module import split_module
from torch.utils._python_dispatch import TorchDispatchMode

from tensorkiln._torch.boundary import example, name_of


class _Spy(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.operators: set[str] = set()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        self.operators.add(operator._schema.name.rstrip("_"))
        return operator(*args, **(kwargs or {}))


def run_and_find(module: Any, arguments: Sequence[Any], operator: str) -> tuple[Any, set[Any]]:
    """Runs the graph in PyTorch. Gives its outputs, and the nodes that call the operator."""
    callers = set()
    operator = operator.rstrip("_")

    class Search(fx.Interpreter):  # type: ignore[misc]
        def run_node(self, node: Any) -> Any:
            if not node.op.startswith("call"):
                return super().run_node(node)
            with _Spy() as spy:
                value = super().run_node(node)
            if operator in spy.operators or operator.endswith(f"::{name_of(node)}"):
                callers.add(node)
            return value

    search = Search(module)
    search.extra_traceback = False
    return search.run(*arguments), callers


def split(module: Any, kept: set[Any]) -> tuple[Any, list[str]]:
    """A module that calls the graph's pieces in order, and the names of those without `kept`."""
    kept, pieces = set(kept), {}
    piece = 0  # The odd ones are kept.
    for node in module.graph.nodes:
        if any(o in kept and isinstance(example(o), tuple | list) for o in node.all_input_nodes):
            kept.add(node)  # Only tensors and numbers can enter an engine.
        piece += (node in kept) != piece % 2
        pieces[node] = piece
    whole = split_module(module, module, pieces.__getitem__, keep_original_order=True)
    names = (f"submod_{even}" for even in range(0, piece + 1, 2))
    return whole, [name for name in names if hasattr(whole, name)]
