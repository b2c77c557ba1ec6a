"""`tensorkiln.Session`, `build` and the ONNX backend."""

import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from conftest import has_gpu
from onnx import TensorProto, helper
from small_models import DIGITS, SEVEN, difference, identity, port, save_model

import tensorkiln
from tensorkiln import Error, Session, backend

HERE = Path(__file__).parent
BUILD = Path(tensorkiln.__file__).parents[2]
LEFT = np.arange(6, dtype=np.float32).reshape(2, 3)


def python(*arguments, **variables):
    environment = os.environ | {"PYTHONPATH": str(BUILD / "python")} | variables
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture
def subtract(tmp_path):
    return Session(difference(tmp_path), device="cpu")


def test_every_form_of_a_model_matches_onnx_runtime(device, tmp_path):
    images = {"image": np.concatenate([np.load(SEVEN), np.load(SEVEN)[..., ::-1]])}
    digits, probabilities = onnxruntime.InferenceSession(DIGITS).run(None, images)
    tensorkiln.build(DIGITS, engine := tmp_path / "é.engine", tf32=False)
    assert tensorkiln.build(DIGITS, tf32=False) == engine.read_bytes()
    for model in DIGITS, str(DIGITS), DIGITS.read_bytes(), onnx.load(DIGITS), engine:
        outputs = Session(model, device=device, tf32=False).run(images)
        assert list(outputs) == ["digit", "probabilities"]
        np.testing.assert_array_equal(outputs["digit"], digits, strict=True)
        np.testing.assert_allclose(outputs["probabilities"], probabilities, atol=1e-5)


def test_it_describes_its_tensors():
    session = Session(DIGITS, device="cpu")
    assert session.inputs == [("image", np.float32, (-1, 1, 8, 8), ("batch", "1", "8", "8"))]
    assert [output.dtype for output in session.outputs] == [np.int64, np.float32]
    assert not session.on_gpu


@pytest.mark.parametrize(
    "dtype", [np.bool_, np.uint16, ml_dtypes.bfloat16, ml_dtypes.int4, ml_dtypes.float4_e2m1fn]
)
def test_types_mean_the_same_to_numpy_and_the_engine(tmp_path, dtype):
    number = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    nodes = [
        helper.make_node("Cast", ["x"], ["wide"], to=TensorProto.FLOAT),
        helper.make_node("Cast", ["wide"], ["y"], to=number),
    ]
    ports = [port("x", ["n"], number)], [port("wide", ["n"]), port("y", ["n"], number)]
    session = Session(save_model(tmp_path / "m.onnx", nodes, *ports), device="cpu")
    for x in np.array([1, 0, 3, -2, 6]).astype(dtype), np.zeros(0, dtype):
        outputs = session.run({"x": x})
        np.testing.assert_array_equal(outputs["wide"], x.astype(np.float32))
        assert outputs["y"].dtype == dtype and outputs["y"].tobytes() == x.tobytes()


def test_any_layout_is_read_rightly(subtract):
    unaligned = np.frombuffer(b"." + LEFT.tobytes(), np.float32, offset=1).reshape(2, 3)
    spread = np.repeat(LEFT, 2, axis=1)[:, ::2]
    tensor = torch.tensor(LEFT.T.copy(), requires_grad=True).T
    for left in np.asfortranarray(LEFT), LEFT.astype(">f4"), unaligned, spread, tensor:
        result = subtract.run({"left": left, "right": LEFT[::-1]})["difference"]
        np.testing.assert_array_equal(result, LEFT - LEFT[::-1])


def test_scalars_stay_scalars_and_outputs_stay_the_callers(tmp_path):
    session = Session(identity(tmp_path, []), device="cpu")
    first = session.run({"x": np.float32(1)})["y"]
    first += 1
    session.run({"x": np.float32(5)})
    del session
    assert first.shape == () and first == 2


