"""Between NumPy's arrays and the library's, whose elements under 8 bits share bytes."""

import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

# By ONNX's numbers, as in kiln/tensor.h.
_TYPES: dict[int, Any] = {
    1: np.float32,
    2: np.uint8,
    3: np.int8,
    4: np.uint16,
    5: np.int16,
    6: np.int32,
    7: np.int64,
    9: np.bool_,
    10: np.float16,
    11: np.float64,
    12: np.uint32,
    13: np.uint64,
    16: ml_dtypes.bfloat16,
    17: ml_dtypes.float8_e4m3fn,
    18: ml_dtypes.float8_e4m3fnuz,
    19: ml_dtypes.float8_e5m2,
    20: ml_dtypes.float8_e5m2fnuz,
    21: ml_dtypes.uint4,
    22: ml_dtypes.int4,
    23: ml_dtypes.float4_e2m1fn,
    24: ml_dtypes.float8_e8m0fnu,
    25: ml_dtypes.uint2,
    26: ml_dtypes.int2,
}
_NUMBERS = {np.dtype(scalar): number for number, scalar in _TYPES.items()}
_PACKED_BITS = {21: 4, 22: 4, 23: 4, 25: 2, 26: 2}


def dtype_of(number: int) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(_TYPES[number])
    return dtype


def number_of(dtype: DTypeLike) -> int:
    try:
        return _NUMBERS[np.dtype(dtype)]
    except KeyError:
        raise TypeError(f"{np.dtype(dtype)} is not one of ONNX's numeric types") from None


def is_packed(dtype: DTypeLike) -> bool:
    return number_of(dtype) in _PACKED_BITS


def to_bytes(given: NDArray[Any] | np.generic) -> tuple[int, tuple[int, ...], NDArray[np.uint8]]:
    """The type's number, the shape and the bytes, which are copied only if they must be."""
    array = np.asarray(given)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    number = number_of(array.dtype)
    data = array.ravel().view(np.uint8)
    if bits := _PACKED_BITS.get(number):
        spread = np.unpackbits(data[:, None], axis=1, count=bits, bitorder="little")
        data = np.packbits(spread, bitorder="little")
    return number, array.shape, data


def from_bytes(number: int, shape: Sequence[int], data: NDArray[np.uint8]) -> NDArray[Any]:
    if bits := _PACKED_BITS.get(number):
        spread = np.unpackbits(data, count=math.prod(shape) * bits, bitorder="little")
        data = np.packbits(spread.reshape(-1, bits), axis=1, bitorder="little")
    array: NDArray[Any] = data.view(_TYPES[number]).reshape(shape)
    return array
