"""No writer harms a source, no model reads beyond its folder, and no file changes once read."""

import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from small_models import port, save_model

import tensorkiln as trt

X = np.arange(64, dtype=np.float32).reshape(2, 32)


def weights_of(seed, width=32):
    return np.random.default_rng(seed).integers(-9, 9, (32, width)).astype(np.float32)


def linear(path, weights, location=None):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    ports = [port("x", X.shape)], [port("y", [2, weights.shape[1]])]
    path.parent.mkdir(parents=True, exist_ok=True)
    save_model(path, nodes, *ports, [numpy_helper.from_array(weights, "w")])
    if location:
        onnx.save(onnx.load(path), path, save_as_external_data=True, location=location)
    return path


@pytest.fixture
def model(tmp_path):
    return linear(tmp_path / "model/m.onnx", weights_of(0), "m.data")


@pytest.mark.parametrize("target", ["m.onnx", "m.data", "link"])
def test_no_writer_overwrites_a_source(kiln, model, target):
    folder = model.parent
    (folder / "link").symlink_to("m.data")
    np.savez(folder / "sample.npz", x=X)
    trt.build(model, folder / "engine", refit=True)
    output = folder / target
    before = output.read_bytes()
    for command in (
        ["build", model, "-o", output],
        ["build", model, "--fp16", "--samples", folder, "-o", output],
        ["refit", folder / "engine", model, "-o", output],
        ["bench", model, "--trace", output],
    ):
        assert "would overwrite" in kiln.refuse(*command)
    done = kiln.call("trtexec", f"--onnx={model}", f"--saveEngine={output}")
    assert done.returncode == 1 and "would overwrite" in done.stdout + done.stderr
    with pytest.raises(trt.Error, match="would overwrite"):
        trt.build(model, output)
    with pytest.raises(trt.Error, match="would overwrite"):
        trt.build_from_samples(model, {"x": X}, output, fp16=True)
    assert output.read_bytes() == before


def test_a_link_cannot_lead_data_out_of_the_folder(kiln, model, tmp_path):
    # Its name starts as the model's folder's does.
    outside = shutil.copytree(model.parent, tmp_path / "model2")
    (model.parent / "m.data").unlink()
    (model.parent / "m.data").symlink_to(outside / "m.data")
    assert "outside the model's folder" in kiln.refuse("inspect", model)

    (model.parent / "inner").mkdir()
    nested = linear(model.parent / "n.onnx", weights_of(0), "inner/m.data")
    shutil.rmtree(model.parent / "inner")
    (model.parent / "inner").symlink_to(outside)
    assert "outside the model's folder" in kiln.refuse("inspect", nested)


@pytest.mark.parametrize("model_blob", ["models--a/blobs/1", "blobs/11/1"])
@pytest.mark.parametrize("data_blob", ["models--a/blobs/2", "blobs/22/2"])
def test_hugging_faces_cache_loads(model, tmp_path, model_blob, data_blob):
    cache = tmp_path / "hub"
    snapshot = cache / "models--a/snapshots/main"
    snapshot.mkdir(parents=True)
    for name, blob in ("m.onnx", model_blob), ("m.data", data_blob):
        (cache / blob).parent.mkdir(parents=True, exist_ok=True)
        (snapshot / name).symlink_to(shutil.move(model.parent / name, cache / blob))
    (cache / "blobs").mkdir(exist_ok=True)
    (cache / "blobs/.huggingface-shared-blobs").write_text("1\n")
    linked = snapshot / "m.onnx"
    np.testing.assert_array_equal(
        trt.Session(linked, device="cpu").run({"x": X})["y"], X @ weights_of(0)
    )
    network = trt.Builder(trt.Logger()).create_network()
    assert trt.OnnxParser(network, trt.Logger()).parse(linked.read_bytes(), str(linked))

    # A model from elsewhere gets nothing out of the cache.
    shutil.copy(linked, model)
    (model.parent / "m.data").symlink_to(cache / data_blob)
    with pytest.raises(trt.Error, match="outside the model's folder"):
        trt.build(model)


@pytest.mark.parametrize("length", [0, 1 << 20])
def test_a_session_is_immune_to_its_file(device, tmp_path, length):
    table = weights_of(0, width=1024)
    nodes = [helper.make_node("Gather", ["table", "ids"], ["y"])]
    ports = [port("ids", [1], onnx.TensorProto.INT64)], [port("y", [1, 1024])]
    model = save_model(tmp_path / "m", nodes, *ports, [numpy_helper.from_array(table, "table")])
    trt.build(model, tmp_path / "engine")
    session = trt.Session(tmp_path / "engine", device=device)
    (tmp_path / "engine").write_bytes(bytes(length))  # In place, as cp does.
    np.testing.assert_array_equal(session.run({"ids": np.array([31])})["y"], table[31:])


@pytest.mark.parametrize("location", [None, "m.data"])
def test_a_parsed_network_is_immune_to_its_files(tmp_path, location):
    model = linear(tmp_path / "m.onnx", weights_of(0), location)
    builder = trt.Builder(trt.Logger())
    network = builder.create_network()
    assert trt.OnnxParser(network, builder.logger).parse_from_file(model)
    for file in tmp_path.iterdir():
        file.write_bytes(bytes(file.stat().st_size))
    plan = builder.build_serialized_network(network, builder.create_builder_config())
    session = trt.Session(bytes(plan), device="cpu")
    np.testing.assert_array_equal(session.run({"x": X})["y"], X @ weights_of(0))


def is_writing(process, folder):
    try:
        files = [link.readlink() for link in Path(f"/proc/{process.pid}/fd").iterdir()]
    except OSError:
        return False
    return any(file.parent == folder for file in files)


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM], ids=lambda s: s.name)
def test_an_interrupted_build_leaves_a_whole_file_and_no_draft(kiln, tmp_path, interruption):
    model = linear(tmp_path / "large.onnx", weights_of(0, width=1 << 19))
    engine = tmp_path.resolve() / "out/engine"
    engine.parent.mkdir()
    engine.write_bytes(b"old")
    with subprocess.Popen([kiln.path, "build", model, "-o", engine]) as build:
        while build.poll() is None and not is_writing(build, engine.parent):
            pass
        build.send_signal(interruption)
    assert list(engine.parent.iterdir()) == [engine]
    is_whole = engine.read_bytes() in (b"old", trt.build(model))
    assert is_whole


def test_samples_are_found_in_any_case_and_without_macos_companions(kiln, model, tmp_path):
    for name in "a.npz", "B.NPZ":
        with (tmp_path / name).open("wb") as file:
            np.savez(file, x=X)
    (tmp_path / "._a.npz").write_bytes(b"\x00\x05\x16\x07")
    report = kiln.succeed("compare", model, "--fp16", "--device", "cpu", "--samples", tmp_path)
    assert "on 2 samples" in report