@pytest.mark.parametrize(
    "right, error, message",
    [
        (LEFT.astype(np.float64), Error, "'right' is float64, but the model takes float32"),
        (LEFT.astype(np.complex64), TypeError, "'right': complex64 is not"),
        (torch.zeros(2, 3, dtype=torch.complex64), Error, "'right' has an element type"),
        ("zeros", TypeError, "'right': str is not"),
        (LEFT.ravel(), Error, "'right'"),
        (LEFT[:1], Error, "'right'"),
        (torch.zeros(2, 3, device="meta"), Error, "'right': it is on 'meta'"),
        (torch.zeros(2, 3).to_sparse(), Error, "'right'"),
    ],
)
def test_a_bad_input_is_named_and_harms_nothing(subtract, right, error, message):
    with pytest.raises(error, match=message):
        subtract.run({"left": LEFT, "right": right})
    assert not subtract.run({"left": LEFT, "right": LEFT})["difference"].any()


def test_bad_arguments_are_named(subtract, tmp_path):
    with pytest.raises(Error, match=r"'right'.* is missing"):
        subtract.run({"left": LEFT})
    with pytest.raises(TypeError, match=r"a dict, \{'left'"):
        subtract.run([LEFT, LEFT])
    with pytest.raises(TypeError, match="no option 'fp61'"):
        Session(DIGITS, fp61=True)
    with pytest.raises(TypeError, match="'shapes' cannot be"):
        Session(DIGITS, shapes={"image": (1, 1, 8, 8)})
    with pytest.raises(TypeError, match="a path, bytes"):
        Session(7)
    with pytest.raises(Error, match="absent") as caught:
        Session(tmp_path / "absent.onnx")
    assert pickle.loads(pickle.dumps(caught.value)).code == "io"
    bounded = Session(DIGITS, device="cpu", shapes={"image": [(n, 1, 8, 8) for n in (1, 1, 2)]})
    with pytest.raises(Error, match="image"):
        bounded.run({"image": np.zeros((3, 1, 8, 8), np.float32)})


def test_a_refit_takes_arrays_or_a_model():
    session = Session(DIGITS, device="cpu", refit=True)
    image = {"image": np.load(SEVEN)}
    assert ("layers.9.bias", np.float32, (10,), ("10",)) in session.refittable_weights()
    session.refit({"layers.9.bias": 1000 * np.eye(10, dtype=np.float32)[4]})
    assert session.run(image)["digit"] == 4
    session.refit(DIGITS)
    assert session.run(image)["digit"] == 7


def test_progress_cancels_and_its_exception_arrives():
    with pytest.raises(Error) as caught:
        tensorkiln.build(DIGITS, progress=lambda *step: False)
    assert caught.value.code == "cancelled"
    with pytest.raises(ZeroDivisionError):
        tensorkiln.build(DIGITS, progress=lambda *step: 1 / 0)


def test_threads_take_turns(subtract):
    def run(n):
        left = np.full((n, 3), n, np.float32)
        given = torch.from_numpy(left) if n % 2 else left
        return (
            np.asarray(subtract.run({"left": given, "right": -left})["difference"]) == 2 * n
        ).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(run, range(1, 200)))


def test_a_build_releases_the_gil():
    """With switching off, another thread gets the GIL only if this one gives it up."""
    go, ran = threading.Event(), []
    other = threading.Thread(target=lambda: (go.wait(), ran.append(True)))
    model = DIGITS.read_bytes()
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        go.set()
        for _ in range(1000):
            if not ran:
                tensorkiln.build(model)
        assert ran
    finally:
        sys.setswitchinterval(interval)


def test_the_interpreter_may_exit_while_a_thread_builds():
    script = f"""if True:
        import threading, tensorkiln
        started = threading.Event()
        def work():
            while True:
                tensorkiln.build({str(DIGITS)!r}, progress=lambda *step: started.set())
        threading.Thread(target=work, daemon=True).start()
        started.wait()"""
    assert python("-c", script).stderr == ""


def data_dependent(folder):
    """One output whose size depends on data, and one whose size depends on an input's values."""
    nodes = [
        helper.make_node("NonZero", ["x"], ["positions"]),
        helper.make_node("Expand", ["x", "shape"], ["spread"]),
    ]
    inputs = [port("x", [3]), port("shape", [2], TensorProto.INT64)]
    outputs = [port("positions", [1, None], TensorProto.INT64), port("spread", [None, 3])]
    return save_model(folder / "m.onnx", nodes, inputs, outputs)


