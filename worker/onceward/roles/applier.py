"""Applies and closes commands for a direct caller, through the same lanes as Kafka's deliveries."""

import asyncio
from collections.abc import Awaitable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar
from uuid import UUID

from onceward_contracts import (
    Admitted,
    Applier,
    CapabilityUnavailableError,
    Closure,
    ClosureNotAuthorizedError,
    ClosureResult,
    Disposition,
    DispositionKind,
    Failure,
    LeaseLostError,
    MappingConflictError,
    NotSucceededError,
    OncewardError,
    ValidationError,
    classify_failure,
    jsontext,
)
from onceward_contracts.endings import RetryPendingError
from onceward_contracts.problem import quote
from onceward_contracts.records import DOUBT, RETRY, Attempt, Basis, Envelope, Record, UnreadableError, unpack
from onceward_contracts.rules import admission, attempts, closing
from onceward_contracts.wire import Command, encode_command

from ..core import settlement
from ..core.delivery import Cell, Delivery
from ..core.lane import Lane
from ..core.ports import Fate
from ..core.tenure import Tenure

Result = TypeVar("Result")


class DirectSession:
    """A session's provider, applier and closer in one."""

    def __init__(self, tenure: Tenure, session_id: str) -> None:
        self.tenure = tenure
        self.session_id = session_id
        self.is_open = True
        self._arrivals: list[Delivery] = []
        self._admitting = False

    @property
    def lease_epoch(self) -> int:
        return self.tenure.epoch

    def runtime_commands(self) -> Applier | None:
        return self

    def _is_held(self) -> bool:
        return self.is_open and self.tenure.open

    async def _unless_lost(self, command_id: str, work: Awaitable[Result]) -> Result:
        """Work under way is the tenure's, and goes on even if its caller is cancelled."""
        tenure = self.tenure
        done = asyncio.ensure_future(work)
        either: list[asyncio.Future[Any]] = [done, tenure.ended]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if done.done() and not done.cancelled():
            return done.result()
        done.cancel()
        failure = tenure.engine.failure
        raise LeaseLostError(command_id, tenure.epoch) from (failure.result() if failure.done() else None)

    async def apply(self, admitted: Admitted) -> Disposition:
        # Any kind passes here, since the journal must be asked about a command before the handlers are.
        record = admitted.checked([admitted.kind])
        if record.get("session_id") not in (None, self.session_id):
            raise ValidationError("session_id", f"is not that of this session, {quote(self.session_id)}")
        if not self._is_held():
            raise LeaseLostError(admitted.command_id, self.tenure.epoch)
        raw, command = encode_command(record | {"session_id": self.session_id})
        delivery = Delivery(Envelope(raw), command, "", Cell())
        fate, duplicate = await self._unless_lost(admitted.command_id, self._deliver(delivery))
        return _disposition(delivery, fate, duplicate)

    def _deliver(self, delivery: Delivery) -> "asyncio.Future[tuple[Fate, bool]]":
        reply: asyncio.Future[tuple[Fate, bool]] = asyncio.get_running_loop().create_future()
        delivery.reply = reply
        self._arrivals.append(delivery)
        if not self._admitting:
            self._admitting = True
            self.tenure.serve(self._admit())
        return reply

    async def _admit(self) -> None:
        """Calls that overlap are looked up together."""
        residents = self.tenure.residents
        while arrivals := self._arrivals:
            self._arrivals = []
            await residents.load(arrivals)
            lane = residents.lanes[self.session_id]
            if lane.defers_recovery:
                self.tenure.applied_to.add(self.session_id)
                lane.defers_recovery, lane.woken = False, True
            for delivery in arrivals:
                lane.submit(delivery)
        self._admitting = False

    async def close_attempt(self, closure: Closure) -> ClosureResult:
        closure.validate()
        # The journal has it in lower case.
        closure = replace(closure, runtime_command_id=UUID(str(closure.runtime_command_id)))
        epoch = self.tenure.epoch
        closing.check_grant(closure, epoch, self._is_held() and self.tenure.is_valid())
        try:
            return await self._unless_lost(closure.command_id, self._submit_closure(closure))
        except LeaseLostError as lost:
            raise ClosureNotAuthorizedError(closure.attempt_id, closure.attempt_journal_epoch, epoch, False) from lost

    async def _submit_closure(self, closure: Closure) -> ClosureResult:
        residents = self.tenure.residents
        command = Command(self.session_id, closure.command_id, closure.kind, None, str(closure.runtime_command_id))
        command.lease_epoch, command.attempt_id = closure.attempt_journal_epoch, closure.attempt_id
        delivery = Delivery(Envelope(None), command, "", Cell())
        reply: asyncio.Future[ClosureResult] = asyncio.get_running_loop().create_future()
        await residents.load([delivery])
        residents.lanes[self.session_id].submit(partial(_answer_closure, closure, delivery, reply))
        return await reply


