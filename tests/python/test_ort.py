"""The execution provider, against ONNX Runtime's own results."""

import gc
import os
import re
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import ROOT
from onnx import numpy_helper, parser
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument
from small_models import DIGITS, SEVEN

import tensorkiln.ort
from tensorkiln._ort import provider

NAME = "TensorkilnExecutionProvider"
HEADER = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3, "local": 1]>\n'
X = np.random.default_rng(0).standard_normal((2, 3), dtype=np.float32)


def model_of(text):
    return parser.parse_model(HEADER + text)


class Trial:
    """A model on the provider and on ONNX Runtime alone."""

    def __init__(self, model, **options):
        self.log = []
        options = {"device": "cpu", "log": lambda *entry: self.log.append(entry), **options}
        self.session = tensorkiln.ort.session(model, **options)
        self.session.disable_fallback()
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        self.oracle = onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"])

    def check(self, **inputs):
        actual, expected = self.session.run(None, inputs), self.oracle.run(None, inputs)
        for ours, theirs in zip(actual, expected, strict=True):
            if np.asarray(theirs).dtype.kind == "f":
                np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True)
            else:
                np.testing.assert_array_equal(ours, theirs, strict=True)

    def said(self, severity):
        return [message for level, message in self.log if level == severity]

    @property
    def engines(self):
        """The number of nodes in each."""
        return [int(n) for n in re.findall(r"took (\d+) nodes", "\n".join(self.said("info")))]

    @property
    def builds(self):
        return sum("built an engine" in message for message in self.said("verbose"))


def test_a_whole_model_is_one_engine(device):
    trial = Trial(DIGITS, device=device, tf32=False)
    assert type(trial.session) is onnxruntime.InferenceSession
    assert trial.session.get_providers() == [NAME, "CPUExecutionProvider"]
    for batch in 1, 3, 1:
        trial.check(image=np.repeat(np.load(SEVEN), batch, axis=0))
    assert trial.engines == [len(onnx.load(DIGITS).graph.node)]
    assert (trial.builds, trial.said("warning")) == (1, [])


@pytest.mark.parametrize("form", [str, lambda path: bytearray(path.read_bytes()), onnx.load])
def test_forms_of_a_model(form):
    session = tensorkiln.ort.session(form(DIGITS), device="cpu")
    assert session.run(None, {"image": np.load(SEVEN)})[0] == [7]


def test_an_unknown_operator_stays_between_two_engines():
    model = model_of("""g (float[N, 3] x) => (float[N, 3] y, float[N, 3] early) {
        a = Relu(x)
        b = ai.onnx.ml.Binarizer <threshold = 0.2> (a)
        early = Sigmoid(a)
        y = Add(b, early)
    }""")
    trial = Trial(model)
    trial.check(x=X)
    trial.check(x=X[:1])
    assert trial.engines == [2, 1]
    (warning,) = trial.said("warning")
    assert warning.startswith("node 'b' (Binarizer) stays with ONNX Runtime: operator Binarizer")


def test_strings_stay():
    model = model_of("""g (string[N] words, float[N] x) => (string[N] text, float[N] y) {
        numbers = Cast <to = 1> (words)
        y = Mul(numbers, x)
        whole = Cast <to = 7> (y)
        digits = Cast <to = 8> (whole)
        text = Identity(digits)
    }""")
    trial = Trial(model)
    trial.check(words=np.array(["1.5", "40", "-2"], object), x=X[0])
    assert trial.engines == [2]


def test_a_node_that_its_lowering_refuses_stays():
    model = model_of("""g (int64[4] x) => (float[1] y) {
        a = Abs(x)
        b = TfIdfVectorizer <mode = "TF", min_gram_length = 2, max_gram_length = 2,
            max_skip_count = 5000, ngram_counts = [0, 0], ngram_indexes = [0],
            pool_int64s = [1, 2]> (a)
        y = Neg(b)
    }""")
    trial = Trial(model)
    trial.check(x=np.array([-1, 2, 7, 2]))
    assert trial.engines == [1, 1]
    assert "(TfIdfVectorizer) stays with ONNX Runtime: n-grams" in trial.said("warning")[0]


def test_a_model_with_nothing_for_us():
    trial = Trial(model_of("g (float[2, 3] x) => (float[2, 3] y) { y = ai.onnx.ml.Binarizer(x) }"))
    trial.check(x=X)
    assert trial.engines == [] and len(trial.said("warning")) == 1


def test_sequences_work_inside_an_engine_and_stay_at_its_border():
    model = model_of("""g (float[2, 3] x) => (float[4, 3] y, seq(float[2, 3]) parts) {
        a = Neg(x)
        pair = SequenceConstruct(x, a)
        y = ConcatFromSequence <axis = 0> (pair)
        parts = SequenceConstruct(a, x)
    }""")
    trial = Trial(model)
    trial.check(x=X)
    assert trial.engines == [3]


