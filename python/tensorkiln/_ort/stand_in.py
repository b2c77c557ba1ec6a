"""What `import onnxruntime` does under `kiln exec --onnxruntime`."""

import functools
import importlib.machinery
import importlib.util
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tensorkiln._error import Error

# A program that names one of these gets Tensorkiln in its place, where ONNX Runtime lacks it.
_FOR_GPUS = "CUDAExecutionProvider", "TensorrtExecutionProvider"


def load(stand_in: str) -> None:
    """Replaces the module of the file `stand_in` by the real one, with the provider put first."""
    others = [folder for folder in sys.path if Path(folder) != Path(stand_in).parent]
    spec = importlib.machinery.PathFinder.find_spec("onnxruntime", others)
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError("No module named 'onnxruntime'", name="onnxruntime")
    module = sys.modules["onnxruntime"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    # The constructor, `set_providers` and a subclass's all end there.
    session = module.InferenceSession
    session._create_inference_session = _with_provider(session._create_inference_session)


def _with_provider(create: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(create)
    def create_with_provider(session: Any, providers: Any, options: Any, *rest: Any) -> None:
        from onnxruntime.capi.onnxruntime_pybind11_state import EPFail

        if _must_do_without(session, providers):
            return create(session, providers, options, *rest)
        try:
            with _as_exported(session) as session_options:
                create(session, _ours_first(providers, options, session_options), None, *rest)
        except (EPFail, Error, ValueError) as error:
            warnings.warn(f"Tensorkiln leaves this model to ONNX Runtime: {error}", stacklevel=3)
            create(session, providers, options, *rest)

    return create_with_provider


def _must_do_without(session: Any, providers: Any) -> bool:
    """ONNX Runtime is recovering from a failure, or is to save a graph, which no engine fits in."""
    is_fallback = providers is getattr(session, "_fallback_providers", object())
    return is_fallback or bool(getattr(session._sess_options, "optimized_model_filepath", ""))


@contextmanager
def _as_exported(session: Any) -> Iterator[Any]:
    """The program's options are as they were afterwards, since a session keeps a copy."""
    import onnxruntime

    from tensorkiln._ort import provider

    options = session._sess_options = session._sess_options or onnxruntime.SessionOptions()
    level, options.graph_optimization_level = options.graph_optimization_level, provider.AS_EXPORTED
    try:
        yield options
    finally:
        options.graph_optimization_level = level


def _ours_first(providers: Any, options: Any, session_options: Any) -> list[tuple[str, Any]]:
    import onnxruntime
    from onnxruntime.capi.onnxruntime_inference_collection import check_and_normalize_provider_args

    from tensorkiln._ort import provider

    provider.register()
    available = onnxruntime.get_available_providers()
    names, options = check_and_normalize_provider_args(providers, options, [*available, *_FOR_GPUS])
    theirs = dict(zip(names, options, strict=True))
    ours = {"threads": session_options.intra_op_num_threads, **_carried_over(theirs)}
    ours.update(theirs.pop(provider.NAME, {}))
    return [(provider.NAME, ours), *(each for each in theirs.items() if each[0] in available)]


def _carried_over(theirs: dict[str, dict[str, str]]) -> dict[str, str]:
    """What a program asks of NVIDIA's providers, in the options of ours."""
    asked = {key: value for name in _FOR_GPUS for key, value in theirs.get(name, {}).items()}
    ours = {kind: asked[key] for kind in ("fp16", "bf16") if (key := f"trt_{kind}_enable") in asked}
    if asked.get("device_id", "0") != "0":
        ours["device"] = f"cuda:{asked['device_id']}"
    if "use_tf32" in asked:
        ours["tf32"] = asked["use_tf32"]
    return ours
