"""The protocol, the front and the Ray Data stage, without a cluster."""

import asyncio
import json

import ml_dtypes
import numpy as np
import onnx.parser
import pytest
import row_models
import tritonclient.http as triton
from ray.exceptions import RayActorError
from tritonclient.utils import np_to_triton_dtype

from tensorkiln import Error, Session, TensorInfo
from tensorkiln.batch import Stage
from tensorkiln.serve import protocol
from tensorkiln.serve.front import Waiting, while_wanted, with_second_try


def tensor(dtype):
    return [TensorInfo("t", np.dtype(dtype), (-1, 2), ("n", "2"))]


def session_of(signature, body):
    text = f'<ir_version: 8, opset_import: ["" : 17]> g {signature} {{ {body} }}'
    return Session(onnx.parser.parse_model(text), device="cpu")


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("dtype", [name for name in protocol.DATATYPES if name != "bfloat16"])
def test_every_type_crosses_the_protocol_unchanged(dtype, binary):
    if dtype == "bool":
        values = np.array([[True, False]])
    else:
        limits = np.finfo(dtype) if "float" in dtype else np.iinfo(dtype)
        values = np.array([[limits.min, limits.max]], dtype)
    given = triton.InferInput("t", [1, 2], np_to_triton_dtype(values.dtype))
    client = triton.InferenceServerClient
    body, length = client.generate_request_body(
        [given.set_data_from_numpy(values, binary)], [triton.InferRequestedOutput("t", binary)]
    )
    request = protocol.parse_request(body, length and str(length), tensor(dtype), tensor(dtype))
    np.testing.assert_array_equal(request.inputs["t"], values, strict=True)
    body, length = protocol.format_response("m", request, {"t": values})
    assert (length is not None) == binary
    result = client.parse_response_body(body, header_length=length).as_numpy("t")
    np.testing.assert_array_equal(result, values, strict=True)


def test_bfloat16_is_the_top_half_of_a_float():
    entry = {"name": "t", "datatype": "BF16", "shape": [1, 2], "data": [1, -2.5]}
    body = json.dumps({"inputs": [entry], "parameters": {"binary_data_output": True}}).encode()
    request = protocol.parse_request(body, None, *2 * [tensor(ml_dtypes.bfloat16)])
    assert protocol.format_response("m", request, request.inputs)[0].endswith(b"\x80\x3f\x20\xc0")


@pytest.mark.parametrize("dtype", [np.float16, np.float32, ml_dtypes.bfloat16])
def test_what_is_not_finite_is_still_json(dtype):
    words = ["NaN", "-Infinity", "Infinity", 1.5]
    datatype = protocol.DATATYPES[np.dtype(dtype).name]
    entry = {"name": "t", "datatype": datatype, "shape": [2, 2], "data": words}
    body = json.dumps({"inputs": [entry]}).encode()
    request = protocol.parse_request(body, None, tensor(dtype), tensor(dtype))
    expected = [[np.nan, -np.inf], [np.inf, 1.5]]
    np.testing.assert_array_equal(request.inputs["t"].astype(float), expected)
    body, _ = protocol.format_response("m", request, request.inputs)
    assert json.loads(body, parse_constant=pytest.fail)["outputs"][0]["data"] == words
    if dtype != ml_dtypes.bfloat16:
        result = triton.InferenceServerClient.parse_response_body(body)
        np.testing.assert_array_equal(result.as_numpy("t"), expected)


@pytest.mark.parametrize(
    ("declared", "shape"), [((2, 3), (2, 3)), ((-1, 2), (3, 2)), ((-1, -1, 2), (1, 3, 2))]
)
def test_a_raw_request_is_one_tensor(declared, shape):
    tensors = [TensorInfo("t", np.dtype("int16"), declared, tuple(map(str, declared)))]
    values = np.arange(6, dtype=np.int16).reshape(shape)
    request = protocol.parse_request(values.tobytes(), "0", tensors, tensors)
    np.testing.assert_array_equal(request.inputs["t"], values, strict=True)
    assert request.outputs == {"t": True}
    with pytest.raises(protocol.Refusal, match="takes 12 bytes"):
        protocol.parse_request(values.tobytes() + b"?", "0", tensors, tensors)
    with pytest.raises(protocol.Refusal, match="the model has 2"):
        protocol.parse_request(values.tobytes(), "0", 2 * tensors, tensors)


def test_a_batch_is_cancelled_only_when_all_its_clients_have_left():
    async def leave_one_by_one():
        clients = [Waiting({}), Waiting({})]
        work = asyncio.create_task(asyncio.Event().wait())
        batch = asyncio.create_task(while_wanted(work, clients))
        for client in reversed(clients):
            await asyncio.sleep(0.01)
            assert not work.done()
            client.left.set()
        assert [result.code for result in await batch] == ["cancelled", "cancelled"]
        await asyncio.wait([work])
        assert work.cancelled()

    asyncio.run(leave_one_by_one())


def test_an_empty_tensor_cannot_claim_a_huge_batch():
    rows = [TensorInfo("t", np.dtype("int8"), (-1, -1), ("n", "m"))]
    entry = {"name": "t", "datatype": "INT8", "shape": [10**8, 0], "data": []}
    with pytest.raises(protocol.Refusal, match="too large"):
        protocol.parse_request(json.dumps({"inputs": [entry]}).encode(), None, rows, rows)


