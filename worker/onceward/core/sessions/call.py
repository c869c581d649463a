"""Takes an admitted command to a handler that may call out, which gets a task of its own."""

import asyncio
from collections.abc import Awaitable
from contextvars import Context
from typing import Protocol

from msgspec import Struct

from onceward_contracts.records import Attempt
from onceward_contracts.rules import admit

from ...runtime.tasks import Tasks
from ..delivery import Delivery
from ..executor.attempts import Attempts
from ..handlers import Handler
from ..lane import Lane
from ..throttle import Throttle


class Host(Protocol):
    tasks: Tasks
    attempts: Attempts

    async def serve(self, lane: Lane, until: float, begun: Awaitable[None]) -> None: ...

    def rest(self, lane: Lane) -> None: ...


class Call(Struct, eq=False):
    """Waits by callback for a slot and then for its prefix, which spares each command two wakings of a task.

    Meanwhile it stands in as `lane.task`, so that a drain can cancel it. With anything else to wait for, it starts
    the task at once, and `Attempts.run` does the waiting.
    """

    _host: Host
    _lane: Lane
    _delivery: Delivery
    _handler: Handler
    _throttle: Throttle
    # It has the command's trace.
    _context: Context
    # Once this is set, `cancel` must give back the slot.
    _attempt: Attempt | None = None
    _task: "asyncio.Task[None] | None" = None

    def start(self) -> None:
        lane, slots, is_open = self._lane, self._throttle.only, self._lane.writer.ownership.is_open
        lane.task, lane.is_unstarted = self, True
        if slots is None or self._delivery.span is not None or self._throttle.paused or not is_open:
            self._make_task()
        else:
            slots.take_then(self._begin)

    def _begin(self) -> None:
        lane, delivery, writer = self._lane, self._delivery, self._lane.writer
        if (
            lane.task is not self
            or self._throttle.paused
            or not (writer.ownership.is_open and writer.ownership.is_valid())
            or (delivery.command.start_by is not None and admit.is_late(delivery.command, writer.now_ms()))
        ):
            self._throttle.leave()
            return self._make_task()
        lane.is_unstarted = False
        self._attempt, commit = self._host.attempts.begin(lane, delivery, self._handler)
        return self._make_task() if commit is None else commit.durable.then(self._make_task)

    def _make_task(self) -> None:
        if self._lane.task is self:
            self._task = self._host.tasks.start(self._run(), self._context)

    async def _run(self) -> None:
        lane, attempts = self._lane, self._host.attempts
        # This breaks the cycle between the call and its task.
        task, self._task = self._task, None
        if lane.task is self:
            lane.task, lane.is_unstarted = task, False
            if self._attempt is None:
                work = attempts.run(lane, self._delivery, self._handler)
            else:
                work = attempts.call(lane, self._delivery, self._handler, self._attempt, self._throttle)
            await self._host.serve(lane, 0, work)

    def cancel(self) -> None:
        self._lane.is_unstarted = False
        self._host.rest(self._lane)
        if self._attempt is not None:
            self._throttle.leave()
