"""`kiln trtexec`, as the scripts that were written for trtexec use it."""

import json
import re

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import has_gpu
from onnx import TensorProto, helper, numpy_helper
from small_models import DIGITS, SEVEN, difference, identity, port, save_model

QUICK = ("--warmUp=0", "--duration=0")
RANGE = ("--minShapes=image:1x1x8x8", "--optShapes=image:2x1x8x8", "--maxShapes=image:4x1x8x8")


@pytest.fixture(params=["cpu", "emulator", "cuda"])
def on_device(request, monkeypatch):
    """Whether it is a GPU."""
    if request.param == "emulator":
        request.getfixturevalue("emulator")
    if request.param == "cuda" and not has_gpu():
        pytest.skip("needs an NVIDIA GPU")
    monkeypatch.setenv("KILN_DEVICE", "cpu" if request.param == "cpu" else "cuda")
    return request.param != "cpu"


@pytest.fixture
def trtexec(kiln, tmp_path):
    def passes(*flags):
        log = kiln.succeed("trtexec", *flags, cwd=tmp_path)
        assert log.splitlines()[-1].startswith("&&&& PASSED TensorRT.trtexec")
        return log

    return passes


@pytest.fixture
def refusal(kiln, tmp_path):
    def fails(*flags):
        done = kiln.call("trtexec", *flags, cwd=tmp_path)
        assert done.returncode == 1, done.stdout + done.stderr
        assert done.stdout.splitlines()[-1].startswith("&&&& FAILED TensorRT.trtexec")
        assert "[E]" in done.stderr
        return done.stderr

    return fails


@pytest.fixture
def outputs(trtexec, tmp_path):
    def exported(*flags):
        trtexec(*flags, *QUICK, "--iterations=1", "--exportOutput=outputs.json")
        return {
            item["name"]: np.reshape(item["values"], list(map(int, item["dimensions"].split("x"))))
            for item in json.loads((tmp_path / "outputs.json").read_text())
        }

    return exported


def statistics(log, name):
    (line,) = re.findall(rf"^\[[\d/]+-[\d:]+\] \[I\] {name}: (min = .*)$", log, re.MULTILINE)
    return {key: float(value) for key, value in re.findall(r"(\S+) = (\S+) ms", line)}


def scaling(path, factor):
    weight = numpy_helper.from_array(np.full((64, 64), factor / 64, np.float32), "weight")
    node = helper.make_node("MatMul", ["x", "weight"], ["y"])
    return save_model(path, [node], [port("x", [1, 64])], [port("y", [1, 64])], [weight])


def test_the_summary_agrees_with_the_exported_times(trtexec, tmp_path, on_device):
    log = trtexec(
        f"--onnx={difference(tmp_path)}",
        "--shapes=left:5x3,right:5x3",
        *("--warmUp=0", "--duration=0", "--iterations=6", "--infStreams=2", "--avgRuns=4"),
        *("--useCudaGraph", "--useSpinWait", "--percentile=25", "--exportTimes=times.json"),
    )
    runs = json.loads((tmp_path / "times.json").read_text())
    assert len(runs) == 12 and log.count("Average on 4 runs") == 3
    assert all((run["h2dMs"] > 0 and run["d2hMs"] > 0) == on_device for run in runs)
    for name, key in ("Latency", "latencyMs"), ("GPU Compute Time", "computeMs"):
        times = [run[key] for run in runs]
        expected = [min(times), max(times), np.mean(times), *np.percentile(times, [50, 25])]
        printed = statistics(log, name)
        assert list(printed) == ["min", "max", "mean", "median", "percentile(25%)"]
        assert list(printed.values()) == pytest.approx(expected, rel=1e-4)
    seconds = float(re.search(r"Total Host Walltime: (\S+) s", log)[1])
    throughput = float(re.search(r"Throughput: ([\d.]+) qps", log)[1])
    assert throughput == pytest.approx(12 / seconds, rel=1e-3)


