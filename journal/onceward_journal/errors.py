"""How a journal fails. No message here holds a password."""

from dataclasses import dataclass

from onceward_contracts.problem import OncewardError


@dataclass(eq=False)
class JournalError(OncewardError):
    """A fault that trying again will not mend."""

    code = "JOURNAL_ERROR"
    is_for_senders = False
    address: str
    reason: str

    def prose(self) -> str:
        return f"Cannot use the journal at {self.address}: {self.reason}"


class JournalUnavailableError(JournalError):
    """The journal did not answer, or cannot write just now. A commit may have landed all the same."""

    code = "JOURNAL_UNAVAILABLE"


class JournalBusyError(JournalUnavailableError):
    """A step of an upgrade did not get its locks, and has changed nothing."""


@dataclass(eq=False)
class TransactionConflictError(OncewardError):
    code = "TRANSACTION_CONFLICT"

    def prose(self) -> str:
        return "The transaction met a deadlock or lost its connection, and was rolled back."
