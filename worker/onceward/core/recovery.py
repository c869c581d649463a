"""Takes up attempts that an earlier epoch left open, and retries that have come due."""

import logging
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from onceward_contracts import members
from onceward_contracts.errors import EnduringEffectError
from onceward_contracts.problem import OncewardError
from onceward_contracts.records import ATTEMPT, RETRY, Attempt, Basis, Debt, unpack
from onceward_contracts.rules import attempts, writing
from onceward_contracts.wire import decode_command

from ..runtime.slots import Slots
from . import doubts, execution, settlement
from .program import Handler

if TYPE_CHECKING:
    from .lane import Lane

log = logging.getLogger("onceward")


async def adopt(lane: "Lane") -> None:
    """A predecessor's running attempt becomes one that was cut short, and is due at once."""
    tenure, session = lane.tenure, lane.session
    attempt = unpack(session.owed(ATTEMPT)[""].body, Attempt)
    died = await tenure.read(tenure.engine.journal.ended_in_crash, tenure.partition, attempt.epoch)
    writing.wait_to_retry(tenure.staging(), session, attempts.abandoned(attempt, died), 0)
    lane.woken = True


async def resume(lane: "Lane", debt: Debt) -> None:
    tenure, session = lane.tenure, lane.session
    engine = tenure.engine
    if lane.defers_recovery:
        return None
    attempt = unpack(debt.body, Attempt)
    handler = engine.program.handlers.get(attempt.kind)
    argument = None
    if handler is not None:
        try:
            argument = await handler.argument(decode_command(attempt.envelope.raw), attempt.envelope)
        except OncewardError as error:
            handler, attempt.error = None, attempts.published(error)
    elif attempt.error is None:
        attempt.error = attempts.published(members.unknown_kind(attempt.kind, engine.program.handlers))
    verdict = attempts.recovery(attempt, handler.mode if handler else None, tenure.epoch)
    if verdict == "run":
        assert handler is not None
        # It must not run on state that a doubt or a failed hook has left uncertain.
        if engine.runs_handlers and session.holds == len(session.owed(RETRY)):
            await _run_again(lane, handler, argument, attempt)
        return None
    delivery = settlement.delivery_of(lane, attempt, "recover")
    if verdict == "close":
        with suppress(EnduringEffectError):
            return await settlement.close(lane, delivery, attempt, Basis("journal"))
    return await doubts.consider(lane, delivery, attempt)


async def _run_again(lane: "Lane", handler: Handler, argument: Any, attempt: Attempt) -> None:
    tenure = lane.tenure
    engine = tenure.engine
    throttle = engine.throttles[handler.kind]
    taken: list[Slots] = []
    alone = attempts.runs_alone(attempt)
    try:
        if alone:
            log.warning(
                "Command %r of session %r is run alone: workers died while it ran.",
                attempt.command_id,
                lane.session.id,
            )
            for slots in (engine.suspect_slots, engine.outside_slots, engine.state_slots):
                await lane.wait_to_begin(slots.take(slots.size))
                taken.append(slots)
            await lane.wait_to_begin(tenure.until_valid())
        else:
            await lane.wait_to_begin(execution.enter(tenure, throttle, attempt.failures > 0))
        try:
            delivery = settlement.delivery_of(lane, attempt, "recover")
            in_doubt = await execution.run(lane, delivery, handler, argument, throttle, attempt)
            if alone:
                # Its outcome must be durable before the next suspect can be blamed along with it.
                await tenure.barrier()
        finally:
            if not alone:
                throttle.leave()
    finally:
        for slots in taken:
            slots.give(slots.size)
    if in_doubt is not None:
        await doubts.consider(lane, delivery, in_doubt)
