"""The HTTP side: it checks, admits and batches requests, and passes each batch to a replica.

Batching here rather than in the replicas pays Ray's cost of a call once for a batch, and keeps
health and metrics answering while every replica is busy.
"""

import asyncio
import contextlib
import time
import zlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from ray import serve
from ray.exceptions import RayActorError, RayTaskError
from ray.serve.exceptions import RayServeException
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from tensorkiln import Error, TensorInfo, version
from tensorkiln._replica import Answers
from tensorkiln._rows import Arrays
from tensorkiln.serve import protocol
from tensorkiln.serve.codec import Codec
from tensorkiln.serve.metrics import Metrics
from tensorkiln.serve.protocol import HEADER_LENGTH, VERSION, Refusal
from tensorkiln.serve.replica import Engine, keep_to_loopback

STATUS_OF = {
    "invalid_argument": 400,
    "unsupported": 400,
    "out_of_memory": 413,
    "device": 503,
    "cancelled": 504,
}
BODY_SECONDS = 120  # So that a client that has stalled gives up its place.


@dataclass(frozen=True)
class Service:
    name: str
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    replicas: int
    max_batch: int
    max_delay_ms: float
    max_pending: int
    max_request_bytes: int


@dataclass(frozen=True)
class Waiting:
    """A request on its way to a batch."""

    inputs: Arrays
    left: asyncio.Event = field(default_factory=asyncio.Event)  # Its client has.


