"""The five built-in kinds, each an ordinary `state` handler that only moves pending items."""

import inspect

from onceward_contracts.errors import InvalidPayloadError
from onceward_contracts.invocation import NoOp
from onceward_contracts.members import SOURCE_KINDS, GateResponse, Kind
from onceward_contracts.problem import clip, suggest
from onceward_contracts.records import Envelope
from onceward_contracts.rules.modes import MODES
from onceward_contracts.wire import Command

from ..api.context import Context
from ..core.engine import Program
from ..core.handlers import Handler
from ..core.invoke import Callee
from ..core.lane import Lane
from . import events
from .declarations import GateHandler, Script
from .errors import (
    ActionNotAllowedError,
    GateRemovedError,
    NotAuthorizedError,
    SourceNotAllowedError,
    TooManyInputsError,
    refusal,
)
from .records import (
    GATE,
    INPUT,
    INPUTS_OWED_MAX,
    RESUMING,
    TURN,
    OpenGate,
    Work,
    current,
    gate_of,
    queued,
)
from .scheduler import Scheduler

# A classifier may advise, and never decide.
ANSWERING_SOURCES = [kind for kind in SOURCE_KINDS if kind != "classifier"]
Result = dict[str, str]


def install(program: Program, script: Script) -> None:
    kinds = Kinds(script)
    for kind, function in {
        Kind.CREATE: kinds.enqueue_turn,
        Kind.INPUT: kinds.enqueue_turn,
        Kind.INTERRUPT: kinds.interrupt,
        Kind.GATE_RESPONSE: kinds.answer_gate,
        Kind.RESTORE: kinds.enqueue_turn,
    }.items():
        program.handlers[kind.value] = Handler(
            kind.value, Callee(function), MODES["state"], read=kinds.read, urgent=kind is Kind.INTERRUPT, uses_lane=True
        )
    program.extension = lambda: Scheduler(script).extend


class Kinds:
    def __init__(self, script: Script) -> None:
        self._script = script

    def read(self, command: Command, envelope: Envelope) -> Command:
        if command.blocks:
            self._script.turn.read_blocks(command, envelope)
        return command

    async def enqueue_turn(self, ctx: Context, command: Command) -> Result | None:
        """A command with no blocks has done its work by now: its session exists, and is loaded."""
        if not command.blocks:
            return None
        session, turn_id = ctx._session, ctx.idempotency_key
        if len(queued(session)) >= INPUTS_OWED_MAX:
            raise refusal(TooManyInputsError(INPUTS_OWED_MAX))
        _enqueue(ctx, f"{session.sequence:020}", turn_id, None)
        return {"turn_id": turn_id}

    async def interrupt(self, ctx: Context, command: Command) -> Result | NoOp:
        lane: Lane = ctx._lane
        named = (command.payload or {}).get("turn_id")
        item = current(lane.session)
        if item is not None and named in (None, turn_id := events.turn_id_of(item)):
            changes = ctx._grow()
            if item.kind == TURN and (run := lane.extension):
                run.interrupt(changes)
            events.interrupted(changes, lane.session, item, "interrupt")
            lane.wake()
            return {"turn_id": turn_id}
        for item in queued(lane.session) if named else ():
            if events.turn_id_of(item) == named:
                events.cancelled(ctx._grow(), item, "interrupt")
                return {"turn_id": named}
        return NoOp()

    async def answer_gate(self, ctx: Context, command: Command) -> Result | NoOp:
        response = command.gate_response
        assert response is not None
        if (source := response.source.kind) not in ANSWERING_SOURCES:
            raise refusal(SourceNotAllowedError(clip(source), ANSWERING_SOURCES, suggest(source, ANSWERING_SOURCES)))
        item = ctx._session.pending_of(GATE).get(str(response.gate_id))
        if item is None or (item.due_ms is not None and item.due_ms <= ctx._now() * 1000):
            return NoOp()
        gate = gate_of(item)
        handler = self._script.gates.get(gate.name)
        # An action must have been offered, and must still be one that the handler knows.
        allowed = [action for action in gate.actions if handler is not None and action in handler.actions]
        if handler is None or not allowed:
            error = GateRemovedError(gate.name)
            events.stage_failure(ctx._lane, item, error.to_wire())
            raise refusal(error)
        await _authorize(handler, ctx, response, gate)
        if (action := response.action) not in allowed:
            raise refusal(ActionNotAllowedError(gate.name, clip(action), allowed, suggest(action, allowed)))
        try:
            handler.read_values(response, ctx._envelope)
        except InvalidPayloadError as error:
            raise refusal(error) from None
        events.resolved(ctx._grow(), gate, "answered", response, command.principal)
        _enqueue(ctx, RESUMING, gate.turn_id, gate)
        return {"turn_id": gate.turn_id}


def _enqueue(ctx: Context, key: str, turn_id: str, gate: OpenGate | None) -> None:
    work = Work(ctx._envelope, ctx.command_id, turn_id, ctx.idempotency_key, ctx.idempotency_key, gate)
    ctx._grow().pending[INPUT, key] = work.item(INPUT, key)
    # The lane looks before it takes its next command, so an interrupt sent right after this one finds the turn.
    ctx._lane.wake()


async def _authorize(handler: GateHandler, ctx: Context, response: GateResponse, gate: OpenGate) -> None:
    if handler.authorize is None:
        return
    principal = ctx.principal
    verdict = principal is not None and handler.authorize(principal, response, handler.step.read(gate.data_for_handler))
    if not (await verdict if inspect.isawaitable(verdict) else verdict):
        raise refusal(NotAuthorizedError(gate.name, principal.subject if principal else None))
