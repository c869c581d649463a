"""Why a record is rejected, and why the protocol refuses to apply or to close."""

from dataclasses import dataclass, field
from typing import Any, TypedDict
from uuid import UUID

from .problem import OncewardError, choices, quote

NIL_UUID = UUID(int=0)


@dataclass(eq=False)
class MalformedRecordError(OncewardError):
    code = "MALFORMED_RECORD"
    reason: str

    def prose(self) -> str:
        return f"The record is not a command: {self.reason}. Send one JSON object, in UTF-8."


@dataclass(eq=False)
class TooLargeError(OncewardError):
    code = "TOO_LARGE"
    what: str
    size: int
    limit: int
    unit: str = "bytes"

    def prose(self) -> str:
        return (
            f"The {self.what} has {self.size:,} {self.unit}, and the limit is {self.limit:,}. "
            "Keep the bulk elsewhere and pass a reference to it."
        )


@dataclass(eq=False)
class TooDeepError(OncewardError):
    code = "TOO_DEEP"
    limit: int

    def prose(self) -> str:
        return f"The JSON nests deeper than the limit of {self.limit} levels. Flatten it."


@dataclass(eq=False)
class InexactNumberError(OncewardError):
    code = "INEXACT_NUMBER"
    number: str

    def prose(self) -> str:
        return (
            f"The number {self.number} fits neither a 64-bit integer nor a double, "
            "and would be rounded. Send it as a string."
        )


@dataclass(eq=False)
class UnencodableError(OncewardError):
    code = "UNENCODABLE"
    what: str
    reason: str
    path: str

    def prose(self) -> str:
        return f"The {self.what} cannot be written as JSON: {quote(self.path)} {self.reason}."


@dataclass(eq=False)
class ValidationError(OncewardError):
    """A member of a record breaks its rule. `field` is the member's name on the wire."""

    code = "INVALID_MEMBER"
    field: str
    reason: str
    allowed: list[str] | None = None
    suggestion: str | None = None

    def prose(self) -> str:
        closing = "" if self.allowed is None else " " + choices(self.allowed, self.suggestion)
        return f"The member {quote(self.field)} {self.reason}.{closing}"


class UnknownMemberError(ValidationError):
    code = "UNKNOWN_MEMBER"


class UnknownKindError(ValidationError):
    code = "UNKNOWN_KIND"


class PayloadProblem(TypedDict):
    path: str
    type: str
    message: str
    allowed: list[Any] | None
    suggestion: str | None


@dataclass(eq=False)
class InvalidPayloadError(OncewardError):
    code = "INVALID_PAYLOAD"
    command_kind: str
    problems: list[PayloadProblem]
    omitted: int = 0

    def prose(self) -> str:
        sentences = [f"The data does not fit {quote(self.command_kind)}."]
        for problem in self.problems:
            sentences.append(f"At {problem['path']!r}: {problem['message']}.")
            if problem["allowed"] is not None:
                sentences.append(choices(problem["allowed"], problem["suggestion"]))
        if self.omitted:
            sentences.append(f"There are {self.omitted} more problems.")
        return " ".join(sentences)


@dataclass(eq=False)
class MappingConflictError(OncewardError):
    """The command id is bound to something else, or its record cannot be read (see `cause`)."""

    code = "MAPPING_CONFLICT"
    command_id: str
    runtime_command_id: UUID
    kind: str
    sequence: int
    durable_runtime_id: UUID = NIL_UUID
    durable_kind: str = ""
    differs: list[str] = field(default_factory=list)
    cause: BaseException | None = None

    def __post_init__(self) -> None:
        self.__cause__ = self.cause

    def prose(self) -> str:
        subject = f"The command id {quote(self.command_id)} is recorded"
        subject += f" at sequence {self.sequence}" if self.sequence else ""
        if self.cause is not None:
            return (
                f"{subject}, but that record cannot be read ({type(self.cause).__name__}). "
                "Nothing was applied. Run `onceward verify` on the journal."
            )
        if self.differs == ["principal"]:
            return f"{subject} for another tenant. Give each tenant its own session ids, as with a prefix."
        return (
            f"{subject} as {quote(self.durable_kind)} with the runtime id {self.durable_runtime_id}. "
            f"This delivery ({quote(self.kind)}, {self.runtime_command_id}) differs in "
            f"{' and '.join(self.differs)}. Repeat the command unchanged, or give a new command a new id."
        )