def test_branches_and_loops_read_from_outside():
    model = model_of("""g (bool c, int64 n, float[2, 3] x, float[2, 3] z) => (float[2, 3] y)
        <float[3] w = {1, 2, 3}> {
        first = If(c) <
            then_branch = yes () => (float[2, 3] p) <float[1] own = {5}> { q = Add(x, w) p = Mul(q, own) },
            else_branch = no () => (float[2, 3] r) { r = Neg(x) }>
        y = Loop(n, , first) <body = step (int64 i, bool go, float[2, 3] v) => (bool on, float[2, 3] u) {
            on = Identity(go)
            u = Add(v, z)
        }>
    }""")  # noqa: E501
    trial = Trial(model)
    for condition in True, False:
        trial.check(c=np.array(condition), n=np.array(3), x=X, z=X * 2)
    assert trial.engines == [2]


def test_functions_are_expanded_into_the_engine():
    model = model_of("""g (float[2, 3] x) => (float[2, 3] y) { a = Relu(x) y = local.twice(a) }
        <domain: "local", opset_import: ["": 21]> twice (v) => (w) { w = Add(v, v) }""")
    trial = Trial(model)
    trial.check(x=X)
    assert (trial.engines, trial.builds, trial.said("warning")) == ([2], 1, [])


def test_every_kind_of_attribute():
    model = model_of("""g (float[2, 1, 3] x) => (float[2, 2, 1, 1] y, float[2] fill, float e)
        <float[2, 1, 3] w = {1, 2, 3, -1, 0, 1}, float[2, 1, 1] r = {0.5, -0.5}> {
        t = Transpose <perm = [0, 1, 2]> (x)
        y = RNN <hidden_size = 1, direction = "bidirectional", activations = ["LeakyRelu", "Elu"],
                 activation_alpha = [0.3, 0.7], clip = 2.5> (t, w, r)
        size = Shape <end = 1> (x)
        fill = ConstantOfShape <value = float[1] {4.5}> (size)
        e = ReduceSum <keepdims = 0> (x)
    }""")
    trial = Trial(model)
    trial.check(x=X[:, None])
    assert trial.engines == [5]


def test_outputs_whose_size_the_data_decides_and_empty_ones(device):
    model = model_of("""g (float[N, 3] x) => (int64[2, M] at, float[N, 3] y) {
        y = Relu(x)
        at = NonZero(y)
    }""")
    trial = Trial(model, device=device)
    for x in X, -np.abs(X), X[:0]:
        trial.check(x=x)
    assert trial.engines == [2]


def test_an_input_of_unknown_rank_gets_an_engine_for_each():
    trial = Trial(model_of("g (float[] x) => (float[] y) { y = Softmax(x) }"))
    for x in X, X[0], X[:1], X[1]:
        trial.check(x=x)
    assert (trial.engines, trial.builds) == ([1], 2)


@pytest.mark.parametrize("columns", [2, 500])
def test_a_default_is_a_weight_until_it_is_given(columns):
    model = model_of(
        f"g (float[2, 3] x, float[3, {columns}] w) => (float[2, C] y) {{ y = MatMul(x, w) }}"
    )
    w = np.random.default_rng(1).standard_normal((3, columns), dtype=np.float32)
    model.graph.initializer.append(numpy_helper.from_array(w, "w"))
    trial = Trial(model)
    trial.check(x=X)
    trial.check(x=X, w=w)
    assert trial.builds == 1
    w *= 2
    trial.check(x=X, w=w)
    trial.check(x=X)
    assert trial.builds == 2


def test_external_data(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(onnx.load(DIGITS), path, save_as_external_data=True, size_threshold=100)
    trial = Trial(path)
    trial.check(image=np.load(SEVEN))
    assert len(trial.engines) == 1 and not trial.said("warning")


def test_a_build_that_is_put_off_needs_no_file(tmp_path):
    model = model_of("g (float[] x) => (float[] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.full((3, 500), 2, np.float32), "w"))
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights")
    session = tensorkiln.ort.session(path, device="cpu")
    session.disable_fallback()
    (tmp_path / "weights").unlink()
    assert session.run(None, {"x": np.ones(3, np.float32)})[0].tolist() == [6] * 500


def test_threads_share_a_session():
    session = tensorkiln.ort.session(
        model_of("g (float[N] x) => (float[N] y) { y = Add(x, x) }"), device="cpu"
    )
    inputs = [np.arange(size, dtype=np.float32) for size in range(1, 200)]
    with ThreadPoolExecutor(4) as pool:
        outputs = pool.map(lambda x: session.run(None, {"x": x})[0], inputs)
    for x, y in zip(inputs, outputs, strict=True):
        np.testing.assert_array_equal(y, 2 * x)


def test_bad_input_raises_and_keeps_the_provider():
    model = model_of("g (float[2, 3] x, int64[1] i) => (float[1, 3] y) { y = Gather(x, i) }")
    session = tensorkiln.ort.session(model, device="cpu")
    with pytest.raises(InvalidArgument, match="Gather"):
        session.run(None, {"x": X, "i": np.array([5])})
    assert session.get_providers()[0] == NAME
    np.testing.assert_array_equal(session.run(None, {"x": X, "i": np.array([1])})[0], X[1:])


def test_precision_and_shape_ranges_reach_the_engine():
    model = model_of("g (float[N, 3] x, float[3, 3] w) => (float[N, 3] y) { y = MatMul(x, w) }")
    options = {"device": "cpu", "bf16": True, "shapes": {"x": [(1, 3), (2, 3), (2, 3)]}}
    session = tensorkiln.ort.session(model, **options, cache_folder="", threads=1)
    inputs = {"x": X, "w": np.eye(3, dtype=np.float32)}
    (y,) = session.run(None, inputs)
    assert not np.array_equal(y, X)
    np.testing.assert_allclose(y, X, rtol=2**-8)
    with pytest.raises(InvalidArgument, match="'x'"):
        session.run(None, {**inputs, "x": np.zeros((3, 3), np.float32)})


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"fp61": True}, TypeError, "there is no option 'fp61'"),
        ({"device": "tpu"}, InvalidArgument, "tpu"),
        ({"fp16": True, "bf16": True}, InvalidArgument, "choose one"),
        ({"shapes": {"picture": [(1,)] * 3}}, InvalidArgument, "'picture', which is no input"),
        ({"shapes": {"image": [(1,)] * 3}}, InvalidArgument, "the profile of input 'image'"),
        ({"device": "cpu", "progress": lambda *step: False}, Fail, "cancel"),
    ],
)
def test_bad_options(options, kind, message):
    with pytest.raises(kind, match=message):
        tensorkiln.ort.session(DIGITS, **options)


def test_it_knows_every_switch_of_a_session():
    switches = [name for name, kind in tensorkiln.Options.__annotations__.items() if kind is bool]
    assert "fp16" in switches
    Trial(DIGITS, **dict.fromkeys(switches, False)).check(image=np.load(SEVEN))


def test_a_callback_may_refer_to_its_session():
    trial = Trial(DIGITS)
    session = weakref.ref(trial.session)
    del trial
    gc.collect()
    assert session() is None


def test_it_can_be_named_among_the_providers():
    tensorkiln.ort.register()
    session = onnxruntime.InferenceSession(DIGITS, providers=[(NAME, {"device": "cpu"})])
    assert session.get_providers()[0] == NAME
    assert session.run(None, {"image": np.load(SEVEN)})[0] == [7]
    with pytest.raises(Exception, match="option 'fp16' is 'maybe', but must be 1 or 0"):
        onnxruntime.InferenceSession(DIGITS, None, [(NAME, {"fp16": "maybe"})], enable_fallback=0)


UNEDITED = """
import sys
import numpy as np
from onnxruntime import GraphOptimizationLevel, InferenceSession, SessionOptions

class Mine(InferenceSession):
    pass

options = SessionOptions()
options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
for providers in None, ["CPUExecutionProvider"], [("CUDAExecutionProvider", {"device_id": 0})]:
    session = Mine(sys.argv[1], options, providers=providers)
    (part,) = session.get_provider_graph_assignment_info()
    print(part.ep_name, session.run(None, {"image": np.load(sys.argv[2])})[0])
assert options.graph_optimization_level == GraphOptimizationLevel.ORT_ENABLE_ALL
session.set_providers(["CPUExecutionProvider"])
print(*session.get_providers())

options.optimized_model_filepath = "optimized.onnx"
print(*InferenceSession(sys.argv[1], options, ["CPUExecutionProvider"]).get_providers())
"""


