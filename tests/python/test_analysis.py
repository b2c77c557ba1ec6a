"""`tensorkiln.compare` and `build_from_samples`. test_precision.py has the methods themselves."""

import numpy as np
import onnx
import onnxruntime
import precision_models as models
import pytest
from onnx import numpy_helper
from precision_models import rows

import tensorkiln
from bench.accuracy import relative_error


def error_of(engine, model, inputs, device):
    actual = tensorkiln.Session(engine, device=device).run(inputs).values()
    return relative_error(actual, onnxruntime.InferenceSession(model).run(None, inputs))


def test_an_overflow_is_found_and_mended(device, tmp_path):
    model, options = models.overflowing(tmp_path), {"fp16": True, "device": device}
    found = tensorkiln.compare(model, rows(0), **options)
    assert not found.passed and found.outputs["after2.tanh"].overflows > 0
    (suspect,) = found.suspects
    assert (suspect.kind, suspect.nodes) == ("overflow", [("wo", "MatMul")])
    assert max(-suspect.min, suspect.max) > 65504

    report = tensorkiln.build_from_samples(model, map(rows, range(3)), **options)
    assert [region.nodes[0].name for region in report.float32_regions] == ["wo"]
    assert report.half_share == 7 / 8
    assert error_of(report.engine, model, rows(99), device) < 1e-2
    assert tensorkiln.compare(model, rows(99), engine=report.engine, device=device).passed


def test_a_folder_builds_the_engine_that_the_command_builds(kiln, tmp_path):
    model = models.with_loud_features(tmp_path)
    np.savez(tmp_path / "a.npz", rows(0)["x"])
    np.savez_compressed(tmp_path / "b.npz", **rows(1))
    (tmp_path / "test_data_set_0").mkdir()
    onnx.save_tensor(numpy_helper.from_array(rows(2)["x"]), tmp_path / "test_data_set_0/input_0.pb")
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    report = tensorkiln.build_from_samples(model, tmp_path, ours, quantization="int8", device="cpu")
    assert (report.quantized_share, report.engine) == (1, None)
    worst = max(error_of(ours, model, rows(seed), "cpu") for seed in range(3))
    assert report.outputs["y"].relative == pytest.approx(worst, rel=1e-3)
    kiln.succeed("build", model, "-o", theirs, "--int8", "--samples", tmp_path, "--device=cpu")
    assert ours.read_bytes() == theirs.read_bytes()


def test_bad_arguments_name_their_cause(tmp_path):
    model, options = models.overflowing(tmp_path), {"fp16": True, "device": "cpu"}
    with pytest.raises(tensorkiln.Error, match="no samples"):
        tensorkiln.compare(model, [], **options)
    with pytest.raises(tensorkiln.Error, match="sample 1: input 'x' is float64"):
        tensorkiln.compare(model, [rows(0), {"x": np.ones((1, 32))}], **options)
    with pytest.raises(TypeError, match="a sample is a dict"):
        tensorkiln.compare(model, [rows(0)["x"]], **options)
    with pytest.raises(ValueError, match="'int4'"):
        tensorkiln.build_from_samples(model, rows(0), quantization="int4")
    with pytest.raises(tensorkiln.Error, match="cancelled"):
        tensorkiln.build_from_samples(
            model, rows(0), progress=lambda phase, *_: "inside" not in phase, **options
        )
    (tmp_path / "a.npz").write_text("text")
    with pytest.raises(tensorkiln.Error, match=r"a\.npz' as a file from numpy\.savez"):
        tensorkiln.compare(model, tmp_path, **options)
