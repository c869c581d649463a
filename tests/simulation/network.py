"""Links that delay, drop and repeat, and the journal that all of a world's processes share."""

import sqlite3
from functools import cache
from typing import TYPE_CHECKING

from onceward.errors import BrokerUnavailableError
from onceward.testing.broker import Connection
from onceward.testing.link import Link, MemoryDriver
from onceward_journal import JournalUnavailableError
from onceward_journal.statements import migrations

from .plan import LEASE_SECONDS

if TYPE_CHECKING:
    from .world import Node


class FaultyLink(Link):
    """A request that has left goes on, and may take effect, whatever becomes of its sender."""

    def __init__(self, node: "Node", name: str) -> None:
        self._node = node
        self._name = name
        self.world = node.world
        self._down_until = 0.0

    @property
    def is_up(self) -> bool:
        node = self._node
        return self.world.loop.now >= self._down_until and node.held is None and not node.is_dead

    def cut(self, seconds: float) -> None:
        self._down_until = self.world.loop.now + seconds

    def unavailable(self) -> Exception:
        return (JournalUnavailableError if self._name == "journal" else BrokerUnavailableError)(
            self._name, "no answer."
        )

    def carry(self, work):
        world = self.world
        loop, rng = world.loop, world.rng
        reply = loop.create_future()
        if self._node.is_dead:
            reply.cancel()
        elif loop.now < self._down_until:
            # Refused at once, or left hanging until the outage ends.
            loop.after(rng.choice([0.05, self._down_until - loop.now]), _settle, reply, self.unavailable(), True)
        elif world.mishap("late request", self._name):
            loop.after(0.05, _settle, reply, self.unavailable(), True)
            world.delay_until(loop.now + (late := rng.uniform(0.05, 1.5 * LEASE_SECONDS)))
            loop.after(late, self._arrive, work, reply)
        else:
            loop.after(0.001 + 0.02 * rng.random() ** 3, self._arrive, work, reply)
        return reply

    def _arrive(self, work, reply) -> None:
        world = self.world
        changes = world.database.total_changes
        try:
            value = work()
        except Exception as error:
            return _settle(reply, error, True)
        # More rows than a renewal touches.
        if world.database.total_changes > changes + world.plan.partitions:
            world.nemesis.attract(self._node)
        if world.mishap("lost reply", self._name):
            return world.loop.after(0.05, _settle, reply, self.unavailable(), True)
        if world.mishap("late reply", self._name):
            return world.loop.after(1.5 * LEASE_SECONDS * world.rng.random() ** 3, _settle, reply, value, False)
        if world.rng.random() < 0.3:
            return world.loop.after(0.02 * world.rng.random(), _settle, reply, value, False)
        return _settle(reply, value, False)


def _settle(reply, outcome, is_error: bool) -> None:
    if not reply.done():
        (reply.set_exception if is_error else reply.set_result)(outcome)


class FaultyConnection(Connection):
    def __init__(self, node: "Node") -> None:
        super().__init__(node.world.cluster, FaultyLink(node, "broker"))
        self._node = node
        self._world = node.world

    def _append(self, messages) -> None:
        if messages and self._world.mishap("torn publish", "broker"):
            # Each topic keeps its order, and gets as far as it gets.
            room = {message.topic: self._world.rng.randint(0, len(messages)) for message in messages}
            super()._append([message for index, message in enumerate(messages) if index < room[message.topic]])
            raise self.link.unavailable()
        super()._append(messages)
        self._world.nemesis.attract(self._node)

    async def open_partition(self, partition: int) -> int:
        # A reset needs the partition stopped, so it takes effect between two readers.
        if (offset := self._world.resets.pop(partition, None)) is not None:
            self.cluster.committed[partition] = min(offset, self.cluster.start_offset(partition))
        return await super().open_partition(partition)

    def records_per_fetch(self) -> int:
        return self._world.rng.choice([1, 3, 500, 500])


class SharedDriver(MemoryDriver):
    def connect(self) -> sqlite3.Connection:
        return _database()

    async def write(self, writes):
        obstacles = await super().write(writes)
        self._link.world.reached["fenced commits"] += "fenced" in obstacles.values()
        return obstacles

    def offload(self, work):
        return self._link.carry(work)


@cache
def _database() -> sqlite3.Connection:
    """One for all the seeds of a process: emptying it keeps its prepared statements, which copying would not."""
    database = MemoryDriver(Link(), lambda: _clock[0]()).connect()
    for script in migrations("sqlite"):
        database.executescript(script)
    return database


_clock = [float]


def empty_database(app: str, journal_id: str, now) -> sqlite3.Connection:
    database = _database()
    _clock[0] = now
    for (table,) in database.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall():
        database.execute(f"DELETE FROM {table}")
    database.execute("INSERT INTO meta (app, journal_id) VALUES (?, ?)", (app, journal_id))
    return database
