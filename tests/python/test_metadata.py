"""A model's `metadata_props` are kept by its engine."""

import json

import onnx
import pytest
from small_models import DIGITS

import tensorkiln

METADATA = {"names": "{0: 'cat', 1: 'dog'}", "character": "一\n二\x1b\0三" * 50, "empty": ""}


@pytest.fixture
def model(tmp_path):
    proto = onnx.load(DIGITS)
    onnx.helper.set_model_props(proto, METADATA)
    onnx.save(proto, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_a_session_has_it(model):
    for source in model, tensorkiln.build(model):
        assert tensorkiln.Session(source, device="cpu").metadata == METADATA
    assert tensorkiln.Session(DIGITS, device="cpu").metadata == {}


def test_the_other_ways_to_an_engine_keep_it(kiln, model, tmp_path):
    stripped, refitted, parsed = (tmp_path / name for name in ("stripped", "refitted", "parsed"))
    kiln.succeed("build", model, "--strip", "-o", stripped)
    kiln.succeed("refit", stripped, model, "-o", refitted)
    kiln.succeed("trtexec", f"--onnx={model}", f"--saveEngine={parsed}", "--skipInference")
    for engine in refitted, parsed:
        assert tensorkiln.Session(engine, device="cpu").metadata == METADATA


def test_inspect_shows_it(kiln, model):
    assert json.loads(kiln.succeed("inspect", model, "--json"))["metadata"] == METADATA
    lines = kiln.succeed("inspect", model).splitlines()
    character, empty, names = lines[lines.index("Metadata") + 1 :][:3]
    assert names.split(maxsplit=1) == ["names", METADATA["names"]]
    assert empty.strip() == "empty"
    assert "一" in character and "..." in character and "\x1b" not in character
