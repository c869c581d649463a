"""Follows the end of a topic in the background, and hands each record to whoever subscribes to its key."""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

from ...runtime.signals import Signal
from .follower import follow
from .reader import Reader, Record

# An idle client must not go on fetching every record of the whole group.
IDLE_SECONDS = 10


class Inbox:
    """One subscriber's items. They end, or raise its failure, when the tail does; and end if too many wait."""

    def __init__(self, bytes_max: float) -> None:
        self._items: deque[tuple[Any, int]] = deque()
        self._room = bytes_max
        self._is_over = False
        self._failure: Exception | None = None
        self._changed = Signal()

    def put(self, item: Any, size: int) -> None:
        self._is_over |= self._room < 0
        if not self._is_over:
            self._items.append((item, size))
            self._room -= size
        self._changed.fire()

    def end(self, failure: Exception | None = None) -> None:
        self._is_over, self._failure = True, self._failure or failure
        self._changed.fire()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        while not self._items:
            if self._is_over:
                raise self._failure or StopAsyncIteration
            await self._changed.next()
        item, size = self._items.popleft()
        self._room += size
        return item


class Tail:
    """Of one partition, or of all. `parse` gives the tag that subscribers choose a record by, and what they get."""

    def __init__(
        self, reader: Reader, partition: int | None, parse: Callable[[Record], tuple[str | None, object]]
    ) -> None:
        self.reader = reader
        self._partition = partition
        self._parse = parse
        self._inboxes: dict[bytes | None, dict[str | None, list[Inbox]]] = {}
        self._starting = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None
        self._is_following = self._is_closed = False

    async def start(self) -> None:
        """Follow from the present end, unless it is following already. Then subscribe, with no await between."""
        async with self._starting:
            if self._is_following or self._is_closed:
                return
            partitions = await self.reader.partitions() if self._partition is None else [self._partition]
            self.reader.seek(await self.reader.end_offsets(partitions))
            if self._is_closed:
                await self.reader.close()
            else:
                self._is_following, self._task = True, asyncio.create_task(self._follow())

    @contextmanager
    def subscribe(self, key: bytes | None, tag: str | None = None, bytes_max: float = math.inf) -> Iterator[Inbox]:
        """All that has this key and tag, from the reader's present positions on."""
        inbox = Inbox(bytes_max)
        if not self._is_following:
            inbox.end()
        of_key = self._inboxes.setdefault(key, {})
        of_key.setdefault(tag, []).append(inbox)
        try:
            yield inbox
        finally:
            of_key[tag].remove(inbox)
            if not of_key[tag]:
                del of_key[tag]
            if not of_key:
                del self._inboxes[key]

    async def _follow(self) -> None:
        inboxes, is_whole = self._inboxes, self._partition is None
        try:
            async for records in follow(
                self.reader, is_wanted=lambda: inboxes, idle_seconds=IDLE_SECONDS, finds_new_partitions=is_whole
            ):
                for record in records:
                    if record.key in inboxes:
                        self._hand_over(record)
        except Exception as error:
            self._end(error)
        else:
            self._end()
        # A client may have one of these for each partition, so they keep no idle connections.
        if not is_whole:
            await self.reader.close()

    def _hand_over(self, record: Record) -> None:
        # What cannot be parsed was not written by a worker, so nobody waits for it.
        with suppress(ValueError, KeyError, TypeError):
            tag, item = self._parse(record)
            for inbox in self._inboxes[record.key].get(tag, ()):
                inbox.put(item, len(record.value or b""))

    def _end(self, failure: Exception | None = None) -> None:
        self._is_following = False
        for inbox in (inbox for of_key in self._inboxes.values() for of_tag in of_key.values() for inbox in of_tag):
            inbox.end(failure)

    async def close(self) -> None:
        self._is_closed = True
        self._end()
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])
        await self.reader.close()
