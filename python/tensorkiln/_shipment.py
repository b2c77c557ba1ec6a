"""What a Ray worker needs to open a model without building, compiling or timing anything."""

import contextlib
import hashlib
import io
import logging
import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np
import ray

from tensorkiln import Error, Options, Session, TensorInfo, build
from tensorkiln._rows import Arrays, why_not_joined
from tensorkiln._session import Model

ENGINE_MAGIC = b"\x89KILN\r\n\x1a"
BUILD_OPTIONS = (
    "fp16",
    "bf16",
    "int4",
    "shapes",
    "refit",
    "strip",
    "weight_streaming",
    "embedded_plugins",
)


@dataclass(frozen=True)
class Shipment:
    engine: Any  # A reference to the bytes, of which Ray's object store keeps one copy a node.
    digest: str
    options: Options
    inputs: list[TensorInfo] = field(default_factory=list)
    outputs: list[TensorInfo] = field(default_factory=list)
    device_name: str = ""
    why_not_joined: str | None = None
    examples: Sequence[Arrays] = ()  # What the cache was tuned on.
    cache: dict[str, bytes] = field(default_factory=dict)  # The files of a cache folder.

    def open(self) -> Session:
        """For a worker to call. Tuning finds all its kernels and choices in the cache."""
        folder = self.cache_folder()
        for name, content in self.cache.items():
            if not (folder / name).exists():
                partial = folder / f"{name}.{os.getpid()}.partial"
                partial.write_bytes(content)
                partial.replace(folder / name)
        session = self.session(folder)
        for example in self.examples:
            session.tune(example)
        return session

    def session(self, folder: Path) -> Session:
        options: Options = {**self.options, "cache_folder": folder}
        session = Session(ray.get(self.engine).data, **options)
        if folder.name != self.digest:  # A temporary one.
            weakref.finalize(session, shutil.rmtree, folder, ignore_errors=True)
        return session

    def cache_folder(self) -> Path:
        """One for each engine, so that a shipment holds no other model's kernels."""
        root = self.options.get("cache_folder")
        if root is None:
            root = os.environ.get("KILN_CACHE_DIR")
        if root is None:
            root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tensorkiln")
        if root:
            folder = Path(root, "ray", self.digest)
            with contextlib.suppress(OSError):
                for level in Path(root), folder:  # What is in them gets executed.
                    level.mkdir(0o700, parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
        return Path(tempfile.mkdtemp(prefix="tensorkiln-"))


def warn(options: Options, message: str) -> None:
    if log := options.get("log"):
        log("warning", message)
    else:
        logging.getLogger("tensorkiln").warning(message)


def _engine_in(file: BinaryIO) -> bytes:
    """Past Ultralytics' metadata, if there is any. Empty if the file holds no engine."""
    start = file.read(len(ENGINE_MAGIC))
    if start[4:5] == b"{":
        file.seek(4 + int.from_bytes(start[:4], "little"))
        start = file.read(len(ENGINE_MAGIC))
    return start + file.read() if start == ENGINE_MAGIC else b""


def read_engine(model: Model, options: Options) -> bytes:
    """Builds an ONNX model here, where its external data is. That needs no GPU."""
    content = b""
    if isinstance(model, bytes | bytearray | memoryview):
        content = _engine_in(io.BytesIO(model))
    elif isinstance(model, str | os.PathLike):
        with contextlib.suppress(OSError), Path(model).open("rb") as file:  # `build` says why.
            content = _engine_in(file)
    if not content:
        return build(model, **options)
    for name in BUILD_OPTIONS:
        if options.get(name):
            raise Error(f"this is a built engine; give {name} when building it from the model")
    return content


def prepare(
    engine: bytes, options: Options, gpus: float, example: Arrays | None, rows: Sequence[int]
) -> Shipment:
    """Opens the engine once, on a worker like those to come, and on a GPU tunes it there.

    Without an example it is tuned on made-up inputs, with each of `rows` as the batch.
    """
    kept = {name: value for name, value in options.items() if name not in BUILD_OPTIONS}
    kept.pop("progress", None)
    stored = ray.put(np.frombuffer(engine, np.uint8))
    cold = Shipment(stored, hashlib.sha256(engine).hexdigest()[:32], cast(Options, kept))
    usual = {
        name: shapes[len(shapes) // 2] for name, shapes in (options.get("shapes") or {}).items()
    }
    task = ray.remote(_warm).options(num_cpus=0, num_gpus=gpus)
    warm: Shipment | Error = ray.get(task.remote(cold, example, usual, rows))
    if isinstance(warm, Error):
        raise warm
    return warm


def _warm(
    cold: Shipment, example: Arrays | None, usual: dict[str, Sequence[int]], rows: Sequence[int]
) -> Shipment | Error:
    """An error is returned, since Ray would bury a raised one in its own tracebacks."""
    folder = cold.cache_folder()
    try:
        session = cold.session(folder)
        tuned = []
        if session.on_gpu and example is not None:
            session.run(example)
            session.tune(example)
            tuned.append(example)
        elif session.on_gpu:
            tuned = _tune_on_guesses(session, usual, rows)
    except Error as error:
        return error
    return replace(
        cold,
        inputs=session.inputs,
        outputs=session.outputs,
        device_name=session.device_name,
        why_not_joined=why_not_joined(session),
        examples=tuned,
        cache={file.name: file.read_bytes() for file in folder.iterdir() if not file.suffix},
    )


def _tune_on_guesses(
    session: Session, usual: dict[str, Sequence[int]], rows: Sequence[int]
) -> list[Arrays]:
    """Gives those that the model took. Even a poor guess compiles the kernels for all shapes."""
    tuned = []
    for count in rows:
        guess = {}
        for tensor in session.inputs:
            shape = list(usual.get(tensor.name, [1 if size < 0 else size for size in tensor.shape]))
            if tensor.shape[:1] == (-1,):
                shape[0] = count
            guess[tensor.name] = np.ones(shape, tensor.dtype)
        try:
            session.run(guess)
            session.tune(guess)
            tuned.append(guess)
        except Error as error:
            if error.code not in ("invalid_argument", "out_of_memory"):
                raise
    return tuned
