"""From PyTorch's modules and programs to ONNX, by PyTorch's own exporter."""

import importlib.util
import logging
import re
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from tensorkiln._error import Error


class ExportError(Error):
    """`operator` is the one at fault, as in "aten::cummax", if the rest might do without it."""

    def __init__(self, message: str, operator: str | None = None) -> None:
        super().__init__(message, "unsupported")
        self.operator = operator


def require_exporter() -> None:
    if not importlib.util.find_spec("onnxscript"):
        raise Error("PyTorch's exporter needs onnxscript: pip install 'tensorkiln[torch]'")


@contextmanager
def exporting() -> Iterator[None]:
    """Silences the exporter's remarks, and turns its pages of failure into one line."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise _summarize(error) from error
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def _summarize(error: BaseException) -> ExportError:
    if node := re.search(r"translating node .*?target=torch\.ops\.(\w+)\.(\w+)", str(error)):
        operator = f"{node[1]}::{node[2]}"
        return ExportError(f"PyTorch cannot export {operator} to ONNX", operator)
    while error.__cause__:
        error = error.__cause__
    cause = str(error).strip().partition("\n")[0]
    return ExportError(f"PyTorch cannot export the model: {type(error).__name__}: {cause}")


def calls(program: Any) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Each operator that an `ExportedProgram` calls, with its arguments by name."""
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            if schema := getattr(node.target, "_schema", None):
                defaults = {each.name: each.default_value for each in schema.arguments}
                given = dict(zip(defaults, node.args, strict=False))
                yield node.target, defaults | given | node.kwargs


def is_switched_off(arguments: Mapping[str, Any]) -> bool:
    """Whether an operator that can drop elements at random drops none."""
    rates = ["dropout", "dropout_p", *(["p"] if "train" in arguments else [])]
    return any(arguments.get(name) == 0 for name in ("train", "training", *rates))


def refuse_training(program: Any) -> None:
    """An engine would neither drop what PyTorch drops nor keep its running statistics."""
    for operator, arguments in calls(program):
        drops = arguments.get("train") or arguments.get("dropout_p")
        learns = arguments.get("training") or arguments.get("use_input_stats")
        if (drops and not is_switched_off(arguments)) or (
            learns and arguments.get("running_mean") is not None
        ):
            raise ExportError(f"{operator._schema.name} is in training mode; call eval() first")


def written_by(program: Any) -> list[str]:
    """The inputs and buffers that an exported `ONNXProgram` changes. Its ONNX leaves that out."""
    signature = program.exported_program.graph_signature
    return [spec.target for spec in signature.output_specs if spec.kind.name.endswith("MUTATION")]


def to_onnx(model: Any, example_inputs: Any, dynamic_shapes: Any) -> Any:
    """The `ONNXProgram` of a module or an `ExportedProgram`."""
    require_exporter()
    model = getattr(model, "_orig_mod", model)  # What `torch.compile` wraps.
    arguments, keywords = (), None
    if isinstance(example_inputs, Mapping):
        keywords = dict(example_inputs)
    elif example_inputs is not None:
        is_many = isinstance(example_inputs, tuple | list)
        arguments = tuple(example_inputs if is_many else [example_inputs])
    with exporting():
        program = torch.onnx.export(
            model,
            arguments,
            kwargs=keywords,
            dynamic_shapes=dynamic_shapes,
            dynamo=True,
            verbose=False,
        )
    refuse_training(program.exported_program)
    if written := written_by(program):
        raise ExportError(
            f"the model changes {written[0]!r} in place, which an engine cannot; return the new "
            "value instead, or use torch.compile(model, backend='tensorkiln')"
        )
    return program


@contextmanager
def saved(program: Any) -> Iterator[Path]:
    """An `ONNXProgram` as a file with its weights beside it, since one message ends at 2 GB."""
    with tempfile.TemporaryDirectory(prefix="tensorkiln-") as folder:
        path = Path(folder, "model.onnx")
        program.save(path, external_data=True)
        yield path
