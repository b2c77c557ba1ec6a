"""ONNX's own node tests, and the regression cases of tests/cases, on each device.

As a program, this writes the node tests into a folder, for a machine that has no onnx package:

    python tests/python/test_conformance.py FOLDER
    ls -d FOLDER/* | KILN_DEVICE=cuda xargs -n 40 -P 16 build/bin/run_cases
"""

import re
import sys
import warnings
from pathlib import Path

import onnx
import pytest
from backend_cases import run_cases, write_case
from onnx import TensorProto
from onnx.backend.test.case.node import collect_testcases
from test_operators import CASES

# Neither run nor counted.
NOT_COUNTED = {
    r"image_decoder_.*": "decodes image files",
    r"bernoulli.*|training_dropout(_default)?(_mask)?": "expects the numbers of NumPy's generator",
}

# Counted as failures: these may be outside the tolerance.
INEXACT = {
    r"dft_inverse(_opset19)?": "expects NumPy's rounding error of 2e-7 where the result is 0",
}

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
    assert passed >= 0.98 * len(verdicts) > 1500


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
    for model in models + [case.model for case in CASES.values()]:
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


if __name__ == "__main__":
    write_node_tests(Path(sys.argv[1]))