def test_pytorch_tensors_give_pytorch_tensors(device, tmp_path):
    session = Session(data_dependent(tmp_path), device=device)
    for where in {"cpu", device}:
        for values, rows in ([1.0, 0, 2], 2), ([0.0, 0, 0], 0), ([3.0, 4, 5], 1):
            x = torch.tensor(values, device=where)
            outputs = session.run({"x": x, "shape": torch.tensor([rows, 3], device=where)})
            torch.testing.assert_close(outputs["positions"], x.nonzero().T)
            torch.testing.assert_close(outputs["spread"], x.expand(rows, 3))


@pytest.mark.skipif(not has_gpu(), reason="needs an NVIDIA GPU")
def test_runs_follow_pytorchs_streams(tmp_path):
    session = Session(difference(tmp_path), device="cuda")
    streams, results = [torch.cuda.Stream(), torch.cuda.Stream()], []
    for turn in range(8):
        with torch.cuda.stream(streams[turn % 2]):
            left = torch.zeros(1 << 20, 3, device="cuda")
            torch.cuda._sleep(20_000_000)
            left += turn
            results.append(session.run({"left": left, "right": -left})["difference"].mean())
    torch.cuda.synchronize()
    assert [result.item() for result in results] == [2 * turn for turn in range(8)]


@pytest.mark.skipif(not has_gpu(), reason="needs an NVIDIA GPU")
def test_cupy_arrays_give_cupy_arrays(tmp_path):
    cupy = pytest.importorskip("cupy")
    session = Session(difference(tmp_path), device="cuda")
    with cupy.cuda.Stream(non_blocking=True):
        left = cupy.asarray(LEFT)
        result = session.run({"left": left, "right": left[::-1]})["difference"]
        np.testing.assert_array_equal(result.get(), LEFT - LEFT[::-1])


def test_a_forked_child_runs_on_several_threads():
    script = """if True:
        import os, signal, sys, numpy, tensorkiln
        session = tensorkiln.Session(sys.argv[1], device="cpu", threads=2)
        images = numpy.load(sys.argv[2]).repeat(256, axis=0)
        session.run({"image": images})
        child = os.fork()
        signal.alarm(120)
        digits = set(session.run({"image": images})["digit"].tolist())
        status = os.waitstatus_to_exitcode(os.wait()[1]) if child else 0
        print(digits, flush=True)  # One after the other, since the two share a pipe.
        os._exit(status)
    """
    assert python("-c", script, DIGITS, SEVEN).stdout.split() == ["{7}", "{7}"]


def test_gpu_tensors_on_the_emulator(emulator, tmp_path):
    models = difference(tmp_path), data_dependent(tmp_path)
    python(HERE / "emulated_cupy.py", *models)


@pytest.mark.parametrize(
    "order", ["tensorkiln, torch, onnxruntime", "onnxruntime, torch, tensorkiln"]
)
def test_it_shares_a_process_with_other_runtimes(order):
    script = f"""if True:
        import numpy, {order}
        image = numpy.load({str(SEVEN)!r})
        theirs = onnxruntime.InferenceSession({str(DIGITS)!r}).run(None, {{"image": image}})
        ours = tensorkiln.Session({str(DIGITS)!r}).run({{"image": torch.relu(torch.tensor(image))}})
        product = torch.ones(99, 99) @ torch.ones(99, 99)
        print(theirs[0].item(), ours["digit"].item(), product[0, 0].item())"""
    assert python("-c", script).stdout.split() == ["7", "7", "99.0"]


def test_the_backend_runs_models_and_nodes(tmp_path):
    model = onnx.load(difference(tmp_path))
    assert backend.is_compatible(model)
    assert backend.supports_device("CUDA") == has_gpu()
    outputs = backend.run_model(model, [LEFT, 3 * LEFT])
    np.testing.assert_array_equal(outputs["difference"], -2 * LEFT)
    values, indices = backend.run_node(
        helper.make_node("TopK", ["x", "k"], ["v", "i"]), [LEFT, np.array([1])]
    )
    assert values.tolist() == [[2], [5]] and indices.tolist() == [[2], [2]]
    with pytest.raises(Error, match="1 inputs were given"):
        backend.prepare(model).run(LEFT)
    model.graph.node[0].op_type = "Unheard"
    assert not backend.is_compatible(model)
