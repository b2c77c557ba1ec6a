"""TensorRT's Python API, on the CPU device, where addresses are those of NumPy's arrays."""

import ctypes
import gc
import io
import re
import runpy
import threading
import weakref
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper, numpy_helper
from small_models import DIGITS, SEVEN, port, save_model

import tensorkiln as trt

ROOT = Path(__file__).resolve().parents[2]
IMAGE = np.load(SEVEN)


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setenv("KILN_DEVICE", "cpu")


class Log(trt.ILogger):
    def __init__(self):
        self.errors = []

    def log(self, severity, msg):
        if severity <= trt.ILogger.Severity.ERROR:
            self.errors.append(msg)


def empty_network():
    return trt.Builder(Log()).create_network()


def digits_network():
    network = empty_network()
    assert trt.OnnxParser(network, network.builder.logger).parse_from_file(DIGITS)
    return network


def build(network, *flags):
    config = network.builder.create_builder_config()
    for flag in flags:
        config.set_flag(flag)
    engine = network.builder.build_engine_with_config(network, config)
    assert engine, network.builder.logger.errors
    return engine


def execute(context, *inputs):
    engine = context.engine
    names = list(engine)
    for name, array in zip(names, inputs, strict=False):
        assert context.set_input_shape(name, array.shape)
    outputs = [
        np.empty(context.get_tensor_shape(name), trt.nptype(engine.get_tensor_dtype(name)))
        for name in names[len(inputs) :]
    ]
    assert context.execute_v2([array.ctypes.data for array in [*inputs, *outputs]])
    return outputs


class Memory(trt.IGpuAllocator, trt.IOutputAllocator):
    def __init__(self):
        self.blocks, self.shapes = {}, {}

    def allocate(self, size, alignment, flags):
        block = np.empty(size + alignment, np.uint8)
        block = block[-block.ctypes.data % alignment :]
        self.blocks[block.ctypes.data] = block
        return block.ctypes.data

    def deallocate(self, memory):
        return self.blocks.pop(memory) is not None

    def reallocate_output(self, tensor_name, memory, size, alignment):
        return self.allocate(size, alignment, 0)

    def notify_shape(self, tensor_name, shape):
        self.shapes[tensor_name] = shape


@pytest.mark.parametrize(
    "name, printed",
    [
        ("basic", "It is a 7, with probability 1.00\n"),
        ("dynamic_shapes", "[7]\n[7, 7, 7]\n"),
        ("refit", "[10. 20. 30.]\n[40. 50. 60.]\n"),
        ("plugin", "[ 0.  1.  8. 27.]\n"),
    ],
)
def test_example(name, printed, capsys, monkeypatch):
    monkeypatch.delenv("KILN_DEVICE")
    runpy.run_path(ROOT / f"examples/python/{name}.py", run_name="__main__")
    lines = capsys.readouterr().out.splitlines(keepends=True)
    assert "".join(line for line in lines if "[TRT]" not in line) == printed


def test_every_enum_and_method_of_the_headers_is_bound():
    headers = [*ROOT.glob("include/kiln/trt/*.h"), ROOT / "include/NvOnnxParser.h"]
    text = re.sub(r"//.*", "", "".join(header.read_text() for header in headers))
    bindings = "".join(file.read_text() for file in ROOT.glob("python/bindings/**/*.cpp"))
    for name, body in re.findall(r"enum class (\w+)[^{;]*\{(.*?)\}", text, re.DOTALL):
        if name not in ("PluginVersion", "PluginCreatorVersion"):
            values = {key: int(value) for key, value in re.findall(r"k(\w+) = (\d+)", body)}
            enum = trt.ErrorCodeTRT if "UNSPECIFIED_ERROR" in values else getattr(trt, name)
            assert {key: int(enum[key]) for key in values} == values

    # These have a later form, which is what Python calls.
    superseded = {"getShapeValues", "setShapeValues", "getProfileTensorValues"}
    superseded |= {"setInputTensorAddress", "setOutputTensorAddress", "getOutputTensorAddress"}
    stems = re.findall(r"PROPERTY\(\w+, (\w+)\)", bindings)
    bound = set(re.findall(r"\w+", bindings)) | {
        verb + stem for verb in ("get", "set") for stem in stems
    }
    classes = re.findall(r"class \w+ : public (?:INoCopy|\w*Layer) \{(.*?)\n\};", text, re.DOTALL)
    assert len(classes) > 70
    assert set(re.findall(r"virtual [^(~]*?(\w+)\(", "".join(classes))) - bound == superseded


