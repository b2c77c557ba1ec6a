"""Reads requests and writes responses, the large ones in a process of their own.

Python's JSON holds the interpreter for as long as a text takes, so on the front's event loop, or
on any thread beside it, one large body would stall every other client.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError

from tensorkiln import TensorInfo
from tensorkiln._rows import Arrays
from tensorkiln.serve import protocol
from tensorkiln.serve.protocol import InferRequest, Refusal

# Each takes some ten milliseconds, which is well above the cost of a call to another process.
MOST_JSON_BYTES = 256 << 10
MOST_JSON_VALUES = 16 << 10

T = TypeVar("T")


class Worker:
    def call(self, function: Callable[..., T], *arguments: object) -> T | Refusal:
        """A refusal is returned, since Ray would wrap a raised one in an error of its own."""
        try:
            return function(*arguments)
        except Refusal as refusal:
            return refusal.with_traceback(None)


class Codec:
    def __init__(
        self, name: str, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]
    ) -> None:
        self._name = name
        self._tensors = inputs, outputs
        self._worker: Any = None  # A server whose clients send binary tensors never needs one.

    async def parse(self, body: bytes, header_length: str | None) -> InferRequest:
        if protocol.json_length(body, header_length) <= MOST_JSON_BYTES:
            return protocol.parse_request(body, header_length, *self._tensors)
        return await self._elsewhere(protocol.parse_request, body, header_length, *self._tensors)

    async def format(self, request: InferRequest, outputs: Arrays) -> tuple[bytes, int | None]:
        values = sum(outputs[name].size for name, binary in request.outputs.items() if not binary)
        if values <= MOST_JSON_VALUES:
            return protocol.format_response(self._name, request, outputs)
        without_inputs = InferRequest(request.id, {}, request.outputs)
        return await self._elsewhere(protocol.format_response, self._name, without_inputs, outputs)

    async def _elsewhere(self, function: Callable[..., T], *arguments: object) -> T:
        if self._worker is None:
            self._worker = ray.remote(Worker).options(num_cpus=0, max_restarts=-1).remote()
        try:
            result: T | Refusal = await self._worker.call.remote(function, *arguments)
        except RayError as error:
            cause = type(getattr(error, "cause", None) or error).__name__
            raise Refusal(f"the JSON could not be handled ({cause}); use binary", 503) from None
        if isinstance(result, Refusal):
            raise result
        return result
