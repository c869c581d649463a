"""Follows the leases topic, and opens each new epoch so that what older ones left is settled.

A stale holder can still write to that topic, so whether work is owed is always asked of the journal.
"""

import asyncio
import logging
from collections.abc import Sequence

import orjson

from onceward_contracts.records import Message
from onceward_contracts.wire import Announcement

from ..core.engine import Engine
from ..core.leases import Keeper
from ..core.ports import Broker
from ..core.tenure import Tenure
from ..errors import WrongJournalError
from ..runtime.signals import Signal, within

log = logging.getLogger("onceward")


class RecoveryConsumer:
    def __init__(self, engine: Engine, broker: Broker) -> None:
        self._engine = engine
        self._broker = broker
        self._epochs: dict[int, int] = {}
        self.heard = Signal()

    async def start(self) -> None:
        """Check the journal against all that the group has announced, and go on listening."""
        await self._listen()
        self._engine.spawn(self._run())

    async def _run(self) -> None:
        while True:
            await self._listen()

    async def _listen(self) -> None:
        engine = self._engine
        announcements = await engine.health.persist("reading the leases topic", self._broker.announcements)
        if announcements:
            await self._check(announcements)
        for heard in announcements:
            self._epochs[heard.partition] = max(heard.epoch, self._epochs.get(heard.partition, 0))
            tenure = engine.tenures.get(heard.partition)
            if tenure is None:
                continue
            if heard.epoch > tenure.epoch:
                tenure.lose()
            elif heard.epoch < tenure.epoch and tenure.started and tenure.open:
                # A predecessor spoke late, and compaction would keep only its word.
                tenure.serve(self._announce(tenure))
        self.heard.fire()

    async def _check(self, announcements: Sequence[Announcement]) -> None:
        engine = self._engine
        # Read after the announcements, so the journal can be behind them only if it has lost something.
        leases = await engine.health.persist("reading the journal", engine.journal.leases)
        for heard in announcements:
            if heard.journal_id != engine.journal.id:
                raise WrongJournalError(f"its id is {engine.journal.id}, and the group's is {heard.journal_id!r}")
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

    async def _announce(self, tenure: Tenure) -> None:
        engine = self._engine
        news = Announcement(engine.journal.id, tenure.partition, tenure.epoch, engine.holder, tenure.durable_commits)
        message = Message("leases", b"%d" % tenure.partition, orjson.dumps(news), partition=0)
        await engine.health.persist("announcing", self._broker.publish, [message])

    async def _announce_progress(self, tenure: Tenure) -> None:
        """An epoch can last for months, so it alone would not give away last night's backup."""
        announced = 0
        while True:
            await asyncio.sleep(self._engine.tuning.lease_seconds)
            if tenure.durable_commits > announced:
                announced = tenure.durable_commits
                await self._announce(tenure)

    async def open_epoch(self, tenure: Tenure) -> None:
        """Announce the epoch, publish what older ones left, and start on their open attempts and debts."""
        await self._announce(tenure)
        # Hearing it back means having heard every journal that spoke before this one.
        await self.heard.until(lambda: self._epochs.get(tenure.partition, 0) >= tenure.epoch)
        await tenure.outbox.publish_inherited()
        tenure.started = True
        tenure.serve(tenure.sweeper.run())
        tenure.serve(self._announce_progress(tenure))


class LoneRecovery:
    """The recovery consumer with no worker around it. It joins no group and runs no handler."""

    def __init__(self, engine: Engine, broker: Broker) -> None:
        self.engine = engine
        self.stopping = False
        self._consumer = RecoveryConsumer(engine, broker)
        self._keeper = Keeper(engine)
        self._started = False

    def has_started(self) -> bool:
        return self._started

    async def run(self, stop: asyncio.Event, once: bool = False) -> None:
        """With `once`, return when every lease that has something to settle has had a pass or has a live holder."""
        engine = self.engine
        try:
            work = engine.spawn(self._work(once))
            work.add_done_callback(lambda _: stop.set())
            await engine.unless_failed(stop.wait())
            work.cancel()
            self.stopping = True
            for tenure in engine.tenures.values():
                tenure.close()
            await within(engine.tuning.drain_seconds + 5, engine.unless_failed(self._passes_over()))
        finally:
            engine.close()

    async def _passes_over(self) -> None:
        await self._keeper.disengaged.until(lambda: not self._keeper.engaged)

    async def _work(self, once: bool) -> None:
        engine = self.engine
        await self._consumer.start()
        self._started = True
        engine.spawn(self._keeper.run())
        lease_seconds = engine.tuning.lease_seconds
        # A dead holder's lease takes one period to expire, and another to count as unheld.
        patience_ends = engine.clock.monotonic() + 2 * lease_seconds + 1
        passed: set[int] = set()
        while True:
            unsettled = await engine.health.persist(
                "looking for work", engine.journal.unsettled_partitions, engine.clock.now_ms()
            )
            leases = await engine.health.persist("looking for work", engine.journal.leases)
            for partition in sorted(unsettled - self._keeper.engaged - passed):
                if leases[partition].remaining_ms <= -lease_seconds * 1000:
                    self._keeper.engaged.add(partition)
                    engine.spawn(self._keeper.hold(partition, self._pass, lease_seconds))
                    passed.update([partition] if once else [])
            if once and (unsettled <= passed or engine.clock.monotonic() > patience_ends):
                return await self._passes_over()
            await within(min(1, lease_seconds / 5), self._consumer.heard.next())

    async def _pass(self, tenure: Tenure) -> None:
        engine = self.engine
        ends_at = engine.clock.monotonic() + engine.tuning.drain_seconds
        if not self.stopping:
            tenure.serve(self._settle(tenure))
            await within(engine.tuning.drain_seconds, tenure.changed.until(lambda: not tenure.open))
        await tenure.drain(ends_at - engine.clock.monotonic())

    async def _settle(self, tenure: Tenure) -> None:
        await self._consumer.open_epoch(tenure)
        await tenure.sweeper.caught_up.wait()
        await tenure.read(self._keeper.pass_on_requests)
        # Let the requests reach their lanes: they queue for the same lock.
        await asyncio.sleep(0)
        await tenure.residents.load(())
        await tenure.changed.until(lambda: not tenure.residents.busy)
        tenure.close()
