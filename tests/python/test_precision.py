"""`kiln compare` and `kiln build --samples`. Every expected value is ONNX Runtime's or NumPy's."""

import re
import zipfile

import numpy as np
import onnx
import onnxruntime
import precision_models as models
import pytest
from onnx import numpy_helper
from precision_models import WIDTH, Layers, rows
from small_models import difference

from bench.accuracy import relative_error


def save_samples(folder, samples):
    (folder / "samples").mkdir()
    for i, inputs in enumerate(samples):
        (np.savez_compressed if i % 2 else np.savez)(folder / f"samples/{i}.npz", **inputs)
    return folder / "samples"


@pytest.fixture
def samples(tmp_path):
    return save_samples(tmp_path, [rows(seed, 16 + seed) for seed in range(4)])


def expected(model, inputs):
    return onnxruntime.InferenceSession(model).run(None, inputs)


def inner_value(model, name, inputs):
    proto = onnx.load(model)
    proto.graph.output.add().name = name
    return expected(proto.SerializeToString(), inputs)[-1]


def share(report, dtype):
    return float(re.search(rf"([\d.]+)% in {dtype}", report)[1])


def reported_error(report):
    return float(re.search(r"cosine\n +\S+ +(\S+)", report)[1])


def span(report):
    return [float(x) for x in re.search(r"values span (\S+) to (\S+?)[;,.]\s", report).groups()]


class Built:
    def __init__(self, kiln, device, model, samples, *flags):
        self.kiln, self.device, self.model = kiln, device, model
        self.engine = model.with_suffix(".kiln")
        self.report = kiln.succeed(
            "build", model, "-o", self.engine, "--samples", samples, "--device", device, *flags
        )

    def error(self, inputs):
        actual = self.kiln.run(self.engine, inputs, "--device", self.device)
        return relative_error(actual, expected(self.model, inputs))


def test_compare_names_the_node_that_overflows(kiln, device, tmp_path):
    model, inputs = models.overflowing(tmp_path), rows(0)
    done = kiln.call("compare", model, "--fp16", "--device", device, *kiln.input_flags(inputs))
    assert done.returncode == 1
    assert "past the tolerance 0.01: 'after2.tanh'" in done.stderr
    assert "First to overflow: node 'wo' (MatMul)" in done.stdout
    assert "diverge" not in done.stdout
    values = inner_value(model, "wo", inputs)
    assert span(done.stdout) == pytest.approx([values.min(), values.max()], rel=1e-3)
    assert f"{np.sum(np.abs(values) > 65520)} of {values.size} elements" in done.stdout


def test_compare_reports_an_overflow_that_no_output_shows(kiln, tmp_path):
    layers = Layers()
    model = layers.save(tmp_path, layers.node("Tanh", "y", layers.feed_forward("x")))
    report = kiln.succeed("compare", model, "--fp16", "--device=cpu", *kiln.input_flags(rows(0)))
    assert "First to overflow: node 'wo'" in report


def test_compare_names_the_reader_of_an_input_that_is_too_large(kiln, tmp_path):
    layers, inputs = Layers(), rows(0, scale=1e5)
    model = layers.save(tmp_path, layers.dense("small", "x", 1e-2))
    report = kiln.call("compare", model, "--fp16", "--device=cpu", *kiln.input_flags(inputs)).stdout
    assert "First to overflow: node 'small'" in report
    assert f"those that it reads {inputs['x'].min():.5g} to {inputs['x'].max():.5g}" in report


def test_compare_names_the_node_that_diverges_and_obeys_the_tolerance(kiln, device, tmp_path):
    model, inputs = models.diverging(tmp_path), rows(0)
    command = ["compare", model, "--fp16", "--device", device, *kiln.input_flags(inputs)]
    done = kiln.call(*command)
    assert done.returncode == 1
    assert "First to diverge: node 'gap' (Sub)" in done.stdout
    error = relative_error(
        kiln.run(model, inputs, "--fp16", "--device", device), expected(model, inputs)
    )
    assert reported_error(done.stdout) == pytest.approx(error, rel=0.02)
    assert kiln.call(*command, "--tolerance", error * 0.9).returncode == 1
    assert "First to" not in kiln.succeed(*command, "--tolerance", error * 1.1)


def test_compare_runs_cuda_against_the_cpu(kiln, emulator, tmp_path):
    layers = Layers()
    model = layers.save(tmp_path, layers.dense("y", layers.feed_forward("x")))
    command = ["compare", model, "--device=cuda", "--no-tf32", *kiln.input_flags(rows(0))]
    report = kiln.succeed(*command, "--tolerance=1e-5")
    assert re.match(r"float32 on (?!CPU).* against float32 on CPU", report)
    done = kiln.call(*command, "--fp16")
    assert done.returncode == 1
    assert "First to overflow: node 'wo'" in done.stdout


