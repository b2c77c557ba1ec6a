"""Tells in microseconds that hundreds of tensors still have the same storages, with their marks.

Asking PyTorch about each takes longer than a small model runs on a GPU. So this reads the words of
its C++ objects that hold the answers, all at once, after a trial has shown where they are.
"""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

is_marked = torch._C._is_cow_tensor

_WORD = 8
# All memory from its second word on. The array has no name, since printing it would crash.
_read = np.frombuffer((ctypes.c_int64 * (1 << 54)).from_address(_WORD), np.int64).__getitem__

# Each follows a table of virtual functions and the counts of references.
_STORAGE = [2]  # Of a `TensorImpl`.
_DATA_POINTER = [2, 3, 4]  # Of a `StorageImpl`: the address, its owner, and a deleter: the mark.


def _positions(objects: Sequence[Any], words: list[int]) -> NDArray[np.int64]:
    """For `_read`."""
    return np.array([each._cdata // _WORD - 1 + w for each in objects for w in words], np.int64)


@functools.cache
def _is_layout_known() -> bool:
    tensor = torch.ones(1, device="cpu")
    storage = tensor.untyped_storage()
    pointer = _positions([storage], _DATA_POINTER)
    plain = _read(pointer).tolist()
    torch._lazy_clone(tensor)
    marked = _read(pointer).tolist()
    return bool(
        _read(_positions([tensor], _STORAGE)).tolist() == [storage._cdata]
        and marked[0] == tensor.data_ptr()
        and marked != plain == _read(pointer).tolist()
    )


class Marks:
    def __init__(self, tensors: Sequence[Any]) -> None:
        # In this order, since only a tensor that still has its storage shows that to be alive.
        positions = (
            _positions(tensors, _STORAGE),
            _positions([tensor.untyped_storage() for tensor in tensors], _DATA_POINTER),
        )
        self._words = [(each, _read(each).tobytes()) for each in positions]
        self._can_tell = _is_layout_known() and all(map(is_marked, tensors))

    def are_intact(self) -> bool:
        """The tensors must be alive. False may also mean that it cannot tell."""
        return self._can_tell and all(_read(at).tobytes() == was for at, was in self._words)
