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


def from_python(values: object, dtype: np.dtype[Any]) -> NDArray[Any]:
    """A number or nested lists as that type. Floats may be rounded, but no other value changes."""
    try:
        given = np.array(values)
    except ValueError:
        raise ValueError("its lists differ in length") from None
    if given.dtype.kind not in "biuf":
        raise TypeError("a list may hold only numbers, of 64 bits at most")
    if given.dtype.kind == "f" and dtype == np.uint64:
        given = np.array(values, object)  # NumPy rounds a mix of small and huge integers.
    with np.errstate(all="ignore"):
        try:
            array: NDArray[Any] = given.astype(dtype)
        except (OverflowError, ValueError):
            raise ValueError(f"it has a value that does not fit {dtype}") from None
        if "float" not in dtype.name:
            lost = np.not_equal(array if dtype.kind in "iu" else array.astype(np.int8), given)
        else:
            # Some narrow types saturate, and lack infinity or NaN.
            limits = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
            exact, held = given.astype(float), array.astype(float)
            is_kept = (held == exact) | (np.isnan(held) & np.isnan(exact))
            is_near = np.abs(exact) <= float(limits.max) * (1 + float(limits.eps) / 4)
            lost = ~(is_kept | (is_near & np.isfinite(held) & np.isfinite(exact)))
    if np.any(lost):
        raise ValueError(f"{given[lost].flat[0]} does not fit {dtype}")
    return array
