"""Writes a command's one disposition, together with what its handler and its `on_settled` hook did."""

import inspect
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from onceward_contracts import jsontext
from onceward_contracts.endings import HookFailedError, StateNotSavedError, with_second_error
from onceward_contracts.invocation import Refuse, Retry
from onceward_contracts.limits import RESULT_BYTES_MAX
from onceward_contracts.problem import OncewardError, WireError
from onceward_contracts.records import HOLD, Attempt, Basis, Debt, Hold, Record, pack
from onceward_contracts.rules import answers, attempts, closing, writing
from onceward_contracts.rules.attempts import Ending
from onceward_contracts.rules.modes import MODES
from onceward_contracts.session import Changes
from onceward_contracts.wire import Answer, decode_command

from ..api.context import UNSAVABLE, Context
from ..runtime.backoff import backoff_seconds
from .commit import Commit
from .delivery import Delivery
from .invoker import Raised
from .program import Callee

if TYPE_CHECKING:
    from .lane import Lane

log = logging.getLogger("onceward")

# Commits a batch of its own, which it has the given function fill.
CommitApart = Callable[[Callable[[Commit], None]], Awaitable[None]]


class Hooked(NamedTuple):
    """What an `on_settled` hook did, or why it did not."""

    changes: Changes | None = None
    state: bytes | None = None
    error: WireError | None = None


def trace(lane: "Lane", delivery: Delivery, operation: str) -> None:
    tenure = lane.tenure
    span = delivery.span = tenure.engine.observer.begin(operation, delivery.command, delivery.envelope, tenure.epoch)
    if span is not None:
        delivery.envelope.trace = span.trace


async def call_in_phase(delivery: Delivery, name: str, call: Awaitable[Any]) -> Any:
    """Await a call of the invoker's. To refuse, or to ask for a retry, is not to fail."""
    with nullcontext() if delivery.span is None else delivery.span.phase(name):
        value = await call
        if delivery.span is not None and type(value) is Raised and not isinstance(value.error, Refuse | Retry):
            delivery.span.failed(type(value.error).__name__)
        return value


def delivery_of(lane: "Lane", attempt: Attempt, operation: str) -> Delivery:
    """An open attempt, taken up again. The caller must `finish` it."""
    envelope, key = attempt.envelope, attempt.key
    delivery = Delivery(envelope, decode_command(envelope.raw), key, lane.tenure.residents.hold(key))
    if lane.tenure.engine.observer.traces:
        stored = envelope.trace
        trace(lane, delivery, operation)
        # Steps of recovery are siblings under the prefix's context, not an ever longer chain.
        envelope.trace = stored or envelope.trace
    return delivery


def succeed(
    lane: "Lane",
    delivery: Delivery,
    attempt: Attempt,
    ctx: Context,
    value: Any,
    is_no_op: bool,
    basis: Basis | None = None,
    commit: CommitApart | None = None,
) -> BaseException | Coroutine[Any, Any, None] | None:
    """Settle by a handler's value, at once if that needs no waiting, and else through the coroutine returned.

    Returns an error instead if nothing has happened and it cannot be saved.
    """
    ending = Ending("no_op" if is_no_op else "applied", "succeeded", None, None, basis)
    result = value.result if is_no_op else value
    if result is not None:
        try:
            ending.result = jsontext.dump(result, "result", RESULT_BYTES_MAX)
        except UNSAVABLE as error:
            log.error("The result of command %r of session %r is dropped. %s", ctx.command_id, ctx.session_id, error)
            ending.error = error.to_wire()
    state = unsaved = None
    try:
        state = ctx._close()
    except UNSAVABLE as error:
        if not MODES[attempt.effects].outside and basis is None:
            return error
        unsaved = StateNotSavedError(error.prose()).to_wire()
    if attempt.has_hook or unsaved or commit or basis:
        return settle(lane, delivery, attempt, ending, ctx._changes, state, unsaved, commit)
    tenure = lane.tenure
    record = writing.conclude(lane.session, attempt, ending, tenure.epoch, int(ctx._now() * 1000))
    _write(lane, delivery, attempt, record, False, ctx._changes, state, None, tenure.staging())
    return None


async def completed(rest: BaseException | Coroutine[Any, Any, None] | None) -> BaseException | None:
    """Finish what `succeed` began."""
    if rest is None or isinstance(rest, BaseException):
        return rest
    await rest
    return None


async def close(lane: "Lane", delivery: Delivery, attempt: Attempt, basis: Basis) -> None:
    """Record that nothing happened. Raises `EnduringEffectError` if the journal says otherwise."""
    tenure = lane.tenure
    vouched = basis.word_of != "journal"
    facts = closing.scan(attempt, await first_effect(lane, attempt.runtime_id), vouched)
    closing.check_no_effect(closing.closure_of(attempt), facts)
    await settle(lane, delivery, attempt, attempts.nothing_happened(attempt, basis, tenure.epoch))


async def first_effect(lane: "Lane", runtime_id: str) -> int:
    tenure = lane.tenure
    if tenure.is_unwritten(lane.session.key):
        await tenure.barrier()
    return await tenure.read(tenure.engine.journal.first_effect, lane.session, runtime_id)


