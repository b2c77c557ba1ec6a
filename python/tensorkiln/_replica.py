"""What a server's replica does with a batch of requests. It needs no Ray."""

import asyncio
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from tensorkiln import Error, Session
from tensorkiln._rows import Arrays, alike, why_not_joined


@dataclass
class Answers:
    results: list[Arrays | Error] = field(default_factory=list)  # One for each request.
    runs: list[int] = field(default_factory=list)  # How many requests each run served.


class Replica:
    """Runs requests together if the model keeps its rows apart, and answers each by itself."""

    def __init__(self, session: Session, max_run_seconds: float | None = None) -> None:
        self._session = session
        self._seconds = max_run_seconds
        self._joins = why_not_joined(session) is None
        self._thread = ThreadPoolExecutor(1)
        self._turn = asyncio.Lock()
        self._abandoned = threading.Event()

    async def answer(self, requests: Sequence[Arrays]) -> Answers:
        """Cancelling this ends the run, and leaves the replica free for the next batch."""
        async with self._turn:
            self._abandoned.clear()
            work = asyncio.wrap_future(self._thread.submit(self._answer, requests))
            try:
                return await asyncio.shield(work)
            except asyncio.CancelledError:
                self._abandoned.set()
                while not work.done():
                    self._session.cancel()  # Again and again, as a run may be about to start.
                    await asyncio.wait([work], timeout=0.05)
                raise

    def _answer(self, requests: Sequence[Arrays]) -> Answers:
        answers = Answers()
        results: dict[int, Arrays | Error] = {}
        for group in alike(requests):
            members = [requests[position] for position in group]
            results.update(zip(group, self._run_group(members, answers.runs), strict=True))
        answers.results = [results[position] for position in range(len(requests))]
        return answers

    def _run_group(self, requests: Sequence[Arrays], runs: list[int]) -> list[Arrays | Error]:
        """A batch that fails is halved, until a request that is at fault fails alone."""
        if len(requests) == 1:
            try:
                outputs = self._run(requests[0])
            except Error as error:
                return [error]
            runs.append(1)
            return [outputs]
        if self._joins and (results := self._run_joined(requests)):
            runs.append(len(requests))
            return list(results)
        half = len(requests) // 2
        return self._run_group(requests[:half], runs) + self._run_group(requests[half:], runs)

    def _run_joined(self, requests: Sequence[Arrays]) -> list[Arrays] | None:
        counts = [{len(array) for array in request.values()} for request in requests]
        if any(len(count) != 1 or 0 in count for count in counts):
            return None  # Two requests whose inputs disagree could add up to one that is valid.
        ends = np.cumsum([min(count) for count in counts])[:-1]
        joined = {name: np.concatenate([each[name] for each in requests]) for name in requests[0]}
        try:
            parts = {name: np.split(x, ends) for name, x in self._run(joined).items()}
        except Error:
            return None
        return [{name: parts[name][i] for name in parts} for i in range(len(requests))]

    def _run(self, inputs: Arrays) -> Arrays:
        if self._abandoned.is_set():
            raise Error("no client waits for this run", "cancelled")
        return self._session.run(inputs, timeout=self._seconds)
