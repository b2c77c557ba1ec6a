"""A case is a graph in ONNX's text syntax. It runs on one session at each of its sizes."""

import dataclasses

import numpy as np
import onnx
import onnxruntime
from backend_cases import run_cases, write_case
from onnx.reference import ReferenceEvaluator

DOMAINS = '"com.microsoft": 1, "local": 1, "trt": 1, "mmdeploy": 1'


@dataclasses.dataclass
class Case:
    model: onnx.ModelProto
    sizes: list
    values: dict
    oracle: object
    atol: float


def runtime(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda feed: session.run(None, feed)


def reference(model):
    return lambda feed: ReferenceEvaluator(model).run(None, feed)


def formula(function):
    """It takes the inputs and then the weights in order, and gives an array or a tuple of them."""

    def oracle(model):
        weights = [onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer]

        def run(feed):
            results = function(*feed.values(), *weights)
            arrays = map(np.asarray, results if isinstance(results, tuple) else [results])
            return [x.astype(np.float32) if x.dtype == np.float64 else x for x in arrays]

        return run

    return oracle


def standard(body, opset=21, engine=runtime):
    """Other nodes between the same inputs and outputs."""

    def oracle(model):
        twin = parse("twin", "", "", body, opset)
        for part in ("input", "output", "initializer"):
            getattr(twin.graph, part).extend(getattr(model.graph, part))
        return engine(twin)

    return oracle


def parse(name, inputs, outputs, body, opset, functions=""):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, {DOMAINS}]>'
        f"{name} ({inputs}) => ({outputs}) {{ {body} }} {functions}"
    )


class Cases(dict):
    def add(
        self,
        name,
        inputs,
        outputs,
        body,
        *,
        sizes=({},),
        opset=21,
        functions="",
        weights=(),
        oracle=runtime,
        atol=5e-5,
        **values,
    ):
        """An input is random unless it is named: as a value, or as a function of the sizes."""
        model = parse(name, inputs, outputs, body, opset, functions)
        for constant in weights:
            [port] = [port for port in model.graph.input if port.name == constant]
            array = random_array(np.random.default_rng(1), port, {})
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, constant))
            model.graph.input.remove(port)
        assert name not in self
        self[name] = Case(model, sizes, values, oracle, atol)

    def run(self, kiln, device, root):
        folders = [
            write_case(root / name, spec.model, data_sets(spec), rtol=1e-3, atol=spec.atol)
            for name, spec in self.items()
        ]
        return run_cases(kiln, device, folders)


def at(**lists):
    return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]


def ints(**lists):
    return " ".join(f"{n} = Constant<value_ints = {list(v)}>()" for n, v in lists.items()) + " "


def scalars(**values):
    kinds = {int: "value_int", float: "value_float"}
    return " ".join(f"{n} = Constant<{kinds[type(v)]} = {v}>()" for n, v in values.items()) + " "


def dtype_of(port):
    return onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)


def random_array(rng, port, sizes):
    dims = port.type.tensor_type.shape.dim
    shape = [sizes[dim.dim_param] if dim.dim_param else dim.dim_value for dim in dims]
    dtype = dtype_of(port)
    if dtype.kind == "f":
        return np.asarray(rng.standard_normal(shape), dtype)
    high = {"uint8": 256, "int8": 64, "bool": 2}.get(dtype.name, 4)
    return np.asarray(rng.integers(0, high, shape), dtype)


def data_sets(spec):
    expected = spec.oracle(spec.model)
    rng = np.random.default_rng(0)
    for sizes in spec.sizes:
        feed = {}
        for port in spec.model.graph.input:
            value = spec.values.get(port.name, random_array(rng, port, sizes))
            feed[port.name] = np.asarray(value(sizes) if callable(value) else value, dtype_of(port))
        yield list(feed.values()), expected(feed)
