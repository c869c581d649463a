"""How an attempt begins, and what follows when it fails or its worker is gone."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from ..endings import (
    AttemptAbandonedError,
    HandlerFailedError,
    HandlerTimedOutError,
    KilledItsWorkerError,
    TransactionBrokenError,
)
from ..invocation import FailureKind, Refuse, Retry, classify_failure, holds_failure, outermost_failure
from ..problem import WireError
from ..records import Attempt, Basis, Envelope, Step
from ..session import Session
from ..wire import Command, DispositionName, Outcome
from .answers import stated
from .modes import MODES, Mode

DEATHS_BEFORE_ALONE = 2
DEATHS_ALONE_MAX = 3
STEPS_KEPT = 16


class Ending(Struct, gc=False):
    """A disposition that is decided, and not yet written."""

    disposition: DispositionName
    outcome: Outcome
    result: bytes | None = None
    error: WireError | None = None
    basis: Basis | None = None
    dead_letter: bool = False


def first(
    session: Session,
    command: Command,
    envelope: Envelope,
    key: str,
    mode: Mode,
    has_hook: bool,
    epoch: int,
    now_ms: int,
) -> Attempt:
    """Bind what the producer left open, and take the prefix's place in the session's sequence."""
    session.sequence = sequence = session.sequence + 1
    return Attempt(
        envelope,
        command.command_id,
        key,
        command.runtime_id or key,
        command.kind,
        mode.name,
        command.attempt_id or (f"{epoch}.{sequence}" if envelope.source else None),
        epoch,
        sequence,
        now_ms,
        has_hook,
        command.lease_epoch is not None,
    )


def unstarted(
    session: Session, command: Command, envelope: Envelope, key: str, has_hook: bool, epoch: int, now_ms: int
) -> Attempt:
    """The attempt named in the disposition of a command that never got a prefix."""
    return Attempt(
        envelope,
        command.command_id,
        key,
        command.runtime_id or key,
        command.kind,
        None,
        command.attempt_id or (f"{epoch}.{session.sequence + 1}" if envelope.source else None),
        command.lease_epoch or epoch,
        None,
        now_ms,
        has_hook,
    )


def following(session: Session, attempt: Attempt, attempt_id: str | None, epoch: int, now_ms: int) -> Attempt:
    """A new attempt under the same prefix and key. Without an `attempt_id` to keep, it gets one of its own."""
    session.sequence += 1
    return replace(
        attempt,
        attempt_id=attempt_id or (attempt.attempt_id and f"{epoch}.{session.sequence}"),
        epoch=epoch,
        started_ms=now_ms,
        number=attempt.number + 1,
        cut_short=False,
        alone=runs_alone(attempt),
        error=None,
        earlier=_with_own_step(attempt),
    )


def as_closed(attempt: Attempt, attempt_id: str, epoch: int) -> Attempt:
    """A closure names the attempt that its host authorized, even where the journal knows only an earlier one."""
    is_same = attempt.attempt_id in (None, attempt_id) and attempt.epoch == epoch
    earlier = attempt.earlier if is_same else _with_own_step(attempt)
    return replace(attempt, attempt_id=attempt_id, epoch=epoch, earlier=earlier)


def _with_own_step(attempt: Attempt) -> tuple[Step, ...]:
    ended_by = attempt.error["code"] if attempt.error else "RETRY"
    steps = (*attempt.earlier, Step(attempt.attempt_id, attempt.epoch, attempt.started_ms, ended_by))
    # The first step stays, since it tells the prefix's epoch.
    return steps[:1] + steps[1:][1 - STEPS_KEPT :]


def runs_alone(attempt: Attempt) -> bool:
    """A `state` prefix outlives a crash only where crashes have repeated, so it is a suspect at once."""
    return attempt.deaths >= (DEATHS_BEFORE_ALONE if MODES[attempt.effects].prefix_first else 1)


def after_failure(
    attempt: Attempt, error: BaseException, retries: int, can_reconcile: bool
) -> Ending | Literal["retry", "doubt"]:
    """Judge a handler's exception, and note on the attempt what it proved."""
    mode = MODES[attempt.effects]
    declined = isinstance(error, Refuse)
    # `Retry` and `Refuse` say that nothing was done, unless they are raised from a `Failure` that says otherwise.
    says_nothing_done = (declined or isinstance(error, Retry)) and not holds_failure(error)
    evidence = FailureKind.NOT_EXECUTED if says_nothing_done else classify_failure(error)
    if isinstance(error, Retry) and (evidence == FailureKind.NOT_EXECUTED or mode.repeatable):
        attempt.tainted = attempt.tainted or (mode.outside and evidence != FailureKind.NOT_EXECUTED)
        return "retry"
    escaped = isinstance(error, TransactionBrokenError) and error.escaped
    if not (mode.outside or escaped or evidence == FailureKind.FAILED):
        evidence = FailureKind.NOT_EXECUTED
    attempt.error = published(error)
    # A stated failure does not say what became of an earlier attempt, which may have succeeded.
    unproven = attempt.tainted or evidence == FailureKind.UNKNOWN
    attempt.tainted = unproven
    if not declined:
        attempt.failures += 1
        harmless = evidence == FailureKind.NOT_EXECUTED or (mode.repeatable and not escaped)
        if harmless and evidence != FailureKind.FAILED and attempt.failures <= retries:
            return "retry"
    if not unproven:
        outcome: Outcome = "failed" if evidence == FailureKind.FAILED else "not_executed"
        return Ending("refused", outcome, error=attempt.error, dead_letter=not declined)
    failure = outermost_failure(error)
    stated_unknown = failure is not None and failure.kind == FailureKind.UNKNOWN
    if can_reconcile or stated_unknown or isinstance(error, HandlerTimedOutError):
        return "doubt"
    return Ending("refused", "unknown", error=attempt.error, dead_letter=True)


