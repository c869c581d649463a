"""One attempt at a command: its slot, its prefix, its handler, and what the handler's outcome leads to."""

import asyncio
import logging
from collections.abc import Awaitable
from contextlib import nullcontext
from functools import partial
from typing import Any

from msgspec import Struct

from onceward_contracts.endings import HandlerTimedOutError, TransactionBrokenError
from onceward_contracts.invocation import Refuse, Retry
from onceward_contracts.records import ATTEMPT, Attempt
from onceward_contracts.rules import admit, finish, recover
from onceward_journal import JournalUnavailableError
from onceward_journal.driver import Transaction
from onceward_journal.errors import TransactionConflictError

from ...api.context import UNSAVABLE, Context
from ...runtime.backoff import backoff_seconds
from ..delivery import Delivery
from ..handlers import Handler
from ..invoke import Raised, Waiting
from ..lane import Lane
from ..throttle import Alone, Throttle
from ..writer import Commit
from .doubts import Doubts
from .parts import Parts
from .settler import Settler, succeeded

log = logging.getLogger("onceward")

RETRY_SECONDS_FIRST = 1
RETRY_SECONDS_LONGEST = 300
CONFLICTS_PER_WARNING = 10


class _Verdict(Struct, gc=False):
    attempt: Attempt
    # With none, the command is in doubt, and its delivery is still unanswered.
    ending: finish.Ending | None


