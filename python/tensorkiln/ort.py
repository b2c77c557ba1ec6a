"""Tensorkiln as an execution provider of ONNX Runtime, 1.27 or later."""

import os
from typing import Any, Unpack

import onnxruntime

from tensorkiln._options import Options
from tensorkiln._ort import provider
from tensorkiln._session import Model


def session(model: Model, **options: Unpack[Options]) -> Any:
    """An `onnxruntime.InferenceSession` that runs on Tensorkiln, with the options of `Session`.

    Nodes that Tensorkiln cannot take stay with ONNX Runtime.
    """
    if hasattr(model, "SerializeToString"):
        model = model.SerializeToString()
    source = model if isinstance(model, str | os.PathLike) else bytes(model)
    provider.register()
    settings = provider.Settings(**options)
    session_options = onnxruntime.SessionOptions()
    session_options.graph_optimization_level = provider.AS_EXPORTED
    providers = [(provider.NAME, settings.text), "CPUExecutionProvider"]
    # A failure to build is raised. One of a later run is ONNX Runtime's to recover from.
    result = onnxruntime.InferenceSession(source, session_options, providers, enable_fallback=False)
    result.enable_fallback()
    result._tensorkiln_settings = settings
    return result


def register() -> None:
    """Lets an `InferenceSession` name `"TensorkilnExecutionProvider"` among its providers."""
    provider.register()
