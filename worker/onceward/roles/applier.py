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
    NotSucceededError,
    OncewardError,
    ValidationError,
    classify_failure,
    jsontext,
)
from onceward_contracts.endings import RetryPendingError
from onceward_contracts.problem import quote
from onceward_contracts.records import Attempt, Basis, DamagedRecord, Envelope, Record
from onceward_contracts.rules import admit, closing, finish, recover
from onceward_contracts.wire import Command, encode_command

from ..core.delivery import Delivery
from ..core.lane import Lane
from ..core.partition import OwnedPartition
from ..core.ports import Result

Answer = TypeVar("Answer")


class DirectSession:
    """A session's provider, applier and closer in one. It adds the session to `applied_to` at its first command."""

    def __init__(self, owned: OwnedPartition, session_id: str, applied_to: set[str]) -> None:
        self.owned = owned
        self._ownership = owned.ownership
        self.session_id = session_id
        self.is_open = True
        self._applied_to = applied_to
        self._arrivals: list[Delivery] = []
        self._admitting = False

    @property
    def lease_epoch(self) -> int:
        return self._ownership.epoch

    def runtime_commands(self) -> Applier | None:
        return self

    def _is_held(self) -> bool:
        return self.is_open and self._ownership.is_open

    async def _unless_lost(self, command_id: str, work: Awaitable[Answer]) -> Answer:
        """Work under way is the partition's, and goes on even if its caller is cancelled."""
        done = asyncio.ensure_future(work)
        either: list[asyncio.Future[Any]] = [done, self._ownership.ended]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if done.done() and not done.cancelled():
            return done.result()
        done.cancel()
        failure = self.owned.ports.tasks.failure
        raise LeaseLostError(command_id, self.lease_epoch) from (failure.result() if failure.done() else None)

    async def apply(self, admitted: Admitted) -> Disposition:
        # Any kind passes here, since the journal must be asked about a command before the handlers are.
        record = admitted.checked([admitted.kind])
        if record.get("session_id") not in (None, self.session_id):
            raise ValidationError("session_id", f"is not that of this session, {quote(self.session_id)}")
        if not self._is_held():
            raise LeaseLostError(admitted.command_id, self._ownership.epoch)
        raw, command = encode_command(record | {"session_id": self.session_id})
        delivery = Delivery(Envelope(raw), command)
        result, duplicate = await self._unless_lost(admitted.command_id, self._deliver(delivery))
        return _disposition(delivery, result, duplicate)

    def _deliver(self, delivery: Delivery) -> "asyncio.Future[tuple[Result, bool]]":
        reply: asyncio.Future[tuple[Result, bool]] = asyncio.get_running_loop().create_future()
        delivery.reply = reply
        self._arrivals.append(delivery)
        if not self._admitting:
            self._admitting = True
            self._ownership.serve(self._admit())
        return reply

    async def _admit(self) -> None:
        """Calls that overlap are looked up together."""
        while arrivals := self._arrivals:
            self._arrivals = []
            lane, *_ = await self.owned.cache.prepare(arrivals)
            if self.session_id not in self._applied_to:
                self._applied_to.add(self.session_id)
                lane.is_woken = True
            for delivery in arrivals:
                lane.submit(delivery)
        self._admitting = False

    async def close_attempt(self, closure: Closure) -> ClosureResult:
        closure.validate()
        # The journal has it in lower case.
        closure = replace(closure, runtime_command_id=UUID(str(closure.runtime_command_id)))
        epoch = self._ownership.epoch
        closing.check_grant(closure, epoch, self._is_held() and self._ownership.is_valid())
        try:
            return await self._unless_lost(closure.command_id, self._submit_closure(closure))
        except LeaseLostError as lost:
            raise ClosureNotAuthorizedError(closure.attempt_id, closure.attempt_journal_epoch, epoch, False) from lost

    async def _submit_closure(self, closure: Closure) -> ClosureResult:
        command = Command(self.session_id, closure.command_id, closure.kind, None, str(closure.runtime_command_id))
        command.lease_epoch, command.attempt_id = closure.attempt_journal_epoch, closure.attempt_id
        delivery = Delivery(Envelope(None), command)
        reply: asyncio.Future[ClosureResult] = asyncio.get_running_loop().create_future()
        (lane,) = await self.owned.cache.prepare([delivery])
        lane.submit(partial(self._answer_closure, closure, delivery, reply))
        return await reply

    async def _answer_closure(
        self, closure: Closure, delivery: Delivery, reply: "asyncio.Future[ClosureResult]", lane: Lane
    ) -> None:
        try:
            answer = partial(reply.set_result, await self._close(closure, delivery, lane))
        except OncewardError as error:
            lane.finish(lane.writer.staging(), delivery, error)
            answer = partial(reply.set_exception, error)
        await lane.writer.barrier()
        if not reply.done():
            answer()

    async def _close(self, closure: Closure, delivery: Delivery, lane: Lane) -> ClosureResult:
        owned, epoch, runtime_id = self.owned, self.lease_epoch, str(closure.runtime_command_id)
        found = owned.entries.record(delivery.index_key) or admit.open_attempt(
            lane.session, delivery.command, delivery.key
        )
        if isinstance(found, DamagedRecord):
            raise admit.unreadable(delivery.command, delivery.key, found.sequence, "record")
        if isinstance(found, Attempt):
            # The journal knows the latest attempt, whatever the caller believes.
            closing.check_grant(closing.closure_of(found), epoch, True)
        await lane.writer.barrier()
        event_sequence = await owned.ports.journal.first_effect(lane.session.key, runtime_id)
        if result := closing.check_evidence(closure, closing.scan(found, event_sequence)):
            lane.finish(lane.writer.staging(), delivery, None)
            return result
        attempt = found if isinstance(found, Attempt) else owned.executor.attempts.unstarted(lane, delivery, False)
        attempt = recover.as_closed(attempt, closure.attempt_id, closure.attempt_journal_epoch)
        await owned.executor.settler.settle(
            lane, delivery, attempt, finish.nothing_happened(attempt, Basis("journal"), epoch)
        )
        record = owned.entries.record(delivery.index_key)
        assert isinstance(record, Record)
        return ClosureResult(record.sequence, appended=True)


def _disposition(delivery: Delivery, result: Result, duplicate: bool) -> Disposition:
    if isinstance(result, BaseException):
        raise result
    assert result is not None
    names = (result.command_id, UUID(result.runtime_id), result.prefix_sequence or 0, duplicate)
    if isinstance(result, Attempt):
        disposition, is_unknown = Disposition(*names, error=result.error), True
    else:
        kind = DispositionKind(result.disposition) if result.disposition else None
        value = jsontext.load(result.result) if result.result else None
        disposition = Disposition(*names, delivery.stopped_turn, kind, result.outcome, value, result.error)
        is_unknown = result.outcome == "unknown"
    if disposition.outcome == "succeeded":
        return disposition
    cause = delivery.raised
    if is_unknown and cause is not None and classify_failure(cause) != "unknown":
        # What this attempt proved says nothing of an earlier one, or of the next.
        cause = Failure("unknown", cause)
    raise NotSucceededError(disposition, result.error or RetryPendingError().to_wire()) from cause


class Headless:
    """The provider of a session with no journal."""

    lease_epoch = 0

    def runtime_commands(self) -> Applier | None:
        return None

    async def apply(self, admitted: Admitted) -> Disposition:
        raise CapabilityUnavailableError(admitted.command_id)

    async def close_attempt(self, closure: Closure) -> ClosureResult:
        raise CapabilityUnavailableError(closure.command_id)
