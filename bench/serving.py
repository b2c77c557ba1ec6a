"""The throughput of `kiln serve` with and without batching, as tritonclient sees it."""

import argparse
import asyncio
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from tritonclient.http import aio as triton

from bench.accuracy import Array, relative_error

WIDTH, HIDDEN, BLOCKS = 768, 3072, 6
ROOT = Path(__file__).resolve().parents[1]


def feed_forward_model() -> onnx.ModelProto:
    """Blocks of the size that BERT-base has, with seeded weights. A request is one row."""
    random = np.random.default_rng(0)
    nodes, weights = [], []
    for i in range(BLOCKS):
        for name, shape in (f"up{i}", (WIDTH, HIDDEN)), (f"down{i}", (HIDDEN, WIDTH)):
            values = random.standard_normal(shape, np.float32) / np.float32(shape[0] ** 0.5)
            weights.append(numpy_helper.from_array(values, name))
        nodes += [
            helper.make_node("MatMul", [f"x{i}", f"up{i}"], [f"wide{i}"]),
            helper.make_node("Relu", [f"wide{i}"], [f"active{i}"]),
            helper.make_node("MatMul", [f"active{i}", f"down{i}"], [f"narrow{i}"]),
            helper.make_node("Add", [f"x{i}", f"narrow{i}"], [f"x{i + 1}"]),
        ]
    first, last = (
        helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, ["batch", WIDTH])
        for i in (0, BLOCKS)
    )
    graph = helper.make_graph(nodes, "feed_forward", [first], [last], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


@contextmanager
def server(kiln: Path, *arguments: object) -> Iterator[str]:
    """Gives its host and port."""
    command = [str(kiln), "serve", "--port", "0", *map(str, arguments)]
    environment = {**os.environ, "KILN_PYTHON": sys.executable}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            line = next(
                (line for line in process.stdout or () if line.startswith("Serving ")), None
            )
            if line is None:
                raise RuntimeError(f"kiln serve ended with the status {process.wait()}")
            yield line.strip().rpartition("http://")[2]
        finally:
            process.terminate()
            process.communicate()


async def load(address: str, rows: Array, expected: Array, seconds: float) -> list[float]:
    """A client for each row, which checks every answer. Gives the latencies after a warm-up."""
    start = time.perf_counter() + 2
    latencies = []

    async def client(row: Array, answer: Array) -> None:
        request = triton.InferInput("x0", [1, WIDTH], "FP32").set_data_from_numpy(row[None])
        async with triton.InferenceServerClient(address) as connection:
            while (sent := time.perf_counter()) < start + seconds:
                result = await connection.infer("model", [request])
                if start <= (received := time.perf_counter()) < start + seconds:
                    latencies.append(received - sent)
                error = relative_error([result.as_numpy(f"x{BLOCKS}")], [answer[None]])
                if not error < 1e-2:
                    sys.exit(f"a client got an answer that is off by {error:.2g}")

    await asyncio.gather(*map(client, rows, expected))
    return latencies


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.serving", description=__doc__)
    parser.add_argument("--kiln", type=Path, default=ROOT / "build/bin/kiln")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=8, help="for each of the two")
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.onnx")
        onnx.save(feed_forward_model(), model)
        rows = np.random.default_rng(1).standard_normal((options.clients, WIDTH), np.float32)
        (expected,) = onnxruntime.InferenceSession(model).run(None, {"x0": rows})
        print(
            f"{options.clients} clients, one replica, every answer checked against ONNX Runtime\n"
        )
        print("| --max-batch | Requests/s | Median, ms | p99, ms |\n| --- | --- | --- | --- |")
        for batch in 1, 32:
            with server(
                options.kiln, model, "--max-batch", batch, "--device", options.device
            ) as address:
                latencies = asyncio.run(load(address, rows, expected, options.seconds))
            median, tail = 1000 * np.percentile(latencies, [50, 99])
            rate = len(latencies) / options.seconds
            print(f"| {batch} | {rate:.0f} | {median:.0f} | {tail:.0f} |", flush=True)


if __name__ == "__main__":
    main()