def test_runs_last_as_long_as_asked_and_keep_a_cache(trtexec, refusal, tmp_path, on_device):
    flags = (f"--onnx={identity(tmp_path, [4])}", "--noDataTransfers", "--runtimeCacheFile=kernels")
    log = trtexec(*flags, "--warmUp=20", "--duration=0.05", "--iterations=1")
    assert float(re.search(r"Warmup completed \d+ queries over (\S+) ms", log)[1]) >= 20
    assert float(re.search(r"Total Host Walltime: (\S+) s", log)[1]) >= 0.05
    assert statistics(log, "H2D Latency")["max"] == 0

    cache = (tmp_path / "kernels").read_bytes()
    trtexec(*flags, *QUICK)
    assert (tmp_path / "kernels").read_bytes() == cache
    (tmp_path / "kernels").write_text("notes")
    assert "kernels" in refusal(*flags)
    assert (tmp_path / "kernels").read_text() == "notes"


def test_a_saved_engine_gives_onnx_runtimes_results(trtexec, outputs, refusal, tmp_path):
    log = trtexec(f"--onnx={DIGITS}", *RANGE, "--noTF32", "--saveEngine=e", "--skipInference")
    assert "Throughput" not in log
    images = np.concatenate([np.load(SEVEN), np.load(SEVEN)[..., ::-1]])
    images.tofile(tmp_path / "images")
    digits, probabilities = onnxruntime.InferenceSession(DIGITS).run(None, {"image": images})

    results = outputs("--loadEngine=e", "--loadInputs=image:images", "--dumpRawBindingsToFile")
    np.testing.assert_array_equal(results["digit"], digits)
    np.testing.assert_allclose(results["probabilities"], probabilities, atol=1e-5)
    assert (tmp_path / "image.input.2.1.8.8.fp32.raw").read_bytes() == images.tobytes()
    assert (tmp_path / "digit.output.2.int64.raw").read_bytes() == digits.tobytes()
    assert outputs("--loadEngine=e", f"--loadInputs=image:{SEVEN}")["digit"].tolist() == [7]

    assert "image" in refusal("--loadEngine=e", "--shapes=image:5x1x8x8")
    assert "images" in refusal(
        "--loadEngine=e", "--shapes=image:3x1x8x8", "--loadInputs=image:images"
    )


def test_build_flags_reach_the_engine(kiln, trtexec, tmp_path):
    def engine(*flags):
        trtexec(f"--onnx={DIGITS}", "--saveEngine=e", "--skipInference", *flags)
        return (tmp_path / "e").read_bytes()

    changes = ["--fp16", "--bf16", "--noTF32", "--refit", "--stripWeights", "--stripAllWeights"]
    changes += ["--builderOptimizationLevel=0", "--tacticSources=-CUDNN", "--allowWeightStreaming"]
    changes += ["--memPoolSize=workspace:1024", "--inputIOFormats=fp16:chw"]
    engines = {flag: engine(flag) for flag in changes}
    assert len({engine(), *engines.values()}) == len(changes) + 1
    assert engine("--best") == engines["--fp16"]
    assert engine("--memPoolSize=workspace:1G") == engines["--memPoolSize=workspace:1024"]

    engine(*RANGE, "--profile=1", "--optShapes=image:9x1x8x8")
    profiles = json.loads(kiln.succeed("inspect", tmp_path / "e", "--json"))["profiles"]
    batches = [[profile[0][bound][0] for bound in ("min", "opt", "max")] for profile in profiles]
    assert batches == [[1, 2, 4], [9, 9, 9]]
    log = trtexec("--loadEngine=e", "--useProfile=1", "--dumpOptimizationProfile", *QUICK)
    assert "image (profile 0): min=1x1x8x8, opt=2x1x8x8, max=4x1x8x8" in log
    assert "digit with dimensions 9 " in log


def test_a_timing_cache_is_written_and_read(trtexec, refusal, tmp_path):
    flags = (f"--onnx={identity(tmp_path, [4])}", "--skipInference", "--timingCacheFile=timings")
    trtexec(*flags)
    assert f"Loaded {(tmp_path / 'timings').stat().st_size} bytes" in trtexec(*flags)
    (tmp_path / "timings").write_text("notes")
    assert "--timingCacheFile" in refusal(*flags)
    assert (tmp_path / "timings").read_text() == "notes"