def test_values_behave_as_tensorrts():
    assert trt.float32 and trt.float32 != 0 and trt.float32 != trt.TensorIOMode.NONE
    assert 1 << int(trt.BuilderFlag.TF32) == 64 and trt.Logger.ERROR < trt.Logger.INFO
    assert [dtype.itemsize for dtype in (trt.int64, trt.bfloat16, trt.int4)] == [8, 2, 0.5]
    assert trt.__version__.startswith("10.")
    shape = trt.Dims3(2, 3, 4)
    shape[-1] = 5
    assert shape == (2, 3, 5) and shape[1:] == (3, 5) and trt.volume(shape) == 30
    assert trt.DimsHW(h=2, w=7).w == 7 and str(trt.Dims([4])) == "(4,)"
    assert trt.Weights(np.zeros((2, 3), np.float16)).nbytes == 12


@pytest.mark.parametrize("streams", [False, True])
def test_deferred_weights_come_from_the_plan_or_from_a_stream(streams):
    class Reader(trt.IStreamReaderV2):
        def read(self, size, stream):
            return file.read(size)

    plan = bytes(build(digits_network()).serialize())
    file = io.BytesIO(plan)
    runtime = trt.Runtime(Log())
    runtime.defer_weights_loading = True
    engine = runtime.deserialize_cuda_engine(plan)
    context = engine.create_execution_context()
    assert not engine.weights_loaded
    assert engine.load_weights_async(Reader(), 0) if streams else engine.load_weights(plan)
    assert engine.weights_loaded
    assert execute(context, IMAGE)[0] == 7


