"""What becomes of an attempt that was abandoned, or that waits to run again, and of the rest of a session's work."""

from typing import Literal

from msgspec.structs import replace

from ..endings import AttemptAbandonedError, KilledItsWorkerError
from ..records import BACKLOG, RETRY, TIMER, Attempt, EarlierAttempt, Pending, Timer, unpack
from ..session import Session
from .modes import MODES, Mode

DEATHS_BEFORE_ALONE = 2
DEATHS_ALONE_MAX = 3
EARLIER_ATTEMPTS_KEPT = 16


def due_items(session: Session, now_ms: int) -> tuple[list[Pending], int | None]:
    """The items that are due, oldest first, and when the next one will be."""

    def turn_of(item: Pending) -> tuple[int, ...]:
        return (item.due_ms or 0, *(unpack(item.body, Timer).order if item.kind == TIMER else ()))

    timed = [(item.due_ms, item) for item in session.all_pending() if item.due_ms is not None]
    due = sorted((item for due_ms, item in timed if due_ms <= now_ms), key=turn_of)
    return due, min((due_ms for due_ms, _ in timed if due_ms > now_ms), default=None)


def may_unpark(session: Session) -> bool:
    return BACKLOG in session.pending and not session.holds


def abandoned(attempt: Attempt, died: bool) -> Attempt:
    """The attempt, once its lease has ended while it ran. A drain is not a death."""
    deaths_alone = attempt.deaths_alone + (died and attempt.alone)
    gave_up = deaths_alone >= DEATHS_ALONE_MAX
    error = KilledItsWorkerError(deaths_alone) if gave_up else AttemptAbandonedError(attempt.epoch)
    return replace(
        attempt,
        may_have_effect=attempt.may_have_effect or MODES[attempt.effects].outside,
        was_abandoned=True,
        deaths=attempt.deaths + died,
        deaths_alone=deaths_alone,
        error=error.to_wire(),
    )


def next_for(
    session: Session, attempt: Attempt, deployed: Mode | None, epoch: int
) -> Literal["run", "wait", "close", "doubt"]:
    """What to do with an attempt whose retry is due. `deployed` is the mode of the handler that would take it now."""
    is_clean = not (attempt.was_abandoned or attempt.may_have_effect)
    if (
        deployed is not None
        and not (attempt.pinned and attempt.epoch != epoch)
        and attempt.deaths_alone < DEATHS_ALONE_MAX
        and (is_clean or (deployed.repeatable and MODES[attempt.effects].repeatable))
    ):
        # It must not run on state that a doubt or a failed hook has left uncertain.
        return "run" if session.holds == len(session.pending_of(RETRY)) else "wait"
    return "doubt" if attempt.may_have_effect else "close"


def runs_alone(attempt: Attempt) -> bool:
    """Other work has its prefix first only where crashes have repeated, so it is a suspect at once."""
    return attempt.deaths >= (DEATHS_BEFORE_ALONE if MODES[attempt.effects].outside else 1)


def next_attempt(attempt: Attempt, attempt_id: str | None, epoch: int, sequence: int, now_ms: int) -> Attempt:
    """A new attempt under the same prefix and key. Without an `attempt_id` to keep, it gets one of its own."""
    return replace(
        attempt,
        attempt_id=attempt_id or (attempt.attempt_id and f"{epoch}.{sequence}"),
        epoch=epoch,
        started_ms=now_ms,
        number=attempt.number + 1,
        was_abandoned=False,
        alone=runs_alone(attempt),
        error=None,
        earlier=_and_this_one(attempt),
    )


def as_closed(attempt: Attempt, attempt_id: str, epoch: int) -> Attempt:
    """A closure names the attempt that its host authorized, even where the journal knows only an earlier one."""
    is_same = attempt.attempt_id in (None, attempt_id) and attempt.epoch == epoch
    earlier = attempt.earlier if is_same else _and_this_one(attempt)
    return replace(attempt, attempt_id=attempt_id, epoch=epoch, earlier=earlier)


def _and_this_one(attempt: Attempt) -> tuple[EarlierAttempt, ...]:
    ended_by = attempt.error["code"] if attempt.error else "RETRY"
    earlier = (*attempt.earlier, EarlierAttempt(attempt.attempt_id, attempt.epoch, attempt.started_ms, ended_by))
    # The first stays, since it tells the prefix's epoch.
    return earlier[:1] + earlier[1:][1 - EARLIER_ATTEMPTS_KEPT :]
