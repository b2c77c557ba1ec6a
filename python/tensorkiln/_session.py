import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple, Protocol, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from tensorkiln import _arrays, _native
from tensorkiln._error import Error
from tensorkiln._libraries import HOST, NUMPY, OTHER, Framework, Library, library_of
from tensorkiln._models import readable
from tensorkiln._options import Options, native_options


class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


Model = str | PathLike[str] | bytes | bytearray | memoryview | ModelProto
TorchModel = Any  # An nn.Module, an ExportedProgram or an ONNXProgram.

_PYTHON_VALUES = frozenset([bool, int, float, list, tuple])


class TensorInfo(NamedTuple):
    """An input or output of a model."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # -1 where a size depends on the inputs.
    dimensions: tuple[str, ...]  # Each size as text: "3", "batch", "2*batch".


class Session:
    """An ONNX model or an engine that is loaded on a device, to be run many times.

    Calls may come from several threads, and take turns.
    """

    def __init__(
        self,
        model: Model | TorchModel,
        example_inputs: Any = None,
        *,
        dynamic_shapes: Any = None,
        **options: Unpack[Options],
    ) -> None:
        """An `nn.Module` is traced with `example_inputs`: a tensor, a tuple, or a dict of keywords.
        Their sizes are fixed, but for those in `dynamic_shapes`, as `torch.onnx.export` takes it.
        """
        self._options = native_options(**options)
        with readable(model, example_inputs, dynamic_shapes) as source:
            self._native = _native.Session.open(source, self._options)
        gpu = self._native.gpu()
        self._gpu = HOST if gpu is None else gpu
        self._allocators: dict[Library, list[Callable[[Sequence[int]], Any]]] = {}
        self.inputs = _infos(self._native.inputs())
        self.optional_inputs = _infos(self._native.optional_inputs())
        self.outputs = _infos(self._native.outputs())
        self._output_names = [output.name for output in self.outputs]
        self.device_name: str = self._native.device_name()
        self.on_gpu = gpu is not None

    @functools.cached_property
    def metadata(self) -> dict[str, str]:
        """The model's `metadata_props`, such as class names. An engine keeps them."""
        return {
            key.decode(errors="surrogateescape"): value.decode(errors="surrogateescape")
            for key, value in self._native.metadata().items()
        }

    def run(
        self,
        inputs: Mapping[str, Any],
        *,
        outputs: Sequence[str] | None = None,
        into: Mapping[str, Any] | None = None,
        timeout: float | None = None,
    ) -> dict[str, Any]:
        """The outputs in the model's order, as tensors of the inputs' library.

        Lists and Python's numbers are converted to their input's type. `outputs` names the ones
        to return, in that order; the model still computes all.

        `into` gives tensors of that library for some outputs to be written to. One may also be an
        input: a cache is then updated in place.

        PyTorch's and CuPy's tensors on the GPU are not copied, and the run is enqueued on that
        library's current stream like one of its own operators. What goes wrong on the GPU in
        such a run fails a later call, or `synchronize`.

        After `timeout` seconds, the wait for its turn included, it raises an `Error` whose code is
        "cancelled".
        """
        if outputs is not None:
            names = self._known_outputs(outputs)
            every = self.run(inputs, into=into, timeout=timeout)
            return {name: every[name] for name in names}
        tensors, library, on_gpu = self._export(inputs)
        stream = library.stream(self._gpu) if on_gpu else None
        targets = self._targets(into, library, on_gpu) if into else {}
        is_direct = isinstance(library, Framework) and on_gpu == self.on_gpu
        if targets and library is NUMPY and not self.on_gpu:
            is_direct = not any(_arrays.is_packed(output.dtype) for output in self.outputs)
        if not is_direct:
            arrays = self._native.run(tensors, stream, timeout)
            results = {name: library.from_numpy(array) for name, array in arrays.items()}
            for name, target in targets.items():
                _with_shape(name, target, results[name].shape)[...] = results[name]
            return results | targets

        if (allocators := self._allocators.get(library)) is None:
            allocators = [library.allocator(output.dtype, self._gpu) for output in self.outputs]
            self._allocators[library] = allocators
        results = dict.fromkeys(self._output_names)

        def allocate(position: int, shape: Sequence[int]) -> int:
            name = self._output_names[position]
            if name in targets:
                tensor = results[name] = _with_shape(name, targets[name], shape)
            else:
                tensor = results[name] = allocators[position](shape)
            return library.address(tensor)

        self._native.enqueue(tensors, allocate, stream, timeout)
        return results

    def cancel(self) -> None:
        """Ends the run in progress, if any, with an `Error` whose code is "cancelled".

        It returns at once, and any thread may call it. Calls that wait for their turn go on.
        """
        self._native.cancel()

    def synchronize(self) -> None:
        """Waits for the runs that were only enqueued, and raises what went wrong in them."""
        self._native.synchronize()

    def tune(self, inputs: Mapping[str, Any]) -> None:
        """Compiles and times kernels for these inputs' shapes, so that later runs are fastest."""
        tensors, library, on_gpu = self._export(inputs)
        self._native.tune(tensors, library.stream(self._gpu) if on_gpu else None)

    def refittable_weights(self) -> list[TensorInfo]:
        return _infos(self._native.refittable_weights())

    def refit(self, weights: Mapping[str, NDArray[Any]] | Model) -> None:
        """Replaces weights by name, or all of them from an ONNX export of the same network."""
        if isinstance(weights, Mapping):
            self._native.refit({name: _arrays.to_bytes(array) for name, array in weights.items()})
        else:
            with readable(weights) as source:
                self._native.refit_from(source)

    def _known_outputs(self, names: Sequence[str]) -> list[str]:
        wanted = [names] if isinstance(names, str) else list(names)
        for name in wanted:
            if name not in self._output_names:
                known = ", ".join(map(repr, self._output_names))
                raise Error(f"there is no output {name!r}; the outputs are: {known}")
        return wanted

    def _targets(self, into: Mapping[str, Any], library: Library, on_gpu: bool) -> dict[str, Any]:
        dtypes = {output.name: output.dtype for output in self.outputs}
        extents = []
        for name in self._known_outputs(list(into)):
            tensor = into[name]
            kind: type = type(tensor)
            try:
                if library_of(kind) is not library or (
                    library.gpu_of(tensor) != (self._gpu if on_gpu else HOST)
                ):
                    raise ValueError("it must be of the inputs' library, and on their device")
                library.check_target(tensor, dtypes[name])
            except (TypeError, ValueError) as error:
                raise Error(f"the tensor for output {name!r}: {error}") from error
            if tensor.nbytes > 0:
                extents.append((library.address(tensor), tensor.nbytes, name))
        for (start, size, name), (next_start, _, other) in itertools.pairwise(sorted(extents)):
            if start + size > next_start:
                raise Error(f"the tensors for outputs {name!r} and {other!r} overlap")
        return dict(into)

    def _from_python(self, name: str, values: object) -> NDArray[Any]:
        # The library has the message for an unknown name.
        known = self.inputs + self.optional_inputs
        dtype = next((each.dtype for each in known if each.name == name), np.dtype(float))
        return _arrays.from_python(values, dtype)

    def _export(self, inputs: Mapping[str, Any]) -> tuple[dict[str, object], Library, bool]:
        """What the library reads, who gets the outputs, and whether an input is on the GPU."""
        if not hasattr(inputs, "items"):
            names = ", ".join(f"{tensor.name!r}: ..." for tensor in self.inputs)
            raise TypeError(f"the inputs are a dict, {{{names}}}, not {type(inputs).__name__}")
        tensors: dict[str, object] = {}
        on_gpu = []
        of_host: Library = NUMPY
        of_gpu: Library | None = None
        name = ""
        try:
            for name, tensor in inputs.items():
                kind: type = type(tensor)
                if kind in _PYTHON_VALUES:
                    tensors[name] = NUMPY.export(self._from_python(name, tensor))
                    continue
                library = library_of(kind)
                gpu = library.gpu_of(tensor)
                if gpu == HOST:
                    tensors[name] = library.export(tensor)
                    of_host = library if isinstance(library, Framework) else of_host
                elif gpu == self._gpu:
                    on_gpu.append(name)
                    # Two libraries have two streams, which only DLPack's protocol can order.
                    of_gpu = library if of_gpu in (None, library) else OTHER
                else:
                    ours = f"cuda:{self._gpu}" if self.on_gpu else "the CPU"
                    raise ValueError(f"it is on cuda:{gpu}, but the session runs on {ours}")
            for name in on_gpu:
                tensors[name] = (of_gpu or OTHER).export(inputs[name])
        except TypeError as error:
            raise TypeError(f"input {name!r}: {error}") from error
        except (BufferError, RuntimeError, ValueError) as error:
            raise Error(f"input {name!r}: {error}") from error
        return tensors, of_gpu or of_host, of_gpu is not None


