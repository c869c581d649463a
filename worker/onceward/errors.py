"""Faults of set-up, of the broker, and of a `Client.call` that did not succeed."""

from dataclasses import dataclass
from typing import Any

from onceward_contracts.problem import OncewardError, quote
from onceward_contracts.wire import Answer


@dataclass(eq=False)
class SetupError(OncewardError):
    """An app or a setting that cannot work as given."""

    code = "SETUP"
    reason: str

    def prose(self) -> str:
        return self.reason


@dataclass(eq=False)
class BrokerError(OncewardError):
    """A refusal that trying again will not mend."""

    code = "BROKER_ERROR"
    is_for_senders = False
    address: str
    reason: str

    def prose(self) -> str:
        return f"Cannot use Kafka at {self.address}: {self.reason}"


class BrokerUnavailableError(BrokerError):
    """The broker did not answer in time. A record may have been written all the same."""

    code = "BROKER_UNAVAILABLE"


@dataclass(eq=False)
class WrongJournalError(OncewardError):
    code = "WRONG_JOURNAL"
    finding: str

    def prose(self) -> str:
        return (
            f"This is not the group's journal: {self.finding}. Nothing more is applied. Point every worker at "
            "the journal that the group has been using. If that one is lost for good, stop all workers and "
            "delete the leases topic; commands that only the lost journal knew can then be applied again."
        )


class CallError(OncewardError):
    """A `call` that ended without success."""

    is_for_senders = False


@dataclass(eq=False)
class AnsweredError(CallError):
    """Its `code`, `details()` and prose are those of the answer's error."""

    answer: Answer

    def __post_init__(self) -> None:
        self._error = self.answer.error or {"code": type(self).__name__, "message": "", "details": {}}
        self.code = self._error["code"]  # type: ignore[misc]

    def prose(self) -> str:
        return self._error["message"]

    def details(self) -> dict[str, Any]:
        return self._error["details"]


class RefusedError(AnsweredError):
    """The command is final, and did not succeed. `answer.outcome` is `not_executed` or `failed`."""


class NotAppliedError(AnsweredError):
    """The command is final, and is proved to have had no effect."""


class RejectedError(AnsweredError):
    """This delivery was not dispatched. The id is not used up, so mend the command and send it again."""


class OutcomeUnknownError(AnsweredError):
    """Outside work may have been done: the command is in doubt, or was refused with the outcome `unknown`."""


@dataclass(eq=False)
class StillPendingError(CallError):
    code = "STILL_PENDING"
    session_id: str
    command_id: str
    timeout_seconds: float

    def prose(self) -> str:
        return (
            f"No answer to {quote(self.command_id)} came within {self.timeout_seconds:g} seconds. It may yet "
            "be applied. Call again with the same command id to learn its result."
        )