def published(error: BaseException) -> WireError:
    """What may be said of an exception outside the worker's log."""
    if told := stated(error):
        return told
    failure = outermost_failure(error)
    cause = failure.cause if failure is not None and isinstance(failure.cause, BaseException) else error
    return HandlerFailedError(type(cause).__name__).to_wire()


def abandoned(attempt: Attempt, died: bool) -> Attempt:
    """Note that the attempt's lease ended while it ran. A drain is not a death."""
    deaths_alone = attempt.deaths_alone + (died and attempt.alone)
    gave_up = deaths_alone >= DEATHS_ALONE_MAX
    error = KilledItsWorkerError(deaths_alone) if gave_up else AttemptAbandonedError(attempt.epoch)
    return replace(
        attempt,
        tainted=attempt.tainted or MODES[attempt.effects].outside,
        cut_short=True,
        deaths=attempt.deaths + died,
        deaths_alone=deaths_alone,
        error=error.to_wire(),
    )


def recovery(attempt: Attempt, deployed: Mode | None, epoch: int) -> Literal["run", "close", "doubt"]:
    """What to do with an attempt that was cut short, or whose retry is due.

    `deployed` is the mode of the handler that would take the command now, if there is one.
    """
    if (
        deployed is not None
        and not (attempt.pinned and attempt.epoch != epoch)
        and attempt.deaths_alone < DEATHS_ALONE_MAX
        and (not (attempt.cut_short or attempt.tainted) or (deployed.repeatable and MODES[attempt.effects].repeatable))
    ):
        return "run"
    return "doubt" if attempt.tainted else "close"


def nothing_happened(attempt: Attempt, basis: Basis, epoch: int) -> Ending:
    """Only a later epoch may close an attempt. Its own holder refuses it instead."""
    disposition: DispositionName = "not_applied" if epoch > attempt.epoch else "refused"
    error = attempt.error or AttemptAbandonedError(attempt.epoch).to_wire()
    return Ending(disposition, "not_executed", None, error, basis, dead_letter=disposition == "refused")
