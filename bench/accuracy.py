"""How far a result is from float32 PyTorch's, and how far it may be."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def relative_error(outputs: Iterable[Array], references: Iterable[Array]) -> float:
    """The largest ‖out - ref‖ / ‖ref‖ of any output. Infinite for a NaN or a wrong shape."""
    worst = 0.0
    for output, reference in zip(outputs, references, strict=True):
        if output.shape != reference.shape:
            return math.inf
        exact = reference.astype(np.float64)
        error = float(np.linalg.norm(output - exact) / np.linalg.norm(exact))
        worst = max(worst, error if math.isfinite(error) else math.inf)
    return worst


def is_accurate(error: float, peer_error: float | None) -> bool:
    """Under 1e-2, or at most twice the error of a peer that gave a finite result."""
    if peer_error is not None and math.isfinite(peer_error) and error <= 2 * peer_error:
        return True
    return error < 1e-2


def is_faithful(error: float, simulated_error: float) -> bool:
    """For a quantized model: at most 1.5 times the error that its definition has anyway."""
    return math.isfinite(simulated_error) and error <= 1.5 * simulated_error
