"""A Kafka in memory: an app's topics, its consumer group, and each worker's connection to them."""

import asyncio
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import msgspec

from onceward_contracts.records import Message, Topic
from onceward_contracts.wire import Announcement

from ..core.ports import Clock, Member
from ..errors import BrokerUnavailableError
from ..runtime.signals import Signal
from .link import Link

RECORDS_PER_FETCH = 500
_REJOIN_SECONDS = 0.3
_read_announcement = msgspec.json.Decoder(Announcement).decode


@dataclass(slots=True)
class Stored:
    offset: int
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes | None]]
    at_ms: int


class Log:
    """One partition. Records below `first` count as deleted, and stay only to be examined."""

    def __init__(self) -> None:
        self.records: list[Stored] = []
        self.first = 0
        self.grown = Signal()


class Cluster:
    """Only the commands topic has several partitions, so each of the others shows the order of publishing."""

    def __init__(self, partitions: int, session_seconds: float, clock: Clock) -> None:
        self.clock = clock
        self.commands = [Log() for _ in range(partitions)]
        self.outputs: dict[Topic, Log] = {topic: Log() for topic in ("settlements", "events", "dead_letters", "leases")}
        self.committed: dict[int, int] = {}
        self.assignment: dict[Connection, list[int]] = {}
        self.generation = 0
        self.rebalanced = Signal()
        self._session_seconds = session_seconds
        self._heard_at: dict[Connection, float] = {}

    def partition_for(self, key: bytes | None) -> int:
        return zlib.crc32(key or b"") % len(self.commands)

    def append(self, message: Message) -> tuple[int, int]:
        """Write one record, and return its partition and offset."""
        if message.topic == "commands":
            partition = self.partition_for(message.key) if message.partition is None else message.partition
            log = self.commands[partition]
        else:
            partition, log = 0, self.outputs[message.topic]
        offset = len(log.records)
        log.records.append(Stored(offset, message.key, message.value, message.headers, self.clock.now_ms()))
        log.grown.fire()
        return partition, offset

    def hear(self, connection: "Connection") -> None:
        """A heartbeat. It admits a stranger, and is the occasion to expel those who have gone silent."""
        now = self._heard_at[connection] = self.clock.monotonic()
        silent = [each for each, at in self._heard_at.items() if now - at > self._session_seconds]
        if silent or connection not in self.assignment:
            self.expel(*silent)

    def expel(self, *connections: "Connection") -> None:
        for connection in connections:
            self._heard_at.pop(connection, None)
        self.rebalance()

    def rebalance(self, keep: bool = True, shift: int = 0) -> None:
        """Share out the partitions evenly. With `keep`, as few move as may."""
        members = list(self._heard_at)
        members = members[shift:] + members[:shift]
        for member in members:
            if member.link.is_up and member.member is not None:
                self.commit(member, member.member.offsets())
        partitions = range(len(self.commands))
        share = -(-len(partitions) // max(1, len(members)))
        assignment = {member: self.assignment.get(member, [])[: share * keep] for member in members}
        taken = {partition for owned in assignment.values() for partition in owned}
        for partition in partitions if members else ():
            if partition not in taken:
                min(assignment.values(), key=len).append(partition)
        self.assignment = assignment
        self.generation += 1
        self.rebalanced.fire()

    def commit(self, connection: "Connection", offsets: Mapping[int, int]) -> bool:
        owned = self.assignment.get(connection)
        if not owned or connection.generation != self.generation:
            return False
        self.committed.update({partition: offsets[partition] for partition in owned if partition in offsets})
        return True

    def start_offset(self, partition: int) -> int:
        return max(self.committed.get(partition, 0), self.commands[partition].first)

    def oldest_record_ms(self) -> int | None:
        return min(
            (log.records[log.first].at_ms for log in self.commands if log.first < len(log.records)), default=None
        )


class Connection:
    """The core's `Broker`, for one worker."""

    def __init__(self, cluster: Cluster, link: Link) -> None:
        self.cluster = cluster
        self.link = link
        self.member: Member | None = None
        self.generation = 0
        self._following: asyncio.Task[None] | None = None
        self._positions: dict[int, int] = {}
        self._announcements_read: int | None = None

    async def publish(self, messages: list[Message]) -> None:
        await self.link.carry(partial(self._append, list(messages)))

    def _append(self, messages: list[Message]) -> None:
        for message in messages:
            self.cluster.append(message)

    async def announcements(self) -> Sequence[Announcement]:
        log, read = self.cluster.outputs["leases"], self._announcements_read
        await log.grown.until(lambda: read is None or len(log.records) > read)
        records = await self.link.carry(lambda: log.records[read:])
        self._announcements_read = (read or 0) + len(records)
        return [_read_announcement(record.value or b"") for record in records]

    async def join(self, member: Member, until_wanted: object) -> None:
        self.member = member
        await self.link.carry(self._heartbeat)
        self._following = asyncio.create_task(self._follow(member))

    def _heartbeat(self) -> None:
        if self.member is not None:
            self.cluster.hear(self)

    async def _follow(self, member: Member) -> None:
        """Each member learns of a rebalance in its own time."""
        cluster = self.cluster
        while True:
            await cluster.rebalanced.until(lambda: self.generation != cluster.generation)
            try:
                self.generation, owned = await self.link.carry(self._assignment)
            except BrokerUnavailableError:
                await asyncio.sleep(_REJOIN_SECONDS)
            else:
                member.assign(owned)

    def _assignment(self) -> tuple[int, list[int]]:
        self._heartbeat()
        return self.cluster.generation, self.cluster.assignment.get(self, [])

    async def leave(self) -> None:
        self.close()
        try:
            await self.link.carry(partial(self.cluster.expel, self))
        except BrokerUnavailableError:
            return  # The group notices in its own time.

    def close(self) -> None:
        """Fall silent, without telling the group."""
        self.member = None
        if self._following is not None:
            self._following.cancel()

    async def commit_offsets(self, offsets: Mapping[int, int]) -> bool:
        generation = self.generation

        def commit() -> bool:
            self._heartbeat()
            return generation == self.generation and self.cluster.commit(self, offsets)

        return await self.link.carry(commit)

    async def open_partition(self, partition: int) -> int:
        offset = self._positions[partition] = await self.link.carry(partial(self.cluster.start_offset, partition))
        return offset

    async def fetch(self, partition: int) -> tuple[Sequence[Stored], int]:
        log = self.cluster.commands[partition]

        def read() -> tuple[Sequence[Stored], int]:
            start = max(position, log.first)
            records = log.records[start : start + self.records_per_fetch()]
            return records, start + len(records)

        position = self._positions[partition]
        await log.grown.until(lambda: len(log.records) > position)
        while True:
            try:
                records, self._positions[partition] = await self.link.carry(read)
            except BrokerUnavailableError:
                await asyncio.sleep(_REJOIN_SECONDS)
            else:
                return records, self._positions[partition]

    def records_per_fetch(self) -> int:
        return RECORDS_PER_FETCH

    def close_partition(self, partition: int) -> None:
        self._positions.pop(partition, None)

    async def oldest_record_ms(self) -> int | None:
        return await self.link.carry(self.cluster.oldest_record_ms)