def test_refit_strip_and_stream(trtexec, outputs, refusal, tmp_path, on_device):
    twice, thrice = scaling(tmp_path / "2.onnx", 2), scaling(tmp_path / "3.onnx", 3)
    np.ones(64, np.float32).tofile(tmp_path / "ones")
    ones = "--loadInputs=x:ones"
    assert (outputs(f"--onnx={twice}", "--stripAllWeights", "--saveEngine=e", ones)["y"] == 2).all()
    assert (tmp_path / "e").stat().st_size < 64 * 64 * 4
    assert (outputs("--loadEngine=e", f"--refitFromOnnx={thrice}", ones)["y"] == 3).all()
    assert (outputs("--loadEngine=e", f"--onnx={thrice}", ones)["y"] == 3).all()
    assert "[I] weight\n" in trtexec("--loadEngine=e", "--dumpRefit", "--skipInference")
    assert "--refit" in refusal(f"--onnx={twice}", f"--refitFromOnnx={thrice}")

    streamed = (f"--onnx={thrice}", "--allowWeightStreaming", "--weightStreamingBudget=0%", ones)
    assert (outputs(*streamed)["y"] == 3).all()
    assert ("Weight streaming budget: 0 of" in trtexec(*streamed, *QUICK)) == on_device


def test_a_star_stands_for_any_text_in_a_name(trtexec, refusal, tmp_path):
    model = f"--onnx={difference(tmp_path)}"
    for shapes in "'*':5x3", "l*t:5x3,*ght:5x3", "left:5x3,r*:5x3":
        assert trtexec(model, f"--shapes={shapes}", *QUICK).count("dimensions 5x3") == 3
    assert "'x*'" in refusal(model, "--shapes=x*:5x3")


def test_a_calibration_cache_sets_the_scale(outputs, tmp_path):
    (tmp_path / "scales").write_text("TRT-101600-EntropyCalibration2\nx: 3f000000\n")  # 0.5
    np.full(64, 1.1, np.float32).tofile(tmp_path / "x")
    flags = (f"--onnx={scaling(tmp_path / 'm.onnx', 2)}", "--loadInputs=x:x")
    np.testing.assert_allclose(outputs(*flags, "--int8", "--calib=scales")["y"], 2, rtol=1e-5)


def test_plugins(kiln, outputs, refusal, tmp_path, monkeypatch):
    library = kiln.path.parents[1] / "lib/libsoft_clip.so"
    if not library.exists():
        pytest.skip("needs the example plugin, which ./dev test cpp builds")
    monkeypatch.setenv("KILN_DEVICE", "cpu")
    node = helper.make_node("SoftClip", ["x"], ["y"], limit=2.0)
    model = save_model(tmp_path / "m.onnx", [node], [port("x", [3])], [port("y", [3])])
    x = np.array([-3, 0.5, 9], np.float32)
    x.tofile(tmp_path / "x")
    assert "SoftClip" in refusal(f"--onnx={model}")

    carry = (f"--dynamicPlugins={library}", f"--setPluginsToSerialize={library}", "--saveEngine=e")
    for flags in (f"--onnx={model}", *carry), ("--loadEngine=e", "--allowHostCode"):
        y = outputs(*flags, "--loadInputs=x:x")["y"]
        np.testing.assert_allclose(y, 2 * np.tanh(x / 2), rtol=1e-6)
    refusal("--loadEngine=e")


def test_the_shape_of_a_shape_input_is_its_values(outputs, tmp_path):
    node = helper.make_node("Expand", ["x", "size"], ["y"])
    inputs = [port("x", [1]), port("size", [2], TensorProto.INT64)]
    model = save_model(tmp_path / "m.onnx", [node], inputs, [port("y", ["a", "b"])])
    flags = (
        f"--onnx={model}",
        "--minShapes=size:1x1",
        "--optShapes=size:2x3",
        "--maxShapes=size:5x5",
    )
    assert outputs(*flags)["y"].shape == (2, 3)
    assert outputs(*flags, "--shapes=size:4x5")["y"].shape == (4, 5)


def test_names_stay_text(trtexec, tmp_path):
    name = '../a,b:0 "\x1b'
    model = onnx.load(identity(tmp_path, ["n"], name=name))
    model.graph.node[0].output[0] = model.graph.output[0].name = name + "y"
    onnx.save(model, tmp_path / "m.onnx")
    np.array([0.1, np.inf], np.float32).tofile(tmp_path / "x")
    log = trtexec(
        *("--onnx=m.onnx", f"--shapes='{name}':2", f"--loadInputs='{name}':x", *QUICK),
        *("--dumpOutput", "--exportOutput=o", "--dumpRawBindingsToFile"),
    )
    assert "\x1b" not in log and "[I] 0.1 inf\n" in log
    expected = {"name": name + "y", "dimensions": "2", "values": [0.1, "inf"]}
    assert json.loads((tmp_path / "o").read_text()) == [expected]
    assert len(list(tmp_path.glob("*.raw"))) == 2


