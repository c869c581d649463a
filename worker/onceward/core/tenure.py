"""One partition under one epoch. It owns all of that partition's memory, and is thrown away whole."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from onceward_contracts.records import pack
from onceward_journal.store import Grant, OutboxRow

from ..runtime.signals import Signal, within
from .commit import Commit
from .debts import Sweeper
from .engine import Engine
from .intake import Intake
from .outbox import Outbox
from .residents import Residents

log = logging.getLogger("onceward")
Result = TypeVar("Result")

CRASHES_BEFORE_CARE = 2
# After the drain time, this long to commit and publish what has finished.
FLUSH_SECONDS = 2


class Tenure:
    def __init__(self, engine: Engine, grant: Grant, valid_until: float) -> None:
        self.engine = engine
        self.partition = grant.partition
        self.epoch = grant.epoch
        self.crashes = grant.crashes
        # Where workers keep dying, even `state` commands get their prefix first, so that the culprit shows.
        self.careful = grant.crashes >= CRASHES_BEFORE_CARE
        self.valid_until = valid_until
        # It starts new work until `open` ends, stages writes until it is `cut`, and commits until it is `lost`.
        self.open = True
        self.cut = False
        self.lost = False
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.started = False
        # The sessions in which a direct caller has applied something.
        self.applied_to: set[str] = set()
        self.changed = Signal()
        self.renewed = Signal()
        self.batch: Commit | None = None
        self._in_flight: Commit | None = None
        self._commits = 0
        self._outbox_rows = 0
        self._services: dict[asyncio.Task[Any], None] = {}
        self.residents = Residents(self)
        self.intake = Intake(self)
        self.outbox = Outbox(self)
        self.sweeper = Sweeper(self)

    @property
    def buffer_share(self) -> int:
        return self.engine.tuning.buffer_bytes_max // max(1, len(self.engine.tenures))

    @property
    def durable_commits(self) -> int:
        return self._commits - (self._in_flight is not None)

    def serve(self, work: Coroutine[Any, Any, Any]) -> "asyncio.Task[Any]":
        """Run something that feeds the lanes, for as long as the tenure is open."""
        task = self.engine.spawn(work)
        self._services[task] = None
        task.add_done_callback(self._services.pop)
        return task

    async def read(self, call: Callable[..., Awaitable[Result]], *arguments: Any) -> Result:
        return await self.engine.health.persist("reading the journal", call, *arguments)

    def extend(self, valid_until: float) -> None:
        self.valid_until = valid_until
        self.renewed.fire()

    def is_valid(self) -> bool:
        return self.engine.clock.monotonic() < self.valid_until

    async def until_valid(self) -> None:
        await self.renewed.until(self.is_valid)

    def staging(self) -> Commit:
        """The batch that the next commit takes. Fill it without awaiting, and what you add is atomic."""
        if self.cut:
            raise asyncio.CancelledError
        batch = self.batch
        if batch is None:
            batch = self.batch = Commit(self.partition, self.epoch)
            self.engine.committer.add(self)
        return batch

    async def barrier(self) -> None:
        """Wait until all that is staged is durable."""
        if batch := self.batch or self._in_flight:
            await batch.landed.next()

    async def catch_up(self) -> None:
        """Wait until what is staged is durable, and the outbox has room for more."""
        await self.barrier()
        await self.changed.until(self.outbox.has_room)

    def is_unwritten(self, session_key: bytes) -> bool:
        return any(batch is not None and session_key in batch.sessions for batch in (self.batch, self._in_flight))

    def seal(self) -> Commit:
        batch = self._in_flight = self.batch
        assert batch is not None
        self.batch = None
        batch.number = self._commits = self._commits + 1
        batch.published, self.outbox.published = self.outbox.published, []
        self.fill_outbox(batch)
        return batch

    def fill_outbox(self, batch: Commit) -> None:
        if batch.messages:
            self._outbox_rows += 1
            row = (self.partition, self.epoch, self._outbox_rows, len(batch.messages), pack(batch.messages))
            batch.outbox.append(row)

    def land(self, batch: Commit) -> None:
        """The batch is durable: only now may its offsets advance and its messages leave."""
        if batch is self._in_flight:
            self._in_flight = None
        if self.lost:
            return
        self.intake.done(batch.offsets, batch.freed)
        self.residents.release(batch.keys)
        self.sweeper.notice(batch)
        for span in batch.spans:
            span.committed()
        if batch.outbox and self.engine.broker is not None:
            row = batch.outbox[0]
            self.outbox.add(OutboxRow(row[:3], batch.messages, len(row[4])), batch.spans)
        else:
            for span in batch.spans:
                span.end()
        for callback in batch.after_commit:
            callback()
        self.changed.fire()

    def close(self) -> None:
        """Start nothing more. What is queued and not begun is left to the next holder."""
        if self.open:
            self.open = False
            for task in self._services:
                task.cancel()
            self.residents.stop_waiting()
            self.changed.fire()

    def _cut(self) -> None:
        self.close()
        if not self.cut:
            self.cut = True
            self.residents.cancel()

    def lose(self) -> None:
        """A later epoch exists, or the process is ending: nothing more of this one is written."""
        self._cut()
        if not self.lost:
            self.lost = True
            self.ended.set_result(None)
        self.changed.fire()

    async def drain(self, seconds: float) -> None:
        """Let running work finish for so long, and commit and publish what did."""
        self.close()
        if not await within(seconds, self.changed.until(lambda: self.lost or not self.residents.busy)):
            log.warning("Partition %d still had work running when its drain ended.", self.partition)
        self._cut()
        await within(FLUSH_SECONDS, self._flush())

    async def _flush(self) -> None:
        def written() -> bool:
            return self.lost or not (self.batch or self._in_flight)

        await self.changed.until(lambda: written() and (self.lost or not self.outbox.size))
        if self.outbox.published and not self.lost:
            self.batch = Commit(self.partition, self.epoch)
            self.engine.committer.add(self)
            await self.changed.until(written)
