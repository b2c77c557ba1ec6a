"""Models whose first axis counts independent rows."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from tensorkiln import Session, TensorInfo, _native

Arrays = dict[str, NDArray[Any]]


def why_not_by_rows(inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> str | None:
    """None if inputs with equally many rows give outputs with as many, and in no other size."""
    if not inputs:
        return "the model has no inputs"
    for tensor in [*inputs, *outputs]:
        if not tensor.shape:
            return f"{tensor.name!r} is a scalar"
    first = inputs[0]
    # Dynamic sizes that the model lets differ are the same in a batch of rows.
    counts = {first.dimensions[0]}
    counts.update(each.dimensions[0] for each in inputs if each.shape[0] == first.shape[0])
    for tensor in [*inputs, *outputs]:
        rows, *others = tensor.dimensions
        if rows not in counts:
            return (
                f"the first dimension of {tensor.name!r} is {rows}, and that of {first.name!r} is "
                f"{first.dimensions[0]}"
            )
        if tensor.shape[0] < 0 and (again := counts.intersection(others)):
            return f"{tensor.name!r} has {min(again)} as more than its first dimension"
    return None


def why_not_joined(session: Session) -> str | None:
    """None if the shapes have rows, and the graph proves that no row's result depends on others."""
    reason = why_not_by_rows(session.inputs, session.outputs)
    return reason or _native.why_rows_mix(session._native) or None


def alike(items: Sequence[Arrays]) -> list[list[int]]:
    """The positions of the items, in groups whose arrays can be joined along their first axis."""
    groups = defaultdict(list)
    for position, arrays in enumerate(items):
        groups[frozenset((name, array.shape[1:]) for name, array in arrays.items())].append(
            position
        )
    return list(groups.values())
