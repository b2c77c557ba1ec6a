"""The provider's library, and its options."""

import ctypes
import functools
import os
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, Unpack

import onnxruntime

from tensorkiln import _native
from tensorkiln._error import Error
from tensorkiln._options import Options, native_options

NAME = "TensorkilnExecutionProvider"
LIBRARY = Path(_native.__file__).with_name("libtensorkiln_ort.so")

# An engine is then the same as `Session`'s. ONNX Runtime's rewrites are made for its own kernels.
AS_EXPORTED = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL

_SEVERITIES = "error", "warning", "info", "verbose"
_LogFunction = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p)
_ProgressFunction = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_int, ctypes.c_int)

_registering = threading.Lock()
# Never freed: a session hands out its options, and so these functions' addresses.
_functions: list[object] = []


def register() -> None:
    if tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 27):
        raise Error(
            f"Tensorkiln needs ONNX Runtime 1.27 or later, not {onnxruntime.__version__}; "
            "run: pip install --upgrade onnxruntime",
            "unsupported",
        )
    with _registering:
        if not any(device.ep_name == NAME for device in onnxruntime.get_ep_devices()):
            onnxruntime.register_execution_provider_library(NAME, str(LIBRARY))


class Settings:
    """`Session`'s options as the provider's. Their callbacks work for as long as this lives."""

    def __init__(self, **options: Unpack[Options]) -> None:
        self._native = native_options(**options)
        self.text: dict[str, str] = {}
        for name, value in options.items():
            if value is not None:
                self._add(name, value)

    def _add(self, name: str, value: Any) -> None:
        if name == "shapes":
            for tensor, shapes in value.items():
                text = ",".join("x".join(map(str, shape)) for shape in shapes)
                self.text[f"shapes.{tensor}"] = text
        elif name == "embedded_plugins":
            self.text[name] = ":".join(map(os.fspath, value))
        elif name in ("log", "progress"):
            adapt, kind = (_log, _LogFunction) if name == "log" else (_progress, _ProgressFunction)
            function = kind(functools.partial(adapt, self._native.lend(value)))
            _functions.append(function)
            self.text[f"{name}_function"] = str(ctypes.cast(function, ctypes.c_void_p).value)
        else:
            self.text[name] = os.fspath(value) if name == "cache_folder" else str(value)


def _log(log: Callable[..., Any], severity: int, message: bytes) -> None:
    log(_SEVERITIES[severity], message.decode(errors="backslashreplace"))


def _progress(report: Callable[..., Any], phase: bytes, done: int, total: int) -> bool:
    try:
        answer = report(phase.decode(), done, total)
    except BaseException:  # It cannot pass through ONNX Runtime, so it only cancels.
        traceback.print_exc()
        return False
    return answer is None or bool(answer)
