"""A member of the worker group: it holds the partitions that Kafka assigns, for as long as it may."""

import asyncio
from collections.abc import Collection, Mapping

from onceward_contracts.records import BACKLOG

from ..core import retention
from ..core.engine import Engine
from ..core.leases import POLL_SECONDS, RELEASE_SECONDS, Keeper
from ..core.ports import Broker
from ..core.tenure import FLUSH_SECONDS, Tenure
from ..runtime.signals import Signal, within
from .recover import RecoveryConsumer

# How long a stopping worker stays in the group, so that quick partitions can commit their last offsets.
LINGER_SECONDS = 1


class Worker:
    def __init__(self, engine: Engine, broker: Broker) -> None:
        self.engine = engine
        self.stopping = False
        self._broker = broker
        self._consumer = RecoveryConsumer(engine, broker)
        self._keeper = Keeper(engine, self._is_member)
        self._assigned: frozenset[int] = frozenset()
        self._reassigned = Signal()
        self._confirmed_at = float("-inf")
        # The last offsets of tenures that have ended, until they are committed.
        self._parting_offsets: dict[int, int] = {}

    def assign(self, partitions: Collection[int]) -> None:
        self._confirmed_at = self.engine.clock.monotonic()
        self._set_assigned(() if self.stopping else partitions)

    def _set_assigned(self, partitions: Collection[int]) -> None:
        self._assigned = frozenset(partitions)
        for tenure in self.engine.tenures.values():
            if tenure.partition not in self._assigned:
                tenure.close()
        self._reassigned.fire()

    def offsets(self) -> Mapping[int, int]:
        safe = {partition: tenure.intake.safe_offset() for partition, tenure in self.engine.tenures.items()}
        return self._parting_offsets | {partition: offset for partition, offset in safe.items() if offset is not None}

    def has_started(self) -> bool:
        """The group has given it an assignment, even an empty one."""
        return self._confirmed_at > float("-inf")

    def _is_member(self) -> bool:
        """Otherwise a worker that had lost the broker would keep its partitions for ever."""
        return self.engine.clock.monotonic() - self._confirmed_at < self.engine.tuning.session_seconds

    async def run(self, stop: asyncio.Event) -> None:
        """Work until `stop` is set, and then drain. Ends within the drain time and a few seconds."""
        engine = self.engine
        try:
            starting = engine.spawn(self._start())
            await engine.unless_failed(stop.wait())
            starting.cancel()
            budget = engine.tuning.drain_seconds + FLUSH_SECONDS + RELEASE_SECONDS + 0.5
            await within(budget, engine.unless_failed(self._stop()))
        finally:
            engine.close()

    async def _start(self) -> None:
        engine = self.engine
        await self._consumer.start()
        engine.spawn(self._keeper.run())
        engine.spawn(self._take_assigned())
        await engine.health.persist("joining the group", self._broker.join, self)
        if engine.tuning.dedupe_seconds is not None:
            engine.spawn(retention.run(engine, self._broker, engine.tuning.dedupe_seconds))
        while True:
            await asyncio.sleep(min(1, engine.tuning.session_seconds / 5))
            await self._commit_offsets()

    async def _commit_offsets(self) -> None:
        engine = self.engine
        asked_at = engine.clock.monotonic()
        parting = dict(self._parting_offsets)
        if await engine.health.persist("committing offsets", lambda: self._broker.commit_offsets(self.offsets())):
            self._confirmed_at = max(self._confirmed_at, asked_at)
            self._parting_offsets = dict(self._parting_offsets.items() - parting.items())

    async def _take_assigned(self) -> None:
        engine, keeper = self.engine, self._keeper
        while True:
            wanted = self._assigned - keeper.engaged
            if wanted and self._is_member():
                leases = await engine.health.persist("reading the journal", engine.journal.leases)
                for partition in sorted(self._assigned - keeper.engaged) if self._is_member() else ():
                    lease = leases.get(partition)
                    if lease is None or lease.remaining_ms <= 0 or lease.holder == engine.holder:
                        keeper.engaged.add(partition)
                        engine.spawn(self._hold(partition))
            await within(POLL_SECONDS if wanted else None, self._reassigned.next())

    async def _hold(self, partition: int) -> None:
        if await self._keeper.hold(partition, self._use):
            self._reassigned.fire()
        else:
            asyncio.get_running_loop().call_later(POLL_SECONDS, self._reassigned.fire)

    async def _use(self, tenure: Tenure) -> None:
        self._parting_offsets.pop(tenure.partition, None)
        if tenure.partition in self._assigned:
            tenure.serve(self._consume(tenure))
            await tenure.changed.until(lambda: not tenure.open)
        await tenure.drain(self.engine.tuning.drain_seconds)
        if self.stopping and (offset := tenure.intake.safe_offset()) is not None:
            self._parting_offsets[tenure.partition] = offset

    async def _consume(self, tenure: Tenure) -> None:
        await self._consumer.open_epoch(tenure)
        if tenure.crashes:
            tenure.serve(self._prove_steady(tenure))
        await tenure.intake.run(self._broker)

    async def _prove_steady(self, tenure: Tenure) -> None:
        """Once all that the last crash could have had in hand is answered, nothing here is a suspect."""
        engine, intake = self.engine, tenure.intake
        await asyncio.sleep(engine.tuning.lease_seconds / 2)
        reached = intake.position or 0
        await tenure.changed.until(lambda: (intake.safe_offset() or 0) >= reached)
        # The offsets say nothing of parked deliveries, which are taken up again without being fetched.
        await tenure.sweeper.caught_up.wait()
        tails = [lane for lane in tenure.residents.lanes.values() if BACKLOG in lane.session.debts]
        for lane in tails:
            while lane.task is not None and BACKLOG in lane.session.debts:
                await tenure.changed.next()
        await tenure.read(engine.journal.mark_steady, tenure.partition, tenure.epoch)
        tenure.careful = False

    async def _stop(self) -> None:
        keeper = self._keeper
        self.stopping = True
        self._set_assigned(())
        await within(LINGER_SECONDS, keeper.disengaged.until(lambda: not keeper.engaged))
        await within(LINGER_SECONDS, self._commit_offsets())
        # Leaving now lets others take each partition as soon as it is released.
        await within(LINGER_SECONDS, self._broker.leave())
        await keeper.disengaged.until(lambda: not keeper.engaged)