def test_layers_are_reported(trtexec, tmp_path):
    flags = ("--dumpProfile", "--exportProfile=p", "--dumpLayerInfo", "--exportLayerInfo=l")
    log = trtexec(f"--onnx={difference(tmp_path)}", *QUICK, *flags)
    _, layer = json.loads((tmp_path / "p").read_text())
    assert (layer["name"], layer["percentage"]) == ("subtract", pytest.approx(100))
    assert re.search(r"100\.0 +subtract\n", log) and "Layer Information" in log
    assert len(json.loads((tmp_path / "l").read_text())["Layers"]) == 1


def overflowing(folder):
    """x * 1e3 * 1e3 * 1e-3 by three products, the second of which passes float16's range."""
    factors = {"first": 1e3, "second": 1e3, "third": 1e-3}
    names = ["x", "a", "b", "y"]
    nodes = []
    for i, name in enumerate(factors):
        nodes.append(helper.make_node("MatMul", [names[i], f"w_{name}"], [f"p{i}"], name=name))
        nodes.append(helper.make_node("Abs", [f"p{i}"], [names[i + 1]], name=f"{name}_abs"))
    weights = [
        numpy_helper.from_array(np.eye(4, dtype=np.float32) * factor, f"w_{name}")
        for name, factor in factors.items()
    ]
    np.float32([[1, 2, 3, 4]]).tofile(folder / "x")
    return save_model(folder / "m.onnx", nodes, [port("x", [1, 4])], [port("y", [1, 4])], weights)


def test_layers_get_their_own_precision(outputs, tmp_path):
    def result(*flags):
        y = outputs(f"--onnx={overflowing(tmp_path)}", "--loadInputs=x:x", *flags)["y"]
        return y.astype(float).ravel()

    right = pytest.approx([1e3, 2e3, 3e3, 4e3], rel=2e-3)
    assert result("--layerPrecisions=*:fp16") != right
    assert result("--layerOutputTypes=second:fp16", "--precisionConstraints=obey") != right
    assert result("--fp16", "--layerPrecisions=*:fp16,second*:fp32,third:fp32") == right


def test_outputs_are_checked_against_references(trtexec, refusal, tmp_path):
    flags = (f"--onnx={overflowing(tmp_path)}", *QUICK, "--loadInputs=x:x")
    np.float32([[1e3, 2e3, 3e3, 4e3]]).tofile(tmp_path / "right")
    np.save(tmp_path / "wrong.npy", np.float32([[1e3, 2e3, 3e3, 4004]]))
    trtexec(*flags, "--loadRefOutputs=y:right", "--accuracyThreshold=0.01", "--rtol=1e-3")
    second = ("--refPair=1", "--loadInputs=x:x", "--loadRefOutputs=y:wrong.npy", "--noTF32")
    for algorithm, loss in {"l0": 0.25, "l1": 1, "l2": 4, "lInf": 4, "cos": 1.24e-7}.items():
        check = (*flags, "--loadRefOutputs=y:right", *second, f"--accuracyAlgorithm={algorithm}")
        trtexec(*check, f"--accuracyThreshold={1.1 * loss}")
        assert "'y' of pair 1" in refusal(*check, f"--accuracyThreshold={0.9 * loss}")


def test_debug_tensors_are_saved(trtexec, tmp_path):
    saving = ("--markDebug=a,x", "--saveDebugTensors=a:a.bin", "--saveAllDebugTensors=numpy")
    trtexec(f"--onnx={overflowing(tmp_path)}", *QUICK, "--loadInputs=x:x", *saving)
    assert np.fromfile(tmp_path / "a.bin", np.float32).tolist() == [1e3, 2e3, 3e3, 4e3]
    assert np.load(tmp_path / "0001_x.npy").tolist() == [[1, 2, 3, 4]]


