"""What a handler's outcome leads to, and the record that it leaves."""

from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ..answers import bounded, stated
from ..endings import (
    AttemptAbandonedError,
    HandlerFailedError,
    HandlerTimedOutError,
    StartByPassedError,
    TransactionBrokenError,
)
from ..invocation import FailureKind, Refuse, Retry, classify_failure, holds_failure, outermost_failure
from ..problem import WireError
from ..records import Attempt, Basis, Effects, Envelope, Record
from ..session import Changes
from ..wire import Command, DispositionName, Outcome
from .modes import MODES
from .recover import DEATHS_ALONE_MAX, next_attempt


class Ending(Struct, gc=False):
    """A disposition that is decided and not yet written, with all that must commit together with it."""

    disposition: DispositionName
    outcome: Outcome
    result: bytes | None = None
    error: WireError | None = None
    basis: Basis | None = None
    dead_letter: bool = False
    changes: Changes | None = None
    state: bytes | None = None
    # Why the state is missing, though the command took effect.
    unsaved: WireError | None = None


class Failed(NamedTuple):
    """The attempt, with what its failure proved, and what follows."""

    attempt: Attempt
    verdict: Ending | Literal["retry", "doubt"]


def after_failure(attempt: Attempt, error: BaseException, retries: int, can_reconcile: bool) -> Failed:
    mode = MODES[attempt.effects]
    declined = isinstance(error, Refuse)
    # `Retry` and `Refuse` say that nothing was done, unless they are raised from a `Failure` that says otherwise.
    says_nothing_done = (declined or isinstance(error, Retry)) and not holds_failure(error)
    evidence = FailureKind.NOT_EXECUTED if says_nothing_done else classify_failure(error)
    if isinstance(error, Retry) and (evidence == FailureKind.NOT_EXECUTED or mode.repeatable):
        unproven = attempt.may_have_effect or (mode.outside and evidence != FailureKind.NOT_EXECUTED)
        return Failed(replace(attempt, may_have_effect=unproven), "retry")
    escaped = isinstance(error, TransactionBrokenError) and error.escaped
    if not (mode.outside or escaped or evidence == FailureKind.FAILED):
        evidence = FailureKind.NOT_EXECUTED
    # A stated failure does not say what became of an earlier attempt, which may have succeeded.
    unproven = attempt.may_have_effect or evidence == FailureKind.UNKNOWN
    failures = attempt.failures + (not declined)
    attempt = replace(attempt, error=published(error), may_have_effect=unproven, failures=failures)
    harmless = evidence == FailureKind.NOT_EXECUTED or (mode.repeatable and not escaped)
    if not declined and harmless and evidence != FailureKind.FAILED and failures <= retries:
        return Failed(attempt, "retry")
    if not unproven:
        outcome: Outcome = "failed" if evidence == FailureKind.FAILED else "not_executed"
        return Failed(attempt, Ending("refused", outcome, error=attempt.error, dead_letter=not declined))
    failure = outermost_failure(error)
    stated_unknown = failure is not None and failure.kind == FailureKind.UNKNOWN
    if can_reconcile or stated_unknown or isinstance(error, HandlerTimedOutError):
        return Failed(attempt, "doubt")
    return Failed(attempt, Ending("refused", "unknown", error=attempt.error, dead_letter=True))


def published(error: BaseException) -> WireError:
    """What may be said of an exception outside the worker's log."""
    if told := stated(error):
        return told
    failure = outermost_failure(error)
    cause = failure.cause if failure is not None and isinstance(failure.cause, BaseException) else error
    return HandlerFailedError(type(cause).__name__).to_wire()


def too_late(command: Command) -> Ending:
    assert command.start_by is not None
    return Ending("refused", "not_executed", error=StartByPassedError(command.start_by.isoformat()).to_wire())


def nothing_happened(attempt: Attempt, basis: Basis, epoch: int) -> Ending:
    """Only a later epoch may close an attempt. Its own holder refuses it instead."""
    disposition: DispositionName = "not_applied" if epoch > attempt.epoch else "refused"
    error = attempt.error or AttemptAbandonedError(attempt.epoch).to_wire()
    return Ending(disposition, "not_executed", None, error, basis, dead_letter=disposition == "refused")


def stands_without_state(attempt: Attempt, basis: Basis | None) -> bool:
    """Whether a success stands though its state cannot be saved. If nothing has happened yet, it fails instead."""
    return MODES[attempt.effects].outside or basis is not None


def hook_for(attempt: Attempt, ending: Ending, is_deployed: bool) -> Literal["run", "put_off"] | None:
    """When `on_settled` is called. A hook that was declared when the command began is owed even if it is gone now."""
    if ending.unsaved is not None or not (attempt.has_hook or is_deployed):
        return None
    # The hook may be what kills, so the disposition is made safe before it is tried.
    if attempt.has_hook and attempt.deaths_alone >= DEATHS_ALONE_MAX:
        return "put_off"
    # A closure with no prefix has no payload to give it.
    return "run" if attempt.envelope.raw else None


def record_of(session_id: str, attempt: Attempt, ending: Ending, epoch: int, now_ms: int) -> Record:
    """It takes its place in the session's sequence when it is staged."""
    if attempt.epoch != epoch and ending.disposition != "not_applied":
        # Only a closure may speak of another epoch's attempt, so this epoch adopts it under the same id.
        attempt = next_attempt(attempt, attempt.attempt_id, epoch, 0, now_ms)
    envelope = attempt.envelope
    return Record(
        session_id,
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
        ending.error and bounded(ending.error),
        ending.basis,
        attempt.started_ms,
        now_ms,
        attempt.earlier,
        envelope.trace,
        envelope.raw,
        envelope.source,
    )


def bare_record(
    command: Command,
    envelope: Envelope,
    key: str,
    effects: Effects,
    result: bytes | None,
    epoch: int,
    sequence: int,
    started_ms: int,
    now_ms: int,
) -> Record:
    """What `first_attempt` and `record_of` come to for an unpinned command from Kafka that is applied."""
    return Record(
        command.session_id,
        command.command_id,
        command.runtime_id or key,
        command.kind,
        effects,
        command.attempt_id or f"{epoch}.{sequence}",
        epoch,
        epoch,
        sequence,
        0,
        "applied",
        "succeeded",
        result,
        None,
        None,
        started_ms,
        now_ms,
        (),
        envelope.trace,
        envelope.raw,
        envelope.source,
    )
