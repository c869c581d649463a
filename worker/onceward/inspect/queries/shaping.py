"""From stored records to the queries' results."""

from onceward_contracts import jsontext
from onceward_contracts.records import ATTEMPT, DOUBT, RETRY, Attempt, Hold, Record, UnreadableError, unpack
from onceward_contracts.wire import Headers
from onceward_journal import Journal, JournalError
from onceward_journal.driver import Row
from onceward_journal.views import DebtRow

from .results import CommandView, Held, OpenGate, Status

GATE = "gate"
OPEN_STATUS: dict[str, Status] = {ATTEMPT: "running", RETRY: "retrying", DOUBT: "in_doubt"}


def record_of(journal: Journal, row: Row) -> Record:
    try:
        return unpack(row[2], Record)
    except UnreadableError:
        reason = f"the record under {row[0]} cannot be read. Run `onceward verify`."
        raise JournalError(journal.driver.address, reason) from None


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


def unfinished(debt: DebtRow) -> CommandView:
    attempt = unpack(debt.body, Attempt)
    return CommandView(
        session_id=debt.session.decode(),
        command_id=attempt.command_id,
        command_kind=attempt.kind,
        status=OPEN_STATUS[debt.kind],
        error=attempt.error,
        runtime_command_id=attempt.runtime_id,
        effects=attempt.effects,
        attempt_id=attempt.attempt_id,
        attempt_journal_epoch=attempt.epoch,
        prefix_sequence=attempt.prefix_sequence,
        started_ms=attempt.earlier[0].started_ms if attempt.earlier else attempt.started_ms,
        due_ms=debt.due_ms or None,
        holds_session=debt.holds,
        trace_id=_trace_id(attempt.envelope.trace),
    )


def parked(session_id: str, command_id: str, kind: str, trace: Headers) -> CommandView:
    return CommandView(
        session_id=session_id, command_id=command_id, command_kind=kind, status="parked", trace_id=_trace_id(trace)
    )


def held(debt: DebtRow) -> Held:
    hold = unpack(debt.body, Hold)
    record = hold.record
    return Held(record.session_id, record.command_id, record.kind, hold.error, hold.tries, debt.since_ms, debt.due_ms)


def gate(debt: DebtRow) -> OpenGate:
    body = jsontext.load(debt.body)
    return OpenGate(
        debt.session.decode(),
        debt.key,
        body["name"],
        body["prompt"],
        body["actions"],
        body["turn_id"],
        body.get("data"),
        debt.since_ms,
        debt.due_ms or None,
    )


def _trace_id(trace: Headers) -> str | None:
    parts = dict(trace).get("traceparent", b"").decode(errors="replace").split("-")
    return parts[1] if len(parts) > 3 else None
