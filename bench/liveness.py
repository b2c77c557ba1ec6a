"""The largest set of activations that a model needs at once, from PyTorch's own operators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


@dataclass
class _Lifetime:
    elements: int
    first: int
    last: int


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _floats(values: Any) -> list[Tensor]:
    return [x for x in tree_leaves(values) if isinstance(x, Tensor) and x.is_floating_point()]


class _Recorder(TorchDispatchMode):
    """Follows storages, so that views and results computed in place count once."""

    def __init__(self) -> None:
        super().__init__()
        self.steps = 0
        self.lifetimes: list[_Lifetime] = []
        self.latest: dict[int, _Lifetime] = {}  # By address, which the allocator gives out again.

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        read = set(map(_address, _floats([args, kwargs])))
        for address in read & self.latest.keys():
            self.latest[address].last = self.steps
        for tensor in _floats(result):
            if _address(tensor) not in read:
                elements = tensor.untyped_storage().nbytes() // tensor.element_size()
                self.lifetimes.append(_Lifetime(elements, self.steps, self.steps))
                self.latest[_address(tensor)] = self.lifetimes[-1]
        self.steps += 1
        return result


def peak_elements(run: Callable[[], Sequence[Tensor]]) -> int:
    """Of floats, each alive from the operator that writes it to the last that reads it. Inputs,
    weights and outputs are left out, as they are from Tensorkiln's activation memory."""
    with _Recorder() as recorder:
        outputs = run()
    for address in set(map(_address, outputs)) & recorder.latest.keys():
        recorder.latest[address].elements = 0
    changes = [0] * (recorder.steps + 1)
    for lifetime in recorder.lifetimes:
        changes[lifetime.first] += lifetime.elements
        changes[lifetime.last + 1] -= lifetime.elements
    return max(accumulate(changes))
