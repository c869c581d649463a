"""What an answer's `error` says about a command that was dispatched."""

from dataclasses import dataclass
from typing import Any

from .problem import OncewardError, WireError


@dataclass(eq=False)
class HandlerFailedError(OncewardError):
    """Only the exception's type is published, since its text may hold secrets."""

    code = "HANDLER_FAILED"
    exception: str

    def prose(self) -> str:
        return f"The handler raised {self.exception}. The worker's log has the rest."


@dataclass(eq=False)
class HandlerTimedOutError(OncewardError):
    code = "HANDLER_TIMED_OUT"
    timeout_seconds: float

    def prose(self) -> str:
        return f"The handler did not return within {self.timeout_seconds:g} seconds."


@dataclass(eq=False)
class AttemptAbandonedError(OncewardError):
    code = "ATTEMPT_ABANDONED"
    epoch: int

    def prose(self) -> str:
        return f"The lease of epoch {self.epoch} ended before the command had an outcome."


@dataclass(eq=False)
class RetryPendingError(OncewardError):
    code = "RETRY_PENDING"

    def prose(self) -> str:
        return "Its last attempt has ended, and another is due."


@dataclass(eq=False)
class KilledItsWorkerError(OncewardError):
    code = "KILLED_ITS_WORKER"
    deaths: int

    def prose(self) -> str:
        return f"The worker died {self.deaths} times while it ran this command alone, so it is not run again."


@dataclass(eq=False)
class StartByPassedError(OncewardError):
    code = "START_BY_PASSED"
    start_by: str

    def prose(self) -> str:
        return f"The command had not started by {self.start_by}. To ask again, use a new command id."


@dataclass(eq=False)
class HookFailedError(OncewardError):
    code = "ON_SETTLED_FAILED"
    reason: str

    def prose(self) -> str:
        return (
            f"The disposition stands, but its on_settled hook did not complete ({self.reason}). "
            "The session is held until the hook succeeds or an operator skips it."
        )


@dataclass(eq=False)
class StateNotSavedError(OncewardError):
    code = "STATE_NOT_SAVED"
    reason: str

    def prose(self) -> str:
        return (
            f"The command took effect, but its change to the state was dropped. {self.reason} "
            "The session is held until an operator releases it."
        )


@dataclass(eq=False)
class TransactionBrokenError(OncewardError):
    code = "TRANSACTION_BROKEN"
    reason: str
    # Statements that follow a handler's own ROLLBACK commit one by one, beyond the worker's reach.
    escaped: bool = False

    def prose(self) -> str:
        return f"The handler's transaction could not commit: {self.reason}."


def with_second_error(first: WireError | None, second: WireError) -> WireError:
    """An answer has one error, so a later one rides in the details of the first."""
    if first is None:
        return second
    details: dict[str, Any] = {**first["details"], "also": second}
    return {"code": first["code"], "message": f"{first['message']} {second['message']}", "details": details}
