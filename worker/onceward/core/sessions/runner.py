"""The tasks that work on one partition's lanes."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextvars import copy_context
from itertools import repeat
from typing import Any

from onceward_contracts.records import DOUBT, RETRY, Pending
from onceward_contracts.rules import recover

from ..delivery import Delivery
from ..executor import Executor
from ..lane import Job, Lane
from ..ownership import Life
from ..ports import Ports
from ..writer import STAGED_BYTES_MAX, Writer
from .call import Call

log = logging.getLogger("onceward")

# A `state` handler seldom waits, so a task serves for only so long, and the loop can see to its sockets and leases.
SLICE_SECONDS = 0.02


class Runner:
    """Ready lanes share a task, which serves one after another. Behind it stands a spare.

    So when the work of one lane really waits, that task is in effect its own, and the spare takes the rest.
    Work that may call out always gets a new task, since libraries keep things by `current_task()`.
    """

    def __init__(
        self, ports: Ports, writer: Writer, executor: Executor, read_tail: Job, expect: Callable[[int], None]
    ) -> None:
        self.tasks = ports.tasks
        self.attempts = executor.attempts
        self._monotonic = ports.clock.monotonic
        self._writer = writer
        self._ownership = writer.ownership
        self._executor = executor
        self._read_tail = read_tail
        self._expect = expect
        self._ready: deque[Lane] = deque()
        self._spare: asyncio.Task[None] | None = None
        # Lanes that are ready or being served, and tasks in their background.
        self.busy = 0

    def schedule(self, lane: Lane) -> None:
        if self._ownership.is_open:
            lane.is_busy = True
            self.busy += 1
            self._line_up(lane)

    def _line_up(self, lane: Lane) -> None:
        self._ready.append(lane)
        if self._spare is None:
            self._spare = self.tasks.start(self._serve_ready())

    def take_run(self, deliveries: list[Delivery], lanes: Sequence[Lane]) -> Awaitable[object] | None:
        """Apply what is plain, and give the rest to the lanes. If a handler waits, this task must await the result."""
        # Each is let go as soon as it is dealt with, while it is still in the CPU's cache.
        deliveries.reverse()
        run = zip(map(list.pop, repeat(deliveries, len(deliveries))), lanes, strict=True)
        task = asyncio.current_task()
        if (unfinished := self._executor.plain.apply(run, task)) is None:
            return None
        lane = unfinished.lane
        lane.task, lane.is_busy = task, True
        self.busy += 1
        for delivery, other in run:
            other.submit(delivery)
        return self.serve(lane, 0, unfinished.rest)

    async def _serve_ready(self) -> None:
        task, self._spare, ready = self._spare, None, self._ready
        assert task is not None
        until = self._monotonic() + SLICE_SECONDS
        while ready:
            lane = ready.popleft()
            if ready and self._spare is None:
                self._spare = self.tasks.start(self._serve_ready())
            lane.task = task
            await self.serve(lane, until)
            # An app's code that has cancelled this task must not thereby reach another session.
            if self._monotonic() >= until or task.cancelling():
                return

    async def serve(self, lane: Lane, until: float, begun: Awaitable[None] | None = None, is_new: bool = False) -> None:
        """Work until the lane is empty, or must go on in another task. One piece of work is done whatever the time."""
        ownership, writer, executor = self._ownership, self._writer, self._executor
        has_worked = begun is not None
        source: Any
        try:
            if begun is not None:
                await begun
            while ownership.is_open:
                source = lane.due or (None if lane.is_woken else lane.queue)
                if not source:
                    if lane.is_woken:
                        await self._look(lane)
                        continue
                    if not (lane.session.pending and executor.runs_handlers and recover.may_unpark(lane.session)):
                        break
                    if not (source := lane.unparked):
                        await self._read_tail(lane)
                        continue
                work = source[0]
                if not is_new and type(work) is Pending and work.kind in (RETRY, DOUBT):
                    lane.task = self.tasks.start(self.serve(lane, 0, is_new=True))
                    return
                if is_full := writer.staged is not None and writer.staged.size > STAGED_BYTES_MAX:
                    await lane.wait_to_begin(writer.catch_up())
                if is_full or (has_worked and self._monotonic() >= until):
                    lane.task = None
                    self._line_up(lane)
                    return
                source.popleft()
                has_worked, is_new = True, False
                if type(work) is not Delivery:
                    await (executor.collect(lane, work) if type(work) is Pending else work(lane))
                elif handler := await executor.admit(lane, work):
                    if handler.mode.calls_out:
                        Call(self, lane, work, handler, executor.throttles[handler.kind], copy_context()).start()
                        # The call's task goes on with the lane.
                        return
                    await self.attempts.run(lane, work, handler)
        except asyncio.CancelledError:
            if ownership.is_open and not self.tasks.is_ending():
                # What it had in hand would never be answered. A new epoch takes that up again.
                log.error("An app's code cancelled the task of session %r after it had returned.", lane.session.id)
                ownership.move_to(Life.LOST)
            self.rest(lane)
            raise
        except Exception as error:
            self.tasks.fail(error)
        self.rest(lane)

    async def _look(self, lane: Lane) -> None:
        """Line up the session's pending items that are due."""
        lane.is_woken = False
        if lane.needs_check:
            lane.needs_check = False
            await self._executor.take_over(lane)
        due, next_ms = recover.due_items(lane.session, self._writer.now_ms())
        lane.due = deque(due) if due else None
        if next_ms is not None:
            self._expect(next_ms)

    def rest(self, lane: Lane) -> None:
        lane.task, lane.is_busy, lane.used_at = None, False, self._monotonic()
        self._one_less()

    def _one_less(self) -> None:
        self.busy -= 1
        if not self.busy:
            self._ownership.changed.fire()

    def run_in_background(self, lane: Lane, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        """Run long work without holding up the queue. The session stays in memory, and a drain waits for it."""

        def ended(task: "asyncio.Task[None]") -> None:
            lane.background = tuple(other for other in lane.background if other is not task)
            self._one_less()

        task: asyncio.Task[None] = self.tasks.spawn(work)
        lane.background += (task,)
        self.busy += 1
        task.add_done_callback(ended)
        return task
