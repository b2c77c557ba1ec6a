"""Shapes, weights and parser errors."""

import ctypes
import math
from collections.abc import Iterable, Iterator, Sequence
from operator import index
from typing import Any, SupportsIndex, SupportsInt, overload

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tensorkiln._native.trt import DataType, ErrorCode

_SCALARS: dict[DataType, Any] = {
    DataType.FLOAT: np.float32,
    DataType.HALF: np.float16,
    DataType.INT8: np.int8,
    DataType.INT32: np.int32,
    DataType.BOOL: np.bool_,
    DataType.UINT8: np.uint8,
    DataType.FP8: ml_dtypes.float8_e4m3fn,
    DataType.BF16: ml_dtypes.bfloat16,
    DataType.INT64: np.int64,
    DataType.E8M0: ml_dtypes.float8_e8m0fnu,
    DataType.DOUBLE: np.float64,
    DataType.INT16: np.int16,
    DataType.UINT16: np.uint16,
    DataType.UINT32: np.uint32,
    DataType.UINT64: np.uint64,
    DataType.FP8_E4M3FNUZ: ml_dtypes.float8_e4m3fnuz,
    DataType.FP8_E5M2: ml_dtypes.float8_e5m2,
    DataType.FP8_E5M2FNUZ: ml_dtypes.float8_e5m2fnuz,
}
_TYPES = {np.dtype(scalar): dtype for dtype, scalar in _SCALARS.items()}


def nptype(trt_type: DataType) -> Any:
    """NumPy's scalar type. There is none for the types whose elements share bytes."""
    if trt_type not in _SCALARS:
        raise TypeError(f"NumPy has no type that is laid out as {trt_type!r}")
    return _SCALARS[trt_type]


def itemsize(dtype: DataType) -> float:
    if dtype in _SCALARS:
        return int(np.dtype(_SCALARS[dtype]).itemsize)
    return 0.25 if dtype in (DataType.INT2, DataType.UINT2) else 0.5


def volume(iterable: Iterable[int]) -> int:
    return math.prod(iterable)


class Dims(Sequence[int]):
    """A shape. It equals any tuple or list of the same sizes, and those serve in its place."""

    MAX_DIMS = 8

    def __init__(self, shape: Iterable[SupportsIndex] = ()) -> None:
        self._sizes = [index(size) for size in shape]
        if len(self._sizes) > self.MAX_DIMS:
            raise ValueError(f"{self} has more than {self.MAX_DIMS} dimensions")

    def __len__(self) -> int:
        return len(self._sizes)

    def __iter__(self) -> Iterator[int]:
        return iter(self._sizes)

    @overload
    def __getitem__(self, axis: int) -> int: ...
    @overload
    def __getitem__(self, axis: slice) -> tuple[int, ...]: ...
    def __getitem__(self, axis: int | slice) -> int | tuple[int, ...]:
        return tuple(self._sizes)[axis]

    def __setitem__(self, axis: int | slice, size: Any) -> None:
        sizes = self._sizes.copy()
        sizes[axis] = size
        if len(sizes) != len(self._sizes):
            raise IndexError("an assignment cannot change the number of dimensions")
        self._sizes = [index(size) for size in sizes]

    def __eq__(self, other: object) -> bool:
        if isinstance(other, NoDims) or not isinstance(other, Dims | list | tuple):
            return NotImplemented
        return self._sizes == list(other)

    def __repr__(self) -> str:
        return repr(tuple(self._sizes))


class NoDims(Dims):
    """What a query gives where there is no shape. As in TensorRT, `len` raises ValueError."""

    def __len__(self) -> int:
        raise ValueError("there is no shape: it is not set, or the logger was told why")

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NoDims)

    def __repr__(self) -> str:
        return "(no shape)"


class _Ranked(Dims):
    _RANK: int

    def __init__(self, *sizes: Any, **named: Any) -> None:
        """From nothing, from one size for each dimension, or from one sequence of them."""
        given = [*sizes, *(named[name] for name in sorted(named))]
        super().__init__(given[0] if len(given) == 1 else given or [0] * self._RANK)
        if len(self) != self._RANK:
            raise ValueError(f"a {type(self).__name__} has {self._RANK} sizes, unlike {self}")


