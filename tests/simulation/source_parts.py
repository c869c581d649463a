"""Stand-ins for a relay's reader, producer and membership. The source is a second cluster's commands topic."""

import asyncio
from contextlib import suppress
from functools import partial

from onceward.errors import BrokerUnavailableError
from onceward.runtime.signals import within
from onceward.testing.broker import Connection

TOPIC = "theirs"
HEARTBEAT_SECONDS = 0.5


class Reader:
    topic = TOPIC

    def __init__(self, world, link) -> None:
        self.positions: dict[int, int] = {}
        self._world = world
        self._logs = world.source.commands
        self._link = link

    async def partitions(self):
        return await self._link.carry(lambda: list(range(len(self._logs))))

    async def first_offsets(self, partitions):
        return await self._link.carry(lambda: {each: self._logs[each].first for each in partitions})

    async def end_offsets(self, partitions):
        return await self._link.carry(lambda: {each: len(self._logs[each].records) for each in partitions})

    async def first_since(self, partitions, time_ms):
        def find():
            newest_first = ((each, record) for each in partitions for record in reversed(self._logs[each].records))
            return {
                each: (record.offset, record.timestamp) for each, record in newest_first if record.timestamp >= time_ms
            }

        return await self._link.carry(find)

    def seek(self, positions) -> None:
        self.positions |= positions

    def drop(self, partition) -> None:
        del self.positions[partition]

    def _is_in_range(self, partition) -> bool:
        return self._logs[partition].first <= self.positions[partition] <= len(self._logs[partition].records)

    async def prepare(self, partitions) -> None:
        if lost := [each for each in partitions if not self._is_in_range(each)]:
            self.seek(await self.first_offsets(lost))
            self._world.reached["out of range"] += 1

    async def take(self, partitions, seconds, count):
        def unread():
            in_range = filter(self._is_in_range, partitions)
            return {each: tail for each in in_range if (tail := self._logs[each].records[self.positions[each] :])}

        if not await within(seconds, self._world.source_grew.until(unread)):
            return {}
        limit = self._world.rng.choice([1, 3, count, count])
        taken = {partition: tail[:limit] for partition, tail in (await self._link.carry(unread)).items()}
        self.seek({partition: records[-1].offset + 1 for partition, records in taken.items()})
        return taken

    async def close(self) -> None:
        pass


class Producer:
    def __init__(self, connection: Connection) -> None:
        self.publish = connection.publish

    async def close(self) -> None:
        pass


class Membership(Connection):
    def __init__(self, world, link) -> None:
        super().__init__(world.source, link)
        self._world = world

    async def run(self, member) -> None:
        try:
            while True:
                with suppress(BrokerUnavailableError):
                    await (self.link.carry(self._heartbeat) if self._following else self.join(member, None))
                await asyncio.sleep(HEARTBEAT_SECONDS)
        finally:
            await self.leave()

    commit = Connection.commit_offsets

    async def committed(self, partition):
        return await self.link.carry(partial(self._committed, partition))

    def _committed(self, partition):
        # A reset needs the partition stopped, so it takes effect between two readers.
        if reset := self._world.source_resets.pop(partition, None):
            self._world.fired(f"source offsets {reset}", partition)
            offset = self.cluster.committed.pop(partition, 0)
            if reset == "rewound":
                self.cluster.committed[partition] = self._world.rng.choice([0, self._world.rng.randint(0, offset)])
            elif reset == "past the end":
                self.cluster.committed[partition] = 1_000_000
        return self.cluster.committed.get(partition)
