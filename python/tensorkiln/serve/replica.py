"""One engine, which runs the requests of a batch together and answers each by itself."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray
from ray.serve._private import replica as ray_replica

from tensorkiln import Error, Session
from tensorkiln._rows import Arrays, alike
from tensorkiln._shipment import Shipment

# Above what half precision differs by between the kernels for two batch sizes.
MIXING_TOLERANCE = 3e-2


@dataclass
class Answers:
    results: list[Arrays | Error] = field(default_factory=list)  # One for each request.
    runs: list[int] = field(default_factory=list)  # How many requests each run served.


class Batcher:
    """Shapes cannot show that a model keeps its rows apart. So the first batch of differing
    requests is also run one by one, and if the results differ, nothing is joined again."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._keeps_rows_apart: bool | None = None

    def answer(self, requests: Sequence[Arrays]) -> Answers:
        answers = Answers()
        results: dict[int, Arrays | Error] = {}
        for group in alike(requests):
            members = [requests[position] for position in group]
            results.update(zip(group, self._run(members, answers.runs), strict=True))
        answers.results = [results[position] for position in range(len(requests))]
        return answers

    def _run(self, requests: Sequence[Arrays], runs: list[int]) -> list[Arrays | Error]:
        """A batch that fails is halved, until a request that is at fault fails alone."""
        if len(requests) == 1:
            try:
                outputs = self._session.run(requests[0])
            except Error as error:
                return [error]
            runs.append(1)
            return [outputs]
        if self._keeps_rows_apart is not False and (results := self._run_joined(requests)):
            runs.append(len(requests))
            return list(results)
        half = len(requests) // 2
        return self._run(requests[:half], runs) + self._run(requests[half:], runs)

    def _run_joined(self, requests: Sequence[Arrays]) -> list[Arrays] | None:
        counts = [{len(array) for array in request.values()} for request in requests]
        if any(len(count) != 1 or 0 in count for count in counts):
            return None  # Two requests whose inputs disagree could add up to one that is valid.
        ends = np.cumsum([min(count) for count in counts])[:-1]
        joined = {name: np.concatenate([each[name] for each in requests]) for name in requests[0]}
        try:
            parts = {name: np.split(x, ends) for name, x in self._session.run(joined).items()}
            results = [{name: parts[name][i] for name in parts} for i in range(len(requests))]
            if self._keeps_rows_apart is None:
                self._compare(requests, results)
        except Error:
            return None
        return None if self._keeps_rows_apart is False else results

    def _compare(self, requests: Sequence[Arrays], results: Sequence[Arrays]) -> None:
        for request, together in zip(requests, results, strict=True):
            for name, alone in self._session.run(request).items():
                if not _close(together[name], alone):
                    logging.getLogger("ray.serve").warning(
                        "Batching is now off: output %r depends on the other rows of a batch.", name
                    )
                    self._keeps_rows_apart = False
                    return
        first, *others = requests
        if any(not np.array_equal(first[name], other[name]) for other in others for name in first):
            self._keeps_rows_apart = True


def _close(a: NDArray[Any], b: NDArray[Any]) -> bool:
    if a.shape != b.shape or a.dtype.kind in "biu":
        return np.array_equal(a, b)
    a, b = a.astype(float), b.astype(float)
    finite = np.isfinite(b)
    return np.array_equal(a[~finite], b[~finite], equal_nan=True) and bool(
        np.linalg.norm(a[finite] - b[finite]) <= MIXING_TOLERANCE * np.linalg.norm(b[finite])
    )


def keep_to_loopback() -> None:
    """For a deployment's constructor. After it, Ray Serve opens a gRPC port on every interface,
    with no setting against that, even on a node whose own ports are all on loopback."""
    if ray.util.get_node_ip_address() == "127.0.0.1":
        add_port = ray_replica.add_port_to_grpc_server
        ray_replica.add_port_to_grpc_server = lambda server, _: add_port(server, "127.0.0.1:0")


class Engine:
    """The deployment that has the replicas."""

    def __init__(self, shipment: Shipment) -> None:
        keep_to_loopback()
        self._batcher = Batcher(shipment.open())
        self._device_error: Error | None = None

    def answer(self, requests: Sequence[Arrays]) -> Answers:
        answers = self._batcher.answer(requests)
        for result in answers.results:
            if isinstance(result, Error) and result.code == "device":
                self._device_error = result
        return answers

    def check_health(self) -> None:
        """CUDA's errors stay with a process, so Ray Serve is told to replace this one."""
        if self._device_error:
            raise self._device_error
