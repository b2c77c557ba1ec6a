"""Miniatures of the benchmark's models, as both exporters write them, against PyTorch."""

import functools

import pytest

from bench.accuracy import relative_error
from bench.workloads import HELD_OUT, STANDARD
from tensorkiln import Session
from tensorkiln._rows import why_not_joined

MODELS = list(dict.fromkeys(workload.model for workload in STANDARD + HELD_OUT))


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    from bench import architectures
    from bench.export import export
    from bench.model import SMALL

    @functools.cache
    def make(name, exporter):
        model = architectures.create(name, SMALL)
        path = tmp_path_factory.mktemp(name) / "model.onnx"
        export(model, exporter, path)
        return model, path

    return make


def error_on(kiln, engine, device, model, inputs):
    expected = [output.numpy() for output in model.module(*inputs.values())]
    arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
    return relative_error(kiln.run(engine, arrays, "--device", device, "--no-tf32"), expected)


@pytest.mark.parametrize(
    ("flags", "tolerance"), [([], 1e-4), (["--fp16"], 1e-2)], ids=["float32", "fp16"]
)
@pytest.mark.parametrize("exporter", ["dynamo", "script"])
@pytest.mark.parametrize("name", MODELS)
def test_two_shapes_from_one_engine(
    kiln, device, exported, tmp_path, name, exporter, flags, tolerance
):
    import torch

    model, path = exported(name, exporter)
    kiln.succeed("build", path, "-o", tmp_path / "engine", *flags)
    torch.manual_seed(1)
    # The exporter saw a batch of 2. Language models get other lengths as well.
    for inputs in (model.inputs(1), (model.trace_inputs or model.inputs)(3)):
        assert error_on(kiln, tmp_path / "engine", device, model, inputs) < tolerance


@pytest.mark.parametrize("exporter", ["dynamo", "script"])
@pytest.mark.parametrize("name", ["bert", "resnet50"])
def test_a_server_may_join_requests(exported, name, exporter):
    assert why_not_joined(Session(exported(name, exporter)[1], device="cpu")) is None


@pytest.mark.parametrize("exporter", ["dynamo", "script"])
def test_a_server_may_join_the_requests_to_a_detector(tmp_path, exporter):
    import small_detector

    from bench.export import export

    export(small_detector.create(), exporter, tmp_path / "model.onnx")
    assert why_not_joined(Session(tmp_path / "model.onnx", device="cpu")) is None


def test_same_bytes_twice(kiln, exported, tmp_path):
    _, path = exported("bert", "dynamo")
    for engine in ("first", "second"):
        kiln.succeed("build", path, "-o", tmp_path / engine, "--fp16")
    is_same = (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    assert is_same