class Front:
    def __init__(self, service: Service, engines: Any) -> None:
        keep_to_loopback()
        self._service = service
        self._engines = engines
        self._codec = Codec(service.name, service.inputs, service.outputs)
        self._metrics = Metrics()
        self._pending = 0
        self._application = serve.get_replica_context().app_name

        def rows(request: Waiting) -> int:
            """A request that is larger than a batch is a batch by itself."""
            count = len(next(iter(request.inputs.values()))) if service.max_batch > 1 else 1
            return min(max(count, 1), service.max_batch)

        async def run(requests: list[Waiting]) -> list[Arrays | Error]:
            inputs = [request.inputs for request in requests]
            return await while_wanted(with_second_try(self._send, inputs), requests)

        batched = serve.batch(
            max_batch_size=service.max_batch,
            batch_wait_timeout_s=service.max_delay_ms / 1000,
            max_concurrent_batches=service.replicas,
            batch_size_fn=lambda requests: sum(map(rows, requests)),
        )
        self._run = batched(run)

    def __serve_build_asgi_app__(self) -> Starlette:
        routes = [
            Route("/v2", self._server_metadata),
            Route("/v2/health/live", lambda _: JSONResponse({"live": True})),
            Route("/v2/health/ready", self._ready),
            Route("/metrics", self._report),
        ]
        for model in "/v2/models/{model}", "/v2/models/{model}/versions/{version}":
            routes += [
                Route(model, self._model_metadata),
                Route(f"{model}/ready", self._ready),
                Route(f"{model}/infer", self._infer, methods=["POST"]),
            ]
        return Starlette(
            routes=routes, exception_handlers={Refusal: _refuse, HTTPException: _refuse}
        )

    async def _server_metadata(self, _: Request) -> Response:
        return JSONResponse(
            {"name": "tensorkiln", "version": version(), "extensions": ["binary_tensor_data"]}
        )

    async def _model_metadata(self, request: Request) -> Response:
        self._check_model(request)
        return JSONResponse(
            {
                "name": self._service.name,
                "versions": [VERSION],
                "platform": "tensorkiln",
                "inputs": [protocol.describe(tensor) for tensor in self._service.inputs],
                "outputs": [protocol.describe(tensor) for tensor in self._service.outputs],
            }
        )

    async def _ready(self, request: Request) -> Response:
        self._check_model(request)
        ready = await self._ready_replicas() > 0
        return JSONResponse({"name": self._service.name, "ready": ready}, 200 if ready else 503)

    async def _report(self, _: Request) -> Response:
        self._metrics.pending.set(self._pending)
        self._metrics.replicas.set(await self._ready_replicas())
        return Response(generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def _ready_replicas(self) -> int:
        status = (await asyncio.to_thread(serve.status)).applications[self._application]
        return int(status.deployments[Engine.__name__].replica_states.get("RUNNING", 0))

    def _check_model(self, request: Request) -> None:
        name = self._service.name
        if (asked := request.path_params.get("model", name)) != name:
            raise Refusal(f"there is no model {asked!r}; this server has {name!r}", 404)
        if (asked := request.path_params.get("version", VERSION)) != VERSION:
            raise Refusal(f"{name!r} has no version {asked!r}, only {VERSION}", 404)

    async def _infer(self, request: Request) -> Response:
        start = time.perf_counter()
        self._pending += 1
        try:
            self._check_model(request)
            if self._pending > (limit := self._service.max_pending):
                raise Refusal(f"the server is overloaded, with {limit} requests pending", 503)
            response = await self._answer(request)
            self._metrics.latency.observe(time.perf_counter() - start)
        except Refusal as refusal:
            response = _refuse(request, refusal)
        finally:
            self._pending -= 1
        self._metrics.requests.labels(response.status_code).inc()
        return response

    async def _answer(self, request: Request) -> Response:
        body = await _read_body(request, self._service.max_request_bytes)
        parsed = await self._codec.parse(body, request.headers.get(HEADER_LENGTH))
        waiting = Waiting(parsed.inputs)
        try:
            result = await self._run(waiting)
        except asyncio.CancelledError:  # How Ray Serve says that the connection has closed.
            waiting.left.set()
            raise
        if isinstance(result, Error):
            raise Refusal(str(result), STATUS_OF.get(result.code, 500))
        content, header = await self._codec.format(parsed, result)
        if header is None:
            return Response(content, media_type="application/json")
        return Response(content, 200, {HEADER_LENGTH: str(header)}, "application/octet-stream")

    async def _send(self, requests: list[Arrays]) -> list[Arrays | Error]:
        response = self._engines.answer.remote(requests)
        try:
            answers: Answers = await response
        except asyncio.CancelledError:
            response.cancel()
            raise
        for size in answers.runs:
            self._metrics.batch.observe(size)
        return answers.results


async def while_wanted(
    work: Awaitable[list[Arrays | Error]], requests: list[Waiting]
) -> list[Arrays | Error]:
    """A batch is cancelled once all its clients have left."""

    async def all_left() -> None:
        for request in requests:
            await request.left.wait()

    results, unwanted = asyncio.ensure_future(work), asyncio.create_task(all_left())
    try:
        await asyncio.wait([results, unwanted], return_when=asyncio.FIRST_COMPLETED)
        if results.done():
            return results.result()
        return [Error("the client has left", "cancelled") for _ in requests]
    finally:
        results.cancel()
        unwanted.cancel()


async def with_second_try(
    send: Callable[[list[Arrays]], Awaitable[list[Arrays | Error]]], requests: list[Arrays]
) -> list[Arrays | Error]:
    """A run changes nothing, so the requests of a batch whose replica failed are sent once more.
    They go one at a time, in case one of them was the cause."""
    failures = (RayActorError, RayServeException, RayTaskError)
    with contextlib.suppress(*failures):
        return await send(requests)
    results: list[Arrays | Error] = []
    for request in requests:
        try:
            results += await send([request])
        except failures as failure:
            cause = type(getattr(failure, "cause", None) or failure).__name__
            results.append(Error(f"the replica failed twice on this request: {cause}", "device"))
    return results


async def _read_body(request: Request, limit: int) -> bytes:
    """The limit holds as the body arrives, and again as it is inflated."""
    too_large = Refusal(f"the request is larger than the limit of {limit} bytes", 413)
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise too_large
    except TimeoutError:
        raise Refusal(f"the body did not arrive within {BODY_SECONDS} seconds", 408) from None
    except ClientDisconnect:
        raise Refusal("the connection closed before the request ended") from None

    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding == "identity":
        return bytes(body)
    if encoding not in ("gzip", "deflate"):
        raise Refusal(f"the Content-Encoding is {encoding!r}, not gzip or deflate", 415)
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # Either header.
    try:
        inflated = await asyncio.to_thread(inflater.decompress, body, limit + 1)
    except zlib.error as error:
        raise Refusal(f"the body is not valid {encoding}: {error}") from None
    if len(inflated) > limit:
        raise too_large
    if not inflater.eof:
        raise Refusal(f"the body is not valid {encoding}: it is cut short")
    return inflated


def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = f"{request.method} {request.url.path}: {error.detail}"
        return JSONResponse({"error": message}, error.status_code, error.headers)
    status = error.status if isinstance(error, Refusal) else 500
    return JSONResponse(
        {"error": str(error)}, status, {"Retry-After": "1"} if status == 503 else None
    )
