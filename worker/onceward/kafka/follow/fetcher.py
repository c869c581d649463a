"""Serves each partition's records to whoever asks for them. One that nobody asks for just waits."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

from ...runtime.health import Health
from .reader import Reader

RECORDS_PER_POLL = 2000
POLL_SECONDS = 1

Fetched = tuple[Sequence[Any], int]


class Fetcher:
    def __init__(self, reader: Reader, health: Health) -> None:
        self._reader = reader
        self._health = health
        self._asking: dict[int, asyncio.Future[Fetched]] = {}
        self._poll: asyncio.Timeout | None = None

    async def fetch(self, partition: int) -> Fetched:
        asked: asyncio.Future[Fetched] = asyncio.get_running_loop().create_future()
        self._asking[partition] = asked
        # The poll under way does not include this partition.
        if self._poll is not None and not self._poll.expired():
            self._poll.reschedule(0)
        try:
            return await asked
        finally:
            self._asking.pop(partition, None)

    async def run(self, until_wanted: Callable[[], Awaitable[object]]) -> None:
        """Fetched bytes become records only once those are wanted, or they would leave the CPU's cache first."""
        while True:
            await until_wanted()
            await self._health.persist("fetching", self._serve)

    def _waiting(self) -> list[int]:
        return [partition for partition, asked in self._asking.items() if not asked.done()]

    def _damage(self) -> Exception | None:
        findings = self._reader.unreadable.values()
        return OSError(" ".join(findings)) if findings else None

    async def _serve(self) -> None:
        reader = self._reader
        await reader.prepare(self._waiting())
        self._health.report(f"reading {reader.topic}", self._damage())
        moved: dict[int, Sequence[Any]] = {}
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as self._poll:
                    moved = await reader.take(self._waiting(), POLL_SECONDS, RECORDS_PER_POLL)
        finally:
            self._poll = None
        for partition, records in moved.items():
            # A fetch is only ever given up together with its partition.
            if (asked := self._asking.get(partition)) and not asked.done():
                asked.set_result((records, reader.positions[partition]))
        if moved:
            await asyncio.sleep(0)
