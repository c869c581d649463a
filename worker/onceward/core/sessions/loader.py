"""Reads from the journal in groups: whatever all partitions want goes in one query."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Generic, TypeVar

from ...runtime.health import Health
from ...runtime.signals import Signal

# Small enough that one group is read while the one before it is handled.
WANTED_PER_READ = 2000

Wanted = TypeVar("Wanted")
Found = TypeVar("Found")


class Loader(Generic[Wanted, Found]):
    """It has one read out at a time, and sends it again until the journal answers."""

    def __init__(
        self, health: Health, activity: str, read: Callable[[Sequence[Wanted]], Awaitable[Mapping[str, Found]]]
    ) -> None:
        self._health = health
        self._activity = activity
        self._read = read
        self._requests: deque[tuple[Sequence[Wanted], asyncio.Future[Mapping[str, Found]]]] = deque()
        self._requested = Signal()

    def load(self, wanted: Sequence[Wanted]) -> "asyncio.Future[Mapping[str, Found]]":
        """What others wanted may be in the answer too."""
        answer: asyncio.Future[Mapping[str, Found]] = asyncio.get_running_loop().create_future()
        self._requests.append((wanted, answer))
        self._requested.fire()
        return answer

    async def run(self) -> None:
        while True:
            await self._requested.until(lambda: self._requests)
            await self._read_some()

    async def _read_some(self) -> None:
        answers = []
        together: list[Wanted] = []
        while self._requests and len(together) < WANTED_PER_READ:
            wanted, answer = self._requests.popleft()
            if not answer.cancelled():
                answers.append(answer)
                together += wanted
        found = await self._health.persist(self._activity, self._read, together)
        for answer in answers:
            if not answer.cancelled():
                answer.set_result(found)
