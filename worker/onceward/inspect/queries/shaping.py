"""From stored records to the queries' results."""

from onceward_contracts import jsontext
from onceward_contracts.blocks import Stored
from onceward_contracts.records import ATTEMPT, DOUBT, RETRY, Attempt, Hold, Record, unpack
from onceward_contracts.wire import Headers
from onceward_journal import Journal, JournalError
from onceward_journal.views.open_work import PendingRow

from .results import CommandView, Held, OpenGate, Status

GATE = "gate"
OPEN_STATUS: dict[str, Status] = {ATTEMPT: "running", RETRY: "retrying", DOUBT: "in_doubt"}


def readable(journal: Journal, stored: Stored, where: str) -> Record:
    if not isinstance(stored, Record):
        raise JournalError(journal.driver.address, f"{where} cannot be read. Run `onceward verify`.")
    return stored


def settled(record: Record) -> CommandView:
    basis = record.basis
    return CommandView(
        session_id=record.session_id,
        command_id=record.command_id,
        command_kind=record.kind,
        status="settled",
        disposition_kind=record.disposition,
        outcome=record.outcome,
        result=jsontext.load(record.result) if record.result else None,
        error=record.error,
        runtime_command_id=record.runtime_id,
        effects=record.effects,
        attempt_id=record.attempt_id,
        attempt_journal_epoch=record.attempt_epoch,
        lease_epoch=record.lease_epoch,
        prefix_sequence=record.prefix_sequence,
        started_ms=record.earlier[0].started_ms if record.earlier else record.started_ms,
        settled_ms=record.settled_ms,
        basis=basis.word_of if basis else None,
        who=basis.who if basis else None,
        why=basis.why if basis else None,
        trace_id=_trace_id(record.trace),
    )


def unfinished(item: PendingRow) -> CommandView:
    attempt = unpack(item.body, Attempt)
    return CommandView(
        session_id=item.session_key.decode(),
        command_id=attempt.command_id,
        command_kind=attempt.kind,
        status=OPEN_STATUS[item.kind],
        error=attempt.error,
        runtime_command_id=attempt.runtime_id,
        effects=attempt.effects,
        attempt_id=attempt.attempt_id,
        attempt_journal_epoch=attempt.epoch,
        prefix_sequence=attempt.prefix_sequence,
        started_ms=attempt.earlier[0].started_ms if attempt.earlier else attempt.started_ms,
        due_ms=item.due_ms or None,
        holds_session=item.holds,
        trace_id=_trace_id(attempt.envelope.trace),
    )


def parked(session_id: str, command_id: str, kind: str, trace: Headers) -> CommandView:
    return CommandView(
        session_id=session_id, command_id=command_id, command_kind=kind, status="parked", trace_id=_trace_id(trace)
    )


def held(item: PendingRow) -> Held:
    hold = unpack(item.body, Hold)
    record = hold.record
    return Held(record.session_id, record.command_id, record.kind, hold.error, hold.tries, item.since_ms, item.due_ms)


def gate(item: PendingRow) -> OpenGate:
    body = jsontext.load(item.body)
    return OpenGate(
        item.session_key.decode(),
        item.key,
        body["name"],
        body["prompt"],
        body["actions"],
        body["turn_id"],
        body.get("data"),
        item.since_ms,
        item.due_ms or None,
    )


def _trace_id(trace: Headers) -> str | None:
    parts = dict(trace).get("traceparent", b"").decode(errors="replace").split("-")
    return parts[1] if len(parts) > 3 else None