async def settle(
    lane: "Lane",
    delivery: Delivery,
    attempt: Attempt,
    ending: Ending,
    changes: Changes | None = None,
    state: bytes | None = None,
    unsaved: WireError | None = None,
    commit: CommitApart | None = None,
) -> None:
    tenure = lane.tenure
    record = writing.conclude(lane.session, attempt, ending, tenure.epoch, tenure.engine.clock.now_ms())
    handler = tenure.engine.program.handlers.get(attempt.kind)
    hooked = None
    if unsaved is not None:
        hooked = Hooked(error=unsaved)
    elif attempt.deaths_alone >= attempts.DEATHS_ALONE_MAX and attempt.has_hook:
        # The hook may be what kills, so the disposition is made safe before it is tried.
        hooked = Hooked(error=HookFailedError("it was put off, since the command has killed workers").to_wire())
    elif record.raw and (attempt.has_hook or (handler is not None and handler.on_settled is not None)):
        hooked = await run_hook(lane, delivery, attempt, record, state, changes)
    fill = partial(_write, lane, delivery, attempt, record, ending.dead_letter, changes, state, hooked)
    if commit is None:
        fill(tenure.staging())
    else:
        await commit(fill)


def _write(
    lane: "Lane",
    delivery: Delivery,
    attempt: Attempt,
    record: Record,
    dead_letter: bool,
    changes: Changes | None,
    state: bytes | None,
    hooked: Hooked | None,
    batch: Commit,
) -> None:
    session = lane.session
    if changes is not None:
        writing.changed(batch, session, changes, record.runtime_id, record.trace, record.settled_ms)
        batch.size += changes.size
        delivery.stopped_turn = changes.stops_turn
    if hooked is not None and hooked.error is not None:
        record.error = with_second_error(record.error, hooked.error)
    row = delivery.cell.row = writing.settle(batch, session, attempt, record, state, dead_letter)
    batch.size += len(row[2]) + len(state or b"")
    if hooked is not None:
        if hooked.error is None:
            write_hooked(batch, lane, record, hooked)
        else:
            write_hold(batch, lane, Hold(attempt, record, hooked.error))
    lane.finish(batch, delivery, record)


def write_hooked(batch: Commit, lane: "Lane", record: Record, hooked: Hooked) -> None:
    if hooked.changes is not None:
        now_ms = lane.tenure.engine.clock.now_ms()
        writing.changed(batch, lane.session, hooked.changes, record.runtime_id, record.trace, now_ms, False)
        batch.size += hooked.changes.size
    batch.size += len(hooked.state or b"")
    batch.save(lane.session, hooked.state)


def write_hold(batch: Commit, lane: "Lane", hold: Hold) -> None:
    session, record = lane.session, hold.record
    log.error("Session %r is held at command %r. %s", session.id, record.command_id, hold.error["message"])
    due_ms = None
    if hold.error["code"] == HookFailedError.code:
        due_ms = int((lane.tenure.engine.clock.now() + backoff_seconds(hold.tries, 1, 300)) * 1000)
    batch.owe(session, Debt(HOLD, hold.attempt.key, pack(hold), due_ms, True, record.settled_ms))
    batch.save(session)


async def run_hook(
    lane: "Lane",
    delivery: Delivery,
    attempt: Attempt,
    record: Record,
    state: bytes | None = None,
    changes: Changes | None = None,
) -> Hooked:
    """Run `on_settled` on top of the state and changes that are about to commit, and stage nothing."""
    tenure, session = lane.tenure, lane.session
    engine = tenure.engine
    handler = engine.program.handlers.get(record.kind)
    if handler is None:
        return Hooked(error=HookFailedError("its handler is no longer deployed").to_wire())
    if handler.on_settled is None:
        return Hooked()
    if changes is not None and changes.debts:
        # So that the hook can cancel a timer that the handler has just set.
        session = session.copy()
        for (kind, key), debt in changes.debts.items():
            session.remove(kind, key) if debt is None else session.add(debt)
    # Read afresh, so that the hook sees the same argument however the disposition came about.
    command = decode_command(record.raw)
    ctx = Context(session, command, attempt, tenure.epoch, engine.clock.now, attempt.key + ".s")
    if state is not None:
        ctx._stored_state = state
    try:
        argument = await handler.argument(command, attempt.envelope)
        answer = Answer.from_wire(jsontext.load(answers.settled(record, attempt.envelope.source, False)))
        callee = Callee(partial(_inline, handler.on_settled.function))
        call = engine.invoker.call(lane, callee, (ctx, argument, answer), handler.timeout)
        value = await call_in_phase(delivery, "on_settled", call)
        if type(value) is not Raised:
            return Hooked(ctx._changes, ctx._close())
        error = value.error
    except OncewardError as unusable:
        error = unusable
    log.error("The on_settled hook of %r failed on session %r.", record.kind, session.id, exc_info=error)
    reason = error.code if isinstance(error, OncewardError) else type(error).__name__
    return Hooked(error=HookFailedError(reason).to_wire())


async def _inline(hook: Callable[..., Any], *arguments: Any) -> None:
    # It uses only `ctx`, so even a plain `def` needs no thread.
    if inspect.isawaitable(value := hook(*arguments)):
        await value