def test_a_parsed_model_matches_onnx_runtime():
    with trt.Builder(Log()) as builder, digits_network() as network:
        config = builder.create_builder_config()
        profile = builder.create_optimization_profile()
        profile.set_shape("image", *(shapes := [(n, 1, 8, 8) for n in (1, 2, 4)]))
        config.add_optimization_profile(profile)
        serialized = builder.build_serialized_network(network, config)
    assert len(bytes(serialized)) == serialized.nbytes
    engine = trt.Runtime(Log()).deserialize_cuda_engine(serialized)
    assert engine.get_tensor_profile_shape("image", 0) == profile.get_shape("image") == shapes
    context = engine.create_execution_context(engine.create_runtime_config())
    assert context.infer_shapes() == ["image"]
    expected = onnxruntime.InferenceSession(DIGITS).run(None, {"image": IMAGE})
    for ours, theirs in zip(execute(context, IMAGE), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_layers_hold_their_weights_and_match_pytorch():
    random = np.random.default_rng(0)
    x, kernel, bias = (random.random(shape, "f4") for shape in [(1, 2, 7, 7), (3, 2, 3, 3), 3])
    network = empty_network()
    tensor = network.add_input("x", trt.float32, x.shape)
    convolution = network.add_convolution_nd(tensor, 3, (3, 3), kernel.copy())
    convolution.stride_nd = convolution.padding_nd = trt.DimsHW(2, 2)
    shuffle = network.add_shuffle(convolution.get_output(0))
    shuffle.first_transpose = (0, 2, 1)
    network.mark_output(
        network.add_activation(shuffle.get_output(0), trt.ActivationType.TANH).get_output(0)
    )

    assert [layer.type.name for layer in network] == ["CONVOLUTION", "SHUFFLE", "ACTIVATION"]
    layer = network[0]
    assert layer == convolution
    layer.__class__ = trt.IConvolutionLayer
    layer.bias = given = bias.copy()
    np.testing.assert_array_equal(layer.kernel, kernel.ravel())
    layer.__class__ = trt.IShuffleLayer
    with pytest.raises(TypeError, match="CONVOLUTION"):
        layer.reshape_dims = (1,)
    held = weakref.ref(given)
    del layer, convolution, given
    assert held() is not None

    (result,) = execute(build(network).create_execution_context(), x)
    expected = torch.conv2d(*map(torch.tensor, (x, kernel, bias)), stride=2, padding=2)
    np.testing.assert_allclose(result, expected.transpose(1, 2).tanh(), atol=1e-5)
    del network, tensor, shuffle
    assert held() is None


def test_children_keep_their_parents_and_nothing_more():
    logger, memory = Log(), Memory()
    runtime = trt.Runtime(logger)
    runtime.gpu_allocator = memory
    engine = runtime.deserialize_cuda_engine(trt.build(DIGITS))
    config = engine.create_runtime_config()
    config.set_runtime_cache(config.create_runtime_cache())
    context = engine.create_execution_context(config)
    blocks, errors = memory.blocks, logger.errors
    parents = [weakref.ref(parent) for parent in (logger, memory, runtime, engine, config)]
    tensor = digits_network().get_input(0)
    del logger, memory, runtime, engine, config
    gc.collect()
    assert tensor.shape == (-1, 1, 8, 8)
    assert execute(context, IMAGE)[0] == 7 and blocks
    assert not context.set_input_shape("absent", ()) and "absent" in errors[0]
    del context
    assert not blocks and not any(parent() for parent in parents)


def test_bad_arguments_are_named():
    network = digits_network()
    context = build(network).create_execution_context()
    for call, error, message in [
        (lambda: trt.Builder(None), TypeError, "ILogger"),
        (lambda: network.mark_output(None), TypeError, "ITensor"),
        (lambda: network.add_input("a", trt.float32, (1.5,)), TypeError, "holds 1.5"),
        (lambda: network.add_input("a", trt.float32, [1] * 9), ValueError, "more than 8"),
        (lambda: network.add_constant((2,), np.zeros(4)[::2]), ValueError, "not contiguous"),
        (lambda: network.add_constant((2,), [1, 2]), TypeError, "not list"),
        (lambda: context.set_tensor_address("image", np.ones(1)), TypeError, "ndarray"),
        (lambda: context.set_tensor_address("image", -1), ValueError, "no address"),
        (lambda: context.set_tensor_address("image", ctypes.c_void_p(5)), TypeError, "c_void_p"),
        (lambda: context.execute_v2([0]), ValueError, "has 3 inputs and outputs"),
        (lambda: len(context.get_tensor_shape("absent")), ValueError, "no shape"),
        (lambda: trt.Refitter(context.engine, Log()), ValueError, "not refittable"),
        (lambda: trt.Runtime(Log()).deserialize_cuda_engine("a.engine"), TypeError, "str"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert network.add_concatenation([None]) is None and network.get_layer(99) is None
    assert execute(context, IMAGE)[0] == 7


def test_parser_errors_outlive_the_parser(tmp_path):
    node = helper.make_node("Unheard", ["x"], ["y"], name="odd")
    model = save_model(tmp_path / "m.onnx", [node], [port("x", [1])], [port("y", [1])])
    parser = trt.OnnxParser(empty_network(), Log())
    assert not parser.parse(model.read_bytes()) and parser.num_errors == 1
    error = parser.get_error(0)
    parser.clear_errors()
    del parser
    assert (error.node_name(), error.node_operator()) == ("odd", "Unheard")
    assert "Unheard" in str(error)


class Stream(trt.IStreamWriter):
    def __init__(self, room=None):
        self.file, self.room = io.BytesIO(), room

    def write(self, data):
        return self.file.write(data[: self.room])


def test_engines_pass_through_streams():
    network, stream = digits_network(), Stream()
    config = network.builder.create_builder_config()
    assert not network.builder.build_serialized_network_to_stream(network, config, Stream(1000))
    assert network.builder.build_serialized_network_to_stream(network, config, stream)
    methods = {
        "read": lambda self, size, *_: stream.file.read(min(size, 1000)),
        "seek": lambda self, offset, where: stream.file.seek(offset, int(where)) >= 0,
    }
    for base in trt.IStreamReader, trt.IStreamReaderV2:
        stream.file.seek(0)
        engine = trt.Runtime(Log()).deserialize_cuda_engine(type("Reader", (base,), methods)())
        assert execute(engine.create_execution_context(), IMAGE)[0] == 7
    greedy = type("Greedy", (trt.IStreamReader,), {"read": lambda self, size: bytes(size + 1)})
    with pytest.raises(ValueError, match="more bytes"):
        trt.Runtime(Log()).deserialize_cuda_engine(greedy())


class Events(trt.IProfiler, trt.IProgressMonitor, trt.IDebugListener, trt.IErrorRecorder):
    def __init__(self, **handlers):
        self.seen = {}
        for name in (
            "report_layer_time",
            "phase_start",
            "step_complete",
            "phase_finish",
            "process_debug_tensor",
            "report_error",
        ):
            calls = self.seen[name] = []
            setattr(self, name, handlers.get(name, lambda *call, to=calls: not to.append(call)))


def test_callbacks_hear_of_a_build_and_a_run():
    network, events, memory = digits_network(), Events(), Memory()
    network.mark_debug(watched := network[1].get_output(0))
    config = network.builder.create_builder_config()
    config.progress_monitor = network.builder.error_recorder = events
    context = network.builder.build_engine_with_config(network, config).create_execution_context()
    context.profiler = events
    context.set_debug_listener(events)
    assert context.set_tensor_debug_state(watched.name, True)
    context.set_output_allocator("probabilities", memory)
    assert context.profiler is config.progress_monitor is events
    execute(context, IMAGE)
    context.set_input_shape("absent", ())

    seen = events.seen
    assert len(seen["phase_start"]) == len(seen["phase_finish"]) > 0 and seen["step_complete"]
    assert seen["report_layer_time"] and "absent" in seen["report_error"][0][1]
    assert [call[2:5] for call in seen["process_debug_tensor"]] == [
        (trt.float32, (1, 16, 8, 8), watched.name)
    ]
    (block,) = memory.blocks.values()
    assert memory.shapes == {"probabilities": (1, 10)} and block[:40].view("f4").argmax() == 7


def test_a_callbacks_exception_reaches_the_caller(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    network = digits_network()
    config = network.builder.create_builder_config()
    config.progress_monitor = Events(step_complete=interrupt)
    with pytest.raises(KeyboardInterrupt):
        network.builder.build_serialized_network(network, config)

    context = build(network).create_execution_context()
    context.set_output_allocator("digit", trt.IOutputAllocator())
    with pytest.raises(NotImplementedError, match="must implement reallocate_output"):
        execute(context, IMAGE)
    context.set_output_allocator("digit", None)
    assert execute(context, IMAGE)[0] == 7

    monkeypatch.setattr("sys.unraisablehook", (reports := []).append)
    assert not trt.Builder(trt.ILogger()).create_network().get_input(5)
    assert "must implement log" in str(reports[0].exc_value)


def test_a_second_thread_is_refused_a_busy_context():
    context, refusals = build(digits_network()).create_execution_context(), []

    def intrude():
        with pytest.raises(RuntimeError, match="one thread at a time") as caught:
            context.set_input_shape("image", (2, 1, 8, 8))
        refusals.append(caught)

    def meanwhile(*_):
        (thread := threading.Thread(target=intrude)).start()
        thread.join()

    context.profiler = Events(report_layer_time=meanwhile)
    assert execute(context, IMAGE)[0] == 7 and refusals


def test_a_profiler_may_detach_itself():
    context, layers = build(digits_network()).create_execution_context(), []

    def once(name, _):
        layers.append(name)
        context.profiler = None

    context.profiler = Events(report_layer_time=once)
    assert execute(context, IMAGE)[0] == 7 and len(layers) == 1


def test_an_inspector_lets_go_of_its_context():
    engine = build(digits_network())
    inspector = engine.create_engine_inspector()
    inspector.execution_context = engine.create_execution_context()
    context = weakref.ref(inspector.execution_context)
    assert context() is not None
    inspector.execution_context = None
    assert context() is None


def test_a_refit_from_onnx_matches_onnx_runtime():
    engine = build(digits_network(), trt.BuilderFlag.REFIT)
    model = onnx.load(DIGITS)
    (weight,) = [tensor for tensor in model.graph.initializer if tensor.name == "layers.9.weight"]
    weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight)[::-1], weight.name))
    refitter = trt.Refitter(engine, Log())
    assert weight.name in refitter.get_all_weights()
    assert refitter.get_weights_prototype(weight.name).size == 10 * 512
    assert trt.OnnxParserRefitter(refitter, Log()).refit_from_bytes(model.SerializeToString())
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"image": IMAGE})
    assert expected[0] != 7
    np.testing.assert_allclose(
        execute(engine.create_execution_context(), IMAGE)[1], expected[1], atol=1e-5
    )


