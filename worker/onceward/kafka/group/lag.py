"""How far a group is behind its topic, read without joining it."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from aiokafka import AIOKafkaConsumer, TopicPartition

from ...errors import BrokerError
from ...settings import Settings
from ..adapter.clients import discard
from ..adapter.groups import committed_offsets
from ..connection import Connection
from ..follow.reader import Reader


class Position(NamedTuple):
    first: int
    committed: int | None
    end: int

    @property
    def lag(self) -> int:
        """All of the partition, unless the group has an offset inside it: that is what a worker would read."""
        if self.committed is None or not self.first <= self.committed <= self.end:
            return self.end - self.first
        return self.end - self.committed


class Lag:
    """Of the app's commands, or of its `source` topic. It keeps its connections between readings, so `close` it."""

    def __init__(self, app: str, settings: Settings, source: str | None = None) -> None:
        self._connection = Connection(settings)
        self._group = settings.source_group(app) if source else settings.commands_group(app)
        self._reader = Reader(self._connection, source or settings.topics(app)["commands"])
        self._consumer: Any = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def read(self, start_offsets: Mapping[int, int] | None = None) -> dict[int, int]:
        """By partition. Records below a start offset are never read, so they do not count."""
        positions, start_offsets = await self.positions(), start_offsets or {}
        return {each: max(0, min(at.lag, at.end - start_offsets.get(each, 0))) for each, at in positions.items()}

    async def positions(self) -> dict[int, Position]:
        try:
            return await self._positions()
        except BrokerError:
            await self.close()
            raise

    async def _positions(self) -> dict[int, Position]:
        reader = self._reader
        if self._consumer is None:
            await self._connection.check()
            # It subscribes to nothing, so it is never a member.
            self._consumer = await self._connection.start(
                AIOKafkaConsumer, group_id=self._group, enable_auto_commit=False
            )
        partitions = await reader.partitions()
        places = [TopicPartition(reader.topic, partition) for partition in partitions]
        async with self._connection.bounded():
            committed = await committed_offsets(self._consumer, places)
        firsts, ends = await reader.first_offsets(partitions), await reader.end_offsets(partitions)
        return {each: Position(firsts[each], committed.get(each), ends[each]) for each in partitions}

    async def close(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer is not None:
            await discard(consumer)
        await self._reader.close()
