"""Keeps the provider out of sessions that use `SessionOptions.add_initializer`.

ONNX Runtime shows a provider the model's own weights, and no sign that others replace them.
"""

import functools
import warnings
import weakref
from types import ModuleType
from typing import Any

REASON = "a provider is not given the weights of add_initializer"

_options_with_weights: weakref.WeakSet[Any] = weakref.WeakSet()


def are_in(session: Any) -> bool:
    return session._sess_options in _options_with_weights


@functools.cache
def watch(onnxruntime: ModuleType) -> None:
    add_initializer = onnxruntime.SessionOptions.add_initializer
    create = onnxruntime.InferenceSession._create_inference_session

    def add_and_note(options: Any, *arguments: Any, **keywords: Any) -> None:
        add_initializer(options, *arguments, **keywords)
        _options_with_weights.add(options)

    @functools.wraps(create)
    def create_safely(session: Any, providers: Any, options: Any, *rest: Any) -> None:
        if providers and are_in(session):
            providers, options = _without_ours(providers, options)
        create(session, providers, options, *rest)

    onnxruntime.SessionOptions.add_initializer = add_and_note
    onnxruntime.InferenceSession._create_inference_session = create_safely


def _without_ours(providers: Any, options: Any) -> tuple[Any, Any]:
    from tensorkiln._ort.provider import NAME

    names = [each[0] if isinstance(each, tuple) else each for each in providers]
    if NAME not in names:
        return providers, options
    warnings.warn(f"Tensorkiln leaves this model to ONNX Runtime: {REASON}", stacklevel=4)
    kept = [index for index, name in enumerate(names) if name != NAME]
    return [providers[index] for index in kept], options and [options[index] for index in kept]
