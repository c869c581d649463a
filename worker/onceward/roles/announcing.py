"""The recovery consumer: it follows the leases topic, and opens each new epoch so that what older ones left is settled.

A stale holder can still write to that topic, so what is left to do is always asked of the journal.
"""

import asyncio
from collections.abc import Sequence

import orjson

from onceward_contracts.records import Message
from onceward_contracts.wire import Announcement

from ..core.engine import Engine
from ..core.partition import OwnedPartition
from ..core.ports import Broker
from ..errors import WrongJournalError
from ..runtime.signals import Signal


class RecoveryConsumer:
    def __init__(self, engine: Engine, broker: Broker) -> None:
        self._engine = engine
        self._ports = engine.ports
        self._broker = broker
        self._epochs: dict[int, int] = {}
        self.heard = Signal()

    async def start(self) -> None:
        """Check the journal against all that the group has announced, and go on listening."""
        await self._listen()
        self._ports.tasks.spawn(self._run())

    async def _run(self) -> None:
        while True:
            await self._listen()

    async def _listen(self) -> None:
        announcements = await self._ports.health.persist("reading the leases topic", self._broker.announcements)
        if announcements:
            await self._check(announcements)
        for heard in announcements:
            self._epochs[heard.partition] = max(heard.epoch, self._epochs.get(heard.partition, 0))
            owned = self._engine.partitions.get(heard.partition)
            if owned is None:
                continue
            if heard.epoch > owned.ownership.epoch:
                owned.lose()
            elif heard.epoch < owned.ownership.epoch and owned.is_serving:
                # A predecessor spoke late, and compaction would keep only its word.
                owned.ownership.serve(self._announce(owned))
        self.heard.fire()

    async def _check(self, announcements: Sequence[Announcement]) -> None:
        journal = self._ports.journal
        # Read after the announcements, so the journal can be behind them only if it has lost something.
        leases = await self._ports.health.persist("reading the journal", journal.leases)
        for heard in announcements:
            if heard.journal_id != journal.id:
                raise WrongJournalError(f"its id is {journal.id}, and the group's is {heard.journal_id!r}")
            lease = leases.get(heard.partition)
            epoch, commits = (lease.epoch, lease.commits) if lease else (0, 0)
            if heard.epoch > epoch:
                raise WrongJournalError(
                    f"it has partition {heard.partition} at epoch {epoch}, and the group has seen {heard.epoch}"
                )
            if heard.epoch == epoch and heard.commits > commits:
                raise WrongJournalError(
                    f"it has partition {heard.partition} at commit {commits}, and the group has seen {heard.commits}"
                )

    async def _announce(self, owned: OwnedPartition) -> None:
        partition, epoch, commits = owned.ownership.partition, owned.ownership.epoch, owned.writer.last_group_commit
        news = Announcement(self._ports.journal.id, partition, epoch, self._engine.holder, commits)
        message = Message("leases", b"%d" % partition, orjson.dumps(news), partition=0)
        await self._ports.health.persist("announcing", self._broker.publish, [message])

    async def _announce_progress(self, owned: OwnedPartition) -> None:
        """An epoch can last for months, so it alone would not give away last night's backup."""
        announced = 0
        while True:
            await asyncio.sleep(self._ports.tuning.lease_seconds)
            if owned.writer.last_group_commit > announced:
                announced = owned.writer.last_group_commit
                await self._announce(owned)

    async def open_epoch(self, owned: OwnedPartition) -> None:
        """Announce the epoch, and only then take up what older ones left."""
        ownership = owned.ownership
        await self._announce(owned)
        # Hearing it back means having heard every journal that spoke before this one.
        await self.heard.until(lambda: self._epochs.get(ownership.partition, 0) >= ownership.epoch)
        await owned.open()
        ownership.serve(self._announce_progress(owned))
