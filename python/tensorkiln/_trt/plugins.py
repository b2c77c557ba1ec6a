"""What a program subclasses to add an operator. kiln/trt/plugin_v3.h has the contracts."""

import copy
import ctypes
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tensorkiln._native.trt import (
    DataType,
    IDimensionExpr,
    IExprBuilder,
    IPluginResourceContext,
    PluginCapabilityType,
    PluginFieldType,
    TensorFormat,
    TensorRTPhase,
)
from tensorkiln._trt.interfaces import Interface
from tensorkiln._trt.values import Dims

# The others are bytes.
_ELEMENTS: dict[PluginFieldType, Any] = {
    PluginFieldType.FLOAT16: np.float16,
    PluginFieldType.FLOAT32: np.float32,
    PluginFieldType.FLOAT64: np.float64,
    PluginFieldType.INT8: np.int8,
    PluginFieldType.INT16: np.int16,
    PluginFieldType.INT32: np.int32,
    PluginFieldType.INT64: np.int64,
    PluginFieldType.BF16: ml_dtypes.bfloat16,
    PluginFieldType.FP8: ml_dtypes.float8_e4m3fn,
    PluginFieldType.DIMS: [("nbDims", "i4"), ("", "V4"), ("d", "i8", Dims.MAX_DIMS)],
}
_NIBBLES = (PluginFieldType.INT4, PluginFieldType.FP4)


def _element(type: PluginFieldType) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(_ELEMENTS.get(type, np.int8))
    return dtype


def _byte_size(type: PluginFieldType, count: int) -> int:
    return math.ceil(count / 2) if type in _NIBBLES else count * _element(type).itemsize


class PluginField:
    """A parameter of a plugin. `data` is an array, bytes or a text, and is read as a flat array."""

    def __init__(
        self, name: str = "", data: Any = b"", type: PluginFieldType = PluginFieldType.UNKNOWN
    ) -> None:
        self.name = name
        self.type = type
        self.data = data

    @property
    def data(self) -> Any:
        return self._bytes.view(_element(self.type))

    @data.setter
    def data(self, given: Any) -> None:
        given = given.encode() if isinstance(given, str) else given
        raw = isinstance(given, bytes | bytearray | memoryview)
        array = np.frombuffer(given, np.uint8) if raw else np.asarray(given)
        if array.dtype.hasobject:
            raise TypeError(f"field {self.name!r} cannot hold {given!r}")
        if not raw and array.size and self.type in _ELEMENTS and array.dtype != _element(self.type):
            array = array.astype(_element(self.type), casting="same_kind")
        self._bytes: NDArray[np.uint8] = array.ravel().view(np.uint8)
        self.size = self._bytes.size * 2 // _byte_size(self.type, 2)


class PluginFieldCollection(list[PluginField]):
    pass


def read_fields(fields: Iterable[PluginField] | None) -> Iterator[tuple[Any, ...]]:
    for given in fields or ():
        if not isinstance(given, PluginField) or not isinstance(given.type, PluginFieldType):
            raise TypeError(f"expected a PluginField with a PluginFieldType, not {given!r}")
        if given._bytes.size and _byte_size(given.type, given.size) > given._bytes.size:
            raise ValueError(f"field {given.name!r} lacks the data for {given.size} elements")
        yield str(given.name), given._bytes, given.type, given.size


def copy_field(name: str | None, address: int, type: PluginFieldType, count: int) -> PluginField:
    data = ctypes.string_at(address, _byte_size(type, count)) if address and count > 0 else b""
    made = PluginField(name or "", bytearray(data), type)
    made.size = count
    return made


@dataclass
class PluginTensorDesc:
    dims: Dims = field(default_factory=Dims)
    type: DataType = DataType.FLOAT
    format: TensorFormat = TensorFormat.LINEAR
    scale: float = 1.0


@dataclass
class DynamicPluginTensorDesc:
    desc: PluginTensorDesc = field(default_factory=PluginTensorDesc)
    min: Dims = field(default_factory=Dims)
    opt: Dims = field(default_factory=Dims)
    max: Dims = field(default_factory=Dims)


class DimsExprs(list[IDimensionExpr]):
    """A symbolic shape, from its sizes or from a rank whose sizes are yet to be assigned."""

    def __init__(self, sizes: Iterable[IDimensionExpr] | int = ()) -> None:
        unassigned: Any = None
        super().__init__([unassigned] * sizes if isinstance(sizes, int) else sizes)


class IPluginV3(Interface):
    """Usually also the three capabilities below, which is what the defaults assume."""

    def get_capability_interface(self, type: PluginCapabilityType) -> object:
        return self

    def clone(self) -> "IPluginV3":
        return copy.copy(self)

    def destroy(self) -> None:
        pass


class IPluginCapability(Interface):
    pass


class IPluginV3OneCore(IPluginCapability):
    plugin_name: str
    plugin_version: str
    plugin_namespace = ""


class IPluginV3OneBuild(IPluginCapability):
    DEFAULT_FORMAT_COMBINATION_LIMIT = 100

    num_outputs: int
    metadata_string = ""

    def get_output_data_types(self, input_types: list[DataType]) -> Sequence[DataType]:
        raise self._missing("get_output_data_types")

    def get_output_shapes(
        self, inputs: list[DimsExprs], shape_inputs: list[DimsExprs], expr_builder: IExprBuilder
    ) -> Sequence[Sequence[IDimensionExpr]]:
        raise self._missing("get_output_shapes")

    def supports_format_combination(
        self, pos: int, in_out: list[DynamicPluginTensorDesc], num_inputs: int
    ) -> bool:
        raise self._missing("supports_format_combination")

    def configure_plugin(
        self, inp: list[DynamicPluginTensorDesc], out: list[DynamicPluginTensorDesc]
    ) -> None:
        pass

    def get_workspace_size(
        self, inp: list[DynamicPluginTensorDesc], out: list[DynamicPluginTensorDesc]
    ) -> int:
        return 0

    def get_valid_tactics(self) -> Sequence[int]:
        return []

    def get_aliased_input(self, output_index: int) -> int:
        return -1


class IPluginV3OneRuntime(IPluginCapability):
    def enqueue(
        self,
        input_desc: list[PluginTensorDesc],
        output_desc: list[PluginTensorDesc],
        inputs: list[int],
        outputs: list[int],
        workspace: int,
        stream: int,
    ) -> None:
        raise self._missing("enqueue")

    def on_shape_change(self, inp: list[PluginTensorDesc], out: list[PluginTensorDesc]) -> None:
        pass

    def set_tactic(self, tactic: int) -> None:
        pass

    def get_fields_to_serialize(self) -> Iterable[PluginField]:
        return []

    def attach_to_context(self, context: IPluginResourceContext) -> IPluginV3:
        if not isinstance(self, IPluginV3):
            raise self._missing("attach_to_context")
        return self.clone()


class IPluginCreatorV3One(Interface):
    """One whose namespace ends in `HOST_NAMESPACE` makes plugins for the CPU device."""

    name: str
    plugin_version: str
    plugin_namespace = ""
    field_names: Iterable[PluginField] = ()

    def create_plugin(
        self, name: str, field_collection: PluginFieldCollection, phase: TensorRTPhase
    ) -> IPluginV3 | None:
        raise self._missing("create_plugin")


class IPluginResource(Interface):
    def clone(self) -> "IPluginResource":
        raise self._missing("clone")

    def release(self) -> None:
        raise self._missing("release")