@dataclass(eq=False)
class StaleLeaseEpochError(OncewardError):
    code = "STALE_LEASE_EPOCH"
    command_id: str
    admitted: int
    current: int

    def prose(self) -> str:
        return (
            f"The command {quote(self.command_id)} is pinned to epoch {self.admitted}, but the lease is at "
            f"epoch {self.current}. Pin it to {self.current}, or leave 'lease_epoch' out."
        )


@dataclass(eq=False)
class AwayFromHomeError(OncewardError):
    code = "AWAY_FROM_HOME"
    command_id: str
    arrived_on: int
    home: int
    home_epoch: int

    def prose(self) -> str:
        return (
            f"The pinned command {quote(self.command_id)} arrived on partition {self.arrived_on}, but its "
            f"session lives on partition {self.home}, which is at epoch {self.home_epoch}. "
            "Send it there with that epoch, or leave 'lease_epoch' out."
        )


@dataclass(eq=False)
class LeaseLostError(OncewardError):
    code = "LEASE_LOST"
    command_id: str
    epoch: int

    def prose(self) -> str:
        return (
            f"The lease of epoch {self.epoch} is no longer held, so it cannot answer for "
            f"{quote(self.command_id)}. Open the session again and repeat the command to learn its result."
        )


@dataclass(eq=False)
class SessionHeldError(OncewardError):
    code = "SESSION_HELD"
    command_id: str

    def prose(self) -> str:
        return (
            f"The command {quote(self.command_id)} was not started: its session waits for an earlier "
            "command that is in doubt, held, or due to run again. Repeat it later."
        )


@dataclass(eq=False)
class ClosureNotAuthorizedError(OncewardError):
    code = "CLOSURE_NOT_AUTHORIZED"
    attempt_id: str
    attempt_journal_epoch: int
    current: int
    held: bool

    def prose(self) -> str:
        lack = f"this lease is at epoch {self.current}" if self.held else "no lease is held"
        return (
            f"Closing the attempt {quote(self.attempt_id)} takes a live lease later than "
            f"epoch {self.attempt_journal_epoch}, and {lack}."
        )


@dataclass(eq=False)
class EnduringEffectError(OncewardError):
    """The two sequences say where things were found, and nothing of their order. Zero is none."""

    code = "ENDURING_EFFECT"
    attempt_id: str
    command_id: str
    runtime_command_id: UUID
    prefix_sequence: int
    effect_sequence: int

    def prose(self) -> str:
        return (
            f"The attempt {quote(self.attempt_id)} of {quote(self.command_id)} cannot be closed as not "
            f"applied: the record at sequence {self.effect_sequence} shows that {self.runtime_command_id} "
            f"had, or may have had, an effect (its prefix: sequence {self.prefix_sequence})."
        )


@dataclass(eq=False)
class CapabilityUnavailableError(OncewardError):
    code = "CAPABILITY_UNAVAILABLE"
    command_id: str

    def prose(self) -> str:
        return (
            f"The command {quote(self.command_id)} was offered to a session that has no durable journal. "
            "Open the session on a file or on PostgreSQL."
        )


@dataclass(eq=False)
class DispositionUnsupportedError(OncewardError):
    code = "DISPOSITION_UNSUPPORTED"
    command_id: str
    attempt_id: str

    def prose(self) -> str:
        return (
            f"No disposition can be recorded for the attempt {quote(self.attempt_id)}: the command "
            f"{quote(self.command_id)} has already run without an attempt id. Nothing was written."
        )
