"""The recovery consumer with no worker around it. It joins no group and runs no handler."""

import asyncio

from ..core.engine import Engine
from ..core.leases import LeaseManager
from ..core.partition import OwnedPartition
from ..core.ports import Broker
from ..runtime.signals import within
from .announcing import RecoveryConsumer


class LoneRecovery:
    """It borrows each lease that has work to settle and has lain unheld for a whole period, for one pass."""

    def __init__(self, engine: Engine, broker: Broker) -> None:
        self.engine = engine
        self._ports = engine.ports
        lease_seconds = engine.ports.tuning.lease_seconds
        self._look_seconds = min(1, lease_seconds / 5)
        self._consumer = RecoveryConsumer(engine, broker)
        self._leases = LeaseManager(engine, self._pass, idle_seconds=lease_seconds, poll_seconds=self._look_seconds)
        self._passed: set[int] = set()
        self._started = False

    def has_started(self) -> bool:
        return self._started

    async def run(self, stop: asyncio.Event, once: bool = False) -> None:
        """With `once`, return when every lease that has something to settle has had a pass or has a live holder."""
        tasks = self._ports.tasks
        try:
            looking = tasks.spawn(self._look_for_work(once))
            looking.add_done_callback(lambda _: stop.set())
            await tasks.unless_failed(stop.wait())
            looking.cancel()
            self._leases.want(())
            for owned in self.engine.partitions.values():
                owned.close()
            await within(self._ports.tuning.drain_seconds + 5, tasks.unless_failed(self._leases.until_none_held()))
        finally:
            self.engine.close()

    async def _look_for_work(self, once: bool) -> None:
        ports, leases = self._ports, self._leases
        await self._consumer.start()
        self._started = True
        leases.start()
        # A dead holder's lease takes one period to expire, and another to count as unheld.
        patience_ends = ports.clock.monotonic() + 2 * ports.tuning.lease_seconds + 1
        while True:
            unsettled = await ports.health.persist(
                "looking for work", ports.journal.unsettled_partitions, ports.clock.now_ms()
            )
            if once and (unsettled <= self._passed or ports.clock.monotonic() > patience_ends):
                return await leases.until_none_held()
            leases.want(unsettled - self._passed if once else unsettled)
            await within(self._look_seconds, self._consumer.heard.next())

    async def _pass(self, owned: OwnedPartition) -> None:
        clock, seconds = self._ports.clock, self._ports.tuning.drain_seconds
        ends_at = clock.monotonic() + seconds
        if owned.ownership.partition in self._leases.wanted:
            self._passed.add(owned.ownership.partition)
            owned.ownership.serve(self._settle(owned))
            await within(seconds, owned.until_closed())
        await owned.drain(ends_at - clock.monotonic())

    async def _settle(self, owned: OwnedPartition) -> None:
        await self._consumer.open_epoch(owned)
        await owned.due.caught_up.wait()
        await owned.ownership.read(self._leases.pass_on_requests)
        # Let the requests reach their lanes: they queue for the same lock.
        await asyncio.sleep(0)
        await owned.cache.load(())
        await owned.until_idle()
        owned.close()
