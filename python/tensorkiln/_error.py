from typing import Literal

Code = Literal[
    "invalid_argument",
    "invalid_model",
    "unsupported",
    "io",
    "out_of_memory",
    "device",
    "cancelled",
    "internal",
]


class Error(RuntimeError):
    """Why a call failed. The message names the cause and, where there is one, the remedy."""

    __module__ = "tensorkiln"

    def __init__(self, message: str, code: Code = "invalid_argument") -> None:
        super().__init__(message)
        self.code = code
