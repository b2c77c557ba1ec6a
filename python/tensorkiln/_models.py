"""The forms in which a model may be given."""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any


def _is(model: object, module: str, name: str) -> bool:
    """Imports nothing: no object is of a class whose module was never loaded."""
    return isinstance(model, getattr(sys.modules.get(module), name, ()))


def readable(
    model: object, example_inputs: Any = None, dynamic_shapes: Any = None
) -> AbstractContextManager[object]:
    """The model in a form that the library reads. PyTorch's forms are exported to ONNX."""
    is_module = _is(model, "torch.nn", "Module")
    if is_module and example_inputs is None:
        raise TypeError("an nn.Module needs inputs to be traced with: example_inputs=(x, ...)")
    if not is_module and (example_inputs is not None or dynamic_shapes is not None):
        kind = type(model).__name__
        raise TypeError(f"example_inputs and dynamic_shapes are for an nn.Module, not for {kind}")
    is_onnx = _is(model, "torch.onnx", "ONNXProgram")
    if not (is_module or is_onnx or _is(model, "torch.export", "ExportedProgram")):
        return nullcontext(model)
    from tensorkiln._torch import export

    return export.saved(model if is_onnx else export.to_onnx(model, example_inputs, dynamic_shapes))
