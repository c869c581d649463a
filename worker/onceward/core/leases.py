"""Takes, renews and gives back leases. Kafka says who should have a partition; only the journal says who has."""

import asyncio
import logging
import os
import secrets
import socket
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from onceward_journal import JournalUnavailableError
from onceward_journal.store import Lease

from ..errors import WrongJournalError
from ..runtime.signals import Signal, within
from . import doubts
from .engine import Engine
from .tenure import Tenure

log = logging.getLogger("onceward")

# How often a lease that another still holds is asked for.
POLL_SECONDS = 0.1
RELEASE_SECONDS = 2
REQUESTS_MAX = 1000
# The two clocks need not run at quite the same rate.
_TRUSTED_SHARE = 0.95


def new_holder() -> str:
    """A name for this process on its leases. No two runs share one, even with the same host and pid."""
    return f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(4)}"


class Keeper:
    """`may_keep` says whether an open tenure's lease may be renewed. A draining one's always is."""

    def __init__(self, engine: Engine, may_keep: Callable[[], bool] = lambda: True) -> None:
        self._engine = engine
        self._may_keep = may_keep
        # Partitions being taken, held or given back.
        self.engaged: set[int] = set()
        self.disengaged = Signal()
        self._requests: dict[Tenure, set[int]] = {}

    async def hold(
        self, partition: int, use: Callable[[Tenure], Coroutine[Any, Any, None]], idle_seconds: float = 0
    ) -> bool:
        """Take the lease if it is free, and keep it until `use` returns or it is lost. False if it was not free."""
        engine = self._engine
        self.engaged.add(partition)
        try:
            asked_at = engine.clock.monotonic()
            try:
                grant = await engine.journal.acquire(
                    partition, engine.holder, engine.tuning.lease_seconds, idle_seconds
                )
            except JournalUnavailableError:
                return False
            if grant is None:
                return False
            tenure = engine.tenures[partition] = Tenure(engine, grant, self._valid_until(asked_at))
            engine.observer.lease_taken(partition)
            log.info("Partition %d is held under epoch %d.", partition, tenure.epoch)
            try:
                await use(tenure)
            finally:
                tenure.lose()
                del engine.tenures[partition]
                self._requests.pop(tenure, None)
            release = engine.health.persist("releasing", engine.journal.release, partition, tenure.epoch)
            await within(RELEASE_SECONDS, release)
            log.info("Partition %d is no longer held under epoch %d.", partition, tenure.epoch)
            return True
        finally:
            self.engaged.discard(partition)
            self.disengaged.fire()

    def _valid_until(self, asked_at: float) -> float:
        return asked_at + self._engine.tuning.lease_seconds * _TRUSTED_SHARE

    async def run(self) -> None:
        engine = self._engine
        while True:
            await engine.health.persist("renewing leases", self._renew)
            await asyncio.sleep(min(1, engine.tuning.lease_seconds / 5))

    async def _renew(self) -> None:
        engine = self._engine
        tenures = list(engine.tenures.values())
        kept = [tenure.partition for tenure in tenures if not tenure.open or self._may_keep()]
        asked_at = engine.clock.monotonic()
        renewed = await engine.journal.renew(engine.holder, kept, engine.tuning.lease_seconds) if kept else {}
        unrenewed = [tenure for tenure in tenures if renewed.get(tenure.partition) != tenure.epoch]
        for tenure in tenures:
            if tenure not in unrenewed:
                tenure.extend(self._valid_until(asked_at))
            tenure.residents.tidy()
            if tenure.outbox.published and not tenure.cut:
                tenure.staging()
        # With nothing to renew this still reads, so that readiness follows the journal.
        if unrenewed or not tenures:
            leases = await engine.journal.leases()
            for tenure in unrenewed:
                self._compare(tenure, leases.get(tenure.partition))
        if tenures:
            await self.pass_on_requests()

    def _compare(self, tenure: Tenure, lease: Lease | None) -> None:
        epoch = lease.epoch if lease else 0
        if epoch < tenure.epoch:
            raise WrongJournalError(f"partition {tenure.partition} went back from epoch {tenure.epoch} to {epoch}")
        if epoch > tenure.epoch and not tenure.lost:
            log.warning("Partition %d was taken over at epoch %d.", tenure.partition, epoch)
            tenure.lose()

    async def pass_on_requests(self) -> None:
        """Put operators' requests in their sessions' lanes, each once."""
        engine = self._engine
        waiting = await engine.journal.requests(engine.holder, REQUESTS_MAX)
        for seen in self._requests.values():
            seen.intersection_update(number for number, _, _ in waiting)
        for number, partition, request in waiting:
            tenure = engine.tenures.get(partition)
            if tenure is not None and tenure.started and tenure.open:
                seen = self._requests.setdefault(tenure, set())
                if number not in seen:
                    seen.add(number)
                    tenure.serve(_submit(tenure, request.session_id, partial(doubts.carry_out, number, request)))


async def _submit(tenure: Tenure, session_id: str, job: Any) -> None:
    (await tenure.residents.lane(session_id)).submit(job)
