"""Applies the plain commands of a run in one tight loop."""

from collections.abc import Coroutine, Iterator, Mapping
from typing import Any, NamedTuple

from onceward_contracts import jsontext
from onceward_contracts.invocation import NoOp
from onceward_contracts.limits import RESULT_BYTES_MAX
from onceward_contracts.problem import OncewardError
from onceward_contracts.rules import admit, finish

from ...api.context import UNSAVABLE, Context
from ..delivery import DedupeEntries, Delivery
from ..handlers import Handler
from ..invoke import Invoker, Raised, Waiting
from ..lane import Lane
from ..ports import Ports
from ..throttle import Limits
from ..writer import STAGED_BYTES_MAX, Writer
from .admission import Admission
from .attempts import Attempts

# After this long the rest of a run goes to the lanes, so that slow handlers cannot keep leases from being renewed.
RUN_MS_MAX = 100
_NOT_A_RESULT = frozenset({Raised, Waiting, NoOp})


class Unfinished(NamedTuple):
    """A handler has begun to wait. `rest` must be awaited next, in the same task, as its lane's work."""

    lane: Lane
    rest: Coroutine[Any, Any, None]


class PlainRuns:
    """A command is plain if its lane is idle, and nothing stands between its arrival and its handler's first step.

    Going by the lane would give the same result, at several times the cost. Nothing here blocks.
    """

    def __init__(
        self,
        ports: Ports,
        writer: Writer,
        entries: DedupeEntries,
        handlers: Mapping[str, Handler],
        limits: Limits,
        invoker: Invoker,
        admission: Admission,
        attempts: Attempts,
    ) -> None:
        self._ports = ports
        self._writer = writer
        self._records = entries.records
        self._throttles = limits.throttles
        self._invoker = invoker
        self._admission = admission
        self._attempts = attempts
        self._handlers = {kind: handler for kind, handler in handlers.items() if handler.may_be_plain}

    def _ready_handlers(self) -> Mapping[str, Handler]:
        ownership = self._writer.ownership
        if not (ownership.is_open and ownership.is_valid()) or admit.prefixes_all(ownership.crashes):
            return {}
        return {kind: handler for kind, handler in self._handlers.items() if self._throttles[kind].is_clear()}

    def apply(self, run: Iterator[tuple[Delivery, Lane]], task: Any) -> Unfinished | None:
        """Deals with each delivery or gives it to its lane. It reads no further once a handler waits."""
        ports, writer, ownership, records = self._ports, self._writer, self._writer.ownership, self._records
        partition, epoch, now, begin = ownership.partition, ownership.epoch, ports.clock.now, self._invoker.begin
        drops, durations = ports.observer.drops, ports.observer.handler_seconds
        ready, now_ms = self._ready_handlers(), writer.now_ms()
        ends_ms = now_ms + RUN_MS_MAX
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
            if drops is not None and session.home == partition and not drops(envelope.trace):
                delivery.is_sampled = True
                lane.submit(delivery)
                continue
            commit = writer.staged or writer.staging()
            if commit.size > STAGED_BYTES_MAX or (handler.reads_slowly and handler.is_slow_to_read(envelope)):
                lane.submit(delivery)
                continue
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
            value = begin(handler.callee.function, (ctx, argument), durations.get(command.kind) if durations else None)
            started_ms, now_ms = now_ms, int(now() * 1000)
            if ctx._changes is None and type(value) not in _NOT_A_RESULT and not task.cancelling():
                try:
                    result = None if value is None else jsontext.dump(value, "result", RESULT_BYTES_MAX)
                    state = ctx._close()
                except UNSAVABLE:
                    pass
                else:
                    record = finish.plain_record(
                        command, envelope, delivery.key, result, epoch, sequence, started_ms, now_ms
                    )
                    commit.settle(session, delivery.index_key, delivery.key, record, state)
                    records[delivery.index_key] = record
                    lane.finish(commit, delivery, record)
                    self._throttles[command.kind].worked()
                    continue

            attempt = admit.first_attempt(
                command, envelope, delivery.key, handler.mode, False, epoch, sequence, started_ms
            )
            if type(value) is Waiting:
                return Unfinished(lane, self._attempts.carry_on(lane, delivery, handler, attempt, ctx, value))
            self._attempts.conclude_now(lane, delivery, handler, attempt, ctx, value)
            # An app's code that has cancelled this task must not thereby reach another command.
            ready = {} if task.cancelling() else self._ready_handlers()
        return None
