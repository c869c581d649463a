"""Publishes what has been committed, in order, and has it deleted once the broker holds it."""

import asyncio
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING

from onceward_contracts.records import Message
from onceward_journal.store import OutboxRow

from ..runtime.signals import Signal
from .ports import Span

if TYPE_CHECKING:
    from .engine import Engine
    from .tenure import Tenure

BYTES_PER_PUBLISH = 4_000_000
# Each partition costs a publish the same however few its messages, so under load they are let gather.
BUSY_MESSAGES = 64
LINGER_SECONDS = 0.01
ROWS_PER_READ = 16


class Publisher:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._rows: deque[tuple[Outbox, OutboxRow, Sequence[Span]]] = deque()
        self._added = Signal()

    def add(self, outbox: "Outbox", row: OutboxRow, spans: Sequence[Span]) -> None:
        self._rows.append((outbox, row, spans))
        self._added.fire()

    async def run(self) -> None:
        engine = self._engine
        while engine.broker is not None:
            await self._added.until(lambda: self._rows)
            group = []
            messages: list[Message] = []
            size = 0
            while self._rows and size < BYTES_PER_PUBLISH:
                outbox, row, _ = entry = self._rows.popleft()
                if not outbox.tenure.lost:
                    group.append(entry)
                    messages += row.messages
                    size += row.size
            await engine.health.persist("publishing", engine.broker.publish, messages)
            for outbox, row, spans in group:
                outbox.acknowledge(row)
                for span in spans:
                    span.end()
            if len(messages) >= BUSY_MESSAGES and size < BYTES_PER_PUBLISH // 2:
                await asyncio.sleep(LINGER_SECONDS)


class Outbox:
    """One tenure's committed messages that the broker has yet to acknowledge."""

    def __init__(self, tenure: "Tenure") -> None:
        self.tenure = tenure
        self.size = 0
        self.depth = 0
        # Rows to delete with the next commit.
        self.published: list[tuple[int, int, int]] = []

    def add(self, row: OutboxRow, spans: Sequence[Span] = ()) -> None:
        self.size += row.size
        self.depth += len(row.messages)
        self.tenure.engine.publisher.add(self, row, spans)

    def acknowledge(self, row: OutboxRow) -> None:
        self.size -= row.size
        self.depth -= len(row.messages)
        self.published.append(row.key)
        self.tenure.changed.fire()

    def has_room(self) -> bool:
        return self.size < self.tenure.buffer_share

    async def emptied(self) -> None:
        await self.tenure.changed.until(lambda: not self.size)

    async def publish_inherited(self) -> None:
        """Publish what earlier epochs left, before this one has anything to say."""
        tenure = self.tenure
        after = (0, 0)
        while rows := await tenure.read(tenure.engine.journal.unpublished, tenure.partition, after, ROWS_PER_READ):
            for row in rows:
                self.add(row)
            after = rows[-1].key[1:]
            await self.emptied()
            tenure.staging()