async def _answer_closure(
    closure: Closure, delivery: Delivery, reply: "asyncio.Future[ClosureResult]", lane: Lane
) -> None:
    try:
        answer = partial(reply.set_result, await _close(closure, delivery, lane))
    except OncewardError as error:
        lane.finish(lane.tenure.staging(), delivery, error)
        answer = partial(reply.set_exception, error)
    await lane.tenure.barrier()
    if not reply.done():
        answer()


async def _close(closure: Closure, delivery: Delivery, lane: Lane) -> ClosureResult:
    tenure, session, key = lane.tenure, lane.session, delivery.key
    found: Record | Attempt | None = None
    if row := delivery.cell.row:
        try:
            found = unpack(row[2], Record)
        except UnreadableError as error:
            raise MappingConflictError(
                closure.command_id, closure.runtime_command_id, closure.kind, row[1], cause=error
            ) from error
    elif debt := session.owed(RETRY).get(key) or session.owed(DOUBT).get(key):
        found = unpack(debt.body, Attempt)
        # The journal knows the latest attempt, whatever the caller believes.
        closing.check_grant(closing.closure_of(found), tenure.epoch, True)
    else:
        admission.check_not_set_aside(session, delivery.command, key)
    await tenure.barrier()
    event_sequence = await tenure.engine.journal.first_effect(session, str(closure.runtime_command_id))
    if result := closing.check_evidence(closure, closing.scan(found, event_sequence)):
        lane.finish(tenure.staging(), delivery, None)
        return result
    if not isinstance(found, Attempt):
        now_ms = tenure.engine.clock.now_ms()
        found = attempts.unstarted(session, delivery.command, delivery.envelope, key, False, tenure.epoch, now_ms)
    found = attempts.as_closed(found, closure.attempt_id, closure.attempt_journal_epoch)
    await settlement.settle(lane, delivery, found, attempts.nothing_happened(found, Basis("journal"), tenure.epoch))
    assert delivery.cell.row is not None
    return ClosureResult(unpack(delivery.cell.row[2], Record).sequence, appended=True)


def _disposition(delivery: Delivery, fate: Fate, duplicate: bool) -> Disposition:
    if isinstance(fate, BaseException):
        raise fate
    assert fate is not None
    names = (fate.command_id, UUID(fate.runtime_id), fate.prefix_sequence or 0, duplicate)
    if isinstance(fate, Attempt):
        disposition, is_unknown = Disposition(*names, error=fate.error), True
    else:
        kind = DispositionKind(fate.disposition) if fate.disposition else None
        result = jsontext.load(fate.result) if fate.result else None
        disposition = Disposition(*names, delivery.stopped_turn, kind, fate.outcome, result, fate.error)
        is_unknown = fate.outcome == "unknown"
    if disposition.outcome == "succeeded":
        return disposition
    cause = delivery.raised
    if is_unknown and cause is not None and classify_failure(cause) != "unknown":
        # What this attempt proved says nothing of an earlier one, or of the next.
        cause = Failure("unknown", cause)
    raise NotSucceededError(disposition, fate.error or RetryPendingError().to_wire()) from cause


class Headless:
    """The provider of a session with no journal."""

    lease_epoch = 0

    def runtime_commands(self) -> Applier | None:
        return None

    async def apply(self, admitted: Admitted) -> Disposition:
        raise CapabilityUnavailableError(admitted.command_id)

    async def close_attempt(self, closure: Closure) -> ClosureResult:
        raise CapabilityUnavailableError(closure.command_id)