def test_a_request_that_kills_replicas_fails_alone():
    async def send(requests):
        if "deadly" in requests:
            raise RayActorError()
        return [request.upper() for request in requests]

    first, second, third = asyncio.run(with_second_try(send, ["a", "deadly", "b"]))
    assert (first, third) == ("A", "B")
    assert "failed twice" in str(second)


def sized(size):
    return {"data": None, "parameters": {"binary_data_size": size}}


@pytest.mark.parametrize(
    ("change", "binary", "cause"),
    [
        ({"name": "u"}, b"", "no input 'u'; it has 't'"),
        ({"name": ["t"]}, b"", "'name' must be a string"),
        ({"datatype": "FP32"}, b"", "datatype 'FP32', but the model takes INT8"),
        ({"shape": None}, b"", "has no 'shape'"),
        ({"shape": [-1, 2]}, b"", "integers from 0 up"),
        ({"shape": [True, 2]}, b"", "integers from 0 up"),
        ({"shape": [2, 1]}, b"", r"\[2, 1\], but the model takes \[n, 2\]"),
        ({"shape": [10**30, 2]}, b"", "too large"),
        ({"data": [1]}, b"", "1 values, but its shape .* needs 2"),
        ({"data": [1, 2.5]}, b"", "2.5 is not a value of type INT8"),
        ({"data": [1, "2"]}, b"", "'2' is not a value"),
        ({"data": [1, [2]]}, b"", r"\[2\] is not a value"),
        ({"data": [[], [1, 2]]}, b"", "differ in length"),
        ({"data": [1, 128]}, b"", "outside the range of INT8"),
        ({"parameters": {"binary_data_size": 2}}, b"12", "both"),
        ({"parameters": {"shared_memory_region": "r"}}, b"", "not supported"),
        (sized(3), b"123", "takes 2 bytes"),
        (sized(2), b"1", "only 1 are left"),
        (sized(2), b"123", "ends in 1 bytes"),
    ],
)
def test_a_malformed_input_is_refused_with_its_cause(change, binary, cause):
    entry = {"name": "t", "datatype": "INT8", "shape": [1, 2], "data": [1, 2], **change}
    header = json.dumps({"inputs": [entry]}).encode()
    with pytest.raises(protocol.Refusal, match=cause) as caught:
        protocol.parse_request(header + binary, str(len(header)), tensor("int8"), tensor("int8"))
    assert 400 <= caught.value.status < 500


@pytest.mark.parametrize(
    "body", [b"", b"[]", b"\xff", b"[" * 100_000, b'{"inputs": [3]}'], ids=range(5)
)
def test_a_malformed_message_is_refused(body):
    with pytest.raises(protocol.Refusal, match=r"JSON|must be an object"):
        protocol.parse_request(body, None, tensor("int8"), tensor("int8"))


def stage(batch="batch", **columns):
    names = {name: name for name in ("x", "ids", "y", "squares")}
    return Stage(Session(row_models.model(batch), device="cpu"), names | columns, False)


@pytest.mark.parametrize("batch", ["batch", 1, 4])
def test_a_stage_keeps_other_columns_and_narrows_types(batch):
    given = row_models.inputs(0, rows=7)
    rows = {"key": np.arange(7), "image": given["x"].astype(float), "ids": given["ids"].astype(int)}
    result = stage(batch, x="image")(rows)
    assert list(result) == ["key", "y", "squares"]
    row_models.check(result, given)


@pytest.mark.parametrize("batch", ["n", 1, 4])
def test_a_stage_runs_rows_alone_if_the_model_mixes_them(batch):
    body = "top = ReduceMax<axes=[0]>(x) y = Add(x, top)"
    session = session_of(f"(float[{batch}, 2] x) => (float[{batch}, 2] y)", body)
    x = np.arange(14, dtype=np.float32).reshape(7, 2)
    np.testing.assert_array_equal(Stage(session, {"x": "x", "y": "y"}, False)({"x": x})["y"], 2 * x)


def test_a_stage_takes_rows_of_different_lengths():
    rows = [row_models.inputs(i, length=length) for i, length in enumerate([2, 5, 2, 1])]
    ids = np.array([row["ids"][0] for row in rows], object)
    result = stage()({"x": np.concatenate([row["x"] for row in rows]), "ids": ids})
    for i, row in enumerate(rows):
        row_models.check({name: column[i][None] for name, column in result.items()}, row)


@pytest.mark.parametrize(
    ("change", "columns", "cause"),
    [
        ({}, {"x": "image"}, "needs a column 'image', but the dataset has 'x', 'ids'"),
        ({"y": np.zeros(1)}, {}, "would replace the column 'y'"),
        ({"ids": np.array([[2**31]])}, {}, "int32, which cannot hold these int64"),
        ({"x": np.array([[1, 2, 1e39]])}, {}, "float32, which cannot hold these float64"),
        ({"ids": np.array([[0.5]])}, {}, "int32, which cannot hold these float64"),
    ],
)
def test_a_stage_names_the_column_at_fault(change, columns, cause):
    with pytest.raises(Error, match=cause):
        stage(**columns)(row_models.inputs(0) | change)