def test_a_plugin_serves_an_onnx_node_and_its_faults_are_raised(tmp_path):
    example = runpy.run_path(ROOT / "examples/python/plugin.py")
    kept = []

    class Kept(example["Power"]):
        plugin_name = "Kept"

        def get_output_shapes(self, inputs, shape_inputs, expr_builder):
            kept.append(inputs[0][0])
            return [
                [
                    expr_builder.operation(
                        trt.DimensionOperation.SUM, inputs[0][0], expr_builder.constant(0)
                    )
                ]
            ]

        def on_shape_change(self, inp, out):
            if inp[0].dims == (5,):
                raise ArithmeticError("five")

    creator = example["PowerCreator"]()
    creator.name = "Kept"
    creator.create_plugin = lambda name, fields, phase: Kept(float(fields[0].data[0]))
    registry = trt.get_plugin_registry()
    assert registry.register_creator(creator, trt.HOST_NAMESPACE)
    assert registry.get_creator("Kept", "1", trt.HOST_NAMESPACE) is creator
    node = helper.make_node("Kept", ["x"], ["y"], exponent=2.0)
    session = trt.Session(
        save_model(tmp_path / "m.onnx", [node], [port("x", ["n"])], [port("y", ["n"])])
    )
    with pytest.raises(ArithmeticError, match="five"):
        session.run({"x": np.zeros(5, "f4")})
    assert session.run({"x": np.float32([3, 4])})["y"].tolist() == [9, 16]
    with pytest.raises(RuntimeError, match="is gone"):
        kept[0].is_constant()
    assert registry.deregister_creator(creator)


def test_a_compiled_plugin_takes_fields_from_python():
    assert trt.init_libnvinfer_plugins(None, "")
    creator = trt.get_plugin_registry().get_plugin_creator("EfficientNMS_TRT", "1")
    values = {
        "score_threshold": 0.1,
        "iou_threshold": 0.5,
        "max_output_boxes": 2,
        "background_class": -1,
    }
    types = {field.name: field.type for field in creator.field_names}
    fields = [trt.PluginField(name, [value], types[name]) for name, value in values.items()]
    boxes = np.float32([[[0, 0, 2, 2], [0, 0, 2, 2.1], [5, 5, 6, 6]]])
    scores = np.float32([[[0.75], [0.5], [0.25]]])
    network = empty_network()
    inputs = [
        network.add_input(name, trt.float32, array.shape)
        for name, array in [("boxes", boxes), ("scores", scores)]
    ]
    layer = network.add_plugin_v2(
        inputs, creator.create_plugin("nms", trt.PluginFieldCollection(fields))
    )
    network.mark_output(layer.get_output(2))
    assert execute(build(network).create_execution_context(), boxes, scores)[0].tolist() == [
        [0.75, 0.25]
    ]
