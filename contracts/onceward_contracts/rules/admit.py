"""What becomes of a delivery before any handler runs, and how its first attempt begins."""

from typing import Literal
from uuid import UUID

from .. import jsontext
from ..errors import (
    NIL_UUID,
    AwayFromHomeError,
    DispositionUnsupportedError,
    MappingConflictError,
    SessionHeldError,
    StaleLeaseEpochError,
)
from ..problem import OncewardError
from ..records import (
    BACKLOG,
    DOUBT,
    RETRY,
    UNREADABLE,
    Attempt,
    DamagedRecord,
    Envelope,
    Record,
    UnreadableError,
    unpack,
)
from ..session import Session
from ..wire import Command, decode_with_digits
from .modes import Mode

CRASHES_BEFORE_PREFIX_ALL = 2


def by_journal(
    session: Session,
    command: Command,
    envelope: Envelope,
    key: str,
    found: Record | DamagedRecord | None,
    may_pass: bool,
) -> Record | Attempt | Literal["park"] | None:
    """The record or the open attempt that answers a repeat, or `None` for a command to run now. Raises to reject it.

    `may_pass` is for a delivery that has had its turn in the parked tail, or whose kind goes ahead of it.
    """
    if found is not None:
        if isinstance(found, DamagedRecord):
            raise unreadable(command, key, found.sequence, "record")
        _check_same(command, envelope, found, found.raw, found.prefix_sequence or found.sequence)
        if found.disposition is None and (envelope.source or command.attempt_id):
            raise DispositionUnsupportedError(command.command_id, command.attempt_id or "")
        return found
    if not session.pending:
        return None
    if attempt := open_attempt(session, command, key):
        _check_same(command, envelope, attempt, attempt.envelope.raw, attempt.prefix_sequence or 0)
        # A command that waits to run again has no true answer yet, so its repeat parks like any other.
        if key in session.pending_of(DOUBT) or envelope.source is None:
            return attempt
    elif may_pass or not (session.holds or BACKLOG in session.pending):
        return None
    if envelope.source is None:
        raise SessionHeldError(command.command_id)
    return "park"


def open_attempt(session: Session, command: Command, key: str) -> Attempt | None:
    """The command's attempt, if it is in doubt or waits to run again. Raises if it may be one that is set aside."""
    if item := session.pending_of(DOUBT).get(key) or session.pending_of(RETRY).get(key):
        return unpack(item.body, Attempt)
    aside = session.pending_of(UNREADABLE)
    # An unreadable attempt may have had its effect. One that names no command could be any of its session's.
    if key in aside or "" in aside:
        raise unreadable(command, key, 0, "open attempt")
    return None


def unreadable(command: Command, key: str, sequence: int, what: str) -> MappingConflictError:
    cause = UnreadableError(f"the {what} is damaged")
    return MappingConflictError(
        command.command_id, UUID(command.runtime_id or key), command.kind, sequence, cause=cause
    )


def _check_same(
    command: Command, envelope: Envelope, durable: Record | Attempt, raw: bytes | None, sequence: int
) -> None:
    if raw == envelope.raw:
        return
    offered = UUID(command.runtime_id or durable.runtime_id)
    differs = []
    # Two ids can share an index key, against odds of one in 2**72.
    if command.command_id != durable.command_id:
        differs.append("command_id")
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


def pin_has_lapsed(command: Command, envelope: Envelope, home: int, epoch: int) -> bool:
    """Whether a new command's pinned epoch is over, so that it is closed. Raises if the pin is unsound."""
    pin, source = command.lease_epoch, envelope.source
    if pin is None:
        return False
    # Each partition counts its own epochs, so a pin made for another one means nothing here.
    if source is not None and (source.partition != home or source.topic is not None):
        raise AwayFromHomeError(command.command_id, source.partition, home, epoch)
    # A direct caller can admit the command again, so it is told and nothing is written.
    if pin > epoch or (pin < epoch and source is None):
        raise StaleLeaseEpochError(command.command_id, pin, epoch)
    return pin < epoch


def is_late(command: Command, now_ms: int) -> bool:
    return command.start_by is not None and command.start_by.timestamp() * 1000 < now_ms


def prefixes_all(crashes: int) -> bool:
    """Where workers keep dying, every prefix comes first, so that the culprit shows."""
    return crashes >= CRASHES_BEFORE_PREFIX_ALL


def prefix_for(mode: Mode, attempt: Attempt, crashes: int) -> Literal["light", "item"] | None:
    """What must be durable before the handler is called. With `None`, the prefix commits with the effect.

    A `light` prefix rides with its commit. An `item` is a row of its own, which outlasts a rollback.
    """
    if attempt.number > 1:
        return "item"
    if mode.outside:
        return "light"
    if prefixes_all(crashes) or (mode.uses_database and attempt.pinned):
        return "item"
    return None


def first_attempt(
    command: Command,
    envelope: Envelope,
    key: str,
    mode: Mode | None,
    has_hook: bool,
    epoch: int,
    sequence: int,
    now_ms: int,
) -> Attempt:
    """Bind what the producer left open. With no `mode` the command is ended unstarted, and has no prefix."""
    return Attempt(
        envelope,
        command.command_id,
        key,
        command.runtime_id or key,
        command.kind,
        mode.name if mode else None,
        command.attempt_id or (f"{epoch}.{sequence}" if envelope.source else None),
        command.lease_epoch or epoch,
        sequence if mode else None,
        now_ms,
        has_hook,
        command.lease_epoch is not None,
    )