class Attempts:
    """A handler gets its slot first and its prefix second, so a command that was merely queued is never in doubt."""

    def __init__(self, parts: Parts, settler: Settler, doubts: Doubts) -> None:
        self._ports = parts.ports
        self._clock = parts.ports.clock
        self._writer = parts.writer
        self._ownership = parts.writer.ownership
        self._limits = parts.limits
        self._invoker = parts.invoker
        self._settler = settler
        self._doubts = doubts

    async def run(self, lane: Lane, delivery: Delivery, handler: Handler, earlier: Attempt | None = None) -> None:
        """Make the command's first attempt, or the one after `earlier`."""
        ownership, throttle = self._ownership, self._limits.throttles[handler.kind]
        slots: Throttle | Alone = throttle
        if earlier or not (ownership.is_open and ownership.is_valid() and throttle.try_enter()):
            slots = await self._enter(lane, throttle, earlier)
        try:
            if earlier is None and delivery.command.start_by and admit.is_late(delivery.command, self._writer.now_ms()):
                await self.refuse_late(lane, delivery, handler)
                return slots.leave()
            attempt, commit = self.begin(lane, delivery, handler, earlier)
            if commit is not None:
                with nullcontext() if delivery.span is None else delivery.span.phase("prefix"):
                    await self._writer.until_safe_to_call()
        except BaseException:
            slots.leave()
            raise
        return await self.call(lane, delivery, handler, attempt, slots)

    def begin(
        self, lane: Lane, delivery: Delivery, handler: Handler, earlier: Attempt | None = None
    ) -> tuple[Attempt, Commit | None]:
        """For a handler that has its slot. If the attempt needs a prefix, that commit must be durable before `call`."""
        session, command, mode = lane.session, delivery.command, handler.mode
        epoch, now_ms, has_hook = self._ownership.epoch, self._writer.now_ms(), handler.on_settled is not None
        session.sequence = sequence = session.sequence + 1
        if earlier is None:
            envelope, key = delivery.envelope, delivery.key
            attempt = admit.first_attempt(command, envelope, key, mode, has_hook, epoch, sequence, now_ms)
        else:
            attempt = recover.next_attempt(earlier, command.attempt_id, epoch, sequence, now_ms)
            attempt.effects, attempt.has_hook = mode.name, has_hook
        if (prefix := admit.prefix_for(mode, attempt, self._ownership.crashes)) is None:
            return attempt, None
        commit = self._writer.staging()
        lane.consume(commit, delivery)
        commit.prefix(session, attempt, prefix == "item")
        return attempt, commit

    async def call(
        self, lane: Lane, delivery: Delivery, handler: Handler, attempt: Attempt, slots: Throttle | Alone
    ) -> None:
        """Call the handler, stage what follows from its outcome, and give back its slots."""
        session, command, envelope, ownership = lane.session, delivery.command, delivery.envelope, self._ownership
        try:
            if not ownership.is_valid():
                # The process may have been frozen since the prefix was sent.
                await ownership.until_valid()
            ctx = Context.of(session, command, attempt, ownership.epoch, self._clock.now)
            ctx._lane = lane
            if handler.mode.uses_database:
                undone = await self._in_transaction(lane, delivery, handler, attempt, ctx)
                if isinstance(undone, BaseException):
                    verdict = self._failed(lane, delivery, handler, attempt, undone)
                else:
                    verdict = None if undone is None else _Verdict(attempt, undone)
            else:
                if delivery.span is None and not handler.callee.in_thread:
                    durations = self._ports.observer.handler_seconds.get(handler.kind)
                    value = self._invoker.begin(handler.callee.function, (ctx, delivery.argument), durations)
                    if type(value) is Waiting:
                        value = await self._invoker.finish(value, handler.timeout)
                else:
                    value = await self._invoke(lane, delivery, handler, ctx, attempt)
                if attempt.number == 1 and not (attempt.pinned or attempt.has_hook or envelope.source is None):
                    sequence, started_ms = attempt.prefix_sequence or 0, attempt.started_ms
                    if self._settler.settle_bare(lane, delivery, ctx, value, handler.mode.name, sequence, started_ms):
                        self._limits.throttles[handler.kind].worked()
                        return
                verdict = self._judge(lane, delivery, handler, attempt, ctx, value)
            if verdict is not None and verdict.ending is not None:
                await self._settler.settle(lane, delivery, verdict.attempt, verdict.ending)
            if slots is self._limits.alone:
                # Its outcome must be durable before the next suspect can be blamed along with it.
                await self._writer.barrier()
        finally:
            slots.leave()
        if verdict is not None and verdict.ending is None:
            await self._doubts.consider(lane, delivery, verdict.attempt)

    async def carry_on(
        self, lane: Lane, delivery: Delivery, handler: Handler, attempt: Attempt, ctx: Context, waiting: Waiting
    ) -> None:
        """The rest of a plain command whose handler waits. Only now does it need its slot, which is still free."""
        throttle = self._limits.throttles[handler.kind]
        has_slot = throttle.try_enter()
        assert has_slot
        try:
            # A traced call keeps its own time.
            value = await self._invoker.finish(waiting, handler.timeout if delivery.span is None else None)
        finally:
            throttle.leave()
        self.conclude_now(lane, delivery, handler, attempt, ctx, value)

    def conclude_now(
        self, lane: Lane, delivery: Delivery, handler: Handler, attempt: Attempt, ctx: Context, value: Any
    ) -> None:
        """For a plain command, which has no hook to wait for and cannot be in doubt."""
        if verdict := self._judge(lane, delivery, handler, attempt, ctx, value):
            assert verdict.ending is not None
            self._settler.settle_now(lane, delivery, verdict.attempt, verdict.ending)

    def _judge(
        self, lane: Lane, delivery: Delivery, handler: Handler, attempt: Attempt, ctx: Context, value: Any
    ) -> _Verdict | None:
        if type(value) is Raised:
            return self._failed(lane, delivery, handler, attempt, value.take())
        try:
            ending = succeeded(attempt, ctx, value)
        except UNSAVABLE as error:
            return self._failed(lane, delivery, handler, attempt, error)
        self._limits.throttles[handler.kind].worked()
        return _Verdict(attempt, ending)

    async def _enter(self, lane: Lane, throttle: Throttle, earlier: Attempt | None) -> Throttle | Alone:
        """Take the handler's slots, at a moment when the lease is known to be ours."""
        slots: Throttle | Alone = throttle
        if earlier is not None and recover.runs_alone(earlier):
            log.warning(
                "Command %r of session %r is run alone: workers died while it ran.", earlier.command_id, lane.session.id
            )
            slots = self._limits.alone
        while True:
            if not self._ownership.is_valid():
                await lane.wait_to_begin(self._ownership.until_valid())
            await lane.wait_to_begin(slots.enter(earlier is not None and earlier.failures > 0))
            if self._ownership.is_valid():
                return slots
            slots.leave()

    def unstarted(self, lane: Lane, delivery: Delivery, has_hook: bool) -> Attempt:
        """The attempt named in the disposition of a command that never got a prefix."""
        epoch, sequence, now_ms = self._ownership.epoch, lane.session.sequence + 1, self._writer.now_ms()
        return admit.first_attempt(
            delivery.command, delivery.envelope, delivery.key, None, has_hook, epoch, sequence, now_ms
        )

    async def refuse_late(self, lane: Lane, delivery: Delivery, handler: Handler) -> None:
        attempt = self.unstarted(lane, delivery, handler.on_settled is not None)
        await self._settler.settle(lane, delivery, attempt, finish.too_late(delivery.command))

    def _invoke(
        self, lane: Lane, delivery: Delivery, handler: Handler, ctx: Context, attempt: Attempt
    ) -> Awaitable[Any]:
        callee, arguments = handler.callee, (ctx, delivery.argument)
        if_overdue = partial(self._overdue, lane, handler, attempt) if callee.in_thread else None
        durations = self._ports.observer.handler_seconds.get(handler.kind)
        if delivery.span is None:
            return self._invoker.call(callee, arguments, handler.timeout, if_overdue, durations)
        return self._invoker.traced(delivery.span, "handler", callee, arguments, handler.timeout, if_overdue, durations)

    def _overdue(self, lane: Lane, handler: Handler, attempt: Attempt) -> None:
        """A thread is past its timeout. Say that nobody knows, and settle by what it really returns."""
        log.warning("A thread of session %r is past its timeout, and cannot be stopped.", lane.session.id)
        if handler.mode.outside and self._ownership.takes_writes:
            attempt.error = HandlerTimedOutError(handler.timeout).to_wire()
            self._writer.staging().announce_doubt(lane.session, attempt)

    async def _in_transaction(
        self, lane: Lane, delivery: Delivery, handler: Handler, attempt: Attempt, ctx: Context
    ) -> BaseException | finish.Ending | None:
        """Settle the command, or return why its transaction was rolled back: an error, or its deadline."""
        ports = self._ports
        # A snapshot taken before the session's last commit would conflict with it.
        await self._writer.until_written(lane.session)
        try:
            idle_seconds = handler.timeout + ports.tuning.lease_seconds
            async with ports.journal.driver.transaction(handler.isolation, idle_seconds) as transaction:
                # The wait for a connection may have been long.
                if not self._ownership.is_valid():
                    await self._ownership.until_valid()
                if not (self._ownership.is_open or ATTEMPT in lane.session.pending):
                    raise asyncio.CancelledError
                if attempt.number == 1 and admit.is_late(delivery.command, self._writer.now_ms()):
                    return finish.too_late(delivery.command)
                ctx._db = transaction.connection
                try:
                    value = await self._invoke(lane, delivery, handler, ctx, attempt)
                finally:
                    ctx._db = None
                if type(value) is Raised:
                    return _explained(transaction, value.error)
                try:
                    # The next in line then waits for this connection, and its BEGIN can go with this COMMIT.
                    with self._limits.connections.one_more():
                        await self._settler.settle(lane, delivery, attempt, succeeded(attempt, ctx, value), transaction)
                except (TransactionBrokenError, TransactionConflictError, *UNSAVABLE) as error:
                    return error
                self._limits.throttles[handler.kind].worked()
                return None
        except JournalUnavailableError:
            return TransactionConflictError()

    def _failed(
        self, lane: Lane, delivery: Delivery, handler: Handler, attempt: Attempt, error: BaseException
    ) -> _Verdict | None:
        """Stages a retry or a doubt. With a retry, nothing is left to do."""
        session, throttle = lane.session, self._limits.throttles[handler.kind]
        if delivery.reply is not None:
            delivery.raised = error
        if isinstance(error, TransactionConflictError):
            if not attempt.number % CONFLICTS_PER_WARNING:
                log.warning(
                    "Command %r of session %r has run %d times. %s",
                    attempt.command_id,
                    session.id,
                    attempt.number,
                    error,
                )
            error = Retry(backoff_seconds(attempt.number, 0.05, 5))
        elif isinstance(error, asyncio.CancelledError) and not handler.mode.calls_out and attempt.number == 1:
            # Another command that shared its task may have left this behind. A second attempt has a task of its own.
            error = Retry(0)
        has_failed_before = attempt.failures > 0
        attempt, verdict = finish.after_failure(attempt, error, handler.retries, handler.reconcile is not None)
        if isinstance(error, Refuse):
            throttle.worked()
        elif not (isinstance(error, Retry) and verdict == "retry"):
            names = (handler.kind, attempt.command_id, session.id, attempt.number)
            log.error("The %r handler failed on command %r of session %r, in attempt %d.", *names, exc_info=error)
            throttle.failed(has_failed_before)

        if isinstance(verdict, finish.Ending):
            return _Verdict(attempt, verdict)
        commit, now = self._writer.staging(), self._clock.now()
        lane.consume(commit, delivery)
        if verdict == "doubt":
            commit.doubt(session, attempt, int(now * 1000), handler.holds_on_doubt)
            return _Verdict(attempt, None)
        if isinstance(error, Retry):
            wait = error.after
        else:
            wait = backoff_seconds(attempt.failures, RETRY_SECONDS_FIRST, RETRY_SECONDS_LONGEST)
        commit.wait_to_retry(session, attempt, int((now + wait) * 1000))
        lane.finish(commit, delivery, attempt)
        return None


def _explained(transaction: Transaction, error: BaseException) -> BaseException:
    if transaction.was_interrupted(error) and not isinstance(error, Refuse):
        return TransactionConflictError()
    return transaction.escape() or error
