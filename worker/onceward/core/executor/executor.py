"""The two ways into a session: a delivery, and a pending item that is due."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from onceward_contracts import members
from onceward_contracts.errors import EnduringEffectError
from onceward_contracts.problem import OncewardError
from onceward_contracts.records import ATTEMPT, DOUBT, HOLD, RETRY, TIMER, Attempt, Basis, Pending, unpack
from onceward_contracts.rules import admit, finish, recover
from onceward_contracts.wire import decode_command

from ..delivery import Delivery
from ..handlers import Handler
from ..lane import Lane
from . import damage
from .admission import Admission
from .attempts import Attempts
from .doubts import Doubts
from .parts import Parts
from .plain import PlainRuns
from .settler import Settler

# Runs in the session's lane when an item of its kind is due. It may be called again for the same item.
Collector = Callable[[Lane, Pending], Awaitable[None]]


class Extension(NamedTuple):
    """The kinds of pending item that an extension brings to one partition."""

    collectors: Mapping[str, Collector] = {}
    readers: Mapping[str, damage.Reader] = {}


class Executor:
    """One for each owned partition. Without `runs_handlers` it calls only hooks, and starts no new work."""

    def __init__(self, parts: Parts, runs_handlers: bool) -> None:
        self._ports = parts.ports
        self._writer = parts.writer
        self._ownership = parts.writer.ownership
        self._handlers = parts.handlers
        self.throttles = parts.limits.throttles
        self.runs_handlers = runs_handlers
        self.settler = Settler(parts)
        self.doubts = Doubts(parts, self.settler)
        self.attempts = Attempts(parts, self.settler, self.doubts)
        self._admission = Admission(parts)
        self.plain = PlainRuns(parts, self._admission, self.attempts, self.settler)
        self.extension = Extension()
        # A direct caller gets the first word on a predecessor's attempt.
        self.may_recover: Callable[[str], bool] = lambda session_id: True

    async def admit(self, lane: Lane, delivery: Delivery) -> Handler | None:
        """The handler that the delivery is for, unless the journal, its pin or its deadline has answered it."""
        session, command, envelope = lane.session, delivery.command, delivery.envelope
        if self._ports.observer.drops is not None and session.home == self._ownership.partition:
            self.settler.trace(delivery, "process")
        handler = self._handlers.get(command.kind)
        if self._admission.answers(lane, delivery, handler):
            return None
        try:
            if handler is None:
                raise members.unknown_kind(command.kind, self._handlers)
            delivery.argument = command.payload if handler.read is None else await handler.argument(command, envelope)
            if command.lease_epoch and admit.pin_has_lapsed(command, envelope, session.home, self._ownership.epoch):
                attempt = self.attempts.unstarted(lane, delivery, handler.on_settled is not None)
                await self.settler.close(lane, delivery, attempt, Basis("journal"))
                return None
        except OncewardError as error:
            self._admission.reject(lane, delivery, error)
            return None
        if command.start_by is not None and admit.is_late(command, self._writer.now_ms()):
            await self.attempts.refuse_late(lane, delivery, handler)
            return None
        return handler

    async def take_over(self, lane: Lane) -> None:
        """A session has just been loaded. If an attempt was running, that is now abandoned, and due at once."""
        damage.check(lane, self.extension.readers)
        if item := lane.session.pending_of(ATTEMPT).get(""):
            attempt, ownership = unpack(item.body, Attempt), self._ownership
            died = await ownership.read(self._ports.journal.ended_in_crash, ownership.partition, attempt.epoch)
            self._writer.staging().wait_to_retry(lane.session, recover.abandoned(attempt, died), 0)

    async def collect(self, lane: Lane, item: Pending) -> None:
        """Act on an item that was due, if it still stands."""
        session, kind = lane.session, item.kind
        if session.pending_of(kind).get(item.key) is not item:
            return
        if kind == HOLD:
            await self.settler.retry_hook(lane, item)
        elif kind in (RETRY, DOUBT):
            if self.may_recover(session.id):
                await (self._resume if kind == RETRY else self.doubts.collect)(lane, item)
        elif not self.runs_handlers:
            return
        elif kind == TIMER:
            self._writer.staging().fire(session, item)
        elif collector := self.extension.collectors.get(kind):
            await collector(lane, item)

    async def _resume(self, lane: Lane, item: Pending) -> None:
        attempt = unpack(item.body, Attempt)
        handler, argument = self._handlers.get(attempt.kind), None
        if handler is not None:
            try:
                argument = await handler.argument(decode_command(attempt.envelope.raw), attempt.envelope)
            except OncewardError as error:
                handler, attempt.error = None, finish.published(error)
        elif attempt.error is None:
            attempt.error = finish.published(members.unknown_kind(attempt.kind, self._handlers))
        verdict = recover.next_for(lane.session, attempt, handler.mode if handler else None, self._ownership.epoch)
        if verdict == "wait" or (verdict == "run" and not self.runs_handlers):
            return None
        delivery = self.settler.delivery_of(lane, attempt, "recover")
        if verdict == "run":
            assert handler is not None
            delivery.argument = argument
            return await self.attempts.run(lane, delivery, handler, attempt)
        if verdict == "close":
            with suppress(EnduringEffectError):
                return await self.settler.close(lane, delivery, attempt, Basis("journal"))
        return await self.doubts.consider(lane, delivery, attempt)
