"""What is published about a delivery."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import orjson
from msgspec import Raw, Struct, to_builtins

from . import jsontext, wire
from .invocation import Refuse
from .limits import ERROR_BYTES_MAX
from .problem import OncewardError, WireError
from .records import Attempt, Envelope, Message, Origin, Outgoing, Record
from .session import Session
from .wire import DispositionName, Outcome

_dumps = jsontext.encode
_encode = msgspec.json.Encoder().encode
_read_error = msgspec.json.Decoder(WireError).decode


class _Settled(Struct, gc=False, tag_field="type", tag="settled"):
    session_id: str
    command_id: str
    runtime_command_id: str
    command_kind: str
    lease_epoch: int
    attempt_id: str | None
    attempt_journal_epoch: int
    disposition_kind: DispositionName | None
    outcome: Outcome
    duplicate: bool
    prefix_sequence: int | None
    result: Raw | None
    error: Raw | None
    source: Origin | None


def settled(record: Record, source: Origin | None, duplicate: bool) -> bytes:
    result, error = record.result, record.error
    return _encode(
        _Settled(
            record.session_id,
            record.command_id,
            record.runtime_id,
            record.kind,
            record.lease_epoch,
            record.attempt_id,
            record.attempt_epoch,
            record.disposition,
            record.outcome,
            duplicate,
            record.prefix_sequence,
            Raw(result) if result else None,
            Raw(_dumps(error)) if error else None,
            source,
        )
    )


def rebuilt(records: Iterable[Record], others: Sequence[Outgoing]) -> list[Message]:
    """What a commit had to publish, from what it stored. Each session's answers come in their first order."""
    implied = [
        Outgoing(
            record.sequence,
            Message("settlements", record.session_id.encode(), settled(record, record.source, False), record.trace),
        )
        for record in records
        if record.source is not None
    ]
    answers = [*implied, *(each for each in others if each.message.topic == "settlements")]
    rest = [each for each in others if each.message.topic != "settlements"]
    return [each.message for each in sorted(answers, key=lambda each: each.sequence) + rest]


def in_doubt(session: Session, attempt: Attempt, envelope: Envelope, duplicate: bool) -> Message:
    answer = {
        "type": "in_doubt",
        "session_id": session.id,
        "command_id": attempt.command_id,
        "runtime_command_id": attempt.runtime_id,
        "command_kind": attempt.kind,
        "attempt_id": attempt.attempt_id,
        "attempt_journal_epoch": attempt.epoch,
        "duplicate": duplicate,
        "prefix_sequence": attempt.prefix_sequence,
        "error": attempt.error and bounded(attempt.error),
        "source": to_builtins(envelope.source),
    }
    return Message("settlements", session.key, _dumps(answer), envelope.trace)


def rejected(envelope: Envelope, error: WireError) -> list[Message]:
    """The answer and the dead letter for a delivery that was not dispatched."""
    session_id, command_id = wire.legible_ids(envelope.raw)
    error = bounded(error)
    answer = {
        "type": "rejected",
        "session_id": session_id,
        "command_id": command_id,
        "error": error,
        "source": to_builtins(envelope.source),
    }
    key = session_id.encode() if session_id else (envelope.key or b"")[:256] or None
    return [Message("settlements", key, _dumps(answer), envelope.trace), dead_letter(envelope, error)]


def dead_letter(envelope: Envelope, error: WireError, outcome: Outcome | None = None) -> Message:
    """The original bytes, with their origin and cause. Only a refused command has an outcome."""
    headers = (
        (wire.TYPE_HEADER, b"rejected" if outcome is None else b"refused"),
        (wire.CODE_HEADER, error["code"].encode()),
        (wire.ERROR_HEADER, _dumps(error)),
        (wire.SOURCE_HEADER, _encode(envelope.source)),
        *([(wire.OUTCOME_HEADER, outcome.encode())] if outcome else []),
        *envelope.trace,
    )
    return Message("dead_letters", envelope.key, envelope.raw, headers)


def forward(session_key: bytes, envelope: Envelope, home: int | None) -> Message:
    """The same command, on its way to where it is applied. Its answer names the first delivery."""
    headers = ((wire.SOURCE_HEADER, _encode(envelope.source)), *envelope.trace)
    return Message("commands", session_key, envelope.raw, headers, home)


def event(session: Session, name: str, data: bytes, cause: str) -> bytes:
    record: dict[str, Any] = {
        "session_id": session.id,
        "sequence": session.sequence,
        "name": name,
        "data": orjson.Fragment(data),
        "runtime_command_id": cause,
    }
    return _dumps(record)


def stated(error: BaseException) -> WireError | None:
    """What an exception means to tell a command's sender, if it means to and that can be written."""
    # An app's own subclass may lack anything, and hold anything.
    with suppress(Exception):
        if isinstance(error, Refuse):
            return bounded(_read_error(_dumps(error.error)))
        if isinstance(error, OncewardError) and error.is_for_senders:
            return bounded(_read_error(_dumps(error.to_wire())))
    return None


def bounded(error: WireError) -> WireError:
    """An error that is sure to fit a record. The broker would refuse a larger one for ever."""
    with suppress(orjson.JSONEncodeError):
        # An answer or an event nests it a few levels deeper, and the encoder's depth is limited.
        if len(_dumps([[[[error]]]])) - len("[[[[]]]]") <= ERROR_BYTES_MAX:
            return error
    return {"code": error["code"][:256], "message": error["message"][: ERROR_BYTES_MAX // 8], "details": {}}
