"""The five built-in kinds, each an ordinary `state` handler that only moves debts."""

import inspect

from onceward_contracts.errors import InvalidPayloadError
from onceward_contracts.invocation import NoOp
from onceward_contracts.members import SOURCE_KINDS, GateResponse, Kind
from onceward_contracts.problem import clip, suggest
from onceward_contracts.records import Debt, Envelope
from onceward_contracts.rules.modes import MODES
from onceward_contracts.wire import Command, decode_command

from ..api.context import Context
from ..core.lane import Lane
from ..core.program import Callee, Handler, Program
from . import events, sends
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
    SENT,
    TURN,
    OpenGate,
    Work,
    current,
    gate_of,
    queued,
    work_of,
)
from .scheduler import Scheduler

# A classifier may advise, and never decide.
ANSWERING_SOURCES = [kind for kind in SOURCE_KINDS if kind != "classifier"]
Result = dict[str, str]


def install(program: Program, script: Script) -> None:
    kinds = Kinds(script)
    for kind, function in {
        Kind.CREATE: kinds.owe_turn,
        Kind.INPUT: kinds.owe_turn,
        Kind.INTERRUPT: kinds.interrupt,
        Kind.GATE_RESPONSE: kinds.answer_gate,
        Kind.RESTORE: kinds.owe_turn,
    }.items():
        program.handlers[kind.value] = Handler(
            kind.value, Callee(function), MODES["state"], read=kinds.read, urgent=kind is Kind.INTERRUPT
        )
    program.collectors.update(dict.fromkeys((INPUT, TURN, GATE), kinds.collect))
    program.debt_readers.update({INPUT: _read_work, TURN: _read_work, GATE: gate_of, SENT: sends.likeness_of})


class Kinds:
    def __init__(self, script: Script) -> None:
        self._script = script

    def read(self, command: Command, envelope: Envelope) -> Command:
        if command.blocks:
            self._script.turn.read_blocks(command, envelope)
        return command

    async def collect(self, lane: Lane, debt: Debt) -> None:
        await Scheduler.of(lane, self._script).collect(lane, debt)

    async def owe_turn(self, ctx: Context, command: Command) -> Result | None:
        """A command with no blocks has done its work by now: its session exists, and is loaded."""
        if not command.blocks:
            return None
        session, turn_id = ctx._session, ctx.idempotency_key
        if len(queued(session)) >= INPUTS_OWED_MAX:
            raise refusal(TooManyInputsError(INPUTS_OWED_MAX))
        _owe(ctx, f"{session.sequence:020}", turn_id, None)
        return {"turn_id": turn_id}

    async def interrupt(self, ctx: Context, command: Command) -> Result | NoOp:
        lane: Lane = ctx._lane
        named = (command.payload or {}).get("turn_id")
        debt = current(lane.session)
        if debt is not None and named in (None, turn_id := events.turn_id_of(debt)):
            changes = ctx._grow()
            if debt.kind == TURN and (run := Scheduler.of(lane, self._script).runs.get(lane)):
                run.interrupt(changes)
            events.interrupted(changes, lane.session, debt, "interrupt")
            lane.wake()
            return {"turn_id": turn_id}
        for debt in queued(lane.session) if named else ():
            if events.turn_id_of(debt) == named:
                events.cancelled(ctx._grow(), debt, "interrupt")
                return {"turn_id": named}
        return NoOp()

    async def answer_gate(self, ctx: Context, command: Command) -> Result | NoOp:
        response = command.gate_response
        assert response is not None
        if (source := response.source.kind) not in ANSWERING_SOURCES:
            raise refusal(SourceNotAllowedError(clip(source), ANSWERING_SOURCES, suggest(source, ANSWERING_SOURCES)))
        debt = ctx._session.owed(GATE).get(str(response.gate_id))
        if debt is None or (debt.due_ms is not None and debt.due_ms <= ctx._now() * 1000):
            return NoOp()
        gate = gate_of(debt)
        handler = self._script.gates.get(gate.name)
        # An action must have been offered, and must still be one that the handler knows.
        allowed = [action for action in gate.actions if handler is not None and action in handler.actions]
        if handler is None or not allowed:
            error = GateRemovedError(gate.name)
            events.stage_failure(ctx._lane, debt, error.to_wire())
            raise refusal(error)
        await _authorize(handler, ctx, response, gate)
        if (action := response.action) not in allowed:
            raise refusal(ActionNotAllowedError(gate.name, clip(action), allowed, suggest(action, allowed)))
        try:
            handler.read_values(response, ctx._attempt.envelope)
        except InvalidPayloadError as error:
            raise refusal(error) from None
        events.resolved(ctx._grow(), gate, "answered", response, command.principal)
        _owe(ctx, RESUMING, gate.turn_id, gate)
        return {"turn_id": gate.turn_id}


def _read_work(debt: Debt) -> None:
    work = work_of(debt)
    if debt.kind == INPUT or work.repeatable:
        decode_command(work.envelope.raw)


def _owe(ctx: Context, key: str, turn_id: str, gate: OpenGate | None) -> None:
    work = Work(ctx._attempt.envelope, ctx.command_id, turn_id, ctx.idempotency_key, ctx.idempotency_key, gate)
    ctx._grow().debts[INPUT, key] = work.debt(INPUT, key)
    # The lane looks before it takes its next command, so an interrupt sent right after this one finds the turn.
    ctx._lane.wake()


async def _authorize(handler: GateHandler, ctx: Context, response: GateResponse, gate: OpenGate) -> None:
    if handler.authorize is None:
        return
    principal = ctx.principal
    verdict = principal is not None and handler.authorize(principal, response, handler.step.read(gate.data_for_handler))
    if not (await verdict if inspect.isawaitable(verdict) else verdict):
        raise refusal(NotAuthorizedError(gate.name, principal.subject if principal else None))