class Dims2(_Ranked):
    _RANK = 2


class Dims3(_Ranked):
    _RANK = 3


class Dims4(_Ranked):
    _RANK = 4


class DimsHW(Dims2):
    h = property(lambda self: self[0], lambda self, size: self.__setitem__(0, size))
    w = property(lambda self: self[1], lambda self, size: self.__setitem__(1, size))


class Permutation(Dims):
    """For each axis of the result, the input's. The axes that are not given stay in place."""

    def __init__(self, order: Iterable[SupportsIndex] = ()) -> None:
        super().__init__(order)
        self._sizes += range(len(self._sizes), self.MAX_DIMS)


class Weights:
    """`Weights(array)` borrows an array, and `Weights(type, ptr, count)` any memory."""

    def __init__(
        self,
        type: DataType | NDArray[Any] = DataType.FLOAT,
        ptr: SupportsInt = 0,
        count: int = 0,
        *,
        a: NDArray[Any] | None = None,
    ) -> None:
        self._array: NDArray[Any] | None = None
        if a is None and isinstance(type, DataType):
            self._fields = type, int(ptr), index(count)
        else:
            self._array = _checked(type if a is None else a)
            self._fields = _TYPES[self._array.dtype], self._array.ctypes.data, self._array.size

    @property
    def dtype(self) -> DataType:
        return self._fields[0]

    @property
    def size(self) -> int:
        return self._fields[2]

    @property
    def nbytes(self) -> int:
        return math.ceil(self.size * itemsize(self.dtype))

    def __len__(self) -> int:
        return self.size

    def numpy(self) -> Any:
        """The elements in a row, or else these weights if NumPy lacks the type."""
        if self._array is not None:
            return self._array.reshape(-1)
        if self.dtype not in _SCALARS:
            return self
        return _copy(self._fields[1], self.nbytes).view(_SCALARS[self.dtype])


def _checked(array: object) -> NDArray[Any]:
    if not isinstance(array, np.ndarray):
        raise TypeError(f"weights are a NumPy array or a Weights, not {type(array).__name__}")
    if array.dtype not in _TYPES:
        raise TypeError(f"weights cannot be an array of {array.dtype}")
    if not array.flags.c_contiguous:
        raise ValueError("the weights are not contiguous; numpy.ascontiguousarray makes them so")
    return array


def _copy(address: int, size: int) -> NDArray[np.uint8]:
    data = np.empty(size if address else 0, np.uint8)
    ctypes.memmove(data.ctypes.data, address, data.size)
    return data


def read_weights(given: Any) -> tuple[DataType, int, int]:
    if given is None:
        return Weights()._fields
    return (given if isinstance(given, Weights) else Weights(a=given))._fields


def copy_weights(dtype: DataType, address: int, count: int) -> Any:
    """A layer's weights, which may go while the result lives."""
    borrowed = Weights(dtype, address, max(count, 0))
    if dtype in _SCALARS:
        return borrowed.numpy()
    data = _copy(address, borrowed.nbytes)
    return _Packed(dtype, data, borrowed.size)


class _Packed(Weights):
    def __init__(self, dtype: DataType, data: NDArray[np.uint8], count: int) -> None:
        super().__init__(dtype, data.ctypes.data, count)
        self._data = data


class ParserError:
    def __init__(self, code: ErrorCode, *details: Any) -> None:
        self._code = code
        self._desc, self._file, self._line, self._func, *of_node = details
        self._node, self._node_name, self._node_operator, self._stack = of_node

    def code(self) -> ErrorCode:
        return self._code

    def desc(self) -> str:
        return str(self._desc)

    def file(self) -> str:
        return str(self._file)

    def line(self) -> int:
        return int(self._line)

    def func(self) -> str:
        return str(self._func)

    def node(self) -> int:
        return int(self._node)

    def node_name(self) -> str:
        return str(self._node_name)

    def node_operator(self) -> str:
        return str(self._node_operator)

    def local_function_stack(self) -> list[str]:
        return list(self._stack)

    def local_function_stack_size(self) -> int:
        return len(self._stack)

    def __repr__(self) -> str:
        return f"{self._code.name}: {self._desc}"
