"""What each step of a command writes. All that one call stages commits together, or not at all."""

from msgspec.structs import replace

from .. import jsontext
from ..problem import WireError
from ..records import (
    ATTEMPT,
    BACKLOG,
    DOUBT,
    HOLD,
    MEMORY,
    PARKED,
    RETRY,
    UNREADABLE,
    Attempt,
    Debt,
    Envelope,
    Message,
    Record,
    Request,
    pack,
)
from ..session import Batch, Changes, Session
from ..wire import Headers
from . import answers, attempts
from .attempts import Ending

RELEASED = "onceward.released"


def prefix(batch: Batch, session: Session, attempt: Attempt) -> None:
    if session.debts:
        batch.discharge(session, RETRY, attempt.key)
    batch.owe(session, Debt(ATTEMPT, "", pack(attempt), 0, False, attempt.started_ms))
    batch.save(session)


def wait_to_retry(batch: Batch, session: Session, attempt: Attempt, due_ms: int) -> None:
    batch.discharge(session, ATTEMPT, "")
    batch.owe(session, Debt(RETRY, attempt.key, pack(attempt), due_ms, True, attempt.started_ms))
    batch.save(session)


def doubt(batch: Batch, session: Session, attempt: Attempt, due_ms: int, holds: bool) -> None:
    _end_attempt(batch, session, attempt.key)
    batch.owe(session, Debt(DOUBT, attempt.key, pack(attempt), due_ms, holds, attempt.started_ms))
    batch.save(session)


def _end_attempt(batch: Batch, session: Session, key: str) -> None:
    # A lane turns its predecessor's attempt into a retry before all else, so a running one is this command's.
    batch.discharge(session, ATTEMPT, "")
    if session.debts:
        batch.discharge(session, RETRY, key)


def conclude(session: Session, attempt: Attempt, ending: Ending, epoch: int, now_ms: int) -> Record:
    """The record of an ending. Its place in the sequence is taken when it is settled."""
    if attempt.epoch != epoch and ending.disposition != "not_applied":
        # Only a closure may speak of another epoch's attempt, so this epoch adopts it.
        attempt = attempts.following(session, attempt, attempt.attempt_id, epoch, now_ms)
    envelope = attempt.envelope
    return Record(
        session.id,
        attempt.command_id,
        attempt.runtime_id,
        attempt.kind,
        attempt.effects,
        attempt.attempt_id,
        attempt.epoch,
        epoch,
        attempt.prefix_sequence,
        0,
        ending.disposition if attempt.attempt_id else None,
        ending.outcome,
        ending.result,
        ending.error and answers.bounded(ending.error),
        ending.basis,
        attempt.started_ms,
        now_ms,
        attempt.earlier,
        envelope.trace,
        envelope.raw,
    )


def settle(
    batch: Batch, session: Session, attempt: Attempt, record: Record, state: bytes | None, dead_letter: bool
) -> tuple[str, int, bytes]:
    """Write the one disposition, end the command's attempts, and answer. Returns the command's row."""
    key, envelope = attempt.key, attempt.envelope
    session.sequence = record.sequence = session.sequence + 1
    row = (key, record.prefix_sequence or record.sequence, pack(record))
    batch.commands.append(row)
    batch.tallies.setdefault((record.kind, record.disposition or ""), []).append(key)
    if session.debts:
        _end_attempt(batch, session, key)
    if session.debts:
        batch.discharge(session, DOUBT, key)
    batch.save(session, state)
    if envelope.source is not None:
        answer = answers.settled(record, envelope.source, False)
        batch.messages.append(Message("settlements", session.key, answer, envelope.trace))
        if dead_letter and record.error:
            batch.messages.append(answers.dead_letter(envelope, record.error, record.outcome))
    return row


def repeat(batch: Batch, session: Session, record: Record, envelope: Envelope) -> None:
    batch.duplicates += 1
    if envelope.source is not None:
        answer = answers.settled(record, envelope.source, True)
        batch.messages.append(Message("settlements", session.key, answer, envelope.trace))


def announce_doubt(batch: Batch, session: Session, attempt: Attempt, again: Envelope | None = None) -> None:
    envelope = again or attempt.envelope
    batch.duplicates += again is not None
    if envelope.source is not None:
        batch.messages.append(answers.in_doubt(session, attempt, envelope, again is not None))


def reject(batch: Batch, envelope: Envelope, error: WireError) -> None:
    batch.rejections.append(error["code"])
    if envelope.source is not None:
        batch.messages += answers.rejected(envelope, error)


def park(batch: Batch, session: Session, envelope: Envelope, now_ms: int) -> None:
    session.sequence += 1
    key = f"{session.sequence:020}"
    batch.debts[session.key, PARKED, key] = Debt(PARKED, key, pack(envelope), None, False, now_ms)
    if BACKLOG not in session.debts:
        batch.owe(session, Debt(BACKLOG, "", since_ms=now_ms))
    batch.save(session)


def unpark(batch: Batch, session: Session, key: str) -> None:
    batch.debts[session.key, PARKED, key] = None


def set_aside(batch: Batch, session: Session, debt: Debt, key: str) -> None:
    """Keep a damaged debt's bytes, where nothing will try to pay it."""
    batch.discharge(session, debt.kind, debt.key)
    batch.owe(session, Debt(UNREADABLE, key, debt.body, None, False, debt.since_ms))
    batch.save(session)


def released(batch: Batch, session: Session, key: str, record: Record, request: Request) -> None:
    """End a hold on an operator's word. The note is never published: a session's events may reach its end user."""
    session.sequence += 1
    data = jsontext.encode({"who": request.who, "why": request.why})
    events = pack([answers.event(session, RELEASED, data, record.runtime_id)])
    batch.events.append((session.key, session.sequence, batch.partition, batch.epoch, record.runtime_id, False, events))
    batch.discharge(session, HOLD, key)
    batch.save(session)


def changed(
    batch: Batch,
    session: Session,
    changes: Changes,
    cause: str,
    trace: Headers,
    now_ms: int,
    is_effect: bool = True,
) -> None:
    """Stage what an app's code did. `is_effect` is false for what a disposition caused, not its command."""
    if changes.forgets:
        batch.forgotten.append((session.key, session.sequence))
        for key in list(session.owed(MEMORY)):
            batch.discharge(session, MEMORY, key)
    if changes.events:
        events = []
        for name, data in changes.events:
            session.sequence += 1
            events.append(answers.event(session, name, data, cause))
        batch.messages += [Message("events", session.key, event, trace) for event in events]
        batch.events.append(
            (session.key, session.sequence, batch.partition, batch.epoch, cause, is_effect, pack(events))
        )
    for entry in changes.history:
        session.sequence += 1
        batch.history.append((session.key, session.sequence, entry))
    batch.messages += changes.sends
    for (kind, key), debt in changes.debts.items():
        if debt is None:
            batch.discharge(session, kind, key)
        else:
            batch.owe(session, debt if debt.since_ms else replace(debt, since_ms=now_ms))
    batch.after_commit += changes.after_commit
    batch.save(session)
