"""Commands whose outcome nobody knows, until a `reconcile` hook or an operator does."""

import logging
from typing import TYPE_CHECKING

from msgspec.structs import replace

from onceward_contracts.errors import EnduringEffectError
from onceward_contracts.invocation import Applied, NotApplied
from onceward_contracts.problem import OncewardError
from onceward_contracts.records import DOUBT, HOLD, Attempt, Basis, Debt, Hold, Request, unpack
from onceward_contracts.rules import writing
from onceward_contracts.rules.attempts import Ending
from onceward_contracts.wire import decode_command

from ..api.context import Context
from ..runtime.backoff import backoff_seconds
from . import settlement
from .delivery import Cell, Delivery
from .invoker import Raised
from .program import Handler

if TYPE_CHECKING:
    from .lane import Lane

log = logging.getLogger("onceward")

RECONCILE_SECONDS_FIRST = 1
RECONCILE_SECONDS_LONGEST = 300


async def collect(lane: "Lane", debt: Debt) -> None:
    if lane.defers_recovery:
        return
    attempt = unpack(debt.body, Attempt)
    handler = lane.tenure.engine.program.handlers.get(attempt.kind)
    # A doubt that no hook could decide is due at 0, so that each deploy gets to look at it.
    if debt.due_ms or (handler is not None and handler.reconcile is not None):
        await consider(lane, settlement.delivery_of(lane, attempt, "reconcile"), attempt)


async def consider(lane: "Lane", delivery: Delivery, attempt: Attempt) -> None:
    """Ask `reconcile`, if there is one. If the doubt stands, say so once."""
    tenure = lane.tenure
    handler = tenure.engine.program.handlers.get(attempt.kind)
    holds = handler is None or handler.holds_on_doubt
    due_ms = 0
    if handler is not None and handler.reconcile is not None:
        slots = tenure.engine.outside_slots
        await lane.wait_to_begin(slots.take())
        try:
            attempt.reconciles += 1
            # The next try is put off first, so that a hook that kills its process cannot stop the partition.
            writing.doubt(tenure.staging(), lane.session, attempt, _next_try_ms(lane, attempt), holds)
            await tenure.barrier()
            await tenure.until_valid()
            if await _reconcile(lane, delivery, handler, attempt):
                lane.woken = True
                return
        finally:
            slots.give()
        due_ms = _next_try_ms(lane, attempt)
    batch = tenure.staging()
    if not attempt.doubt_announced:
        attempt.doubt_announced = True
        log.warning("Command %r of session %r is in doubt.", attempt.command_id, lane.session.id)
        writing.announce_doubt(batch, lane.session, attempt)
    writing.doubt(batch, lane.session, attempt, due_ms, holds)
    lane.finish(batch, delivery, attempt)


def _next_try_ms(lane: "Lane", attempt: Attempt) -> int:
    wait = backoff_seconds(attempt.reconciles, RECONCILE_SECONDS_FIRST, RECONCILE_SECONDS_LONGEST)
    return int((lane.tenure.engine.clock.now() + wait) * 1000)


async def _reconcile(lane: "Lane", delivery: Delivery, handler: Handler, attempt: Attempt) -> bool:
    """Whether the hook's verdict settled the command."""
    tenure = lane.tenure
    engine = tenure.engine
    assert handler.reconcile is not None
    # Read afresh: the handler may have changed its argument.
    command = decode_command(attempt.envelope.raw)
    ctx = Context(lane.session, command, attempt, tenure.epoch, engine.clock.now, attempt.key + ".")
    try:
        argument = await handler.argument(command, attempt.envelope)
        asking = engine.invoker.call(lane, handler.reconcile, (ctx, argument), handler.timeout)
        verdict = await settlement.call_in_phase(delivery, "reconcile", asking)
        if isinstance(verdict, Applied):
            rest = settlement.succeed(lane, delivery, attempt, ctx, verdict.result, False, Basis("reconcile"))
            await settlement.completed(rest)
            return True
        if isinstance(verdict, NotApplied):
            await settlement.close(lane, delivery, attempt, Basis("reconcile"))
            return True
    except OncewardError as error:
        verdict = Raised(error)
    if verdict is not None:
        mistake = TypeError(f"it must return Applied(...), NotApplied() or None, not {type(verdict).__name__}")
        log.error(
            "The reconcile hook of %r failed on command %r of session %r.",
            attempt.kind,
            attempt.command_id,
            lane.session.id,
            exc_info=verdict.error if type(verdict) is Raised else mistake,
        )
    return False


async def retry_hook(lane: "Lane", debt: Debt) -> None:
    tenure = lane.tenure
    hold = unpack(debt.body, Hold)
    hold.tries += 1
    # Put off first, like a reconcile.
    settlement.write_hold(tenure.staging(), lane, hold)
    await tenure.barrier()
    # Only to trace it. The command is settled, so no real delivery may share this empty cell.
    envelope = replace(hold.attempt.envelope)
    delivery = Delivery(envelope, decode_command(envelope.raw), hold.attempt.key, Cell())
    if tenure.engine.observer.traces:
        settlement.trace(lane, delivery, "recover")
    hooked = await settlement.run_hook(lane, delivery, hold.attempt, hold.record)
    batch = tenure.staging()
    if delivery.span is not None:
        delivery.span.staged(None, False)
        batch.spans.append(delivery.span)
    if hooked.error is None:
        batch.discharge(lane.session, HOLD, debt.key)
        settlement.write_hooked(batch, lane, hold.record, hooked)
        lane.woken = True
    else:
        hold.error = hooked.error
        settlement.write_hold(batch, lane, hold)


async def carry_out(number: int, request: Request, lane: "Lane") -> None:
    """Do as an operator asked, if the command still waits for it. Either way the request is then deleted."""
    tenure, session = lane.tenure, lane.session
    key = lane.keys.of(request.command_id)
    basis = Basis("operator", request.who, request.why)
    if request.action == "release":
        if debt := session.owed(HOLD).get(key):
            log.warning("Session %r is released by %r: %r", session.id, request.who, request.why)
            writing.released(tenure.staging(), session, key, unpack(debt.body, Hold).record, request)
    elif debt := session.owed(DOUBT).get(key):
        attempt = unpack(debt.body, Attempt)
        delivery = settlement.delivery_of(lane, attempt, "resolve")
        if request.action == "applied":
            await settlement.settle(
                lane, delivery, attempt, Ending("applied", "succeeded", request.result, None, basis)
            )
        else:
            try:
                await settlement.close(lane, delivery, attempt, basis)
            except EnduringEffectError as error:
                log.error("An operator's request is refused. %s", error)
                lane.finish(tenure.staging(), delivery, attempt)
    tenure.staging().requests_done.append(number)
    lane.woken = True
