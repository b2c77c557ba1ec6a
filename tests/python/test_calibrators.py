"""Calibrators that are written in Python, on the CPU device, where addresses are the host's."""

import gc
import struct

import numpy as np
import pytest
from precision_models import WIDTH, Layers

import tensorkiln
from tensorkiln import tensorrt as trt


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Builds y = x I with a calibrator, and gives what the engine makes of a value."""
    monkeypatch.setenv("KILN_DEVICE", "cpu")
    layers = Layers()
    model = layers.save(tmp_path, layers.node("MatMul", "y", "x", np.eye(WIDTH)), (1, WIDTH))

    def image_of(value, make_calibrator):
        logger = trt.Logger()
        builder = trt.Builder(logger)
        network, config = builder.create_network(), builder.create_builder_config()
        parser = trt.OnnxParser(network, logger)
        assert parser.parse_from_file(str(model))
        config.set_flag(trt.BuilderFlag.INT8)
        config.int8_calibrator = make_calibrator()
        gc.collect()
        assert isinstance(config.int8_calibrator, trt.IInt8Calibrator)
        session = tensorkiln.Session(bytes(builder.build_serialized_network(network, config)))
        return session.run({"x": np.full((1, WIDTH), value, np.float32)})["y"][0, 0]

    return image_of


def feeding(kind, values, caches):
    class Feeder(kind):
        def __init__(self):
            kind.__init__(self)
            self.values = iter(values)

        def get_batch(self, names):
            assert names == ["x"]
            if (value := next(self.values, None)) is None:
                return None
            self.batch = np.full(WIDTH, value, np.float32)
            return [self.batch.ctypes.data]

        def read_calibration_cache(self):
            return caches[-1] if caches else None

        def write_calibration_cache(self, cache):
            caches.append(bytes(cache))

        def get_quantile(self):
            return 1

    return Feeder


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (trt.IInt8MinMaxCalibrator, "MinMaxCalibration"),
        (trt.IInt8EntropyCalibrator, "EntropyCalibration"),
        (trt.IInt8EntropyCalibrator2, "EntropyCalibration2"),
        (trt.IInt8LegacyCalibrator, "LegacyCalibration"),
    ],
)
def test_each_kind_calibrates_and_then_builds_from_its_cache(build, kind, name):
    caches = []
    assert build(1.3, feeding(kind, [20, -63.5], caches)) == pytest.approx(1.5)
    header, *lines = caches[0].decode().splitlines()
    assert header.endswith(f"-{name}")
    assert f"x: {struct.pack('>f', 63.5 / 127).hex()}" in lines
    assert build(1.3, feeding(kind, [], caches)) == pytest.approx(1.5)


def test_an_exception_reaches_the_caller_and_leaves_no_cache(build):
    caches = []
    with pytest.raises(ValueError, match="could not convert"):
        build(1, feeding(trt.IInt8MinMaxCalibrator, [1, "two"], caches))
    assert caches == []
    with pytest.raises(NotImplementedError, match="get_batch"):
        build(1, trt.IInt8MinMaxCalibrator)
    with pytest.raises(TypeError, match="not object"):
        build(1, object)
