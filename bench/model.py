"""What the benchmark knows of a model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from torch import Tensor, nn

T = TypeVar("T")


@dataclass(frozen=True)
class Scale:
    """The published sizes, or a miniature with the same kinds of layer."""

    small: bool
    layers: int  # Of the transformers, like the width.
    width: int
    image: int

    @property
    def heads(self) -> int:
        return self.width // 64

    def pick(self, full: T, small: T) -> T:
        return small if self.small else full


FULL = Scale(small=False, layers=12, width=768, image=224)
SMALL = Scale(small=True, layers=2, width=128, image=64)

Inputs = dict[str, Tensor]


@dataclass(frozen=True)
class Model:
    """A module that maps positional tensors to a tuple of tensors, and how to feed it."""

    module: nn.Module
    inputs: Callable[[int], Inputs]  # Draws a batch from PyTorch's global generator.
    dynamic_axes: dict[str, dict[int, str]]  # Empty if each batch size is exported apart.
    outputs: list[str]
    # Exporters take a size of 1 for a constant, so inputs that have one are traced with these.
    trace_inputs: Callable[[int], Inputs] | None = None
    # The peer's `max-autotune` mode pays for a prompt's logits, but on a CNN takes minutes.
    autotune: bool = False
    eager_peer: bool = False  # Whether eager PyTorch competes too, as a CUDA graph.
    checked_outputs: int | None = None  # How many of the first outputs have a meaningful error.
