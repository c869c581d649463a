"""One attempt at a command: its prefix, its handler, and what the handler's outcome leads to."""

import asyncio
import logging
from collections.abc import Awaitable
from functools import partial
from typing import TYPE_CHECKING, Any

from onceward_contracts.endings import HandlerTimedOutError
from onceward_contracts.invocation import NoOp, Refuse, Retry
from onceward_contracts.records import Attempt
from onceward_contracts.rules import attempts, writing
from onceward_journal.errors import TransactionConflictError

from ..api.context import Context
from ..runtime.backoff import backoff_seconds
from . import settlement, transactions
from .delivery import Delivery
from .invoker import Raised
from .program import Handler
from .throttle import Throttle

if TYPE_CHECKING:
    from .lane import Lane
    from .tenure import Tenure

log = logging.getLogger("onceward")

RETRY_SECONDS_FIRST = 1
RETRY_SECONDS_LONGEST = 300
CONFLICTS_PER_WARNING = 10


async def enter(tenure: "Tenure", throttle: Throttle, has_failed: bool) -> None:
    """Take the handler's slots, at a moment when the lease is known to be ours."""
    while True:
        if not tenure.is_valid():
            await tenure.until_valid()
        await throttle.enter(has_failed)
        if tenure.is_valid():
            return
        throttle.leave()


async def run(
    lane: "Lane",
    delivery: Delivery,
    handler: Handler,
    argument: Any,
    throttle: Throttle,
    earlier: Attempt | None,
) -> Attempt | None:
    """The caller holds the handler's slots. Returns the attempt if it is now in doubt, and unanswered."""
    tenure, session, mode = lane.tenure, lane.session, handler.mode
    clock = tenure.engine.clock
    has_hook = handler.on_settled is not None
    if mode.prefix_first and tenure.engine.committer.has_enough():
        await asyncio.sleep(0)
    if earlier is None:
        attempt = attempts.first(
            session,
            delivery.command,
            delivery.envelope,
            delivery.key,
            mode,
            has_hook,
            tenure.epoch,
            clock.now_ms(),
        )
    else:
        attempt = attempts.following(session, earlier, delivery.command.attempt_id, tenure.epoch, clock.now_ms())
        attempt.effects, attempt.has_hook = mode.name, has_hook
    if mode.prefix_first or tenure.careful or earlier is not None:
        if delivery.span is None:
            await write_prefix(lane, delivery, attempt)
        else:
            with delivery.span.phase("prefix"):
                await write_prefix(lane, delivery, attempt)
        # The process may have been frozen since the commit.
        if not tenure.is_valid():
            await tenure.until_valid()

    ctx = Context(session, delivery.command, attempt, tenure.epoch, clock.now, delivery.key + ".")
    ctx._lane = lane
    if mode.uses_database:
        error = await transactions.run(lane, delivery, attempt, ctx, partial(_call, lane, delivery, handler, argument))
    else:
        value = await _call(lane, delivery, handler, argument, ctx)
        if type(value) is Raised:
            error = value.error
        else:
            rest = settlement.succeed(lane, delivery, attempt, ctx, value, type(value) is NoOp)
            error = None if rest is None else await settlement.completed(rest)
    if error is None:
        throttle.worked()
        return None
    return await _fail(lane, delivery, handler, throttle, attempt, error)


def write_prefix(lane: "Lane", delivery: Delivery, attempt: Attempt) -> Awaitable[None]:
    """Stage the prefix. What is returned waits until it is durable."""
    batch = lane.tenure.staging()
    lane.consume(batch, delivery)
    writing.prefix(batch, lane.session, attempt)
    return batch.landed.next()


def _call(lane: "Lane", delivery: Delivery, handler: Handler, argument: Any, ctx: Context) -> Any:
    engine, callee = lane.tenure.engine, handler.callee
    if_overdue = partial(_overdue, lane, handler, ctx._attempt) if callee.in_thread else None
    durations = engine.observer.handler_seconds.get(handler.kind)
    call = engine.invoker.call(lane, callee, (ctx, argument), handler.timeout, if_overdue, durations)
    return call if delivery.span is None else settlement.call_in_phase(delivery, "handler", call)


def _overdue(lane: "Lane", handler: Handler, attempt: Attempt) -> None:
    """A thread is past its timeout. Say that nobody knows, and settle by what it really returns."""
    if handler.mode.outside and not lane.tenure.cut:
        attempt.error = HandlerTimedOutError(handler.timeout).to_wire()
        writing.announce_doubt(lane.tenure.staging(), lane.session, attempt)


async def _fail(
    lane: "Lane",
    delivery: Delivery,
    handler: Handler,
    throttle: Throttle,
    attempt: Attempt,
    error: BaseException,
) -> Attempt | None:
    tenure = lane.tenure
    if delivery.reply is not None:
        delivery.raised = error
    if isinstance(error, TransactionConflictError):
        if not attempt.number % CONFLICTS_PER_WARNING:
            log.warning(
                "Command %r of session %r has run %d times. %s",
                attempt.command_id,
                lane.session.id,
                attempt.number,
                error,
            )
        error = Retry(backoff_seconds(attempt.number, 0.05, 5))
    has_failed_before = attempt.failures > 0
    verdict = attempts.after_failure(attempt, error, handler.retries, handler.reconcile is not None)
    if isinstance(error, Refuse):
        throttle.worked()
    elif not (isinstance(error, Retry) and verdict == "retry"):
        log.error(
            "The %r handler failed on command %r of session %r, in attempt %d.",
            handler.kind,
            attempt.command_id,
            lane.session.id,
            attempt.number,
            exc_info=error,
        )
        throttle.failed(has_failed_before)

    if verdict == "doubt":
        batch = tenure.staging()
        lane.consume(batch, delivery)
        writing.doubt(batch, lane.session, attempt, tenure.engine.clock.now_ms(), handler.holds_on_doubt)
        return attempt
    if verdict == "retry":
        if isinstance(error, Retry):
            wait = error.after
        else:
            wait = backoff_seconds(attempt.failures, RETRY_SECONDS_FIRST, RETRY_SECONDS_LONGEST)
        batch = tenure.staging()
        writing.wait_to_retry(batch, lane.session, attempt, int((tenure.engine.clock.now() + wait) * 1000))
        lane.finish(batch, delivery, attempt)
    else:
        await settlement.settle(lane, delivery, attempt, verdict)
    return None