def test_samples_mend_an_overflow(kiln, device, tmp_path, samples):
    model, held_out = models.overflowing(tmp_path), rows(99, 40)
    plain = kiln.call("run", model, "--fp16", "--device", device, *kiln.input_flags(held_out))
    assert "overflowed float16" in plain.stderr
    built = Built(kiln, device, model, samples, "--fp16")
    assert built.error(held_out) < 1e-2
    assert share(built.report, "float16") == 87.5  # Seven of eight equal products.
    assert "Kept in float32: 1 region\n  'wo' (MatMul), 'residual' (Add), 'norm'" in built.report
    assert "and float16 ends at 65504" in built.report
    flags = ["--engine", built.engine, "--device", device, *kiln.input_flags(held_out)]
    assert reported_error(kiln.succeed("compare", model, *flags)) < 1e-2


def test_samples_leave_room_for_larger_inputs(kiln, device, tmp_path, samples):
    layers = Layers()
    model = layers.save(tmp_path, layers.dense("wo", "x", 1e4))
    built = Built(kiln, device, model, samples, "--fp16")
    assert "within a factor of 4" in built.report
    assert built.error(rows(99, scale=3)) < 1e-2


@pytest.mark.parametrize(("flag", "dtype"), [("--fp16", "float16"), ("--bf16", "bfloat16")])
def test_samples_mend_a_cancellation(kiln, device, tmp_path, samples, flag, dtype):
    tolerance = {"--fp16": 1e-2, "--bf16": 5e-2}[flag]
    model = models.diverging(tmp_path)
    built = Built(kiln, device, model, samples, flag)
    assert built.error(rows(99, 40)) < tolerance
    assert "'left' (MatMul)" in built.report and "'right' (MatMul)" in built.report
    assert share(built.report, dtype) == 80


@pytest.mark.parametrize("builder", ["cpu", "cuda"])
def test_tf32_does_not_undo_the_mending(kiln, emulator, tmp_path, samples, builder):
    built = Built(kiln, builder, models.diverging(tmp_path), samples, "--fp16")
    assert share(built.report, "float16") == 80
    built.device = "cuda"
    assert built.error(rows(99, 40)) < 1e-2


def test_tf32_is_given_up_where_it_alone_is_past_the_tolerance(kiln, emulator, tmp_path, samples):
    layers = Layers()
    gap = models.cancelling(layers, layers.dense("large", "x", 1e5))
    built = Built(kiln, "cuda", layers.save(tmp_path, gap), samples, "--fp16")
    assert built.error(rows(99, 40)) < 1e-2


def test_samples_mend_the_inside_of_a_branch(kiln, device, tmp_path):
    flag = {"flag": np.array(True)}
    model = models.overflowing_in_a_branch(tmp_path)
    samples = save_samples(tmp_path, [rows(0) | flag])
    compared = kiln.call("compare", model, "--fp16", "--samples", samples, "--device", device)
    assert "First to overflow: node 'choice' (If)" in compared.stdout
    built = Built(kiln, device, model, samples, "--fp16")
    assert built.error(rows(99) | flag) < 1e-2
    assert share(built.report, "float16") == 75


def test_a_sound_model_builds_as_it_does_without_samples(kiln, tmp_path, samples):
    model = models.overflowing(tmp_path, scale=1)
    built = Built(kiln, "cpu", model, samples, "--fp16")
    kiln.succeed("build", model, "--fp16", "-o", tmp_path / "plain")
    assert built.engine.read_bytes() == (tmp_path / "plain").read_bytes()


@pytest.mark.parametrize(
    ("flags", "dtype"),
    [(["--int8"], "int8"), (["--fp8"], "float8"), (["--int8", "--fp16"], "int8")],
)
def test_calibration_quantizes_and_reports_its_error(kiln, device, tmp_path, samples, flags, dtype):
    model = models.with_loud_features(tmp_path)
    built = Built(kiln, device, model, samples, *flags)
    assert share(built.report, dtype) == 100
    worst = max(built.error(dict(np.load(file))) for file in samples.iterdir())
    assert reported_error(built.report) == pytest.approx(worst, rel=0.05)
    assert 2e-3 < built.error(rows(99, 40)) < 0.1


def test_calibration_takes_convolutions(kiln, device, tmp_path):
    images = np.random.default_rng(0).standard_normal((3, 4, 3, 6, 6), np.float32)
    samples = save_samples(tmp_path, [{"x": batch} for batch in images[:2]])
    built = Built(kiln, device, models.residual_block(tmp_path), samples, "--int8")
    assert share(built.report, "int8") == pytest.approx(100 * 32 / 35, abs=0.05)
    assert 2e-3 < built.error({"x": images[2]}) < 0.05


