"""One call of a turn's code, from the commit that starts it to the one that says how it ended."""

import asyncio
import logging
from dataclasses import replace
from functools import partial
from typing import Any

from onceward_contracts.endings import HandlerTimedOutError
from onceward_contracts.invocation import Refuse
from onceward_contracts.rules.finish import published
from onceward_contracts.session import Changes
from onceward_contracts.wire import decode_command

from ..api.context import UNSAVABLE
from ..api.payloads.drawn import read_alike
from ..core.invoke import Callee, Raised, call_now
from ..core.lane import Lane
from ..core.partition import OwnedPartition
from ..core.ports import Span
from ..runtime.signals import within
from . import events
from .declarations import Gate, GateHandler, Script, TurnCode
from .records import TURN, OpenGate, Work
from .turn import Turn

log = logging.getLogger("onceward")

# A turn's first event is committed at once. Those that follow within this time share a commit, and a row.
COALESCE_SECONDS = 0.025
CANCEL_AGAIN_SECONDS = 5


class Run:
    def __init__(self, owned: OwnedPartition, lane: Lane, script: Script, step: TurnCode, work: Work) -> None:
        self._ports = owned.ports
        self._invoker = owned.invoker
        self._lane = lane
        self._script = script
        self._step = step
        self._work = work
        self._command = decode_command(work.envelope.raw)
        self._span: Span | None = None
        self._turn = Turn(owned.ports, lane, work, self._command)
        # Before the work is stored as started, so that the defaults that they draw are stored with it.
        self._arguments = call_now(self._read_arguments)
        self._stopped: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def interrupt(self, changes: Changes) -> None:
        """Called in the lane. The output so far is kept, and the code is cancelled once `changes` are durable."""
        self._turn._seal()
        changes.stops_turn = not self._turn._is_over
        changes.after_commit.append(lambda: self._stopped.set_result(None))

    async def supervise(self) -> None:
        writer, turn, observer = self._lane.writer, self._turn, self._ports.observer
        if observer.drops is not None and not observer.drops(self._work.envelope.trace):
            self._span = observer.begin("turn", self._command, self._work.envelope, writer.ownership.epoch)
            turn._trace = turn._trace if self._span is None else self._span.trace
        try:
            await writer.until_safe_to_call()
            outcome = None if turn._is_sealed else await self._watch_code()
            await self._lane.until_writable()
            error = None if turn._is_sealed else self._conclude(outcome)
            if self._span is not None:
                self._span.staged(error, False)
                writer.staging().spans.append(self._span)
                self._span = None
        finally:
            turn._is_over = turn._is_sealed = True
            if self._span is not None:
                self._span.end()

    async def _watch_code(self) -> object:
        code, streaming = asyncio.create_task(self._call()), self._ports.tasks.spawn(self._stream())
        try:
            either: list[asyncio.Future[Any]] = [code, self._stopped]
            await asyncio.wait(either, timeout=self._step.timeout, return_when=asyncio.FIRST_COMPLETED)
            self._turn._is_over = True
            if code.done():
                return Raised(asyncio.CancelledError()) if code.cancelled() else code.result()
            # The session's next turn must not overlap this one, so it waits until the code has really returned.
            while code.cancel() and not (await asyncio.wait([code], timeout=CANCEL_AGAIN_SECONDS))[0]:
                log.warning("A turn of session %r goes on though it was cancelled.", self._lane.session.id)
            return Raised(HandlerTimedOutError(self._step.timeout))
        finally:
            code.cancel()
            streaming.cancel()

    async def _call(self) -> object:
        if isinstance(self._arguments, Raised):
            return self._arguments
        arguments = (self._turn, *self._arguments)
        value = await self._invoker.traced(self._span, "handler", Callee(self._step.function), arguments, None)
        if not isinstance(value, Gate | Raised | None):
            return Raised(TypeError(f"a turn returns None or a gate's open(...), not {type(value).__name__}"))
        return value

    def _read_arguments(self) -> tuple[Any, ...]:
        work, shape = self._work, self._step.shape
        handler = self._script.gates[work.gate.name] if work.gate else None
        draws_defaults = (shape and shape.draws_defaults) or (handler and handler.draws_defaults)
        if work.repeatable and draws_defaults:
            return read_alike(partial(self._read, handler), work.envelope)
        return self._read(handler)

    def _read(self, handler: GateHandler | None) -> tuple[Any, ...]:
        work, response = self._work, self._command.gate_response
        if handler is None or work.gate is None or response is None:
            return (self._step.read_blocks(self._command, work.envelope),)
        if not work.expired:
            response = replace(response, values=handler.read_values(response, work.envelope))
        return response, self._step.read(work.gate.data_for_handler)

    async def _stream(self) -> None:
        turn, lane = self._turn, self._lane
        while True:
            await turn._grown.until(lambda: turn._changes)
            await lane.until_writable()
            turn._stage()
            await lane.writer.barrier()
            if not (turn._changes and (turn._changes.sends or turn._changes.pending)):
                await within(COALESCE_SECONDS, turn._hurried.next())

    def _conclude(self, outcome: object) -> BaseException | None:
        """Stage how the call ended, and return its error if it failed."""
        lane, work, changes = self._lane, self._work, Changes()
        self._turn._seal()
        if isinstance(outcome, Raised):
            return self._fail(outcome.error)
        try:
            self._turn._save_memory(changes)
        except UNSAVABLE as error:
            return self._fail(error)
        if isinstance(outcome, Gate):
            self._park(changes, outcome)
        else:
            events.completed(changes, lane.session, work)
        lane.stage(changes, work.cause, self._turn._trace)
        return None

    def _park(self, changes: Changes, gate: Gate) -> None:
        turn, now = self._turn, self._ports.clock.now()
        trace = {name: value.decode("latin-1") for name, value in turn._trace}
        opened = OpenGate(
            turn.gate_id,
            gate.name,
            gate.prompt,
            list(gate.actions),
            turn.turn_id,
            gate.data,
            self._work.cause,
            dict(turn.metadata),
            trace,
            gate.typed_data,
        )
        expires_ms = None if gate.expires_in is None else int((now + gate.expires_in) * 1000)
        events.opened(changes, self._lane.session, opened, expires_ms)

    def _fail(self, error: BaseException) -> BaseException:
        session = self._lane.session
        if not isinstance(error, Refuse):
            log.error(
                "The turn for command %r of session %r failed.", self._work.command_id, session.id, exc_info=error
            )
        events.stage_failure(self._lane, session.pending_of(TURN)[""], published(error))
        return error
