"""Reads chosen partitions of one topic from positions of our own, outside any group."""

import asyncio
import logging
import time
from collections.abc import Collection, Iterable, Sequence
from typing import Any, Self

from aiokafka import AIOKafkaConsumer, TopicPartition, errors
from msgspec import Struct

from ...errors import BrokerUnavailableError
from ..adapter import buffers
from ..adapter.clients import current_partitions, discard, has_died
from ..connection import Connection

log = logging.getLogger("onceward")

PREFETCH_BYTES = 32_000_000
QUARANTINE_SECONDS = 5
CHECK_SECONDS = 5


class Record(Struct, gc=False):
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: tuple[tuple[str, bytes | None], ...]


class Reader:
    """A consumer that fails is replaced, and loses nothing: every position is kept here.

    It gives `Record`s. A `bare` one gives the decoder's own, which lack their partition and cost no Python.
    """

    def __init__(self, connection: Connection, topic: str, wait_ms: int = 500, bare: bool = False) -> None:
        self._connection = connection
        self.topic = topic
        self._wait_ms = wait_ms
        self._bare = bare
        self._consumer: Any = None
        self._starting = asyncio.Lock()
        self.positions: dict[int, int] = {}
        # As of the last check, for the partitions being read.
        self.ends: dict[int, int] = {}
        self._needs_seek = False
        # Why a partition gives nothing, until it does again. It is tried after each quarantine, and never skipped.
        self.unreadable: dict[int, str] = {}
        self._quarantined: dict[int, float] = {}
        # What `take` ran into, for `prepare` to deal with.
        self._faults: dict[int, buffers.Taken] = {}
        self._checked_at = time.monotonic()
        # For how many checks in a row each (partition, position) was asked for, had records, and gave none.
        self._starved: dict[tuple[int, int], int] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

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
            found = await current_partitions(consumer, self.topic)
        if not found:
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

    async def offsets_since(self, partitions: Collection[int], time_ms: int) -> dict[int, int]:
        """Where to begin, to read all that was written at or after `time_ms`."""
        if not time_ms:
            return await self.first_offsets(partitions)
        # The ends first, so that a record written between the two questions is not missed.
        ends = await self.end_offsets(partitions)
        return ends | {each: offset for each, (offset, _) in (await self.first_since(partitions, time_ms)).items()}

    def seek(self, positions: dict[int, int]) -> None:
        for partition in positions:
            self._faults.pop(partition, None)
        self.positions |= positions
        self._needs_seek = True

    async def include_new_partitions(self) -> None:
        """Also read the partitions that have no position yet, from offset 0."""
        if added := set(await self.partitions()) - self.positions.keys():
            self.seek(dict.fromkeys(added, 0))

    def drop(self, partition: int) -> None:
        for known in (self.positions, self.ends, self.unreadable, self._quarantined, self._faults):
            known.pop(partition, None)
        self._needs_seek = True

    def _apply_positions(self, consumer: Any) -> None:
        self._needs_seek = False
        places = self._places(self.positions)
        consumer.assign(places)
        buffers.limit_prefetch(consumer, max(64_000, min(1_000_000, PREFETCH_BYTES // len(places))))
        for place in places:
            consumer.seek(place, self.positions[place.partition])

    async def prepare(self, partitions: Collection[int]) -> None:
        """Do whatever must not be cancelled halfway, ahead of `take`."""
        if time.monotonic() > self._checked_at + CHECK_SECONDS and self.positions:
            try:
                await self._check_progress(partitions)
            finally:
                # Also after a failure, or one partition with no leader would keep all the others from their turn.
                self._checked_at = time.monotonic()
        while self._faults:
            await self._recover(self._faults.popitem()[1])
        await self._current()

    async def _check_progress(self, asked: Collection[int]) -> None:
        """A consumer can fall silent with no error, so what it gives is compared with what there is."""
        ends = await self.end_offsets(list(self.positions))
        self.ends = {partition: end for partition, end in ends.items() if partition in self.positions}
        self._starved = {
            (partition, at): self._starved.get((partition, at), 0) + 1
            for partition, at in self.positions.items()
            if partition in asked and at < ends.get(partition, 0) and partition not in self._quarantined
        }
        for (partition, _), checks in self._starved.items():
            if checks > 2:
                self._quarantine(partition, "the broker has records there, and does not give them")
            elif checks == 2 and self._consumer is not None:
                log.warning("The consumer of %s has stopped fetching, and is replaced.", self.topic)
                await self.close()

    async def take(self, partitions: Collection[int], seconds: float, count: int) -> dict[int, Sequence[Any]]:
        """Records of these partitions, once there are some. It may be cancelled at any time.

        A partition has an empty list if it moved past records that are not delivered, such as aborted ones.
        """
        consumer = self._consumer
        if consumer is None:
            await asyncio.sleep(0)
            return {}
        if self._needs_seek and self.positions:
            self._apply_positions(consumer)
        if self._quarantined:
            self._end_quarantines(consumer)
        asked = (each for each in partitions if each in self.positions and each not in self._quarantined)
        places = set(self._places(asked))
        await buffers.until_buffered(consumer, places, seconds)
        if self._needs_seek or consumer is not self._consumer:
            return {}
        moved: dict[int, Sequence[Any]] = {}
        for taken in buffers.take(consumer, places, count):
            partition = taken.partition
            if taken.position > self.positions[partition]:
                self.positions[partition] = taken.position
                self.unreadable.pop(partition, None)
                moved[partition] = taken.records if self._bare else _with_partition(partition, taken.records)
            if taken.error is not None:
                self._faults[partition] = taken
        return moved

    async def read(
        self, seconds: float = 1, count: int = 2000, partitions: Collection[int] | None = None
    ) -> dict[int, Sequence[Any]]:
        """`prepare` and `take`, by default from every partition that has a position."""
        partitions = list(self.positions) if partitions is None else partitions
        await self.prepare(partitions)
        return await self.take(partitions, seconds, count)

    async def _recover(self, fault: buffers.Taken) -> None:
        partition, error = fault.partition, fault.error
        assert error is not None
        if isinstance(error, errors.OffsetOutOfRangeError):
            await self._restart_at_earliest(partition, *error.args[0].values())
        elif fault.is_final or isinstance(error, errors.RecordTooLargeError):
            # The second is aiokafka's word for a batch that is cut short. It then skips an offset, which we undo.
            self._needs_seek |= not fault.is_final
            self._quarantine(partition, f"its next batch is corrupt ({type(error).__name__})")
        elif fault.position < 0:
            await self.close()
            with self._connection.translating():
                raise error
        elif self._consumer is not None and not self._needs_seek:
            place = TopicPartition(self.topic, partition)
            async with self._connection.bounded():
                await buffers.refill_leniently(self._consumer, place, fault.position)

    async def _restart_at_earliest(self, partition: int, lost: int) -> None:
        first = (await self.first_offsets([partition]))[partition]
        if self.positions.get(partition) == lost:
            log.error(
                "Offset %d of %s, partition %d, is gone. Reading goes on from the earliest, %d; "
                "any records between the two were never read.",
                *(lost, self.topic, partition, first),
            )
            self.seek({partition: first})

    def _quarantine(self, partition: int, reason: str) -> None:
        if partition not in self.positions:
            return
        finding = (
            f"{self.topic}, partition {partition}, cannot be read at offset {self.positions[partition]}: {reason}. "
            "Mend the broker's log, or give those records up by moving the group's offset past them."
        )
        if self.unreadable.get(partition) != finding:
            log.error("%s", finding)
        self.unreadable[partition] = finding
        self._quarantined[partition] = time.monotonic() + QUARANTINE_SECONDS
        if self._consumer is not None and not self._needs_seek:
            self._consumer.pause(*self._places([partition]))

    def _end_quarantines(self, consumer: Any) -> None:
        now = time.monotonic()
        for partition in [partition for partition, until in self._quarantined.items() if until <= now]:
            del self._quarantined[partition]
            consumer.resume(*self._places([partition]))


def _with_partition(partition: int, bare: list[Any]) -> list[Record]:
    return [Record(partition, each.offset, each.timestamp, each.key, each.value, tuple(each.headers)) for each in bare]
