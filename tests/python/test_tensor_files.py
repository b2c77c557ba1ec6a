"""Tensor files that NumPy and ONNX wrote go through a model that changes nothing."""

import io
import struct

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from small_models import DIGITS, difference, identity

TYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)


def identity_for(folder, array):
    element_type = helper.np_dtype_to_tensor_dtype(array.dtype.newbyteorder("="))
    return identity(folder, array.shape, element_type)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def saved(array, save=np.save):
    file = io.BytesIO()
    save(file, array)
    return file.getvalue()


def with_header(text, data=b""):
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(text)) + text.encode() + data


@pytest.mark.parametrize("code", TYPES)
@pytest.mark.parametrize(("byte_order", "order"), [("<", "C"), (">", "F")])
def test_every_type_and_order(kiln, tmp_path, code, byte_order, order):
    array = np.random.default_rng(0).integers(0, 2 if code == "?" else 2**11, (2, 3, 4))
    array = array.astype(code)
    stored = array.astype(array.dtype.newbyteorder(byte_order), order=order)
    assert_same(kiln.run(identity_for(tmp_path, array), {"x": stored})[0], array)


@pytest.mark.parametrize("shape", [(), (1,), (0,), (2, 0, 3)])
def test_scalars_and_empty_arrays(kiln, tmp_path, shape):
    array = np.full(shape, 2.5, np.float32)
    assert_same(kiln.run(identity_for(tmp_path, array), {"x": array})[0], array)


@pytest.mark.parametrize(
    "content",
    [
        saved(MATRIX, lambda file, a: np.lib.format.write_array(file, a, version=(2, 0))),
        saved(MATRIX, lambda file, a: np.lib.format.write_array(file, a, version=(3, 0))),
        with_header("{'descr': '<f4', 'fortran_order': False, 'shape': (2L, 3L), }", MATRIX.data),
        with_header('{"shape":(2,3,),"fortran_order":False,"descr":"f4"}\n', MATRIX.data),
    ],
    ids=["version 2", "version 3", "python 2", "another writer"],
)
def test_other_headers(kiln, tmp_path, content):
    (tmp_path / "x").write_bytes(content)
    kiln.succeed("run", identity_for(tmp_path, MATRIX), "x", "--output-dir", ".", cwd=tmp_path)
    assert_same(np.load(tmp_path / "output_0.npy"), MATRIX)


def header_with_shape(shape):
    return with_header(f"{{'descr': '<f4', 'fortran_order': True, 'shape': {shape}}}", bytes(24))


BAD_FILES = {
    "is empty": b"",
    "is truncated: ": saved(MATRIX)[:-1],
    "truncated inside": saved(MATRIX)[:40],
    "more than one array": saved(MATRIX) * 2,
    ".npz": saved(MATRIX, np.savez),
    "does not start as": saved(MATRIX, np.savetxt),
    "is an image": b"\x89PNG\r\n\x1a\n" + bytes(40),
    "version 9": b"\x93NUMPY\x09\x00" + bytes(40),
    "Python objects": saved(np.array([{}, 1], object)),
    "complex": saved(MATRIX.astype(np.complex64)),
    "text": saved(np.array(["seven"])),
    "records": saved(np.zeros(2, [("a", "f4")])),
    "impossible shape": header_with_shape((2**62, 2**62)),
    "expected a size": header_with_shape((-2, -3)),
    "lacks": with_header("{'descr': '<f4'}"),
    "expected a string": with_header("{'descr"),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_bad_file(kiln, tmp_path, cause):
    (tmp_path / "x.npy").write_bytes(BAD_FILES[cause])
    message = kiln.refuse("run", DIGITS, "--input", "image=x.npy", cwd=tmp_path)
    assert "'x.npy'" in message and cause in message


def test_truncated_pb(kiln, tmp_path):
    (tmp_path / "x.pb").write_bytes(numpy_helper.from_array(MATRIX).SerializeToString()[:-5])
    assert "x.pb" in kiln.refuse("run", DIGITS, "--input", "image=x.pb", cwd=tmp_path)


def test_pb_files_name_their_inputs_and_outputs(kiln, tmp_path):
    onnx.save_tensor(numpy_helper.from_array(MATRIX, "right"), tmp_path / "a.pb")
    onnx.save_tensor(numpy_helper.from_array(3 * MATRIX, "left"), tmp_path / "b.pb")
    model = difference(tmp_path)
    kiln.succeed("run", model, "a.pb", "b.pb", "--output-format", "pb", cwd=tmp_path)
    output = onnx.load_tensor(tmp_path / "output_0.pb")
    assert output.name == "difference"
    assert_same(numpy_helper.to_array(output), 2 * MATRIX)


def test_names_and_paths_with_awkward_characters(kiln, tmp_path):
    np.save(tmp_path / "rate=1 {0} %s.npy", MATRIX)
    np.save(tmp_path / "图.npy", 3 * MATRIX)
    model = difference(tmp_path, names=("вход:0=b", "вход:0"))
    inputs = ["вход:0=rate=1 {0} %s.npy", "вход:0=b=图.npy"]
    kiln.succeed("run", model, "--input", *inputs, "--output-dir", "new/a b", cwd=tmp_path)
    assert_same(np.load(tmp_path / "new/a b/output_0.npy"), 2 * MATRIX)


@pytest.mark.parametrize(
    ("element_type", "stand_in"), [(TensorProto.BFLOAT16, "f4"), (TensorProto.INT4, "i1")]
)
def test_types_that_numpy_lacks_travel_in_wider_ones(kiln, tmp_path, element_type, stand_in):
    array = np.array([-8, -1, 0, 3, 7], stand_in)
    assert_same(kiln.run(identity(tmp_path, [5], element_type), {"x": array})[0], array)


def test_a_narrow_integer_must_fit(kiln, tmp_path):
    model, inputs = identity(tmp_path, [2], TensorProto.INT4), {"x": np.array([7, 8], "i1")}
    assert "outside the range of int4" in kiln.refuse("run", model, *kiln.input_flags(inputs))


def test_pb_keeps_types_that_numpy_lacks(kiln, tmp_path):
    array = np.array([1.5, -3e38], ml_dtypes.bfloat16)
    onnx.save_tensor(numpy_helper.from_array(array), tmp_path / "x.pb")
    model = identity(tmp_path, [2], TensorProto.BFLOAT16)
    kiln.succeed("run", model, "x.pb", "--output-format", "pb", cwd=tmp_path)
    assert_same(numpy_helper.to_array(onnx.load_tensor(tmp_path / "output_0.pb")), array)
