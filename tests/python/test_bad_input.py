"""Bad input gets a message that names the cause, and exit status 1."""

import os
import random

import numpy as np
import pytest
from onnx import helper
from small_models import DIGITS, SEVEN, difference, port, save_model

ROWS = np.ones((2, 3), np.float32)


@pytest.fixture(scope="module")
def engine(kiln, tmp_path_factory):
    path = tmp_path_factory.mktemp("engine") / "digits.engine"
    kiln.succeed("build", DIGITS, "-o", path, "--shape", "image=1x1x8x8:2x1x8x8:4x1x8x8")
    return path


def assert_says(message, *words):
    assert all(word in message for word in words), message


@pytest.mark.parametrize("command", ["build", "run", "bench", "inspect"])
def test_missing_model(kiln, tmp_path, command):
    flags = ["-o", tmp_path / "out"] if command == "build" else []
    message = kiln.refuse(command, tmp_path / "absent.onnx", *flags)
    assert_says(message, "absent.onnx", "No such file")


def test_folder_as_model(kiln, tmp_path):
    assert_says(kiln.refuse("inspect", tmp_path), str(tmp_path), "folder")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "LFS"),
        (b"PK\x03\x04" + bytes(26) + b"archive/data.pkl" + bytes(100), "PyTorch"),
        (b"This is a shopping list, not a model.\n", "ONNX"),
        (SEVEN.read_bytes(), "ONNX"),
        (random.Random(0).randbytes(4096), "ONNX"),
    ],
    ids=["empty", "lfs", "checkpoint", "text", "tensor", "noise"],
)
def test_foreign_model(kiln, tmp_path, content, cause):
    (tmp_path / "model.bin").write_bytes(content)
    assert_says(kiln.refuse("inspect", "model.bin", cwd=tmp_path), "model.bin", cause)


@pytest.mark.parametrize("fraction", [0.01, 0.5, 0.99])
@pytest.mark.parametrize("kind", ["onnx", "engine"])
def test_truncated_model(kiln, engine, tmp_path, kind, fraction):
    whole = (DIGITS if kind == "onnx" else engine).read_bytes()
    (tmp_path / "part").write_bytes(whole[: int(len(whole) * fraction)])
    assert_says(kiln.refuse("run", "part", SEVEN, cwd=tmp_path), "truncated")


@pytest.mark.parametrize("fraction", [0.01, 0.1, 0.5, 0.999])
def test_engine_with_one_bit_flipped(kiln, engine, tmp_path, fraction):
    content = bytearray(engine.read_bytes())
    content[int(len(content) * fraction)] ^= 0x10
    (tmp_path / "flipped").write_bytes(content)
    assert_says(kiln.refuse("run", "flipped", SEVEN, cwd=tmp_path), "damaged")


def test_unknown_operators_are_listed_together(kiln, tmp_path):
    nodes = [
        helper.make_node("Frobnicate", ["x"], ["t"], name="first"),
        helper.make_node("Quux", ["t"], ["y"], name="second"),
    ]
    model = save_model(tmp_path / "m.onnx", nodes, [port("x", [2])], [port("y", [2])])
    message = kiln.refuse("build", model, "-o", tmp_path / "out")
    assert_says(message, "Frobnicate", "first", "Quux", "second")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({}, ["'left'"]),
        ({"left": ROWS}, ["'right'"]),
        ({"left": ROWS, "rihgt": ROWS}, ["'rihgt'", "'right'"]),
        ({"left": ROWS, "right": ROWS.astype(np.float64)}, ["'right'", "float64", "float32"]),
        ({"left": ROWS, "right": ROWS[0]}, ["'right'", "[3]"]),
        ({"left": ROWS, "right": ROWS[:, :2]}, ["'right'", "[2, 2]"]),
        ({"left": ROWS, "right": np.ones((5, 3), np.float32)}, ["'right'", "5", "2"]),
    ],
    ids=["none", "missing", "misnamed", "type", "rank", "size", "disagreeing"],
)
def test_wrong_inputs(kiln, tmp_path, inputs, words):
    assert_says(kiln.refuse("run", difference(tmp_path), *kiln.input_flags(inputs)), *words)


def test_input_given_twice(kiln):
    message = kiln.refuse("run", DIGITS, f"--input=image={SEVEN}", f"--input=image={SEVEN}")
    assert_says(message, "'image'", "twice")


def test_input_without_a_name_among_several(kiln, tmp_path):
    assert_says(kiln.refuse("run", difference(tmp_path), SEVEN), "NAME=", "'left', 'right'")


def test_shape_outside_the_profile(kiln, engine):
    flags = kiln.input_flags({"image": np.zeros((7, 1, 8, 8), np.float32)})
    assert_says(kiln.refuse("run", engine, *flags), "'image'", "7", "4", "profile")
    assert_says(kiln.refuse("bench", engine, "--shape", "image=7x1x8x8"), "'image'", "profile")


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ("1x1x8x8", ["name"]),
        ("image=1x1x8xeight", ["'eight'"]),
        ("image=-1x1x8x8", ["'-1'"]),
        ("image=99999999999999999999x1x8x8", ["'99999999999999999999'"]),
        ("image=1x1x8x8:2x1x8x8", ["MIN:OPT:MAX"]),
        ("picture=1x1x8x8", ["'picture'", "'image'"]),
        ("image=1x8x8", ["'image'"]),
        ("image=1x1x9x9", ["'image'", "9"]),
        ("image=4x1x8x8:2x1x8x8:1x1x8x8", ["'image'"]),
    ],
)
def test_wrong_shape_option(kiln, tmp_path, shape, words):
    assert_says(kiln.refuse("build", DIGITS, "-o", tmp_path / "out", "--shape", shape), *words)


def test_shape_too_large_for_memory(kiln):
    assert "1000000000000000000" in kiln.refuse("bench", DIGITS, f"--shape=image={10**18}x1x8x8")


@pytest.mark.parametrize("command", ["run", "bench"])
def test_cuda_without_a_gpu(kiln, command):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    message = kiln.refuse(command, DIGITS, SEVEN, "--device", "cuda", env=hidden)
    assert "NVIDIA driver" in message  # It is missing, or it finds no device.


def test_build_options_with_a_built_engine(kiln, engine):
    assert_says(kiln.refuse("run", engine, SEVEN, "--fp16").lower(), "fp16", "engine")


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        ([], "inspect"),
        (["compile"], "compile"),
        (["run"], "MODEL"),
        (["build", DIGITS], "--output"),
        (["run", DIGITS, "--fast"], "--fast"),
        (["run", DIGITS, "--device", "tpu"], "'tpu'"),
        (["run", DIGITS, "--output-format", "csv"], "csv"),
        (["bench", DIGITS, "--runs", "0"], "--runs"),
        (["run", DIGITS, SEVEN, "--output-dir", SEVEN / "below"], "below"),
    ],
)
def test_wrong_usage(kiln, arguments, word):
    assert word in kiln.refuse(*arguments)