def test_calibration_leaves_out_what_cannot_bear_it(kiln, device, tmp_path, samples):
    built = Built(kiln, device, models.diverging(tmp_path), samples, "--int8")
    assert "Not quantized: 1 region\n  'left' (MatMul), 'right' (MatMul)\n" in built.report
    assert share(built.report, "int8") == 80
    assert built.error(rows(99, 40)) < 0.1


@pytest.mark.parametrize("flag", ["--fp16", "--int8"])
def test_an_engine_from_samples_can_be_refitted(kiln, tmp_path, samples, flag):
    model, inputs = models.overflowing(tmp_path), rows(99, 40)
    built = Built(kiln, "cpu", model, samples, flag, "--refit")
    proto = onnx.load(model)
    last = proto.graph.initializer[-1]
    last.CopyFrom(numpy_helper.from_array(-2 * numpy_helper.to_array(last), last.name))
    onnx.save(proto, model)
    assert built.error(inputs) > 1
    kiln.succeed("refit", built.engine, model, "-o", built.engine)
    assert built.error(inputs) < {"--fp16": 1e-2, "--int8": 0.1}[flag]


def test_samples_may_be_unnamed_or_onnx_data_sets(kiln, tmp_path):
    model = models.overflowing(tmp_path)
    for i, name in enumerate(["x", ""]):
        (tmp_path / f"test_data_set_{i}").mkdir()
        tensor = numpy_helper.from_array(rows(i, scale=1e-4)["x"], name)
        onnx.save_tensor(tensor, tmp_path / f"test_data_set_{i}/input_0.pb")
    np.savez(tmp_path / "large.npz", rows(2)["x"])
    report = kiln.call("compare", model, "--fp16", "--device=cpu", "--samples", tmp_path).stdout
    assert "on 3 samples" in report
    assert f"It is worst for {tmp_path}/large.npz" in report


def engine_of_another(kiln, tmp_path, make):
    """The model `make(folder, False)`, and the flags that test `make(folder, True)` against it."""
    kiln.succeed("build", make(tmp_path, True), "-o", tmp_path / "engine")
    return make(tmp_path, False), ["--engine", tmp_path / "engine", "--device=cpu"]


@pytest.mark.parametrize(
    ("scale", "fill"),
    [(1, -1e9), (1, -1e4), (1, -65504), (1, -3e38), (1, -3e5), (1e5, 0), (1e8, 0)],
)
def test_a_mask_hides_no_error_and_large_values_are_no_mask(kiln, tmp_path, scale, fill):
    def make(folder, is_wrong):
        layers = Layers()
        weights = scale * (layers.matrix() + is_wrong * layers.matrix() / 4)
        mask = np.where(np.arange(WIDTH) == 0, fill, 0)
        logits = layers.node("MatMul", "logits", "x", weights)
        return layers.save(folder, layers.node("Add", "y", logits, mask))

    [wrong] = expected(make(tmp_path, True), rows(0))
    model, flags = engine_of_another(kiln, tmp_path, make)
    [right] = expected(model, rows(0))
    if fill not in (0, -3e5):
        wrong, right = wrong[:, 1:], right[:, 1:]
    error = np.linalg.norm(wrong - right) / np.linalg.norm(right)
    done = kiln.call("compare", model, *flags, *kiln.input_flags(rows(0)))
    assert reported_error(done.stdout) == pytest.approx(error, rel=0.01)
    assert done.returncode == (error > 0.01)


@pytest.mark.parametrize("dtype", [onnx.TensorProto.INT64, onnx.TensorProto.BOOL])
def test_labels_are_measured_by_how_many_differ(kiln, tmp_path, dtype):
    offset = 1e5 if dtype == onnx.TensorProto.INT64 else 0

    def make(folder, is_wrong):
        layers = Layers()
        level = layers.node("Floor", "level", layers.node("Add", "moved", "x", is_wrong / 4))
        layers.node("Cast", "y", layers.node("Add", "label", level, offset), to=dtype)
        model = layers.save(folder, "y")
        proto = onnx.load(model)
        proto.graph.output[0].type.tensor_type.elem_type = dtype
        onnx.save(proto, model)
        return model

    [wrong] = expected(make(tmp_path, True), rows(0))
    model, flags = engine_of_another(kiln, tmp_path, make)
    rate = np.mean(wrong != expected(model, rows(0))[0])
    done = kiln.call("compare", model, *flags, *kiln.input_flags(rows(0)))
    assert done.returncode == 1
    assert reported_error(done.stdout) == pytest.approx(rate, rel=0.01)


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        (np.ones((0, WIDTH), np.float32), "its inputs are empty"),
        (np.full((2, WIDTH), np.nan, np.float32), "its inputs are all NaN or infinite"),
    ],
)
def test_compare_does_not_pass_on_nothing(kiln, tmp_path, x, cause):
    folder = save_samples(tmp_path, [{"x": x}])
    command = ["compare", models.overflowing(tmp_path, scale=1), "--fp16", "--samples", folder]
    assert f"0.npz: {cause}" in kiln.refuse(*command)
    np.savez(folder / "1.npz", **rows(0))
    done = kiln.call(*command)
    assert done.returncode == 0
    assert f"0.npz is of no use: {cause}" in done.stderr