def test_flags_of_other_releases_pass_without_an_error_line(kiln, tmp_path):
    idle = "--explicitBatch --minTiming=1 --preview=+x --noSpinWait --setBuildRoute=-a=1 --batch=1"
    idle += " --memPoolSize=dlaSRAM:1 --dumpRefit --allocationStrategy=runtime --pi"
    others = "--workspace=64 --nvtxMode=verbose --tacticSources=-cublasLt --maxAuxStreams=-1"
    others += " --noCudaGraph --includeDataTransfers --enablePluginOverride --sleepTime=1"
    flags = (f"--onnx={difference(tmp_path)}", *QUICK, *idle.split(), *others.split())
    done = kiln.call("trtexec", *flags)
    assert done.returncode == 0 and "[E]" not in done.stderr, done.stderr
    assert done.stdout.count("has no effect") == len(idle.split())


def test_an_engine_may_follow_ultralytics_metadata(kiln, trtexec, outputs, tmp_path):
    trtexec(f"--onnx={overflowing(tmp_path)}", "--saveEngine=plain", "--skipInference")
    metadata = json.dumps({"task": "detect", "names": {"0": "person"}}).encode()
    engine = tmp_path / "yolo.engine"
    header = len(metadata).to_bytes(4, "little") + metadata
    engine.write_bytes(header + (tmp_path / "plain").read_bytes())
    right = pytest.approx(np.float32([[1e3, 2e3, 3e3, 4e3]]), rel=2e-3)
    assert outputs("--loadEngine=yolo.engine", "--loadInputs=x:x")["y"] == right
    assert kiln.run(engine, {"x": np.float32([[1, 2, 3, 4]])})[0] == right
    assert "float32[1, 4]" in kiln.succeed("inspect", engine)
    for flag, line in {"--timeDeserialize": "average", "--getPlanVersionOnly": "Plan was"}.items():
        log = trtexec("--loadEngine=yolo.engine", flag)
        assert line in log and "Throughput" not in log


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--fp61", "Unknown option: --fp61"),
        ("model.onnx", "Unknown option: model.onnx"),
        ("--useDLACore=0", "Unsupported option: --useDLACore"),
        ("--sparsity=force", "overwrites weights"),
        ("--idleTime=5", "--idleTime: only 0"),
        ("--batch=8", "--shapes"),
        ("--useManagedMemory", "--useManagedMemory: it is unsupported"),
        ("--runtimePlatform=WindowsAMD64", "Linux"),
        ("--layerPrecisions=x:fp64", "--layerPrecisions: 'fp64'"),
        ("--loadRefOutputs=y:file", "--accuracyThreshold"),
        ("--markDebug=absent", "no tensor 'absent'"),
        ("--saveDebugTensors=y:file", "--markDebug"),
        ("--fp16=no", "--fp16 takes no value"),
        ("--saveEngine", "--saveEngine needs a value"),
        ("--iterations=many", "--iterations: 'many'"),
        ("--duration=nan", "--duration: 'nan'"),
        ("--memPoolSize=workspace:1T", "--memPoolSize: '1T'"),
        ("--shapes=x", "--shapes: 'x'"),
        ("--shapes=x:-1", "--shapes: input 'x': '-1'"),
        ("--shapes=z:4", "'z'"),
        ("--minShapes=x:4", "--maxShapes"),
        ("--profile=1", "--profile=0"),
        ("--useProfile=1", "--useProfile=1"),
        ("--inputIOFormats=fp16:nhwc", "--inputIOFormats: 'nhwc'"),
        ("--calib=absent", "'absent'"),
        ("--loadInputs=z:file", "no input 'z'"),
        ("--loadInputs=x:absent", "'absent'"),
        ("--saveEngine=./identity.onnx", "would overwrite"),
        ("--exportTimes=absent/times", "'absent/times'"),
        ("--staticPlugins=./absent.so", "absent.so"),
        ("--dynamicPlugins=./absent.so", "absent.so"),
        ("--loadEngine=identity.onnx", "ONNX"),
    ],
)
def test_an_error_names_its_cause(refusal, tmp_path, flag, cause):
    model = identity(tmp_path, [4])
    before = model.read_bytes()
    assert cause in refusal(f"--onnx={model}", flag)
    assert model.read_bytes() == before and list(tmp_path.iterdir()) == [model]
