"""Reads chosen partitions of one topic from positions of our own, outside any group."""

import asyncio
import logging
import time
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition, errors

from ..errors import BrokerUnavailableError
from .connection import Connection
from .internals import discard, has_died, undecodable_partition

log = logging.getLogger("onceward")

PREFETCH_BYTES = 32_000_000
QUARANTINE_SECONDS = 5
CHECK_SECONDS = 5


class Reader:
    """A consumer that fails is replaced, and loses nothing: every position is kept here."""

    def __init__(self, connection: Connection, topic: str, wait_ms: int = 500) -> None:
        self._connection = connection
        self.topic = topic
        self._wait_ms = wait_ms
        self._consumer: Any = None
        self._starting = asyncio.Lock()
        self.positions: dict[int, int] = {}
        # As of the last check, for the partitions being read.
        self.ends: dict[int, int] = {}
        self._needs_seek = False
        self._quarantined: dict[int, float] = {}
        self._checked_at = time.monotonic()
        self._starved: set[tuple[int, int]] = set()

    async def _current(self) -> Any:
        async with self._starting:
            if self._consumer is not None and has_died(self._consumer):
                await self.close()
            if self._consumer is None:
                self._consumer = await self._connection.start(
                    AIOKafkaConsumer,
                    enable_auto_commit=False,
                    auto_offset_reset="none",
                    isolation_level="read_committed",
                    fetch_max_wait_ms=self._wait_ms,
                    fetch_max_bytes=PREFETCH_BYTES // 4,
                )
                self._needs_seek = True
            return self._consumer

    async def close(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer is not None:
            await discard(consumer)

    async def _ask(self, question: str, *arguments: Any) -> Any:
        consumer = await self._current()
        try:
            async with self._connection.bounded():
                return await getattr(consumer, question)(*arguments)
        except BrokerUnavailableError:
            if consumer is self._consumer:
                await self.close()
            raise

    def _places(self, partitions: Iterable[int]) -> list[Any]:
        return [TopicPartition(self.topic, partition) for partition in partitions]

    async def partitions(self) -> list[int]:
        consumer = await self._current()
        async with self._connection.bounded():
            cluster = await consumer._client.fetch_all_metadata()
        if not (found := cluster.partitions_for_topic(self.topic)):
            raise BrokerUnavailableError(self._connection.address, f"it has no topic {self.topic}.")
        return sorted(found)

    async def _offsets(self, question: str, partitions: Iterable[int]) -> dict[int, int]:
        return {
            place.partition: offset for place, offset in (await self._ask(question, self._places(partitions))).items()
        }

    async def first_offsets(self, partitions: Iterable[int]) -> dict[int, int]:
        return await self._offsets("beginning_offsets", partitions)

    async def end_offsets(self, partitions: Iterable[int]) -> dict[int, int]:
        return await self._offsets("end_offsets", partitions)

    async def first_since(self, partitions: Iterable[int], time_ms: int) -> dict[int, tuple[int, int]]:
        """The offset and time of each partition's first record at or after `time_ms`, if it has one."""
        found = await self._ask("offsets_for_times", dict.fromkeys(self._places(partitions), time_ms))
        return {place.partition: (first.offset, first.timestamp) for place, first in found.items() if first}

    def seek(self, positions: dict[int, int]) -> None:
        self.positions |= positions
        self._needs_seek = True

    def drop(self, partition: int) -> None:
        self.positions.pop(partition, None)
        self.ends.pop(partition, None)
        self._needs_seek = True

    def _apply_positions(self, consumer: Any) -> None:
        self._needs_seek = False
        places = self._places(self.positions)
        consumer.assign(places)
        consumer._fetcher._max_partition_fetch_bytes = max(64_000, min(1_000_000, PREFETCH_BYTES // len(places)))
        for place in places:
            consumer.seek(place, self.positions[place.partition])

    async def prepare(self, partitions: Collection[int]) -> None:
        """Do whatever must not be cancelled halfway, ahead of `take`."""
        if time.monotonic() > self._checked_at + CHECK_SECONDS and self.positions:
            await self._check_progress(partitions)
        await self._current()

    async def _check_progress(self, asked: Collection[int]) -> None:
        """A consumer can fall silent with no error, so what it gives is compared with what there is."""
        ends = await self.end_offsets(list(self.positions))
        self.ends = {partition: end for partition, end in ends.items() if partition in self.positions}
        self._checked_at = time.monotonic()
        behind = {(partition, at) for partition, at in self.positions.items() if at < ends.get(partition, 0)}
        starved = {place for place in behind if place[0] in asked and place[0] not in self._quarantined}
        if starved & self._starved:
            log.warning("The consumer of %s has stopped fetching, and is replaced.", self.topic)
            await self.close()
            starved = set()
        self._starved = starved

    async def take(self, partitions: Collection[int], seconds: float, count: int) -> dict[int, Sequence[Any]]:
        """Records of these partitions, once there are some. It may be cancelled at any time.

        A partition has an empty list if it moved past records that are not delivered, such as aborted ones.
        """
        consumer, now = self._consumer, time.monotonic()
        self._quarantined = {partition: until for partition, until in self._quarantined.items() if until > now}
        places = self._places(each for each in partitions if each in self.positions and each not in self._quarantined)
        if consumer is None or not places:
            await asyncio.sleep(seconds if consumer else 0)
            return {}
        if self._needs_seek:
            self._apply_positions(consumer)
        try:
            fetched = await consumer.getmany(*places, timeout_ms=seconds * 1000, max_records=count)
        except Exception as error:
            # The failed call may have taken other partitions' records with it.
            self._needs_seek = True
            await self._recover(consumer, places, error)
            return {}
        if self._needs_seek or consumer is not self._consumer:
            self._needs_seek = True
            return {}
        moved: dict[int, Sequence[Any]] = {}
        for place in fetched or places:
            position = await consumer.position(place)
            if position != self.positions[place.partition]:
                self.positions[place.partition] = position
                moved[place.partition] = fetched.get(place, ())
        return moved

    async def read(self, seconds: float = 1, count: int = 2000) -> dict[int, Sequence[Any]]:
        """`take`, from every partition that has a position."""
        await self.prepare(self.positions)
        return await self.take(list(self.positions), seconds, count)

    async def _recover(self, consumer: Any, places: list[Any], error: Exception) -> None:
        if isinstance(error, errors.OffsetOutOfRangeError):
            lost = {place.partition: offset for place, offset in error.args[0].items()}
            for partition, first in (await self.first_offsets(lost)).items():
                if self.positions.get(partition) == lost[partition]:
                    log.error(
                        "Offset %d of %s, partition %d, is gone. Reading goes on from the earliest, %d; "
                        "any records between the two were never read.",
                        *(lost[partition], self.topic, partition, first),
                    )
                    self.seek({partition: first})
        elif isinstance(error, errors.ConsumerStoppedError) or consumer is not self._consumer:
            return
        elif isinstance(error, errors.KafkaError) and not isinstance(error, errors.CorruptRecordException):
            await self.close()
            with self._connection.translating():
                raise error
        elif place := undecodable_partition(consumer, places):
            at = self.positions.get(place.partition)
            log.error("%s, partition %d, cannot be decoded at offset %s: %r", self.topic, place.partition, at, error)
            self._quarantined[place.partition] = time.monotonic() + QUARANTINE_SECONDS
        else:
            raise error
