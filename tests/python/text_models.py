"""Small models from ONNX's text, and what the tests of a run's faults check them with."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

F32 = np.float32


def model(graph, opset=24, **weights):
    """From ONNX's text. Each node is named as its first result."""
    opsets = f'["": {opset}, "com.microsoft": 1]'
    proto = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {opsets}> g {graph}")
    proto.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()
    )
    for node in proto.graph.node:
        node.name = node.output[0]
    return proto.SerializeToString()


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(F32)


def expected(source, inputs):
    return onnxruntime.InferenceSession(source).run(None, inputs)[0]


def first(outputs):
    return next(iter(outputs.values()))


def relative_error(actual, reference):
    return np.linalg.norm(actual - reference) / np.linalg.norm(reference)


def run_cuda_tests(file):
    """In a process of their own, which can have the emulator as its GPU."""
    command = [sys.executable, "-m", "pytest", "-q", file, "-k", "cuda"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr
