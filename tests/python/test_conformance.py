"""ONNX's own node tests, and the regression cases of tests/cases, on each device.

As a program, this writes the node tests into a folder, for a machine that has no onnx package:

    python tests/python/test_conformance.py FOLDER
    ls -d FOLDER/* | KILN_DEVICE=cuda xargs -n 40 -P 16 build/bin/run_cases
"""

import collections
import copy
import itertools
import re
import sys
import warnings
from pathlib import Path

import onnx
import pytest
import test_exported_forms
import test_microsoft_operators
import test_operators
import test_plugin_operators
from backend_cases import run_cases, write_case
from graph_cases import parse
from onnx import TensorProto
from onnx.backend.test.case.node import collect_testcases

MODULES = (test_operators, test_exported_forms, test_microsoft_operators, test_plugin_operators)
MODELS = [case.model for module in MODULES for case in module.CASES.values()]

# Neither run nor counted.
NOT_COUNTED = {
    r"image_decoder_.*": "decodes image files",
    r"bernoulli.*|training_dropout(_default)?(_mask)?": "expects the numbers of NumPy's generator",
}

# Counted as failures: these may be outside the tolerance.
INEXACT = {
    r"dft_inverse(_opset19)?": "expects NumPy's rounding error of 2e-7 where the result is 0",
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "counts what hangs over the end as padding, which ONNX Runtime and PyTorch do not"
    ),
}

# The attributes that no lowering reads, as "operator.attribute", since no result depends on them.
WITHOUT_EFFECT = {
    r".*\.consumed_inputs": "a hint for memory",
    r"(Conv|ConvInteger|ConvTranspose|DeformConv|QLinearConv)\.kernel_shape": "the weights have it",
    r"(GRU|LSTM|RNN)\.hidden_size": "the weights have it",
    r"(GRU|LSTM|RNN)\.output_sequence": "the outputs say so",
    r"Gemm\.broadcast": "allows what later versions always do",
    r"Attention\.softmax_precision": "the softmax is never computed in less than float32",
    r"(Group|RMS)Normalization\.stash_type": "nor are statistics",
    r"TopK\.sorted": "sorted results suit both values",
    r"Constant\.value_strings?": "such a node is refused, whatever the value",
    r"LinearAttention\.chunk_size": "a hint for speed",
    r"Dropout\.(is_test|ratio|seed)": "before opset 12, inference drops nothing",
    r"Optional\.type": "nothing can be read from an empty value",
    r"TfIdfVectorizer\.pool_strings": "such a node lacks pool_int64s, and is refused for that",
}

UNSUPPORTED = {"ImageDecoder", "RegexFullMatch", "StringNormalizer", "StringSplit"}

# Nodes that reach the attributes which no node test does.
FURTHER_NODES = [
    *(f"{op}<broadcast = 1>(x, x)" for op in ("Add", "Div", "Mul", "Pow", "Sub")),
    *(f"{op}<broadcast = 1>(x, x)" for op in ("Equal", "Greater", "Less")),
    *(f"Reduce{kind}(x)" for kind in ("L1", "LogSum", "LogSumExp", "Mean", "SumSquare")),
    *(f"{op}<broadcast = 1>(b, b)" for op in ("And", "Or", "Xor")),
    *(f"{op}(x)" for op in ("Bernoulli", "Multinomial", "RandomNormalLike", "RandomUniformLike")),
    *(f"{op}<shape = [2]>()" for op in ("RandomNormal", "RandomUniform")),
    "CastLike(x, e)",
    "Pad<paddings = [0, 1, 0, 1]>(x)",
    "ConcatFromSequence<axis = 0>(sequence)",
    "SequenceMap(sequence)",
]

NOT_NUMERIC = {TensorProto.UNDEFINED, TensorProto.STRING}


def is_listed(name, patterns):
    return any(re.fullmatch(f"test_({pattern})", name) for pattern in patterns)


def is_counted(case):
    """Whether it is in the default domain, with numeric tensors going in and out."""
    graph = case.model.graph
    types = {port.type.tensor_type.elem_type for port in [*graph.input, *graph.output]}
    is_default = all(node.domain in ("", "ai.onnx") for node in graph.node)
    return is_default and not types & NOT_NUMERIC and not is_listed(case.name, NOT_COUNTED)


def write_node_tests(root):
    with warnings.catch_warnings(action="ignore"):  # Some overflow on purpose.
        cases = collect_testcases(None)
    return [
        write_case(root / case.name, case.model, case.data_sets, case.rtol, case.atol)
        for case in cases
        if is_counted(case)
    ]


@pytest.fixture(scope="module")
def node_tests(tmp_path_factory):
    return write_node_tests(tmp_path_factory.mktemp("node"))


@pytest.fixture(scope="module")
def verdicts(kiln, device, node_tests):
    return run_cases(kiln, device, node_tests)


def test_only_the_listed_node_tests_fail(verdicts):
    def allowed(name):
        return ("PASS", "WRONG") if is_listed(name, INEXACT) else "PASS"

    surprises = [line for name, line in verdicts.items() if not line.startswith(allowed(name))]
    assert not surprises, "\n".join(surprises)


def test_nearly_all_node_tests_pass(verdicts, device):
    passed = sum(line.startswith("PASS") for line in verdicts.values())
    print(f"{passed} of {len(verdicts)} node tests pass on {device}")
    assert passed >= 0.995 * len(verdicts) > 1500


def test_each_exception_names_a_node_test(node_tests):
    for pattern in INEXACT:
        assert any(is_listed(folder.name, [pattern]) for folder in node_tests), pattern


def test_regression_cases(kiln, device):
    folders = [model.parent for model in Path(__file__).parents[1].glob("cases/*/model.onnx")]
    lines = run_cases(kiln, device, folders).values()
    assert folders and all(line.startswith("PASS") for line in lines), "\n".join(lines)


def test_any_input_of_any_operator_may_be_missing(kiln, node_tests, tmp_path):
    """The model then builds or is refused: no lowering takes an input's presence on trust."""
    models = [onnx.load(folder / "model.onnx") for folder in node_tests]
    models = [model for model in models if len(model.graph.node) == 1]
    places = {}
    for model in models + MODELS:
        for node in model.graph.node:
            form = (node.op_type, len(node.input), *sorted(item.name for item in node.attribute))
            for position in range(len(node.input)):
                places.setdefault((form, position), (model, node))

    faults = []
    for (form, position), (model, node) in places.items():
        name, node.input[position] = node.input[position], ""
        onnx.save(model, tmp_path / "model.onnx")
        node.input[position] = name
        done = kiln.call("build", "model.onnx", "-o", "engine", cwd=tmp_path)
        if done.returncode not in (0, 1) or "internal error" in done.stderr.lower():
            faults.append(f"{form}, input {position}: status {done.returncode} {done.stderr}")
    assert len(places) > 500 and not faults, "\n".join(faults)


def at_version(model, schema, attribute):
    """The model at another version, with a value of the wrong type in its last node."""
    model = copy.deepcopy(model)
    node = model.graph.node[-1]
    model.opset_import[0].version = schema.since_version
    del node.input[schema.max_input :]
    kept = [item for item in node.attribute if item.name in set(schema.attributes) - {attribute}]
    wrong = 0 if schema.attributes[attribute].type == schema.AttrType.GRAPH else onnx.GraphProto()
    del node.attribute[:]
    node.attribute.extend([*kept, onnx.helper.make_attribute(attribute, wrong)])
    return model


def single_nodes(model):
    """Each node that reads only the model's inputs, as a model."""
    inputs = {"", *(port.name for port in model.graph.input)}
    for node in model.graph.node:
        if node.domain == "" and inputs.issuperset(node.input):
            outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
            graph = onnx.helper.make_graph([node], "node", model.graph.input, outputs)
            yield onnx.helper.make_model(graph)


def test_no_attribute_of_any_version_is_ignored(kiln, node_tests, tmp_path):
    """An attribute counts as read if some node is refused when it has a value of the wrong type."""
    originals = [onnx.load(folder / "model.onnx") for folder in node_tests]
    singles = [single for model in originals + MODELS for single in single_nodes(model)]
    for node in FURTHER_NODES:
        body = "sequence = SequenceConstruct(x) " * ("sequence" in node) + f"y = {node}"
        singles.append(parse("further", "float[2, 2] x, bool[2] b, float8e8m0 e", "y", body, 1))
    examples = collections.defaultdict(dict)  # One of each form.
    for model in singles:
        node = model.graph.node[-1]
        types = [port.type.tensor_type.elem_type for port in model.graph.input]
        examples[node.op_type][str([node.attribute, len(node.input), types])] = model

    untried = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        for name in schema.attributes if schema.domain == "" else ():
            if any(re.fullmatch(pattern, f"{schema.name}.{name}") for pattern in WITHOUT_EFFECT):
                continue
            if schema.name not in UNSUPPORTED:
                models = list(examples[schema.name].values())
                untried[f"{schema.name}-{schema.since_version}.{name}"] = (schema, name, models)
    assert len(untried) > 1000

    ignored = []
    for attempt in itertools.count():
        ignored += [key for key, (_, _, models) in untried.items() if not models]
        untried = {key: entry for key, entry in untried.items() if entry[2]}
        if not untried:
            break
        folders = [
            write_case(
                tmp_path / str(attempt) / key, at_version(models.pop(), schema, name), [], 0, 0
            )
            for key, (schema, name, models) in untried.items()
        ]
        for key, line in run_cases(kiln, "cpu", folders).items():
            if f"attribute '{untried[key][1]}' has the wrong type" in line:
                del untried[key]
    assert not ignored, " ".join(sorted(ignored))


if __name__ == "__main__":
    write_node_tests(Path(sys.argv[1]))
