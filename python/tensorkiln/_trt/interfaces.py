"""What a program subclasses to hear from the library, or to supply it. Any thread may call them."""

import time
from typing import Self, SupportsInt, TypeAlias

from tensorkiln._native import trt
from tensorkiln._native.trt import (
    DataType,
    ErrorCodeTRT,
    SeekPosition,
    TensorLocation,
)
from tensorkiln._trt.values import Dims


class Interface:
    def _missing(self, method: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} must implement {method}")


class ILogger(Interface):
    Severity: TypeAlias = trt.Severity
    INTERNAL_ERROR = trt.Severity.INTERNAL_ERROR
    ERROR = trt.Severity.ERROR
    WARNING = trt.Severity.WARNING
    INFO = trt.Severity.INFO
    VERBOSE = trt.Severity.VERBOSE

    def log(self, severity: trt.Severity, msg: str) -> None:
        raise self._missing("log")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


class Logger(ILogger):
    """Prints to standard output, as TensorRT's does."""

    def __init__(self, min_severity: trt.Severity = trt.Severity.WARNING) -> None:
        self.min_severity = trt.Severity(min_severity)

    def log(self, severity: trt.Severity, msg: str) -> None:
        if severity <= self.min_severity:
            letter = "FEWIV"[severity]
            print(time.strftime("[%m/%d/%Y-%H:%M:%S]"), f"[TRT] [{letter}] {msg}", flush=True)


class IErrorRecorder(Interface):
    MAX_DESC_LENGTH = 127

    def report_error(self, val: ErrorCodeTRT, desc: str) -> bool:
        raise self._missing("report_error")

    def num_errors(self) -> int:
        raise self._missing("num_errors")

    def get_error_code(self, index: int) -> ErrorCodeTRT:
        raise self._missing("get_error_code")

    def get_error_desc(self, index: int) -> str:
        raise self._missing("get_error_desc")

    def has_overflowed(self) -> bool:
        raise self._missing("has_overflowed")

    def clear(self) -> None:
        raise self._missing("clear")


class IProfiler(Interface):
    def report_layer_time(self, layer_name: str, ms: float) -> None:
        raise self._missing("report_layer_time")


class Profiler(IProfiler):
    def report_layer_time(self, layer_name: str, ms: float) -> None:
        print(f"{layer_name}: {ms:g}ms")


class IProgressMonitor(Interface):
    def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
        raise self._missing("phase_start")

    def step_complete(self, phase_name: str, step: int) -> bool:
        """False cancels the build."""
        raise self._missing("step_complete")

    def phase_finish(self, phase_name: str) -> None:
        raise self._missing("phase_finish")


class IDebugListener(Interface):
    def process_debug_tensor(
        self,
        addr: int,
        location: TensorLocation,
        type: DataType,
        shape: Dims,
        name: str,
        stream: int,
    ) -> object:
        raise self._missing("process_debug_tensor")


class IGpuAllocator(Interface):
    """Device memory, which on the CPU device is host memory. 0 or None is a failure."""

    def allocate(self, size: int, alignment: int, flags: int) -> SupportsInt | None:
        raise self._missing("allocate")

    def deallocate(self, memory: int) -> bool:
        raise self._missing("deallocate")

    def reallocate(self, address: int, alignment: int, new_size: int) -> SupportsInt | None:
        return None

    def allocate_async(
        self, size: int, alignment: int, flags: int, stream: int
    ) -> SupportsInt | None:
        return self.allocate(size, alignment, flags)

    def deallocate_async(self, memory: int, stream: int) -> bool:
        return self.deallocate(memory)


class IGpuAsyncAllocator(IGpuAllocator):
    def allocate(self, size: int, alignment: int, flags: int) -> SupportsInt | None:
        return self.allocate_async(size, alignment, flags, 0)

    def deallocate(self, memory: int) -> bool:
        return self.deallocate_async(memory, 0)

    def allocate_async(
        self, size: int, alignment: int, flags: int, stream: int
    ) -> SupportsInt | None:
        raise self._missing("allocate_async")

    def deallocate_async(self, memory: int, stream: int) -> bool:
        raise self._missing("deallocate_async")


class IOutputAllocator(Interface):
    """Implement `notify_shape` and one of the other two."""

    def reallocate_output(
        self, tensor_name: str, memory: int, size: int, alignment: int
    ) -> SupportsInt | None:
        raise self._missing("reallocate_output or reallocate_output_async")

    def reallocate_output_async(
        self, tensor_name: str, memory: int, size: int, alignment: int, stream: int
    ) -> SupportsInt | None:
        return self.reallocate_output(tensor_name, memory, size, alignment)

    def notify_shape(self, tensor_name: str, shape: Dims) -> None:
        raise self._missing("notify_shape")


class IStreamReader(Interface):
    def read(self, size: int) -> bytes:
        raise self._missing("read")


class IStreamReaderV2(Interface):
    def read(self, num_bytes: int, stream: int) -> bytes:
        raise self._missing("read")

    def seek(self, offset: int, where: SeekPosition) -> bool:
        raise self._missing("seek")


class IStreamWriter(Interface):
    def write(self, data: bytes) -> int:
        """How many bytes it took. The rest is offered again."""
        raise self._missing("write")


class IAlgorithmSelector:
    """Only its name, which programs put in annotations."""

    def __init__(self) -> None:
        raise NotImplementedError(
            "Tensorkiln chooses kernels when an engine runs, and takes no algorithm selector; "
            "a timing cache repeats its choices"
        )