def test_calibration_refuses_samples_that_mislead(kiln, tmp_path):
    layers = Layers()
    model = layers.save(tmp_path, layers.dense("y", "x"))
    folder = save_samples(tmp_path, [rows(0, scale=0)])
    build = ["build", model, "-o", tmp_path / "engine", "--samples", folder]
    cause = "0.npz: each of its inputs is one value throughout"
    assert cause in kiln.refuse(*build, "--int8")
    assert cause in kiln.call(*build, "--fp16").stderr
    for value in (np.nan, np.inf):
        inputs = rows(0)
        inputs["x"][0, 0] = value
        np.savez(folder / "1.npz", **inputs)
        cause = f"1.npz: input 'x' is NaN or infinite in 1 of {inputs['x'].size} elements"
        assert cause in kiln.refuse(*build, "--int8")
        assert cause in kiln.call(*build, "--fp16").stderr


def test_nodes_whose_rank_depends_on_the_inputs(kiln, tmp_path):
    layers = Layers()
    y = layers.dense("y", layers.feed_forward(layers.node("Squeeze", "squeeze", "x")))
    model = layers.save(tmp_path, y)
    folder = save_samples(tmp_path, [rows(0), rows(1, 1)])
    report = kiln.call("compare", model, "--fp16", "--samples", folder).stdout
    assert "First to overflow: node 'wo' (MatMul)" in report

    (folder / "1.npz").unlink()
    build = ["build", model, "-o", tmp_path / "engine", "--int8", "--samples", folder]
    message = kiln.refuse(*build)
    assert "from node 'squeeze' (Squeeze) on whose rank depends on the inputs" in message
    assert "--shape" in message
    assert share(kiln.succeed(*build, "--shape", f"x=6x{WIDTH}"), "int8") == 100


def damage(file):
    np.savez(file, **rows(0))
    data = bytearray(file.read_bytes())
    data[400] ^= 1
    file.write_bytes(data)


def zip_text(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("notes.txt", "These are not numbers.")


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda file: None, "holds no samples"),
        (lambda file: file.write_text("text"), "a.npz' as a file from numpy.savez"),
        (damage, "a.npz/x.npy': CRC error"),
        (zip_text, "notes.txt' is not a .npy file"),
        (lambda file: np.savez(file), "a.npz: input 'x' (float32[rows, 32]) is missing"),
        (lambda file: np.savez(file, z=np.ones(1)), "a.npz: the model has no input 'z'"),
        (lambda file: np.savez(file, x=np.ones((1, WIDTH))), "a.npz: input 'x' is float64"),
        (lambda file: np.savez(file, x=np.ones(3, np.float32)), "a.npz: "),
        (lambda file: np.savez(file, np.ones(1), np.ones(1)), "a.npz: it has 2 tensors"),
    ],
)
def test_a_bad_sample_is_named_and_no_engine_is_lost(kiln, tmp_path, write, cause):
    model, engine = models.overflowing(tmp_path), tmp_path / "engine"
    engine.write_text("an earlier engine")
    write(tmp_path / "a.npz")
    assert cause in kiln.refuse("build", model, "-o", engine, "--fp16", "--samples", tmp_path)
    assert engine.read_text() == "an earlier engine"


def test_requests_that_make_no_sense_are_refused(kiln, tmp_path, samples):
    model = models.overflowing(tmp_path)
    build = ["build", model, "-o", tmp_path / "engine"]
    assert "--int8 requires --samples" in kiln.refuse(*build, "--int8")
    assert "ask for fp16, bf16, int8 or fp8" in kiln.refuse(*build, "--samples", samples)
    assert "excludes" in kiln.refuse(*build, "--int8", "--fp8", "--samples", samples)
    assert "stripped" in kiln.refuse(*build, "--fp16", "--strip", "--samples", samples)
    assert "cannot list" in kiln.refuse(*build, "--fp16", "--samples", tmp_path / "none")
    assert "the same engine on the CPU" in kiln.refuse("compare", model, "--device=cpu")
    assert "tolerance is -1" in kiln.refuse("compare", model, "--fp16", "--tolerance=-1")

    other = difference(tmp_path)
    kiln.succeed("build", other, "-o", tmp_path / "engine")
    assert "built from another" in kiln.refuse("compare", model, "--engine", tmp_path / "engine")
    flags = ["-o", tmp_path / "engine", "--int8", "--samples", samples]
    assert "nothing in the model can be quantized" in kiln.refuse("build", other, *flags)
