"""Takes a delivery as far as its handler, unless the journal, its pin or its deadline answers it first."""

from collections import deque
from typing import TYPE_CHECKING

from onceward_contracts import members
from onceward_contracts.endings import StartByPassedError
from onceward_contracts.errors import EnduringEffectError, SessionHeldError
from onceward_contracts.problem import OncewardError
from onceward_contracts.records import BACKLOG, DOUBT, PARKED, Attempt, Basis, Debt
from onceward_contracts.rules import admission, answers, attempts, writing
from onceward_contracts.rules.attempts import Ending
from onceward_contracts.wire import decode_command

from . import damage, doubts, execution, settlement
from .delivery import Cell, Delivery
from .program import Handler

if TYPE_CHECKING:
    from .lane import Lane

# A lane that has waited for a slot may keep it this long. One command's outcome and the next one's
# prefix then share a commit, and even a row.
STREAK_SECONDS = 0.1
UNPARK_COUNT = 256
UNPARK_BYTES = 256_000


async def deliver(lane: "Lane", delivery: Delivery) -> None:
    tenure, session = lane.tenure, lane.session
    engine = tenure.engine
    command, envelope = delivery.command, delivery.envelope
    if session.home != tenure.partition:
        batch = tenure.staging()
        batch.messages.append(answers.forward(session.key, envelope, session.home))
        return lane.finish(batch, delivery, None)
    if engine.observer.traces:
        settlement.trace(lane, delivery, "process")
    handler = engine.program.handlers.get(command.kind)
    try:
        if (delivery.cell.row is not None or session.debts) and _answered_by_journal(lane, delivery, handler):
            return None
        if handler is None:
            raise members.unknown_kind(command.kind, engine.program.handlers)
        if handler.read is None:
            argument = command.payload
        else:
            argument = await handler.argument(command, envelope)
        if command.lease_epoch and admission.pin_has_lapsed(command, envelope, session.home, tenure.epoch):
            return await _close_lapsed(lane, delivery, handler)
    except OncewardError as error:
        return _reject(lane, delivery, error)

    throttle = engine.throttles[command.kind]
    if command.start_by is not None and admission.is_late(command, engine.clock.now_ms()):
        return await _refuse_late(lane, delivery, handler)
    now = engine.clock.monotonic()
    if not (tenure.open and now < tenure.valid_until and throttle.try_enter(now < lane.streak_ends)):
        await lane.wait_to_begin(execution.enter(tenure, throttle, has_failed=False))
        lane.streak_ends = engine.clock.monotonic() + STREAK_SECONDS
        if admission.is_late(command, engine.clock.now_ms()):
            throttle.leave()
            return await _refuse_late(lane, delivery, handler)
    try:
        in_doubt = await execution.run(lane, delivery, handler, argument, throttle, None)
    finally:
        throttle.leave()
    if in_doubt is not None:
        await doubts.consider(lane, delivery, in_doubt)
    return None


def _answered_by_journal(lane: "Lane", delivery: Delivery, handler: Handler | None) -> bool:
    session, command, envelope = lane.session, delivery.command, delivery.envelope
    if row := delivery.cell.row:
        record = admission.recorded(command, envelope, *row)
        batch = lane.tenure.staging()
        writing.repeat(batch, session, record, envelope)
        batch.size += len(record.result or b"")
        lane.finish(batch, delivery, record, duplicate=True)
        return True
    unfinished = admission.unfinished(session, command, envelope, delivery.key)
    if unfinished is not None:
        kind, attempt = unfinished
        # A command that waits to run again has no true answer yet, so its repeat parks like any other.
        if kind == DOUBT or envelope.source is None:
            batch = lane.tenure.staging()
            writing.announce_doubt(batch, session, attempt, envelope)
            lane.finish(batch, delivery, attempt, duplicate=True)
            return True
    elif delivery.parked_as or not admission.must_wait(session) or (handler is not None and handler.urgent):
        return False
    if envelope.source is None:
        raise SessionHeldError(command.command_id)
    batch = lane.tenure.staging()
    writing.park(batch, session, envelope, lane.tenure.engine.clock.now_ms())
    lane.finish(batch, delivery, None)
    return True


def _reject(lane: "Lane", delivery: Delivery, error: OncewardError) -> None:
    batch = lane.tenure.staging()
    writing.reject(batch, delivery.envelope, error.to_wire())
    lane.finish(batch, delivery, error)


def _unstarted(lane: "Lane", delivery: Delivery, handler: Handler) -> Attempt:
    tenure = lane.tenure
    return attempts.unstarted(
        lane.session,
        delivery.command,
        delivery.envelope,
        delivery.key,
        handler.on_settled is not None,
        tenure.epoch,
        tenure.engine.clock.now_ms(),
    )


async def _close_lapsed(lane: "Lane", delivery: Delivery, handler: Handler) -> None:
    try:
        await settlement.close(lane, delivery, _unstarted(lane, delivery, handler), Basis("journal"))
    except EnduringEffectError as error:
        _reject(lane, delivery, error)


async def _refuse_late(lane: "Lane", delivery: Delivery, handler: Handler) -> None:
    start_by = delivery.command.start_by
    assert start_by is not None
    ending = Ending("refused", "not_executed", error=StartByPassedError(start_by.isoformat()).to_wire())
    await settlement.settle(lane, delivery, _unstarted(lane, delivery, handler), ending)


async def unpark(lane: "Lane") -> None:
    """Take one step along the parked tail."""
    tenure, session = lane.tenure, lane.session
    if lane.unparked:
        return await deliver(lane, lane.unparked.popleft())
    # Only the lane parks, so once all that it staged has landed, the journal holds the whole tail.
    await tenure.barrier()
    head = await tenure.read(tenure.engine.journal.parked, session, lane.unparked_to, UNPARK_COUNT, UNPARK_BYTES)
    if not head:
        batch = tenure.staging()
        batch.discharge(session, BACKLOG, "")
        return batch.save(session)
    deliveries = []
    for key, envelope in head:
        try:
            deliveries.append(Delivery(envelope, decode_command(envelope.raw), "", Cell(), parked_as=key))
        except OncewardError as error:
            writing.unpark(tenure.staging(), session, key)
            damage.set_aside(lane, Debt(PARKED, key, envelope.raw or b""), error)
    await tenure.residents.load(deliveries)
    lane.unparked, lane.unparked_to = deque(deliveries), head[-1][0]
    return None
