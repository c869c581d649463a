"""Each step in a turn's life, as the pending items that it moves and the event that commits with them."""

from dataclasses import asdict
from datetime import UTC, datetime

from onceward_contracts import jsontext
from onceward_contracts.answers import bounded
from onceward_contracts.members import GateResponse, Principal
from onceward_contracts.problem import WireError, clip
from onceward_contracts.records import Pending
from onceward_contracts.session import Changes, Session

from ..core.lane import Lane
from .records import GATE, INPUT, SENT, TURN, OpenGate, Work, gate_of, queued, work_of

NAMES = frozenset(
    {
        "turn_started",
        "turn_completed",
        "turn_failed",
        "turn_interrupted",
        "gate_opened",
        "gate_resolved",
        "input_cancelled",
    }
)


def _tell(changes: Changes, name: str, /, **data: object) -> None:
    changes.events.append((name, jsontext.encode(data)))


def started(changes: Changes, item: Pending, work: Work) -> None:
    changes.pending[INPUT, item.key] = None
    changes.pending[TURN, ""] = work.item(TURN, "")
    resumes = work.gate and work.gate.gate_id
    _tell(
        changes, "turn_started", turn_id=work.turn_id, command_id=work.command_id, attempt=work.attempt, resumes=resumes
    )


def _end_call(changes: Changes, session: Session, kind: str, key: str) -> None:
    changes.pending[kind, key] = None
    for command_id in session.pending_of(SENT):
        changes.pending[SENT, command_id] = None


def completed(changes: Changes, session: Session, work: Work) -> None:
    _end_call(changes, session, TURN, "")
    _tell(changes, "turn_completed", turn_id=work.turn_id)


def opened(changes: Changes, session: Session, gate: OpenGate, expires_ms: int | None) -> None:
    _end_call(changes, session, TURN, "")
    changes.pending[GATE, gate.gate_id] = gate.item(expires_ms)
    _tell(
        changes,
        "gate_opened",
        gate_id=gate.gate_id,
        turn_id=gate.turn_id,
        name=gate.name,
        prompt=gate.prompt,
        actions=gate.actions,
        data=gate.data,
        expires_at=None if expires_ms is None else datetime.fromtimestamp(expires_ms / 1000, UTC),
    )


def resolved(
    changes: Changes,
    gate: OpenGate,
    resolution: str,
    response: GateResponse | None = None,
    principal: Principal | None = None,
) -> None:
    changes.pending[GATE, gate.gate_id] = None
    _tell(
        changes,
        "gate_resolved",
        gate_id=gate.gate_id,
        turn_id=gate.turn_id,
        name=gate.name,
        resolution=resolution,
        action=response and response.action,
        source=response and {"kind": response.source.kind, "reason": clip(response.source.reason or "") or None},
        principal=principal and asdict(principal),
    )


def turn_id_of(item: Pending) -> str:
    return (gate_of(item) if item.kind == GATE else work_of(item)).turn_id


def _end(changes: Changes, session: Session, item: Pending, name: str, resolution: str, **data: object) -> None:
    if item.kind == GATE:
        resolved(changes, gate_of(item), resolution)
    _end_call(changes, session, item.kind, item.key)
    _tell(changes, name, turn_id=turn_id_of(item), **data)


def interrupted(changes: Changes, session: Session, item: Pending, reason: str, resolution: str = "abandoned") -> None:
    """End the turn that `item` stands for. The inputs behind it are kept."""
    _end(changes, session, item, "turn_interrupted", resolution, reason=reason)


def cancelled(changes: Changes, item: Pending, reason: str) -> None:
    work = work_of(item)
    changes.pending[INPUT, item.key] = None
    _tell(changes, "input_cancelled", turn_id=work.turn_id, command_id=work.command_id, reason=reason)


def stage_for(lane: Lane, item: Pending, changes: Changes) -> None:
    """Stage changes in the name, and the trace, of the command that `item` comes from."""
    if item.kind == GATE:
        gate = gate_of(item)
        lane.stage(changes, gate.runtime_command_id, gate.headers())
    else:
        work = work_of(item)
        lane.stage(changes, work.cause, work.envelope.trace)


def stage_failure(lane: Lane, item: Pending, error: WireError) -> None:
    """Fail the turn that `item` stands for, and cancel the inputs that were sent in the hope that it would work."""
    changes = Changes()
    _end(changes, lane.session, item, "turn_failed", "abandoned", error=bounded(error))
    stage_for(lane, item, changes)
    for behind in queued(lane.session):
        changes = Changes()
        cancelled(changes, behind, "turn_failed")
        stage_for(lane, behind, changes)