def _with_shape(name: str, target: Any, shape: Sequence[int]) -> Any:
    if tuple(target.shape) != tuple(shape):
        raise Error(
            f"output {name!r} has the shape {list(shape)}, "
            f"but the tensor for it has {list(target.shape)}"
        )
    return target


def _infos(rows: Sequence[Any]) -> list[TensorInfo]:
    return [TensorInfo(name, dtype, tuple(shape), tuple(text)) for name, dtype, shape, text in rows]


@overload
def build(
    model: Model | TorchModel,
    path: None = None,
    *,
    example_inputs: Any = None,
    dynamic_shapes: Any = None,
    **options: Unpack[Options],
) -> bytes: ...
@overload
def build(
    model: Model | TorchModel,
    path: str | PathLike[str],
    *,
    example_inputs: Any = None,
    dynamic_shapes: Any = None,
    **options: Unpack[Options],
) -> None: ...
def build(
    model: Model | TorchModel,
    path: str | PathLike[str] | None = None,
    *,
    example_inputs: Any = None,
    dynamic_shapes: Any = None,
    **options: Unpack[Options],
) -> bytes | None:
    """Builds a model, given as to `Session`, into an engine, without a GPU. A file is replaced
    atomically."""
    native = native_options(**options)
    with readable(model, example_inputs, dynamic_shapes) as source:
        if path is None:
            return _native.build(source, native)
        _native.build_to_file(source, path, native)
    return None
