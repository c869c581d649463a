"""One process's hold on one partition, under one epoch."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from enum import IntEnum
from typing import Any, TypeVar

from onceward_journal.store import Grant

from ..runtime.signals import Signal
from .ports import Ports

Answer = TypeVar("Answer")


class Life(IntEnum):
    """An owned partition only ever moves down this list."""

    # It takes up what earlier epochs left. No session is loaded yet.
    OPENING = 1
    SERVING = 2
    # Nothing more starts. What is running may finish.
    DRAINING = 3
    # What was running is cancelled. What is staged may still commit and be published.
    FLUSHING = 4
    # A later epoch may exist, or the process is ending. Nothing more is written.
    LOST = 5


class Ownership:
    """It owns the partition's life, the lease's validity, and the tasks that feed the lanes. Nothing here blocks."""

    def __init__(self, ports: Ports, grant: Grant, valid_until: float) -> None:
        self._ports = ports
        self._monotonic = ports.clock.monotonic
        self.partition = grant.partition
        self.epoch = grant.epoch
        # Deaths of earlier holders that may have had their cause here.
        self.crashes = grant.crashes
        self.valid_until = valid_until
        self.life = Life.OPENING
        # Both follow from the life.
        self.is_open = self.takes_writes = True
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        # Fired when the life moves on, a commit is durable, messages are published, or the last lane goes idle.
        self.changed = Signal()
        self.on_move: Callable[[Life], None] = lambda life: None
        self._renewed = Signal()
        self._services: dict[asyncio.Task[Any], None] = {}

    def move_to(self, life: Life) -> None:
        """Passes through each stage on the way. It never moves back."""
        while self.life < life:
            self.life = Life(self.life + 1)
            self.is_open, self.takes_writes = self.life <= Life.SERVING, self.life <= Life.DRAINING
            if self.life is Life.DRAINING:
                for task in self._services:
                    task.cancel()
            elif self.life is Life.LOST:
                self.ended.set_result(None)
            self.on_move(self.life)
        self.changed.fire()

    def serve(self, work: Coroutine[Any, Any, Any]) -> "asyncio.Task[Any]":
        """Run something that feeds the lanes, for as long as the partition is open."""
        task = self._ports.tasks.spawn(work)
        self._services[task] = None
        task.add_done_callback(self._services.pop)
        return task

    async def read(self, call: Callable[..., Awaitable[Answer]], *arguments: Any) -> Answer:
        """Ask the journal until it answers."""
        return await self._ports.health.persist("reading the journal", call, *arguments)

    def extend(self, valid_until: float) -> None:
        self.valid_until = valid_until
        self._renewed.fire()

    def is_valid(self) -> bool:
        return self._monotonic() < self.valid_until

    async def until_valid(self) -> None:
        await self._renewed.until(self.is_valid)
