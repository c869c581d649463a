"""What a handler returns or raises, and what an error proves about the work behind it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from typing import Any

from . import jsontext
from .limits import DELAY_SECONDS_MAX, ERROR_BYTES_MAX
from .problem import CopyableError, OncewardError, WireError, choices, quote, suggest


class FailureKind(StrEnum):
    """Evidence about a failed call. Any kind but `not_executed` leaves room for an effect."""

    NONE = ""
    UNKNOWN = "unknown"
    FAILED = "failed"
    NOT_EXECUTED = "not_executed"

    @classmethod
    def valid(cls, kind: object) -> bool:
        """Whether a `Failure` may carry `kind`."""
        return kind in (cls.UNKNOWN, cls.FAILED, cls.NOT_EXECUTED)


@dataclass(eq=False)
class InvalidFailureError(OncewardError):
    code = "INVALID_FAILURE"
    reason: str

    def prose(self) -> str:
        return f"This Failure proves nothing: {self.reason}"


class Failure(CopyableError):
    """States the evidence for a whole call. Whatever failed inside `cause` cannot override `kind`."""

    # For a subclass that never calls this `__init__`.
    kind: FailureKind | str = FailureKind.NONE
    cause: BaseException | None = None

    def __init__(self, kind: FailureKind | str, cause: BaseException | None) -> None:
        super().__init__(kind, cause)
        self.kind = kind
        self.cause = cause
        if isinstance(cause, BaseException):
            self.__cause__ = cause

    def validate(self) -> None:
        if not FailureKind.valid(self.kind):
            kinds = [kind.value for kind in FailureKind if kind]
            given = str(self.kind)
            raise InvalidFailureError(f"{quote(given)} is no kind. {choices(kinds, suggest(given, kinds))}")
        if not isinstance(self.cause, BaseException):
            raise InvalidFailureError("its cause must be an exception.")

    def __str__(self) -> str:
        return f"{self.kind}: {self.cause}"


def outermost_failure(error: BaseException | None) -> Failure | None:
    """The `Failure` that speaks for `error`, looking through `raise ... from` and groups of one."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        if isinstance(error, Failure):
            return error
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0] if len(error.exceptions) == 1 else None
        else:
            error = error.__cause__
    return None


def holds_failure(error: BaseException) -> bool:
    """Whether a `Failure` stands anywhere among an error's causes, in a group of several too."""
    seen, unseen = set(), [error]
    while unseen:
        if id(error := unseen.pop()) not in seen:
            seen.add(id(error))
            if isinstance(error, Failure):
                return True
            unseen += error.exceptions if isinstance(error, BaseExceptionGroup) else ()
            unseen += [] if error.__cause__ is None else [error.__cause__]
    return False


def classify_failure(error: BaseException | None) -> FailureKind:
    """What `error` proves. No kind gives leave to try again."""
    if error is None:
        return FailureKind.NONE
    failure = outermost_failure(error)
    if failure is None:
        return FailureKind.UNKNOWN
    try:
        failure.validate()
    except InvalidFailureError:
        return FailureKind.UNKNOWN
    return FailureKind(failure.kind)


class Refuse(CopyableError):
    """Declines a command, having done nothing. The code, message and details are published."""

    def __init__(self, code: str, message: str, details: Mapping[str, Any] | None = None) -> None:
        super().__init__(code, message)
        error = {"code": str(code), "message": str(message), "details": dict(details or {})}
        self.error: WireError = jsontext.load(jsontext.dump(error, "refusal", ERROR_BYTES_MAX))

    def __str__(self) -> str:
        return f"{self.error['code']}: {self.error['message']}"


class Retry(CopyableError):
    """Says that nothing happened, and asks to run again under the same key in `after` seconds."""

    after = 1.0

    def __init__(self, after: float | timedelta = 1.0) -> None:
        super().__init__(after)
        self.after = checked_delay(after, "after")


def checked_delay(delay: float | timedelta, name: str) -> float:
    """In seconds. One that was worked out from a time that has just passed is zero."""
    seconds = delay.total_seconds() if isinstance(delay, timedelta) else delay
    if isinstance(seconds, bool) or not hasattr(seconds, "__float__"):
        raise TypeError(f"{name} must be a number of seconds or a timedelta, not {type(delay).__name__}")
    if not -math.inf < float(seconds) <= DELAY_SECONDS_MAX:
        raise ValueError(f"{name} must be finite, and at most {DELAY_SECONDS_MAX:,} seconds, not {seconds!r}")
    return max(0.0, float(seconds))


@dataclass(frozen=True, slots=True)
class NoOp:
    """A handler's success that had no effect."""

    result: object = None


@dataclass(frozen=True, slots=True)
class Applied:
    """A `reconcile` hook's word that the effect happened."""

    result: object = None


@dataclass(frozen=True, slots=True)
class NotApplied:
    """A `reconcile` hook's promise that the effect did not happen, and no longer can."""
