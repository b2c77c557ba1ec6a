import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, TypedDict, Unpack

from tensorkiln import _native

Shape = Sequence[int]


class Options(TypedDict, total=False):
    """The keywords of `Session` and `build`. They mean what they do in kiln/kiln.h."""

    device: str | None  # "auto", "cpu", "cuda" or "cuda:N"; by default $KILN_DEVICE, or "auto".
    fp16: bool
    bf16: bool
    int4: bool  # Store the weights of matrix products and embeddings in 4 bits.
    shapes: Mapping[str, Sequence[Shape]] | None  # An input's smallest, usual and largest shape.
    tf32: bool
    cublas: bool
    cudnn: bool
    cuda_graphs: bool
    threads: int
    cache_folder: str | PathLike[str] | None  # "" keeps compiled kernels in memory only.
    log: Callable[[str, str], object] | None  # Takes the severity and the message.
    progress: Callable[[str, int, int], bool | None] | None  # Phase, done, total. False cancels.
    refit: bool
    strip: bool
    weight_streaming: bool
    weight_budget: str | None  # "auto", a share such as "25%", or bytes such as "512M".
    embedded_plugins: Sequence[str | PathLike[str]] | None
    allow_host_code: bool


class NativeOptions(_native.Options):
    """Its callbacks work for as long as it lives. The library's own references to them are weak,
    since the garbage collector could not see a cycle that passed through those."""

    def __init__(self) -> None:
        super().__init__()
        self._callbacks: list[object] = []

    def lend(self, callback: Any) -> Callable[..., Any]:
        held = functools.partial(callback)  # Not every callable can have a weak reference.
        self._callbacks.append(held)
        reference = weakref.ref(held)
        return lambda *arguments: (live := reference()) and live(*arguments)


def native_options(**options: Unpack[Options]) -> NativeOptions:
    native = NativeOptions()
    for name, value in options.items():
        if name not in Options.__annotations__:
            known = ", ".join(Options.__annotations__)
            raise TypeError(f"there is no option {name!r}; the options are: {known}")
        try:
            if value is not None:
                _set(native, name, value)
        except TypeError:
            raise TypeError(f"the option {name!r} cannot be {value!r}") from None
    return native


def _set(native: NativeOptions, name: str, value: object) -> None:
    if name in ("log", "progress"):
        value = native.lend(value)
    if name == "shapes":
        if not isinstance(value, Mapping):
            raise TypeError
        for tensor, shapes in value.items():
            native.add_range(tensor, *shapes)
    elif setter := getattr(native, f"set_{name}", None):
        setter(value)
    else:
        setattr(native, name, value)
