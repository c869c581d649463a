"""Takes, renews and gives back leases. A role says which partitions it wants; only the journal says who has them."""

import asyncio
import logging
import os
import secrets
import socket
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

from onceward_journal import JournalUnavailableError
from onceward_journal.store import Lease

from ..errors import WrongJournalError
from ..runtime.signals import Signal, within
from .engine import Engine
from .ownership import Life
from .partition import OwnedPartition

log = logging.getLogger("onceward")

POLL_SECONDS = 0.1
RELEASE_SECONDS = 2
REQUESTS_MAX = 1000
# The two clocks need not run at quite the same rate.
_TRUSTED_SHARE = 0.95


def new_holder() -> str:
    """A name for this process on its leases. No two runs share one, even with the same host and pid."""
    return f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(4)}"


class LeaseManager:
    """The one loop for every role. It takes each wanted lease once it is free, and keeps it until `use` returns.

    `is_entitled` says whether a lease may be taken, or an open partition's renewed. A draining one's always is.
    A lease is free once nobody has held it for `idle_seconds`; until then it is asked for every `poll_seconds`.
    """

    def __init__(
        self,
        engine: Engine,
        use: Callable[[OwnedPartition], Awaitable[None]],
        is_entitled: Callable[[], bool] = lambda: True,
        idle_seconds: float = 0,
        poll_seconds: float = POLL_SECONDS,
    ) -> None:
        self._engine = engine
        self._ports = engine.ports
        self._use = use
        self._is_entitled = is_entitled
        self._idle_seconds = idle_seconds
        self._poll_seconds = poll_seconds
        self.wanted: frozenset[int] = frozenset()
        # Partitions being taken, held or given back.
        self._engaged: set[int] = set()
        # Fired when either of those two changes.
        self.changed = Signal()

    def want(self, partitions: Iterable[int]) -> None:
        self.wanted = frozenset(partitions)
        self.changed.fire()

    async def until_none_held(self) -> None:
        await self.changed.until(lambda: not self._engaged)

    def start(self) -> None:
        self._ports.tasks.spawn(self._take_wanted())
        self._ports.tasks.spawn(self._keep())

    async def _take_wanted(self) -> None:
        ports = self._ports
        while True:
            if self.wanted - self._engaged and self._is_entitled():
                leases = await ports.health.persist("reading the journal", ports.journal.leases)
                for partition in sorted(self.wanted - self._engaged) if self._is_entitled() else ():
                    if self._is_free(leases.get(partition)):
                        self._engaged.add(partition)
                        ports.tasks.spawn(self._hold(partition))
            await within(self._poll_seconds if self.wanted - self._engaged else None, self.changed.next())

    def _is_free(self, lease: Lease | None) -> bool:
        return lease is None or lease.holder == self._engine.holder or lease.remaining_ms <= -self._idle_seconds * 1000

    async def _hold(self, partition: int) -> None:
        engine, ports = self._engine, self._ports
        try:
            grant, asked_at = None, ports.clock.monotonic()
            with suppress(JournalUnavailableError):
                grant = await ports.journal.acquire(
                    partition, engine.holder, ports.tuning.lease_seconds, self._idle_seconds
                )
            if grant is None:
                return await asyncio.sleep(POLL_SECONDS)
            owned = engine.own(grant, self._valid_until(asked_at))
            log.info("Partition %d is held under epoch %d.", partition, grant.epoch)
            try:
                await self._use(owned)
            finally:
                owned.lose()
                del engine.partitions[partition]
            await within(
                RELEASE_SECONDS, ports.health.persist("releasing", ports.journal.release, partition, grant.epoch)
            )
            return log.info("Partition %d is no longer held under epoch %d.", partition, grant.epoch)
        finally:
            self._engaged.discard(partition)
            self.changed.fire()

    def _valid_until(self, asked_at: float) -> float:
        return asked_at + self._ports.tuning.lease_seconds * _TRUSTED_SHARE

    async def _keep(self) -> None:
        while True:
            await self._ports.health.persist("renewing leases", self._renew)
            await asyncio.sleep(min(1, self._ports.tuning.lease_seconds / 5))

    async def _renew(self) -> None:
        journal, held = self._ports.journal, dict(self._engine.partitions)
        kept = [partition for partition, owned in held.items() if not owned.ownership.is_open or self._is_entitled()]
        asked_at = self._ports.clock.monotonic()
        renewed = await journal.renew(self._engine.holder, kept, self._ports.tuning.lease_seconds)
        unrenewed = []
        for partition, owned in held.items():
            if renewed.get(partition) == owned.ownership.epoch:
                owned.ownership.extend(self._valid_until(asked_at))
            else:
                unrenewed.append(owned)
            owned.tidy()
        # With nothing to renew this still reads, so that readiness follows the journal.
        if unrenewed or not held:
            leases = await journal.leases()
            for owned in unrenewed:
                _compare(owned, leases.get(owned.ownership.partition))
        if held:
            await self.pass_on_requests()

    async def pass_on_requests(self) -> None:
        waiting = await self._ports.journal.requests(self._engine.holder, REQUESTS_MAX)
        for owned in self._engine.partitions.values():
            owned.take_requests(waiting)


def _compare(owned: OwnedPartition, lease: Lease | None) -> None:
    ours, epoch = owned.ownership, lease.epoch if lease else 0
    if epoch < ours.epoch:
        raise WrongJournalError(f"partition {ours.partition} went back from epoch {ours.epoch} to {epoch}")
    if epoch > ours.epoch and ours.life is not Life.LOST:
        log.warning("Partition %d was taken over at epoch %d.", ours.partition, epoch)
        owned.lose()
