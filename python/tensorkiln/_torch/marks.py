"""Tells in microseconds that hundreds of tensors still have the same storages, with their marks.

Asking PyTorch about each takes longer than a small model runs on a GPU. So this watches the words
of its C++ objects that hold the answers, after a trial has shown where they are.
"""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import torch

from tensorkiln._native import WordWatch

is_marked = torch._C._is_cow_tensor

# Each follows a table of virtual functions and the counts of references.
_STORAGE = [2]  # Of a `TensorImpl`.
_DATA_POINTER = [2, 3, 4]  # Of a `StorageImpl`: the address, its owner, and a deleter: the mark.


def _addresses(objects: Sequence[Any], words: list[int]) -> list[int]:
    return [each._cdata + 8 * word for each in objects for word in words]


def _read(owner: Any, words: list[int]) -> list[int]:
    return [ctypes.c_uint64.from_address(at).value for at in _addresses([owner], words)]


@functools.cache
def _is_layout_known() -> bool:
    tensor = torch.ones(1, device="cpu")
    storage = tensor.untyped_storage()
    plain = _read(storage, _DATA_POINTER)
    torch._lazy_clone(tensor)
    marked = _read(storage, _DATA_POINTER)
    return bool(
        _read(tensor, _STORAGE) == [storage._cdata]
        and marked[0] == tensor.data_ptr()
        and marked != plain == _read(storage, _DATA_POINTER)
    )


class Marks:
    def __init__(self, tensors: Sequence[Any]) -> None:
        # In this order, since only a tensor that still has its storage shows that to be alive.
        storages = [tensor.untyped_storage() for tensor in tensors]
        self._words = WordWatch(_addresses(tensors, _STORAGE) + _addresses(storages, _DATA_POINTER))
        self._can_tell = _is_layout_known() and all(map(is_marked, tensors))

    def are_intact(self) -> bool:
        """The tensors must be alive. False may also mean that it cannot tell."""
        return self._can_tell and self._words.is_intact()
