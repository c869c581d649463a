"""Commands whose outcome nobody knows, until a `reconcile` hook or an operator does."""

import logging

from onceward_contracts.errors import EnduringEffectError
from onceward_contracts.invocation import Applied, NotApplied
from onceward_contracts.problem import OncewardError
from onceward_contracts.records import DOUBT, HOLD, Attempt, Basis, Hold, Pending, Request, unpack
from onceward_contracts.rules.finish import Ending
from onceward_contracts.wire import decode_command

from ...api.context import Context
from ...runtime.backoff import backoff_seconds
from ..delivery import Delivery
from ..handlers import Handler
from ..invoke import Raised
from ..lane import Lane
from .parts import Parts
from .settler import Settler, succeeded

log = logging.getLogger("onceward")

RECONCILE_SECONDS_FIRST = 1
RECONCILE_SECONDS_LONGEST = 300


class Doubts:
    """A `reconcile` hook calls out, so it waits for a slot, and for a lease that is known to be ours."""

    def __init__(self, parts: Parts, settler: Settler) -> None:
        self._clock = parts.ports.clock
        self._handlers = parts.handlers
        self._slots = parts.limits.outside
        self._invoker = parts.invoker
        self._settler = settler

    async def collect(self, lane: Lane, item: Pending) -> None:
        attempt = unpack(item.body, Attempt)
        handler = self._handlers.get(attempt.kind)
        # A doubt that no hook could decide is due at 0, so that each deploy gets to look at it.
        if item.due_ms or (handler is not None and handler.reconcile is not None):
            await self.consider(lane, self._settler.delivery_of(lane, attempt, "reconcile"), attempt)

    async def consider(self, lane: Lane, delivery: Delivery, attempt: Attempt) -> None:
        """Ask `reconcile`, if there is one. If the doubt stands, say so once."""
        writer, session, handler = lane.writer, lane.session, self._handlers.get(attempt.kind)
        holds = handler is None or handler.holds_on_doubt
        due_ms = 0
        if handler is not None and handler.reconcile is not None:
            await lane.wait_to_begin(self._slots.take())
            try:
                attempt.reconciles += 1
                # The next try is put off first, so that a hook that kills its process cannot stop the partition.
                writer.staging().doubt(session, attempt, self._next_try_ms(attempt), holds)
                await writer.until_safe_to_call()
                if await self._reconcile(lane, delivery, handler, attempt):
                    lane.is_woken = True
                    return
            finally:
                self._slots.give()
            due_ms = self._next_try_ms(attempt)
        commit = writer.staging()
        if not attempt.doubt_announced:
            attempt.doubt_announced = True
            log.warning("Command %r of session %r is in doubt.", attempt.command_id, session.id)
            commit.announce_doubt(session, attempt)
        commit.doubt(session, attempt, due_ms, holds)
        lane.finish(commit, delivery, attempt)

    def _next_try_ms(self, attempt: Attempt) -> int:
        wait = backoff_seconds(attempt.reconciles, RECONCILE_SECONDS_FIRST, RECONCILE_SECONDS_LONGEST)
        return int((self._clock.now() + wait) * 1000)

    async def _reconcile(self, lane: Lane, delivery: Delivery, handler: Handler, attempt: Attempt) -> bool:
        """Whether the hook's verdict settled the command."""
        basis = Basis("reconcile")
        # Read afresh: the handler may have changed its argument.
        command = decode_command(attempt.envelope.raw)
        ctx = Context.of(lane.session, command, attempt, lane.writer.ownership.epoch, self._clock.now)
        try:
            arguments = (ctx, await handler.argument(command, attempt.envelope))
            verdict = await self._invoker.traced(
                delivery.span, "reconcile", handler.reconcile, arguments, handler.timeout
            )
            if isinstance(verdict, Applied):
                await self._settler.settle(lane, delivery, attempt, succeeded(attempt, ctx, verdict.result, basis))
                return True
            if isinstance(verdict, NotApplied):
                await self._settler.close(lane, delivery, attempt, basis)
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

    async def carry_out(self, number: int, request: Request, lane: Lane) -> None:
        """Do as an operator asked, if the command still waits for it. Either way the request is then deleted."""
        writer, session, key = lane.writer, lane.session, lane.keys.of(request.command_id)
        basis = Basis("operator", request.who, request.why)
        if request.action == "release":
            if item := session.pending_of(HOLD).get(key):
                log.warning("Session %r is released by %r: %r", session.id, request.who, request.why)
                writer.staging().release(session, key, unpack(item.body, Hold).record, request)
        elif item := session.pending_of(DOUBT).get(key):
            attempt = unpack(item.body, Attempt)
            delivery = self._settler.delivery_of(lane, attempt, "resolve")
            try:
                if request.action == "applied":
                    ending = Ending("applied", "succeeded", request.result, None, basis)
                    await self._settler.settle(lane, delivery, attempt, ending)
                else:
                    await self._settler.close(lane, delivery, attempt, basis)
            except EnduringEffectError as error:
                log.error("An operator's request is refused. %s", error)
                lane.finish(writer.staging(), delivery, attempt)
        writer.staging().requests_done.append(number)
        lane.is_woken = True
