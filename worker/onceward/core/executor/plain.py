"""Applies the plain commands of a run in one tight loop."""

from collections.abc import Coroutine, Iterator, Mapping
from typing import Any, NamedTuple

from onceward_contracts.problem import OncewardError
from onceward_contracts.rules import admit

from ...api.context import Context
from ..delivery import Delivery
from ..handlers import Handler
from ..invoke import Waiting
from ..lane import Lane
from ..writer import STAGED_BYTES_MAX
from .admission import Admission
from .attempts import Attempts
from .parts import Parts
from .settler import Settler

# After this long the rest of a run goes to the lanes, so that slow handlers cannot keep leases from being renewed.
RUN_MS_MAX = 100


class Unfinished(NamedTuple):
    """A handler has begun to wait. `rest` must be awaited next, in the same task, as its lane's work."""

    lane: Lane
    rest: Coroutine[Any, Any, None]


class PlainRuns:
    """A command is plain if its lane is idle, and nothing stands between its arrival and its handler's first step.

    Going by the lane would give the same result, at several times the cost. Nothing here blocks.
    """

    def __init__(self, parts: Parts, admission: Admission, attempts: Attempts, settler: Settler) -> None:
        self._ports = parts.ports
        self._writer = parts.writer
        self._records = parts.entries.records
        self._throttles = parts.limits.throttles
        self._invoker = parts.invoker
        self._admission = admission
        self._attempts = attempts
        self._settler = settler
        self._handlers = {kind: handler for kind, handler in parts.handlers.items() if handler.may_be_plain}

    def _ready_handlers(self) -> Mapping[str, Handler]:
        ownership = self._writer.ownership
        if not (ownership.is_open and ownership.is_valid()) or admit.prefixes_all(ownership.crashes):
            return {}
        return {kind: handler for kind, handler in self._handlers.items() if self._throttles[kind].is_clear()}

    def apply(self, run: Iterator[tuple[Delivery, Lane]], task: Any) -> Unfinished | None:
        """Deals with each delivery or gives it to its lane. It reads no further once a handler waits."""
        ports, writer, ownership, records = self._ports, self._writer, self._writer.ownership, self._records
        partition, epoch, now, begin = ownership.partition, ownership.epoch, ports.clock.now, self._invoker.begin
        is_tracing, durations = ports.observer.drops is not None, ports.observer.handler_seconds
        ready, now_ms = self._ready_handlers(), writer.now_ms()
        ends_ms, settle = now_ms + RUN_MS_MAX, self._settler.settle_bare
        for delivery, lane in run:
            command, envelope, session = delivery.command, delivery.envelope, lane.session
            handler = ready.get(command.kind)
            if (
                handler is None
                or lane.is_busy
                or lane.is_woken
                or command.lease_epoch
                or command.start_by
                or now_ms > ends_ms
            ):
                lane.submit(delivery)
                continue
            commit = writer.staged or writer.staging()
            if commit.size > STAGED_BYTES_MAX or (handler.reads_slowly and handler.is_slow_to_read(envelope)):
                lane.submit(delivery)
                continue
            if is_tracing and session.home == partition:
                self._settler.trace(delivery, "process")
            is_new = records[delivery.index_key] is None and not session.pending and session.home == partition
            if not is_new and self._admission.answers(lane, delivery, handler):
                continue
            try:
                argument = command.payload if handler.read is None else handler.read_now(command, envelope)
            except OncewardError as error:
                self._admission.reject(lane, delivery, error)
                continue

            session.sequence = sequence = session.sequence + 1
            ctx = Context(session, command, envelope, delivery.key, epoch, now, session.state)
            timed = durations.get(command.kind) if durations else None
            if delivery.span is None:
                value = begin(handler.callee.function, (ctx, argument), timed)
            else:
                call = (delivery.span, "handler", handler.callee, (ctx, argument), handler.timeout, None, timed)
                value = begin(self._invoker.traced, call, None)
            record = None if task.cancelling() else settle(lane, delivery, ctx, value, "state", sequence, now_ms)
            if record is not None:
                now_ms = record.settled_ms
                self._throttles[command.kind].worked()
                continue

            attempt = admit.first_attempt(command, envelope, delivery.key, handler.mode, False, epoch, sequence, now_ms)
            if type(value) is Waiting:
                return Unfinished(lane, self._attempts.carry_on(lane, delivery, handler, attempt, ctx, value))
            self._attempts.conclude_now(lane, delivery, handler, attempt, ctx, value)
            # An app's code that has cancelled this task must not thereby reach another command.
            now_ms = writer.now_ms()
            ready = {} if task.cancelling() else self._ready_handlers()
        return None
