"""Follows one session's records on the events topic, for any number of readers in one process.

A reader catches up with a consumer of its own, and then shares one with all who wait at that partition's end.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any

from ..runtime.health import Health
from ..runtime.signals import Signal
from .connection import Connection
from .listener import IDLE_SECONDS
from .reader import Reader

# A reader that falls this far behind is dropped by the tail, and catches up from the topic instead.
BACKLOG_BYTES_MAX = 1_000_000
_ACTIVITY = "reading events"


class _Inbox:
    def __init__(self) -> None:
        self.records: deque[Any] = deque()
        self.size = 0
        self.is_dropped = False
        self.changed = Signal()


class _Tail:
    """The live end of one partition."""

    def __init__(self, reader: Reader, partition: int, position: int) -> None:
        reader.seek({partition: position})
        self._reader = reader
        self._partition = partition
        # Every record from here on goes to the inboxes.
        self.position = position
        self.inboxes: dict[bytes, list[_Inbox]] = {}
        self.is_over = False
        self.failure: Exception | None = None
        self.task = asyncio.create_task(self._follow())

    async def _follow(self) -> None:
        reader, health = self._reader, Health(time.monotonic)
        used_at = time.monotonic()
        try:
            while self.inboxes or time.monotonic() < used_at + IDLE_SECONDS:
                self._hand_over((await health.persist(_ACTIVITY, reader.read)).get(self._partition, ()))
                self.position = reader.positions[self._partition]
                used_at = time.monotonic() if self.inboxes else used_at
        except Exception as error:
            self.failure = error
        finally:
            self.end()
            await reader.close()

    def end(self) -> None:
        self.is_over = True
        for inbox in (inbox for inboxes in self.inboxes.values() for inbox in inboxes):
            inbox.is_dropped = True
            inbox.changed.fire()

    def _hand_over(self, records: Sequence[Any]) -> None:
        for record in records:
            for inbox in self.inboxes.get(record.key, ()):
                if inbox.size > BACKLOG_BYTES_MAX:
                    inbox.is_dropped = True
                if not inbox.is_dropped:
                    inbox.records.append(record)
                    inbox.size += len(record.value or b"")
                inbox.changed.fire()


class Feed:
    def __init__(self, connection: Connection, topic: str) -> None:
        self._connection = connection
        self._topic = topic
        self._health = Health(time.monotonic)
        # Asked only where partitions begin and end.
        self._offsets = Reader(connection, topic)
        self._tails: dict[int, _Tail] = {}
        self._catching_up: set[Reader] = set()
        self._is_closed = False

    async def follow(self, partition: int, key: bytes, since_ms: int | None) -> AsyncGenerator[bytes, None]:
        """The values under `key`, in order, from the partition's start or from a time, until the feed is closed."""
        offset = await self._health.persist(_ACTIVITY, self._start, partition, since_ms)
        while tail := await self._tail(partition):
            inbox = _Inbox()
            inboxes = tail.inboxes.setdefault(key, [])
            inboxes.append(inbox)
            try:
                if offset < (joined_at := tail.position):
                    async with aclosing(self._catch_up(partition, key, offset, joined_at)) as values:
                        async for value in values:
                            yield value
                    offset = joined_at
                while inbox.records or not inbox.is_dropped:
                    if not inbox.records:
                        await inbox.changed.next()
                        continue
                    record = inbox.records.popleft()
                    inbox.size -= len(record.value or b"")
                    if record.offset >= offset:
                        offset = record.offset + 1
                        yield record.value
            finally:
                inboxes.remove(inbox)
                if not inboxes:
                    del tail.inboxes[key]
            if tail.failure is not None:
                raise tail.failure

    async def _start(self, partition: int, since_ms: int | None) -> int:
        if since_ms is None:
            return (await self._offsets.first_offsets([partition]))[partition]
        # The end first, so that a record written between the two questions is not missed.
        end = await self._end(partition)
        found = await self._offsets.first_since([partition], since_ms)
        return found[partition][0] if found else end

    async def _end(self, partition: int) -> int:
        return (await self._offsets.end_offsets([partition]))[partition]

    async def _tail(self, partition: int) -> _Tail | None:
        end = None
        while not self._is_closed:
            if (tail := self._tails.get(partition)) and not tail.is_over:
                return tail
            if end is None:
                end = await self._health.persist(_ACTIVITY, self._end, partition)
            else:
                self._tails[partition] = _Tail(Reader(self._connection, self._topic), partition, end)
        return None

    async def _catch_up(self, partition: int, key: bytes, start: int, end: int) -> AsyncGenerator[bytes, None]:
        reader = Reader(self._connection, self._topic, wait_ms=50)
        reader.seek({partition: start})
        self._catching_up.add(reader)
        try:
            while reader.positions[partition] < end and not self._is_closed:
                for record in (await self._health.persist(_ACTIVITY, reader.read)).get(partition, ()):
                    if record.key == key and record.offset < end:
                        yield record.value
        finally:
            self._catching_up.discard(reader)
            await reader.close()

    async def close(self) -> None:
        self._is_closed = True
        tasks = [tail.task for tail in self._tails.values()]
        for tail in self._tails.values():
            if not tail.is_over:
                tail.end()
                tail.task.cancel()
        closings = [reader.close() for reader in (self._offsets, *self._catching_up)]
        await asyncio.gather(*tasks, *closings, return_exceptions=True)
