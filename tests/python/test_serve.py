"""`kiln serve`, as Triton's client and plain HTTP see it. One server serves all the tests."""

import gzip
import http.client
import ipaddress
import json
import os
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import onnx
import psutil
import pytest
import row_models
import tritonclient.http as triton
from prometheus_client.parser import text_string_to_metric_families
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from bench.serving import server
from tensorkiln.serve import codec

INFER = "/v2/models/rows/infer"
MAX_PENDING, MAX_BYTES = 48, 2 * codec.MOST_JSON_BYTES


@pytest.fixture(scope="module")
def address(kiln, tmp_path_factory):
    path = tmp_path_factory.mktemp("serve") / "rows.onnx"
    onnx.save(row_models.model(), path)
    limits = ["--max-pending", MAX_PENDING, "--max-request-bytes", MAX_BYTES, "--max-delay-ms", 50]
    with server(kiln.path, path, "--device", "cpu", "--replicas", 2, *limits) as address:
        started = psutil.Process().children(recursive=True)
        yield address
    _, alive = psutil.wait_procs(started, timeout=60)
    assert not [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]


def call(address, path, body=None, headers=None):
    with closing(http.client.HTTPConnection(address, timeout=120)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        response = connection.getresponse()
        return response.status, response.read().decode()


def metrics(address):
    families = text_string_to_metric_families(call(address, "/metrics")[1])
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def infer(address, given, binary=True, **options):
    inputs = [
        triton.InferInput(name, list(x.shape), np_to_triton_dtype(x.dtype)).set_data_from_numpy(
            x, binary
        )
        for name, x in given.items()
    ]
    outputs = [triton.InferRequestedOutput(name, binary) for name in ("y", "squares")]
    with triton.InferenceServerClient(address, network_timeout=120) as client:
        result = client.infer("rows", inputs, outputs=outputs, **options)
    assert result.get_response().get("id") == options.get("request_id")
    return {name: result.as_numpy(name) for name in ("y", "squares")}


def test_health_and_metadata(address):
    with triton.InferenceServerClient(address) as client:
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready("rows") and client.is_model_ready("rows", "1")
        assert not client.is_model_ready("other") and not client.is_model_ready("rows", "2")
        assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
        assert client.get_model_metadata("rows")["inputs"] == [
            {"name": "x", "datatype": "FP32", "shape": [-1, 3]},
            {"name": "ids", "datatype": "INT32", "shape": [-1, -1]},
        ]
        with pytest.raises(
            InferenceServerException, match="no model 'other'; this server has 'rows'"
        ):
            client.get_model_metadata("other")
    assert metrics(address)["kiln_ready_replicas",] == 2
    assert call(address, INFER) == (405, f'{{"error":"GET {INFER}: Method Not Allowed"}}')


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize(("rows", "compression"), [(0, None), (3, "gzip"), (100, "deflate")])
def test_tritonclient_gets_right_answers(address, binary, rows, compression):
    given = row_models.inputs(rows, rows)
    options = {"request_id": "r1", "request_compression_algorithm": compression}
    row_models.check(infer(address, given, binary, **options), given)


def test_large_json_is_answered_and_refused_as_small_json_is(address):
    given = row_models.inputs(0, length=codec.MOST_JSON_BYTES // 3)
    row_models.check(infer(address, given, binary=False), given)
    status, text = call(address, INFER, b" " * codec.MOST_JSON_BYTES + b'{"inputs": []}')
    assert status == 400 and "input 'x' is missing" in text


def test_32_clients_get_their_own_results_beside_uneven_requests(address):
    def client(number):
        for turn in range(3):
            given = row_models.inputs((number, turn), rows=1 + number % 3, length=4 + number % 2)
            if number >= 32:
                # Two of these together would have matching sizes, and get each other's rows.
                name = "x" if number % 4 < 2 else "ids"
                given[name] = np.concatenate([given[name], given[name][:1]])
            row_models.check(infer(address, given, binary=number % 4 > 0), given)

    before = metrics(address)
    with ThreadPoolExecutor(40) as pool:
        list(pool.map(client, range(40)))
    added = {key: value - before.get(key, 0) for key, value in metrics(address).items()}
    assert added["kiln_requests_total", "200"] == 120
    assert added["kiln_batch_requests_count",] < added["kiln_batch_requests_sum",] == 120


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        (b"{", {}, 400, "not valid JSON"),
        (b'{"inputs": []}', {}, 400, "input 'x' is missing"),
        (b"{}", {"Inference-Header-Content-Length": "3"}, 400, "the body has 2 bytes"),
        (b"{}", {"Content-Encoding": "gzip"}, 400, "not valid gzip"),
        (b"{}", {"Content-Encoding": "br"}, 415, "'br'"),
        (bytes(MAX_BYTES + 1), {}, 413, f"limit of {MAX_BYTES} bytes"),
        ([bytes(MAX_BYTES), b"in chunks"], {}, 413, f"limit of {MAX_BYTES} bytes"),
        (gzip.compress(bytes(50 * MAX_BYTES)), {"Content-Encoding": "gzip"}, 413, "limit of"),
    ],
    ids=range(8),
)
def test_a_bad_request_is_told_why(address, body, headers, status, cause):
    answered, text = call(address, INFER, body, headers)
    assert answered == status and cause in json.loads(text)["error"]


