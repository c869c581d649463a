"""Follows one session's records on the events topic, for any number of readers in one process.

A reader catches up with a consumer of its own, and then shares one with all who wait at that partition's end.
"""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from ...runtime.health import Health
from ..connection import Connection
from .follower import follow
from .reader import Reader
from .tail import Tail

# A reader that falls this far behind is dropped by the tail, and catches up from the topic instead.
BACKLOG_BYTES_MAX = 1_000_000


class Feed:
    def __init__(self, connection: Connection, topic: str) -> None:
        self._connection = connection
        self._topic = topic
        self._health = Health(time.monotonic)
        # Asked only where to begin.
        self._offsets = Reader(connection, topic)
        self._tails: dict[int, Tail] = {}
        self._catching_up: set[Reader] = set()
        self._is_closed = False

    async def follow(self, partition: int, key: bytes, since_ms: int) -> AsyncGenerator[bytes, None]:
        """The values under `key`, in order, from a time and until the feed is closed."""
        activity = f"reading {self._topic}"
        offset = (await self._health.persist(activity, self._offsets.offsets_since, [partition], since_ms))[partition]
        if partition not in self._tails:
            reader = Reader(self._connection, self._topic)
            self._tails[partition] = Tail(reader, partition, lambda record: (None, record))
        tail = self._tails[partition]
        while not self._is_closed:
            await self._health.persist(activity, tail.start)
            with tail.subscribe(key, bytes_max=BACKLOG_BYTES_MAX) as inbox:
                if offset < (joined_at := tail.reader.positions.get(partition, 0)):
                    async with aclosing(self._catch_up(partition, key, offset, joined_at)) as values:
                        async for value in values:
                            yield value
                    if self._is_closed:
                        # It may have stopped short, and the inbox would then follow a gap.
                        return
                    offset = joined_at
                async for record in inbox:
                    if record.offset >= offset:
                        offset = record.offset + 1
                        yield record.value or b""

    async def _catch_up(self, partition: int, key: bytes, start: int, end: int) -> AsyncGenerator[bytes, None]:
        reader = Reader(self._connection, self._topic, wait_ms=50)
        reader.seek({partition: start})
        self._catching_up.add(reader)
        try:
            async with aclosing(follow(reader, ends={partition: end}, is_wanted=lambda: not self._is_closed)) as polls:
                async for records in polls:
                    for record in records:
                        if record.key == key and record.offset < end:
                            yield record.value or b""
        finally:
            self._catching_up.discard(reader)
            await reader.close()

    async def close(self) -> None:
        self._is_closed = True
        closings = [reader.close() for reader in (self._offsets, *self._catching_up)]
        await asyncio.gather(*closings, *(tail.close() for tail in self._tails.values()), return_exceptions=True)
