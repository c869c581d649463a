"""A session's queue. Nothing acts on the session except through it, so no two things do at once."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, Protocol

from onceward_contracts.records import Pending
from onceward_contracts.session import Changes, Session
from onceward_contracts.wire import CommandKeys, Headers

from .delivery import Delivery
from .ports import Result
from .writer import Commit, Writer


class Work(Protocol):
    """A task, or what stands for one that is yet to be made."""

    def cancel(self) -> object: ...


Job = Callable[["Lane"], Awaitable[None]]


class Lane:
    """It owns one session in memory, and what waits for it. At most one task works on it, which the runner chooses."""

    __slots__ = (
        "_schedule",
        "background",
        "due",
        "extension",
        "in_own_transaction",
        "is_busy",
        "is_unstarted",
        "is_woken",
        "keys",
        "needs_check",
        "queue",
        "session",
        "task",
        "unparked",
        "unparked_to",
        "used_at",
        "writer",
    )

    def __init__(
        self, session: Session, keys: CommandKeys, writer: Writer, schedule: Callable[["Lane"], None], now: float
    ) -> None:
        self.session = session
        self.keys = keys
        self.writer = writer
        self._schedule = schedule
        # These three are served in this order: items that are due, arrivals, and the head of the parked tail.
        self.due: deque[Pending] | None = None
        self.queue: deque[Delivery | Job] = deque()
        self.unparked: deque[Delivery] | None = None
        self.unparked_to = ""
        # It is to look at its pending items; the first time, it also takes over those of an earlier epoch.
        self.is_woken = self.needs_check = bool(session.pending)
        # The runner has it, in `task` or waiting for one.
        self.is_busy = False
        self.task: Work | None = None
        # It has begun nothing, so a drain need not wait for it.
        self.is_unstarted = False
        self.background: tuple[asyncio.Task[None], ...] = ()
        self.in_own_transaction = False
        self.used_at = now
        # What an extension has running for the session.
        self.extension: Any = None

    def is_idle(self) -> bool:
        return not (self.is_busy or self.background or self.queue or self.unparked)

    def submit(self, job: Delivery | Job) -> None:
        self.queue.append(job)
        if not self.is_busy:
            self._schedule(self)

    def wake(self) -> None:
        """Have the lane look at its pending items, before it takes its next command."""
        self.is_woken = True
        if not self.is_busy:
            self._schedule(self)

    async def wait_to_begin(self, permission: Coroutine[Any, Any, None]) -> None:
        """Wait for leave to start something. If the partition closes first, the lane ends here."""
        if not self.writer.ownership.is_open:
            permission.close()
            raise asyncio.CancelledError
        self.is_unstarted = True
        try:
            await permission
        finally:
            self.is_unstarted = False

    def consume(self, commit: Commit, delivery: Delivery) -> None:
        """A parked delivery leaves the tail in the very commit that first records something else of it."""
        if delivery.parked_as is not None:
            commit.unpark(self.session, delivery.parked_as)
            delivery.parked_as = None

    def finish(self, commit: Commit, delivery: Delivery, result: Result, duplicate: bool = False) -> None:
        """The delivery is dealt with, as soon as `commit` is durable."""
        commit.offsets.append(delivery.offset)
        commit.index_keys.append(delivery.index_key)
        commit.freed += delivery.cost
        if delivery.parked_as is not None:
            self.consume(commit, delivery)
        if delivery.span is not None:
            delivery.span.staged(result, duplicate)
            commit.spans.append(delivery.span)
        if delivery.reply is not None:
            commit.after_commit.append(partial(_reply, delivery.reply, result, duplicate))

    async def until_writable(self) -> None:
        """Background work awaits this, and then calls `stage` before it awaits anything else."""
        writer = self.writer
        await writer.ownership.changed.until(lambda: not self.in_own_transaction and writer.outbox.has_room())

    def stage(self, changes: Changes, cause: str, trace: Headers = ()) -> None:
        """Have the next commit carry changes that belong to no command's outcome."""
        assert not self.in_own_transaction
        self.writer.staging().change(self.session, changes, cause, trace, self.writer.now_ms())


def _reply(reply: "asyncio.Future[tuple[Result, bool]]", result: Result, duplicate: bool) -> None:
    if not reply.done():
        reply.set_result((result, duplicate))