def test_overload_gets_a_503_and_loses_no_accepted_request(address):
    x = {"name": "x", "datatype": "FP32", "shape": [1, 3], "data": [[1, 0, 0]]}
    ids = {"name": "ids", "datatype": "INT32", "shape": [1, 1], "data": [7]}
    body = json.dumps({"inputs": [x, ids], "outputs": [{"name": "y"}]}).encode()
    held = [http.client.HTTPConnection(address, timeout=120) for _ in range(MAX_PENDING)]
    for connection in held:
        connection.request("POST", INFER, body[:5], {"Content-Length": len(body)})
    deadline = time.monotonic() + 100
    while metrics(address)["kiln_pending_requests",] < MAX_PENDING:
        assert time.monotonic() < deadline
        time.sleep(0.1)

    status, text = call(address, INFER, body)
    assert status == 503 and "overloaded" in json.loads(text)["error"]
    assert call(address, "/v2/health/ready")[0] == 200
    for connection in held:
        connection.send(body[5:])
    for connection in held:
        with closing(connection):
            assert [y["data"] for y in json.load(connection.getresponse())["outputs"]] == [[1, 2]]
    assert call(address, INFER, body)[0] == 200


def test_ray_stays_on_loopback(address):
    processes = psutil.Process().children(recursive=True)
    sockets = [each for process in processes for each in process.net_connections()]
    assert sum(each.status == psutil.CONN_LISTEN for each in sockets) > 3
    for each in sockets:
        assert ipaddress.ip_address(each.laddr.ip.removeprefix("::ffff:")).is_loopback, each
    # The process that would ask the clouds' metadata addresses.
    assert not [process for process in processes if "dashboard.py" in " ".join(process.cmdline())]


def test_an_endless_run_ends_when_its_client_leaves(kiln, tmp_path):
    def body(trips):
        entry = {"name": "trips", "datatype": "INT64", "shape": [], "data": [trips]}
        return json.dumps({"inputs": [entry]})

    onnx.save(row_models.counter(), tmp_path / "rows.onnx")
    with server(kiln.path, tmp_path / "rows.onnx", "--max-run-seconds", 3600) as own:
        with closing(http.client.HTTPConnection(own, timeout=2)) as impatient:
            impatient.request("POST", INFER, body(2**62))
            with pytest.raises(TimeoutError):
                impatient.getresponse()
        status, text = call(own, INFER, body(3))
    assert status == 200 and json.loads(text)["outputs"][0]["data"] == [3]


def test_the_command_says_what_is_wrong_before_ray_starts(kiln, tmp_path):
    def refusal(*arguments, python=sys.executable):
        return kiln.refuse("serve", *arguments, env={**os.environ, "KILN_PYTHON": python})

    assert "absent.onnx" in refusal(tmp_path / "absent.onnx", "--port", 0)
    assert "KILN_PYTHON" in refusal("model.onnx", python=str(tmp_path / "python"))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in refusal("model.onnx", "--port", taken.getsockname()[1])
