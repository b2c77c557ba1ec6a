"""The messages of the Open Inference Protocol, with its extension for binary tensors."""

import itertools
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorkiln import TensorInfo
from tensorkiln._rows import Arrays

HEADER_LENGTH = "Inference-Header-Content-Length"
VERSION = "1"  # A server has one version of its model.

DATATYPES = {
    "bool": "BOOL",
    **{
        f"{kind}{bits}": f"{kind.upper()}{bits}"
        for kind in ("int", "uint")
        for bits in (8, 16, 32, 64)
    },
    **{f"float{bits}": f"FP{bits}" for bits in (16, 32, 64)},
    "bfloat16": "BF16",
}

# JSON has no such numbers. These strings are Protobuf's, and both Python and JavaScript read them.
NOT_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


class Refusal(Exception):
    """Why a request gets no result, and the HTTP status that says so."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class InferRequest:
    id: str | None
    inputs: Arrays
    outputs: dict[str, bool]  # Those that are wanted, and whether in binary.


def describe(tensor: TensorInfo) -> dict[str, Any]:
    return {"name": tensor.name, "datatype": DATATYPES[tensor.dtype.name], "shape": tensor.shape}


def parse_request(
    body: bytes,
    header_length: str | None,
    inputs: Sequence[TensorInfo],
    outputs: Sequence[TensorInfo],
) -> InferRequest:
    """Checks all that can be checked without running the model, or raises `Refusal`."""
    length = json_length(body, header_length)
    is_raw = header_length is not None and length == 0
    message = _describe_raw(len(body), inputs) if is_raw else _parse_json(body[:length])
    binary = memoryview(body)[length:]
    arrays = {}
    for tensor, entry in _entries(message, "inputs", inputs):
        arrays[tensor.name], used = _parse_input(entry, tensor, binary)
        binary = binary[used:]
    for tensor in inputs:
        if tensor.name not in arrays:
            raise Refusal(f"input {tensor.name!r} is missing")
    if binary:
        raise Refusal(f"the body ends in {len(binary)} bytes that no binary_data_size accounts for")

    parameters = _field(message, "parameters", dict, "the request", {})
    all_binary = _field(parameters, "binary_data_output", bool, "the request", False)
    wanted = {}
    for tensor, entry in _entries(message, "outputs", outputs):
        owner = f"output {tensor.name!r}"
        wanted[tensor.name] = _field(
            _parameters(entry, owner), "binary_data", bool, owner, all_binary
        )
    return InferRequest(
        _field(message, "id", str, "the request", None),
        arrays,
        wanted or {tensor.name: all_binary for tensor in outputs},
    )


def format_response(model: str, request: InferRequest, outputs: Arrays) -> tuple[bytes, int | None]:
    """The body, and the length of its JSON if binary tensors follow that."""
    entries = []
    tensors = []
    for name, binary in request.outputs.items():
        array = outputs[name]
        entry: dict[str, Any] = {
            "name": name,
            "datatype": DATATYPES[array.dtype.name],
            "shape": array.shape,
        }
        if binary:
            tensors.append(array.tobytes())
            entry["parameters"] = {"binary_data_size": array.nbytes}
        else:
            entry["data"] = _json_values(array.ravel())
        entries.append(entry)
    message = {"model_name": model, "model_version": VERSION, "outputs": entries}
    if request.id is not None:
        message["id"] = request.id
    header = json.dumps(message, separators=(",", ":")).encode()
    return b"".join([header, *tensors]), len(header) if tensors else None


def json_length(body: bytes, header_length: str | None) -> int:
    """How many of the body's bytes are JSON. Binary tensors follow them."""
    if header_length is None:
        return len(body)
    length = int(header_length) if header_length.isdecimal() and len(header_length) < 20 else -1
    if not 0 <= length <= len(body):
        raise Refusal(
            f"{HEADER_LENGTH} is {_shown(header_length)}, but the body has {len(body)} bytes"
        )
    return length


def _parse_json(text: bytes) -> dict[str, Any]:
    try:
        message = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Refusal(f"the request is not valid JSON: {error}") from None
    if not isinstance(message, dict):
        raise Refusal("the request must be a JSON object")
    return message


def _describe_raw(size: int, inputs: Sequence[TensorInfo]) -> dict[str, Any]:
    """The JSON that a raw request leaves out: its body is one tensor, and outputs are binary."""
    if len(inputs) != 1:
        raise Refusal(f"a request without JSON gives one input, but the model has {len(inputs)}")
    tensor = inputs[0]
    shape = list(tensor.shape)
    if shape.count(-1) > 1 and shape[0] == -1:
        shape[0] = 1  # A batch of one.
    if shape.count(-1) > 1:
        raise Refusal(
            f"a request without JSON cannot tell the sizes of [{', '.join(tensor.dimensions)}]"
        )
    if -1 in shape:
        shape[shape.index(-1)] = size // max(-math.prod(shape) * tensor.dtype.itemsize, 1)
    entry = {**describe(tensor), "shape": shape, "parameters": {"binary_data_size": size}}
    return {"inputs": [entry], "parameters": {"binary_data_output": True}}


def _json_values(array: NDArray[Any]) -> list[Any]:
    values: list[Any] = array.tolist()
    for position in np.flatnonzero(~np.isfinite(array)):
        values[position] = json.dumps(values[position])  # The words of NOT_FINITE.
    return values


