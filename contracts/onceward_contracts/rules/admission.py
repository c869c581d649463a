"""What becomes of a delivery before any handler runs."""

from uuid import UUID

from .. import jsontext
from ..errors import (
    NIL_UUID,
    AwayFromHomeError,
    DispositionUnsupportedError,
    MappingConflictError,
    StaleLeaseEpochError,
)
from ..problem import OncewardError
from ..records import (
    BACKLOG,
    DOUBT,
    RETRY,
    UNREADABLE,
    Attempt,
    Envelope,
    Record,
    UnreadableError,
    unpack,
)
from ..session import Session
from ..wire import Command, decode_with_digits


def recorded(command: Command, envelope: Envelope, key: str, sequence: int, body: bytes) -> Record:
    """The finished command that this delivery repeats. Raises if it only borrows that command's id."""
    try:
        record = unpack(body, Record)
    except UnreadableError as error:
        offered = UUID(command.runtime_id or key)
        raise MappingConflictError(command.command_id, offered, command.kind, sequence, cause=error) from error
    _check_same(command, envelope, record, record.raw, sequence)
    if record.disposition is None and (envelope.source or command.attempt_id):
        raise DispositionUnsupportedError(command.command_id, command.attempt_id or "")
    return record


def unfinished(session: Session, command: Command, envelope: Envelope, key: str) -> tuple[str, Attempt] | None:
    """The doubt or retry that this delivery repeats, with its kind of debt. Raises like `recorded`."""
    for kind in (DOUBT, RETRY):
        if debt := session.owed(kind).get(key):
            attempt = unpack(debt.body, Attempt)
            _check_same(command, envelope, attempt, attempt.envelope.raw, attempt.prefix_sequence or 0)
            return kind, attempt
    check_not_set_aside(session, command, key)
    return None


def check_not_set_aside(session: Session, command: Command, key: str) -> None:
    """An unreadable attempt may have had its effect. One that names no command could be any of its session's."""
    aside = session.owed(UNREADABLE)
    if key in aside or "" in aside:
        cause = UnreadableError("the open attempt is damaged")
        raise MappingConflictError(command.command_id, UUID(command.runtime_id or key), command.kind, 0, cause=cause)


def _check_same(
    command: Command, envelope: Envelope, durable: Record | Attempt, raw: bytes | None, sequence: int
) -> None:
    if raw == envelope.raw:
        return
    offered = UUID(command.runtime_id or durable.runtime_id)
    differs = []
    if command.runtime_id not in (None, durable.runtime_id):
        differs.append("runtime_command_id")
    if command.kind != durable.kind:
        differs.append("command_kind")
    if raw and envelope.raw:
        try:
            first, again = _content(raw), _content(envelope.raw)
        except OncewardError as error:
            raise MappingConflictError(command.command_id, offered, command.kind, sequence, cause=error) from error
        if first.pop("tenant") != again.pop("tenant"):
            # Nothing more is said, since it would tell one tenant about another's command.
            own_id = UUID(command.runtime_id) if command.runtime_id else NIL_UUID
            raise MappingConflictError(command.command_id, own_id, command.kind, 0, differs=["principal"])
        differs += [
            member for member in first if jsontext.canonical(first[member]) != jsontext.canonical(again[member])
        ]
    if differs:
        raise MappingConflictError(
            command.command_id, offered, command.kind, sequence, UUID(durable.runtime_id), durable.kind, differs
        )


def _content(raw: bytes) -> dict[str, object]:
    """What a repeat must have in common with the first delivery, beside its ids and kind."""
    command = decode_with_digits(raw)
    response = command.gate_response
    return {
        "tenant": command.principal and command.principal.tenant,
        "payload": command.payload,
        "blocks": command.blocks,
        "gate_response": response and [response.gate_id, response.action, response.values, response.source],
    }


def must_wait(session: Session) -> bool:
    """Whether a new arrival joins the parked tail: it would run on doubtful state, or out of turn."""
    return session.holds > 0 or BACKLOG in session.debts


def pin_has_lapsed(command: Command, envelope: Envelope, home: int, epoch: int) -> bool:
    """Whether a new command's pinned epoch is over, so that it is closed. Raises if the pin is unsound."""
    pin, source = command.lease_epoch, envelope.source
    if pin is None:
        return False
    # Each partition counts its own epochs, so a pin made for another one means nothing here.
    if source is not None and (source["partition"] != home or "topic" in source):
        raise AwayFromHomeError(command.command_id, source["partition"], home, epoch)
    # A direct caller can admit the command again, so it is told and nothing is written.
    if pin > epoch or (pin < epoch and source is None):
        raise StaleLeaseEpochError(command.command_id, pin, epoch)
    return pin < epoch


def is_late(command: Command, now_ms: int) -> bool:
    return command.start_by is not None and command.start_by.timestamp() * 1000 < now_ms
