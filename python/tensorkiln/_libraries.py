"""The array libraries whose tensors a session takes. None is imported for that."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorkiln import _arrays
from tensorkiln._error import Error

HOST = -1  # In place of a GPU's ordinal.
LEGACY_STREAM = 1  # CUDA's handle for the default stream; DLPack forbids 0 as ambiguous.

_DLPACK_HOST = {1, 3}  # Plain and page-locked.
_DLPACK_GPU = {2, 13}  # Plain and managed.


class Library:
    """Any that speaks DLPack. Its tensors are read on the default stream."""

    def gpu_of(self, tensor: Any) -> int:
        kind, ordinal = tensor.__dlpack_device__()
        if kind not in _DLPACK_HOST | _DLPACK_GPU:
            raise ValueError(f"it is on {kind!r}, which is neither the host nor a CUDA device")
        return int(ordinal) if kind in _DLPACK_GPU else HOST

    def export(self, tensor: Any) -> object:
        """A DLPack capsule, or what `to_bytes` gives, that can be read on `stream`."""
        if self.gpu_of(tensor) != HOST:
            return tensor.__dlpack__(stream=LEGACY_STREAM)
        try:
            return _arrays.to_bytes(np.from_dlpack(tensor))  # NumPy makes any strides dense.
        except (BufferError, RuntimeError):
            return tensor.__dlpack__()  # It lacks some of DLPack's types, such as bfloat16.

    def stream(self, gpu: int) -> int:
        return LEGACY_STREAM

    def from_numpy(self, array: NDArray[Any]) -> Any:
        return array

    def allocator(self, dtype: np.dtype[Any], gpu: int) -> Callable[[Sequence[int]], Any]:
        raise NotImplementedError

    def address(self, tensor: Any) -> int:
        raise NotImplementedError

    def check_target(self, tensor: Any, dtype: np.dtype[Any]) -> None:
        """Raises `ValueError` unless an output of this type can be written to the tensor."""
        raise ValueError("it must be NumPy's, PyTorch's or CuPy's")


def _check_target(given: object, wanted: object, is_writable: bool) -> None:
    if given != wanted:
        raise ValueError(f"it is {given}, but the output is {wanted}")
    if not is_writable:
        raise ValueError("it must be contiguous and writable")


class NumPy(Library):
    def gpu_of(self, tensor: Any) -> int:
        return HOST

    def export(self, tensor: Any) -> object:
        return _arrays.to_bytes(tensor)

    def allocator(self, dtype: np.dtype[Any], gpu: int) -> Callable[[Sequence[int]], Any]:
        return lambda shape: np.empty(shape, dtype)

    def address(self, tensor: Any) -> int:
        return int(tensor.ctypes.data)

    def check_target(self, tensor: Any, dtype: np.dtype[Any]) -> None:
        _check_target(tensor.dtype, dtype, tensor.flags.carray)


class Framework(Library):
    """One that has a current stream and an allocator, so a run can be one more of its operators."""


class Torch(Framework):
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        # Both skip several microseconds of Python that `__dlpack__` and `current_stream` spend.
        self._to_dlpack = torch.utils.dlpack.to_dlpack
        self._raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)

    def gpu_of(self, tensor: Any) -> int:
        if tensor.is_cuda:
            return int(tensor.get_device())
        if not tensor.is_cpu:
            raise ValueError(f"it is on '{tensor.device}', neither the host nor a CUDA device")
        return HOST

    def export(self, tensor: Any) -> object:
        return self._to_dlpack(tensor.contiguous().resolve_neg())

    def stream(self, gpu: int) -> int:
        if self._raw_stream:
            return int(self._raw_stream(gpu))
        return int(self._torch.cuda.current_stream(gpu).cuda_stream)

    def allocator(self, dtype: np.dtype[Any], gpu: int) -> Callable[[Sequence[int]], Any]:
        device = self._torch.device("cpu" if gpu == HOST else f"cuda:{gpu}")
        empty, element = self._torch.empty, self._dtype(dtype)
        # By keyword, a shape is parsed in half the time.
        return lambda shape: empty(size=shape, dtype=element, device=device)

    def address(self, tensor: Any) -> int:
        return int(tensor.data_ptr())

    def check_target(self, tensor: Any, dtype: np.dtype[Any]) -> None:
        is_plain = tensor.is_contiguous() and not (tensor.is_neg() or tensor.requires_grad)
        _check_target(tensor.dtype, self._dtype(dtype), is_plain)

    def from_numpy(self, array: NDArray[Any]) -> Any:
        same_width = array.view(f"i{array.itemsize}")
        return self._torch.from_numpy(same_width).view(self._dtype(array.dtype))

    def _dtype(self, dtype: np.dtype[Any]) -> Any:
        if _arrays.is_packed(dtype) or not hasattr(self._torch, dtype.name):
            raise Error(
                f"PyTorch cannot hold an output of {dtype}; pass NumPy arrays", "unsupported"
            )
        return getattr(self._torch, dtype.name)


class CuPy(Framework):
    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy

    def gpu_of(self, tensor: Any) -> int:
        return int(tensor.device.id)

    def export(self, tensor: Any) -> object:
        dense = tensor if tensor.flags.c_contiguous else tensor.copy(order="C")
        return dense.__dlpack__(stream=-1)  # No waiting: the run is on CuPy's own stream.

    def stream(self, gpu: int) -> int:
        return int(self._cupy.cuda.get_current_stream(gpu).ptr)

    def allocator(self, dtype: np.dtype[Any], gpu: int) -> Callable[[Sequence[int]], Any]:
        if _arrays.is_packed(dtype):
            raise Error(f"CuPy cannot hold an output of {dtype}; pass NumPy arrays", "unsupported")

        def empty(shape: Sequence[int]) -> Any:
            with self._cupy.cuda.Device(gpu):
                return self._cupy.empty(shape, dtype)

        return empty

    def address(self, tensor: Any) -> int:
        return int(tensor.data.ptr)

    def check_target(self, tensor: Any, dtype: np.dtype[Any]) -> None:
        _check_target(tensor.dtype, dtype, tensor.flags.c_contiguous)


NUMPY = NumPy()
OTHER = Library()


@functools.cache
def library_of(kind: type) -> Library:
    if issubclass(kind, np.ndarray | np.generic):
        return NUMPY
    for name, tensor, library in ("torch", "Tensor", Torch), ("cupy", "ndarray", CuPy):
        module = sys.modules.get(name)
        if module and issubclass(kind, base := getattr(module, tensor)):
            return library(module) if kind is base else library_of(base)
    if hasattr(kind, "__dlpack__"):
        return OTHER
    raise TypeError(f"{kind.__name__} is not a NumPy array, nor a tensor that supports DLPack")