def _shown(value: object) -> str:
    """A client's value, cut to a length that suits a message."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def _field(entry: dict[str, Any], key: str, kind: type, owner: str, default: object = ...) -> Any:
    value = entry.get(key)
    if value is None and default is ...:
        raise Refusal(f"{owner} has no {key!r}")
    if value is not None and type(value) is not kind:
        names = {
            bool: "a boolean",
            int: "an integer",
            str: "a string",
            list: "an array",
            dict: "an object",
        }
        raise Refusal(f"{owner}: {key!r} must be {names[kind]}, not {_shown(value)}")
    return default if value is None else value


def _parameters(entry: dict[str, Any], owner: str) -> dict[str, Any]:
    parameters: dict[str, Any] = _field(entry, "parameters", dict, owner, {})
    for extension in "classification", "shared_memory_region":
        if parameters.get(extension):
            raise Refusal(f"{owner}: the parameter {extension!r} is not supported")
    return parameters


def _entries(
    message: dict[str, Any], key: str, tensors: Sequence[TensorInfo]
) -> list[tuple[TensorInfo, dict[str, Any]]]:
    """Those under "inputs" or "outputs", each with the model's tensor that it names."""
    known = {tensor.name: tensor for tensor in tensors}
    found = {}
    for entry in _field(message, key, list, "the request", []):
        if not isinstance(entry, dict):
            raise Refusal(f"each of {key!r} must be an object, not {_shown(entry)}")
        name = _field(entry, "name", str, f"one of {key!r}")
        if name not in known:
            listed = ", ".join(map(repr, known))
            raise Refusal(f"the model has no {key[:-1]} {_shown(name)}; it has {listed}")
        if name in found:
            raise Refusal(f"{key[:-1]} {name!r} is listed twice")
        found[name] = known[name], entry
    return list(found.values())


def _parse_input(
    entry: dict[str, Any], tensor: TensorInfo, binary: memoryview
) -> tuple[NDArray[Any], int]:
    """The array, and how many bytes of `binary` it took."""
    owner = f"input {tensor.name!r}"
    datatype, expected = _field(entry, "datatype", str, owner), DATATYPES[tensor.dtype.name]
    if datatype != expected:
        raise Refusal(
            f"{owner} has the datatype {_shown(datatype)}, but the model takes {expected}"
        )
    shape = _parse_shape(entry, tensor, owner)
    count = math.prod(shape)

    size = _field(_parameters(entry, owner), "binary_data_size", int, owner, None)
    if size is None:
        values = _parse_data(_field(entry, "data", list, owner), tensor.dtype, owner)
        if len(values) != count:
            raise Refusal(f"{owner} has {len(values)} values, but its shape {shape} needs {count}")
        return values.reshape(shape), 0
    if entry.get("data") is not None:
        raise Refusal(f"{owner} has both 'data' and a binary_data_size")
    if size != (needed := count * tensor.dtype.itemsize):
        raise Refusal(
            f"{owner} has a binary_data_size of {size}, but {datatype}{shape} takes {needed} bytes"
        )
    if size > len(binary):
        raise Refusal(f"{owner} needs {size} bytes of binary data, but only {len(binary)} are left")
    raw = np.frombuffer(binary[:size], np.uint8)
    return (raw != 0 if datatype == "BOOL" else raw.copy().view(tensor.dtype)).reshape(shape), size


def _parse_shape(entry: dict[str, Any], tensor: TensorInfo, owner: str) -> list[int]:
    shape: list[int] = _field(entry, "shape", list, owner)
    if not all(type(size) is int and size >= 0 for size in shape):
        raise Refusal(f"{owner}: the shape {_shown(shape)} must hold integers from 0 up")
    if len(shape) != len(tensor.shape) or any(
        declared not in (-1, size) for size, declared in zip(shape, tensor.shape, strict=True)
    ):
        raise Refusal(
            f"{owner} has the shape {_shown(shape)}, "
            f"but the model takes [{', '.join(tensor.dimensions)}]"
        )
    # With a 0 among them, the other sizes are not bounded by the size of the body.
    if math.prod(size or 1 for size in shape) >= (2**22 if 0 in shape else 2**40):
        raise Refusal(f"{owner}: the shape {_shown(shape)} is too large", 413)
    return shape


def _parse_data(data: list[Any], dtype: np.dtype[Any], owner: str) -> NDArray[Any]:
    """Flat or nested. NumPy alone would also take strings, and truncate fractions."""
    while (kinds := set(map(type, data))) == {list}:
        if len(set(map(len, data))) > 1:
            raise Refusal(f"{owner}: the nested arrays of 'data' differ in length")
        data = list(itertools.chain.from_iterable(data))
    whole: dict[str, set[type]] = {"b": {bool}, "i": {int}, "u": {int}}
    allowed = whole.get(dtype.kind, {int, float})
    datatype = DATATYPES[dtype.name]
    if float in allowed and str in kinds:
        data = [NOT_FINITE.get(value, value) if type(value) is str else value for value in data]
        kinds = set(map(type, data))
    if not kinds <= allowed:
        wrong = next(value for value in data if type(value) not in allowed)
        raise Refusal(f"{owner}: {_shown(wrong)} is not a value of type {datatype}")
    try:
        if float in allowed:
            with np.errstate(over="raise"):
                return np.array(data, float).astype(dtype)
        # NumPy 1 would wrap them around.
        if (
            int in kinds
            and not np.iinfo(dtype).min <= min(data) <= max(data) <= np.iinfo(dtype).max
        ):
            raise OverflowError
        return np.array(data, dtype)
    except (OverflowError, FloatingPointError):
        raise Refusal(f"{owner}: a value is outside the range of {datatype}") from None
