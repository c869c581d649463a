"""Fills a journal through the worker's own rules and commits, with no worker and no broker."""

from collections.abc import Mapping

import asyncpg
import orjson

from onceward_contracts.batch import Batch
from onceward_contracts.records import Attempt, Effects, Envelope, Origin
from onceward_contracts.rules import admit, finish
from onceward_contracts.rules.finish import Ending
from onceward_contracts.rules.modes import MODES
from onceward_contracts.session import Session, index_key
from onceward_contracts.wire import Command, CommandKeys
from onceward_journal import Journal
from onceward_journal.driver import Wanted
from onceward_journal.writes import CommitKey, Writes

EPOCH = 1


class Filler:
    """Holds every partition of a new journal. Stage commands in `batches`, and `commit` them under any time."""

    def __init__(self, journal: Journal, partitions: int) -> None:
        self._journal = journal
        self._next_blocks: dict[int, int] = {}
        self._commits = self._offset = 0
        self.batches = [Batch(partition, EPOCH) for partition in range(partitions)]

    async def start(self) -> None:
        for batch in self.batches:
            await self._journal.acquire(batch.partition, "benchmark", 3600)
            self._next_blocks[batch.partition] = await self._journal.next_block(batch.partition)

    async def load(self, homes: Mapping[str, int]) -> dict[str, Session]:
        return await self._journal.load([Wanted(name.encode(), home, EPOCH) for name, home in homes.items()])

    def begin(self, session: Session, command: Command, effects: Effects, at_ms: int) -> Attempt:
        members = {"session_id": session.id, "command_id": command.command_id, "command_kind": command.kind}
        self._offset += 1
        source = Origin(session.home, self._offset)
        envelope = Envelope(orjson.dumps(members | {"payload": command.payload}), None, source)
        key = CommandKeys(self._journal.app, session.id).of(command.command_id)
        session.sequence += 1
        return admit.first_attempt(command, envelope, key, MODES[effects], False, EPOCH, session.sequence, at_ms)

    def settle(self, session: Session, attempt: Attempt, ending: Ending, at_ms: int) -> None:
        record = finish.record_of(session.id, attempt, ending, EPOCH, at_ms)
        self.batches[session.home].settle(session, index_key(session.stem, attempt.key), attempt.key, record, None)

    async def commit(self, at_ms: int) -> None:
        """Its messages count as published."""
        self._commits = number = self._commits + 1
        parts = []
        for batch in self.batches:
            spent = [CommitKey(batch.partition, EPOCH, number - 1)]
            parts.append(Writes.of(batch, number, self._next_blocks[batch.partition], number, spent=spent))
            self._next_blocks[batch.partition] += len(parts[-1].blocks)
        assert not await self._journal.commit(parts)
        ids = [block.id for part in parts for block in part.blocks]
        await self._journal.among("UPDATE journal.blocks SET at_ms = $1 WHERE id IN ({})", ids, at_ms)
        self.batches = [Batch(batch.partition, EPOCH) for batch in self.batches]

    async def finish(self) -> None:
        for batch in self.batches:
            await self._journal.release(batch.partition, EPOCH)


async def vacuum(url: str, app: str) -> None:
    """On a connection of its own, since the journal's would time out on a large one."""
    connection = await asyncpg.connect(url)
    try:
        # Setting the times back left a dead row for each block, which no real journal has.
        await connection.execute(f'VACUUM FULL "onceward_{app}".blocks')
        await connection.execute("VACUUM ANALYZE")
    finally:
        await connection.close()
