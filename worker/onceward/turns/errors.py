"""Why an input or an answer is refused, and why a turn fails."""

from dataclasses import dataclass

from onceward_contracts.invocation import Refuse
from onceward_contracts.problem import OncewardError, choices, quote


def refusal(error: OncewardError) -> Refuse:
    return Refuse(error.code, error.prose(), error.details())


@dataclass(eq=False)
class TooManyInputsError(OncewardError):
    code = "TOO_MANY_INPUTS"
    limit: int

    def prose(self) -> str:
        return (
            f"The session already has {self.limit} inputs that wait for a turn. "
            "Send this one again under a new command id when some have run."
        )


@dataclass(eq=False)
class SourceNotAllowedError(OncewardError):
    code = "GATE_SOURCE_NOT_ALLOWED"
    source: str
    allowed: list[str]
    suggestion: str | None

    def prose(self) -> str:
        return f"The source {quote(self.source)} cannot answer a gate. {choices(self.allowed, self.suggestion)}"


@dataclass(eq=False)
class ActionNotAllowedError(OncewardError):
    code = "GATE_ACTION_NOT_ALLOWED"
    gate: str
    action: str
    allowed: list[str]
    suggestion: str | None

    def prose(self) -> str:
        return (
            f"The gate {quote(self.gate)} has no action {quote(self.action)}, and stays open. "
            f"{choices(self.allowed, self.suggestion)}"
        )


@dataclass(eq=False)
class NotAuthorizedError(OncewardError):
    code = "GATE_NOT_AUTHORIZED"
    gate: str
    subject: str | None

    def prose(self) -> str:
        who = "A response with no 'principal'" if self.subject is None else f"The principal {quote(self.subject)}"
        return f"{who} may not answer the gate {quote(self.gate)}, which stays open."


@dataclass(eq=False)
class GateRemovedError(OncewardError):
    code = "GATE_REMOVED"
    gate: str

    def prose(self) -> str:
        return f"The app no longer has a handler for the gate {quote(self.gate)} as it was opened, so its turn is over."


@dataclass(eq=False)
class TurnOverError(OncewardError):
    code = "TURN_OVER"
    turn_id: str

    def prose(self) -> str:
        return f"The turn {self.turn_id} has ended, parked or been interrupted, so this would never be committed."


@dataclass(eq=False)
class UnmatchedSendError(OncewardError):
    code = "UNMATCHED_SEND"
    turn_id: str
    command_kind: str

    def prose(self) -> str:
        return (
            f"The turn {self.turn_id} ran again, and sent this {quote(self.command_kind)} but not one that it had "
            "sent before. The two may be the same, so this one was not sent. Give such a send a command_id."
        )


@dataclass(eq=False)
class TurnKilledWorkersError(OncewardError):
    code = "KILLED_ITS_WORKER"
    deaths: int

    def prose(self) -> str:
        return f"The worker died {self.deaths} times while it ran this turn, so it is not run again."
