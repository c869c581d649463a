"""A member of the worker group: it holds the partitions that Kafka assigns, for as long as it may."""

import asyncio
from collections.abc import Collection, Mapping

from onceward_contracts.records import BACKLOG

from ..core.engine import Engine
from ..core.leases import RELEASE_SECONDS, LeaseManager
from ..core.partition import OwnedPartition, retention
from ..core.partition.owned import FLUSH_SECONDS
from ..core.ports import Broker
from ..runtime.signals import within
from .announcing import RecoveryConsumer

# How long a stopping worker stays in the group, so that quick partitions can commit their last offsets.
LINGER_SECONDS = 1


class Worker:
    def __init__(self, engine: Engine, broker: Broker) -> None:
        self.engine = engine
        self.stopping = False
        self._ports = engine.ports
        self._broker = broker
        self._consumer = RecoveryConsumer(engine, broker)
        self._leases = LeaseManager(engine, self._use, self._is_member)
        self._confirmed_at = float("-inf")
        # The last offsets of partitions that it has given up, until they are committed.
        self._parting_offsets: dict[int, int] = {}

    def assign(self, partitions: Collection[int]) -> None:
        self._confirmed_at = self._ports.clock.monotonic()
        self._keep_only(() if self.stopping else partitions)

    def _keep_only(self, partitions: Collection[int]) -> None:
        self._leases.want(partitions)
        for partition, owned in self.engine.partitions.items():
            if partition not in self._leases.wanted:
                owned.close()

    def offsets(self) -> Mapping[int, int]:
        safe = {partition: owned.intake.safe_offset() for partition, owned in self.engine.partitions.items()}
        return self._parting_offsets | {partition: offset for partition, offset in safe.items() if offset is not None}

    def has_started(self) -> bool:
        """The group has given it an assignment, even an empty one."""
        return self._confirmed_at > float("-inf")

    def _is_member(self) -> bool:
        """Otherwise a worker that had lost the broker would keep its partitions for ever."""
        return self._ports.clock.monotonic() - self._confirmed_at < self._ports.tuning.session_seconds

    async def run(self, stop: asyncio.Event) -> None:
        """Work until `stop` is set, and then drain. Ends within the drain time and a few seconds."""
        tasks = self._ports.tasks
        try:
            starting = tasks.spawn(self._start())
            await tasks.unless_failed(stop.wait())
            starting.cancel()
            budget = self._ports.tuning.drain_seconds + FLUSH_SECONDS + RELEASE_SECONDS + 0.5
            await within(budget, tasks.unless_failed(self._stop()))
        finally:
            self.engine.close()

    async def _start(self) -> None:
        ports = self._ports
        await self._consumer.start()
        self._leases.start()
        await ports.health.persist(
            "joining the group", self._broker.join, self, self.engine.pacing.until_records_are_wanted
        )
        if ports.tuning.dedupe_seconds is not None:
            ports.tasks.spawn(retention.run(ports, self.engine.partitions, self._broker, ports.tuning.dedupe_seconds))
        while True:
            await asyncio.sleep(min(1, ports.tuning.session_seconds / 5))
            await self._commit_offsets()

    async def _commit_offsets(self) -> None:
        asked_at = self._ports.clock.monotonic()
        parting = dict(self._parting_offsets)
        if await self._ports.health.persist("committing offsets", lambda: self._broker.commit_offsets(self.offsets())):
            self._confirmed_at = max(self._confirmed_at, asked_at)
            self._parting_offsets = dict(self._parting_offsets.items() - parting.items())

    async def _use(self, owned: OwnedPartition) -> None:
        partition = owned.ownership.partition
        self._parting_offsets.pop(partition, None)
        if partition in self._leases.wanted:
            owned.ownership.serve(self._consume(owned))
            await owned.until_closed()
        await owned.drain(self._ports.tuning.drain_seconds)
        if self.stopping and (offset := owned.intake.safe_offset()) is not None:
            self._parting_offsets[partition] = offset

    async def _consume(self, owned: OwnedPartition) -> None:
        await self._consumer.open_epoch(owned)
        if owned.ownership.crashes:
            owned.ownership.serve(self._prove_steady(owned))
        await owned.intake.run(self._broker)

    async def _prove_steady(self, owned: OwnedPartition) -> None:
        """Once all that the last crash could have had in hand is answered, nothing here is a suspect."""
        ownership, intake = owned.ownership, owned.intake
        await asyncio.sleep(self._ports.tuning.lease_seconds / 2)
        reached = intake.position or 0
        await ownership.changed.until(lambda: (intake.safe_offset() or 0) >= reached)
        # The offsets say nothing of parked deliveries, which are taken up again without being fetched.
        await owned.due.caught_up.wait()
        for lane in [lane for lane in owned.cache.lanes.values() if BACKLOG in lane.session.pending]:
            while lane.is_busy and BACKLOG in lane.session.pending:
                await ownership.changed.next()
        await ownership.read(self._ports.journal.mark_steady, ownership.partition, ownership.epoch)
        ownership.crashes = 0

    async def _stop(self) -> None:
        self.stopping = True
        self._keep_only(())
        await within(LINGER_SECONDS, self._leases.until_none_held())
        await within(LINGER_SECONDS, self._commit_offsets())
        # Leaving now lets others take each partition as soon as it is released.
        await within(LINGER_SECONDS, self._broker.leave())
        await self._leases.until_none_held()
