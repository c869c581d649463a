"""The core's broker, on real Kafka."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from typing import Any

from onceward_contracts.records import Message
from onceward_contracts.wire import Announcement

from ..core.ports import Member
from ..runtime.health import Health
from ..settings import Settings
from . import topics
from .connection import Connection
from .follow import survey
from .follow.announcements import Announcements
from .follow.fetcher import Fetched, Fetcher
from .follow.reader import Reader
from .group.membership import Membership
from .produce import Producer

log = logging.getLogger("onceward")

# aiokafka has one fetch in flight per broker, so a partition that has run dry waits this long on idle ones.
FETCH_WAIT_MS = 100


class KafkaBroker:
    """`spawn` runs its background loops, and must be set before `join`."""

    spawn: Callable[[Coroutine[Any, Any, None]], "asyncio.Task[None]"]

    def __init__(self, app: str, settings: Settings, health: Health, source: str | None = None) -> None:
        self._settings = settings
        self.connection = connection = Connection(settings)
        self.topics = settings.topics(app)
        self.group = settings.commands_group(app)
        self.producer = Producer(connection, self.topics)
        self.commands = Reader(connection, self.topics["commands"], FETCH_WAIT_MS, bare=True)
        self._source = source
        self._fetcher = Fetcher(self.commands, health)
        self._announcements = Announcements(connection, self.topics["leases"])
        self._membership = Membership(
            connection, self.topics["commands"], self.group, settings.tuning().session_seconds, health
        )
        self._joined: asyncio.Task[None] | None = None

    async def prepare(self) -> None:
        """Fail now, and clearly, if the broker or the topics cannot be had."""
        await self.connection.check()
        if self._settings.create_topics:
            await topics.create_missing(self.connection, self.topics, self._settings.partitions)
        else:
            await topics.require(self.connection, self.topics.values(), "`onceward topics` says what to create.")

    async def close(self) -> None:
        await asyncio.gather(self.leave(), self.producer.close(), self.commands.close(), self._announcements.close())

    async def publish(self, messages: list[Message]) -> None:
        await self.producer.publish(messages)

    async def announcements(self) -> Sequence[Announcement]:
        return await self._announcements.news()

    async def join(self, member: Member, until_wanted: Callable[[], Awaitable[object]]) -> None:
        self.spawn(self._fetcher.run(until_wanted))
        self._joined = self.spawn(self._membership.run(member))

    async def leave(self) -> None:
        if self._joined is not None:
            if not self._joined.cancelling():
                self._joined.cancel()
            await asyncio.wait([self._joined])

    async def commit_offsets(self, offsets: Mapping[int, int]) -> bool:
        assigned = self._membership.assigned
        if assigned and assigned.isdisjoint(offsets):
            # Every lease is still another's. Committing what stands already is the only proof of membership.
            partition = min(assigned)
            offsets = {partition: await self._start_offset(partition)}
        return await self._membership.commit(offsets)

    async def _start_offset(self, partition: int) -> int:
        committed = await self._membership.committed(partition)
        if committed is not None:
            return committed
        first = (await self.commands.first_offsets([partition]))[partition]
        if first:
            log.warning("The group has no offset for partition %d, whose first %d records are gone.", partition, first)
        return first

    async def open_partition(self, partition: int) -> int:
        offset = await self._start_offset(partition)
        self.commands.seek({partition: offset})
        return offset

    async def fetch(self, partition: int) -> Fetched:
        return await self._fetcher.fetch(partition)

    def close_partition(self, partition: int) -> None:
        self.commands.drop(partition)

    async def oldest_record_ms(self) -> int | None:
        return await survey.oldest_record_ms(self.connection, filter(None, (self.topics["commands"], self._source)))
