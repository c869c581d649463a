"""A session's queue. Nothing acts on the session except through it, so no two things do at once."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any

from onceward_contracts.records import ATTEMPT, BACKLOG
from onceward_contracts.rules import writing
from onceward_contracts.session import Changes, Session
from onceward_contracts.wire import CommandKeys, Headers

from . import damage, debts, dispatch, recovery
from .commit import Commit
from .delivery import Delivery
from .ports import Fate

if TYPE_CHECKING:
    from .tenure import Tenure

log = logging.getLogger("onceward")

Job = Callable[["Lane"], Awaitable[None]]

# A `state` handler never really awaits, so a hot session must step aside for the others.
STEPS_PER_TURN = 256
# Nor may it run ahead without end: small commands can have large results, and one commit takes them all.
STAGED_BYTES_MAX = 4_000_000


class Lane:
    __slots__ = (
        "beside",
        "committing_apart",
        "defers_recovery",
        "is_checked",
        "keys",
        "queue",
        "session",
        "streak_ends",
        "task",
        "tenure",
        "timed_out",
        "unparked",
        "unparked_to",
        "used_at",
        "waiting",
        "woken",
    )

    def __init__(self, tenure: "Tenure", session: Session, keys: CommandKeys) -> None:
        self.tenure = tenure
        self.keys = keys
        if session.home != tenure.partition:
            # Of another partition's session, only its home stays true.
            session = Session(session.id, session.home)
        self.session = session
        self.queue: deque[Delivery | Job] = deque()
        # The head of the parked tail, read back and about to run.
        self.unparked: deque[Delivery] | None = None
        self.unparked_to = ""
        self.task: asyncio.Task[None] | None = None
        self.beside: tuple[asyncio.Task[None], ...] = ()
        self.used_at = tenure.engine.clock.monotonic()
        self.woken = bool(session.debts)
        # Whether the debts that it was loaded with are known to be readable.
        self.is_checked = not session.debts
        # It has begun nothing, so a drain need not wait for it.
        self.waiting = False
        self.streak_ends = 0.0
        self.timed_out = False
        self.committing_apart = False
        # A direct caller gets the first word on a predecessor's attempt.
        self.defers_recovery = tenure.engine.broker is None and session.id not in tenure.applied_to

    def is_idle(self) -> bool:
        return self.task is None and not (self.beside or self.queue or self.unparked)

    def submit(self, job: Delivery | Job) -> None:
        self.queue.append(job)
        if self.task is None:
            self.start()

    def wake(self) -> None:
        """Have the lane look at its debts."""
        self.woken = True
        if self.task is None:
            self.start()

    def start(self) -> None:
        tenure = self.tenure
        if tenure.open:
            tenure.residents.busy += 1
            self.task = asyncio.create_task(self._run(), context=tenure.engine.context.copy())

    async def _run(self) -> None:
        tenure, queue = self.tenure, self.queue
        steps = 0
        try:
            if not self.is_checked and tenure.open:
                self.is_checked = True
                damage.check(self)
            if ATTEMPT in self.session.debts and tenure.open:
                await recovery.adopt(self)
            while tenure.open:
                if self.woken:
                    self.woken = False
                    await debts.collect(self)
                elif (batch := tenure.batch) and batch.size > STAGED_BYTES_MAX and (queue or self.unparked):
                    await self.wait_to_begin(tenure.catch_up())
                elif queue:
                    job = queue.popleft()
                    await (dispatch.deliver(self, job) if type(job) is Delivery else job(self))  # type: ignore[operator]
                elif BACKLOG in self.session.debts and not self.session.holds and tenure.engine.runs_handlers:
                    await dispatch.unpark(self)
                else:
                    break
                steps += 1
                if not steps % STEPS_PER_TURN:
                    await asyncio.sleep(0)
        except asyncio.CancelledError:
            if tenure.open and not tenure.engine.is_ending():
                # What it had in hand would never be answered. A new epoch takes that up again.
                log.error("An app's code cancelled the task of session %r after it had returned.", self.session.id)
                tenure.lose()
            raise
        except Exception as error:
            tenure.engine.fail(error)
        finally:
            self.task = None
            self.used_at = tenure.engine.clock.monotonic()
            self._rest()

    def _rest(self) -> None:
        residents = self.tenure.residents
        residents.busy -= 1
        if not residents.busy:
            self.tenure.changed.fire()

    async def wait_to_begin(self, permission: Coroutine[Any, Any, None]) -> None:
        """Wait for leave to start something. If the tenure closes first, the lane ends here."""
        if not self.tenure.open:
            permission.close()
            raise asyncio.CancelledError
        self.waiting = True
        try:
            await permission
        finally:
            self.waiting = False

    def consume(self, batch: Commit, delivery: Delivery) -> None:
        """A parked delivery leaves the tail in the very commit that first records something else of it."""
        if delivery.parked_as is not None:
            writing.unpark(batch, self.session, delivery.parked_as)
            delivery.parked_as = None

    def finish(self, batch: Commit, delivery: Delivery, fate: Fate, duplicate: bool = False) -> None:
        """The delivery is dealt with, as soon as `batch` lands."""
        batch.offsets.append(delivery.offset)
        batch.keys.append(delivery.key)
        batch.freed += delivery.cost
        if delivery.parked_as is not None:
            self.consume(batch, delivery)
        if delivery.span is not None:
            delivery.span.staged(fate, duplicate)
            batch.spans.append(delivery.span)
        if delivery.reply is not None:
            batch.after_commit.append(partial(_reply, delivery.reply, fate, duplicate))

    def run_beside(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        """Run long work without holding up the queue. The session stays in memory, and a drain waits for it."""
        task: asyncio.Task[None] = self.tenure.engine.spawn(work)
        self.beside += (task,)
        self.tenure.residents.busy += 1
        task.add_done_callback(self._ended_beside)
        return task

    def _ended_beside(self, task: "asyncio.Task[None]") -> None:
        self.beside = tuple(other for other in self.beside if other is not task)
        self._rest()

    async def until_writable(self) -> None:
        """Work beside the lane awaits this, and then calls `stage` before it awaits anything else."""
        await self.tenure.changed.until(lambda: not self.committing_apart and self.tenure.outbox.has_room())

    def stage(self, changes: Changes, cause: str, trace: Headers = ()) -> None:
        """Have the next commit carry changes that belong to no command's outcome."""
        tenure = self.tenure
        writing.changed(tenure.staging(), self.session, changes, cause, trace, tenure.engine.clock.now_ms())


def _reply(reply: "asyncio.Future[tuple[Fate, bool]]", fate: Fate, duplicate: bool) -> None:
    if not reply.done():
        reply.set_result((fate, duplicate))
