"""Writes the fuzzers' first inputs: python seeds.py KILN FOLDER.

The models are those of the test suite. The tensors are their data, and the engines are built from
them. Each fuzzer gets the folder of its name.
"""

import hashlib
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx

TESTS = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(TESTS / "python"))

from test_conformance import write_node_tests  # noqa: E402
from test_operators import CASES  # noqa: E402

# A larger input makes every mutation of it slow, and reaches no more code.
MAX_BYTES = 8192


def keep(folder, content):
    if len(content) <= MAX_BYTES:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / hashlib.sha1(content).hexdigest()).write_bytes(content)


def with_typed_fields(tensor):
    """The same elements in `float_data` and its like, which have readers of their own."""
    elements = onnx.numpy_helper.to_array(tensor)
    return onnx.helper.make_tensor(tensor.name, tensor.data_type, tensor.dims, elements.ravel())


def write_seeds(kiln, corpus, scratch):
    cases = [*write_node_tests(scratch), *TESTS.glob("cases/*/")]
    models = [case / "model.onnx" for case in cases if (case / "model.onnx").exists()]
    for name, spec in CASES.items():
        models.append(scratch / f"{name}.onnx")
        onnx.save(spec.model, models[-1])

    engine = scratch / "engine"
    for model in models:
        if model.stat().st_size > MAX_BYTES:
            continue
        keep(corpus / "onnx", model.read_bytes())
        if (
            subprocess.run([kiln, "build", model, "-o", engine], capture_output=True).returncode
            == 0
        ):
            keep(corpus / "engine", engine.read_bytes())
    for path in TESTS.glob("runtime/version_*/*.kiln"):
        keep(corpus / "engine", path.read_bytes())

    kinds = {}
    for path in (path for case in cases for path in case.glob("*/*.pb")):
        if path.stat().st_size <= MAX_BYTES:
            tensor = onnx.load_tensor(path)
            kinds[tensor.data_type, len(tensor.dims)] = tensor
    for tensor in kinds.values():
        keep(corpus / "tensor", tensor.SerializeToString())
        keep(corpus / "tensor", with_typed_fields(tensor).SerializeToString())

    # The entries of a cache are a key, a size and a value. The fuzzer adds the header.
    entries = [bytes([size]) * 16 + struct.pack("<Q", size) + bytes(size) for size in (0, 1, 100)]
    keep(corpus / "cache", b"".join(entries))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_seeds(sys.argv[1], Path(sys.argv[2]), Path(scratch))