def test_a_program_gets_it_under_kiln_exec(kiln, tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_DEVICE", "cpu")
    program = sys.executable, "-c", UNEDITED, DIGITS, SEVEN
    printed = kiln.succeed("exec", "--onnxruntime", *program, cwd=tmp_path).splitlines()
    assert printed == [f"{NAME} [7]"] * 3 + [f"{NAME} CPUExecutionProvider", "CPUExecutionProvider"]


def with_added_weights(text, weights, **inputs):
    """The results of the provider, which are ONNX Runtime's own, and what it logged."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = provider.AS_EXPORTED
    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(w) for name, w in weights.items()}
    for name, value in values.items():
        options.add_initializer(name, value)
    log = []
    settings = provider.Settings(device="cpu", log=lambda _, message: log.append(message))
    tensorkiln.ort.register()
    results = []
    for each in (NAME, settings.text), "CPUExecutionProvider":
        session = onnxruntime.InferenceSession(
            model_of(text).SerializeToString(), options, [each], enable_fallback=False
        )
        results += [session.run(None, inputs)[0].tolist() for _ in range(2)]
    assert results == results[:1] * 4
    return results[0], "\n".join(log)


@pytest.mark.parametrize("inputs", ["float[2] x", "float[] x", "float[2] x, float[2] w"])
def test_an_engine_has_the_weights_that_a_program_adds(inputs):
    text = f"""g ({inputs}) => (float[2] y) <float[2] w = {{1, 1}}, float b = {{100}}>
        {{ p = Mul(x, w) y = Add(p, b) }}"""
    weights = {"w": np.float32([5, 7]), "unused": np.float32([0])}
    result, log = with_added_weights(text, weights, x=np.float32([1, 2]))
    assert result == [105, 114] and "took 2 nodes" in log


@pytest.mark.parametrize(
    ("outer", "inner", "said"),
    [("<float[2] w = {1, 1}>", "", "took 2 nodes"), ("", "<float[2] w = {1, 1}>", "added for 'w'")],
)
def test_a_branch_reads_the_weights_that_a_program_adds(outer, inner, said):
    text = f"""g (float[2] x, bool c) => (float[2] y) {outer} {{
        n = Neg(x)
        y = If(c) <then_branch = t () => (float[2] a) {inner} {{ a = Mul(n, w) }},
                   else_branch = e () => (float[2] b) {{ b = Abs(n) }}> }}"""
    weights = {"w": np.float32([5, 7])}
    result, log = with_added_weights(text, weights, x=np.float32([1, 2]), c=np.array(True))
    assert result == [-5, -14] and said in log


def test_only_the_flag_gives_it(kiln):
    program = "import onnxruntime as o, sys; print(o.InferenceSession(sys.argv[1]).get_providers())"
    assert NAME not in kiln.succeed("exec", sys.executable, "-c", program, DIGITS)


ON_THE_GPU = """
import numpy as np, onnx.parser, tensorkiln.ort
model = onnx.parser.parse_model('''<ir_version: 10, opset_import: ["": 21]>
    g (float[N] x) => (float[N] y, int64[1, M] at) { y = Relu(x) at = NonZero(y) }''')
session = tensorkiln.ort.session(model, device="cuda")
for x in [-1, 2, 0, 3], [5]:
    print(*(output.tolist() for output in session.run(None, {"x": np.float32(x)})))
"""


def test_on_the_emulator(emulator, package_for_children):
    printed = subprocess.check_output([sys.executable, "-c", ON_THE_GPU], text=True, timeout=600)
    assert printed.splitlines() == ["[0.0, 2.0, 0.0, 3.0] [[1, 3]]", "[5.0] [[0]]"]


def test_the_declared_interface_is_that_of_the_headers():
    """The tests above call each function. This also checks the members that are left null."""
    if not (headers := os.environ.get("ORT_INCLUDE_DIR")):
        pytest.skip("needs ORT_INCLUDE_DIR, the folder of onnxruntime_c_api.h")
    text = " ".join((ROOT / "src/provider/abi.h").read_text().split())
    facts = []
    for slot, types, name in re.findall(r"constexpr \w+<(\d+),([^;]*)> (\w+);", text):
        table = "OrtEpApi" if types.endswith("ep_api") else "OrtApi"
        facts.append(f"offsetof({table}, {name}) == {slot} * sizeof(void*)")
    for name, slot in re.findall(r"using Owned(\w+) = Owned<(\d+),", text):
        facts.append(f"offsetof(OrtApi, Release{name}) == {slot} * sizeof(void*)")
    for struct, body in re.findall(r"struct (\w+) { uint32_t ort_version_supported(.*?)};", text):
        for pointer, plain in re.findall(r"\(\*(\w+)\)|(?:void\*|bool) (\w+);", body):
            name = pointer or plain
            facts.append(f"offsetof(Ort{struct}, {name}) == offsetof(ort::{struct}, {name})")
    assert len(facts) > 80
    source = '#include "onnxruntime_c_api.h"\n#include "provider/abi.h"\n'
    source += "".join(f"static_assert({fact});\n" for fact in facts)
    command = ["g++", "-std=c++20", "-fsyntax-only", f"-I{headers}", f"-I{ROOT}/src", "-xc++", "-"]
    subprocess.run(command, input=source, text=True, check=True)
