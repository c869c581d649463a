"""The seam for applying and closing admitted commands, with no Kafka in it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from datetime import datetime
from enum import StrEnum
from typing import Any, Protocol, Self, runtime_checkable
from uuid import UUID

from . import jsontext, members
from .errors import NIL_UUID, ValidationError
from .limits import RECORD_BYTES_MAX
from .members import BUILT_IN_KINDS, GateResponse, Kind, Principal
from .problem import OncewardError, WireError, quote, suggest
from .wire import COMMAND_MEMBERS, Outcome, dump_members, read_command


class CommandID(str):
    """A command's public name, the same on every retry. It is never parsed."""

    def validate(self) -> None:
        members.identity("command_id", self)


class AttemptID(str):
    """The name of one authorized attempt at a command. It is never parsed."""

    def validate(self) -> None:
        members.identity("attempt_id", self)


class DispositionKind(StrEnum):
    """These spellings are stored and published, so none can ever be renamed."""

    APPLIED = "applied"
    NO_OP = "no_op"
    REFUSED = "refused"
    NOT_APPLIED = "not_applied"

    @classmethod
    def valid(cls, kind: object) -> bool:
        return isinstance(kind, str) and kind in tuple(cls)


def _check_mapping(command_id: object, runtime_command_id: object, kind: object) -> None:
    members.identity("command_id", command_id)
    members.uuid("runtime_command_id", runtime_command_id)
    # Any kind that some deploy could have applied passes, or its commands could never be closed.
    if not members.KIND_PATTERN.fullmatch(members.identity("command_kind", kind)):
        raise ValidationError("command_kind", f"must match {members.KIND_PATTERN.pattern}")


def _members_of(record: Any) -> dict[str, Any]:
    renamed = {"kind": "command_kind", "disposition": "disposition_kind"}
    return {
        renamed.get(member.name, member.name): value
        for member in fields(record)
        if (value := getattr(record, member.name)) is not None
    }


def _check_identity(record: Mapping[str, Any], kinds: Collection[str]) -> tuple[UUID, str, int]:
    """The members that an admitted record's faults are sought in first. Gives its runtime id, kind and epoch."""
    get = record.get
    members.text_id("command_id", get("command_id"))
    runtime_command_id = members.uuid("runtime_command_id", get("runtime_command_id"))
    kind = members.identity("command_kind", get("command_kind"))
    if kind not in BUILT_IN_KINDS and kind not in kinds:
        raise members.unknown_kind(kind, BUILT_IN_KINDS.union(kinds))
    lease_epoch = members.epoch("lease_epoch", get("lease_epoch"))
    if kind == Kind.GATE_RESPONSE or get("attempt_id") is not None:
        members.text_id("attempt_id", get("attempt_id"))
    return runtime_command_id, kind, lease_epoch


def _blamed(given: Mapping[str, Any], error: OncewardError) -> ValidationError:
    """Names the first member that cannot be written alone. If each can, they are too large together."""
    sizes = {}
    for name in sorted(given, key=COMMAND_MEMBERS.index):
        try:
            jsontext.parse(raw := dump_members({name: given[name]}))
        except OncewardError as own:
            return ValidationError(name, f"cannot be sent. {own.prose().removesuffix('.')}")
        sizes[name] = len(raw)
    return ValidationError(max(sizes, key=sizes.__getitem__), f"cannot be sent. {error.prose().removesuffix('.')}")


def _wire_form(record: Any) -> dict[str, Any]:
    wire: dict[str, Any] = jsontext.load(jsontext.dump(_members_of(record), "record", RECORD_BYTES_MAX))
    return wire


@dataclass(frozen=True, slots=True)
class Application:
    """What a prefix binds: a command id to its runtime id and kind, under one epoch."""

    command_id: str
    runtime_command_id: UUID
    lease_epoch: int
    kind: str

    def validate(self) -> None:
        _check_mapping(self.command_id, self.runtime_command_id, self.kind)
        members.epoch("lease_epoch", self.lease_epoch)

    def to_wire(self) -> dict[str, Any]:
        return _wire_form(self)


@dataclass(frozen=True, slots=True)
class CommandDisposition:
    """The durable word on a command. `lease_epoch` is its author's; the other epoch is the attempt's."""

    command_id: str
    runtime_command_id: UUID
    kind: str
    lease_epoch: int
    attempt_id: str
    attempt_journal_epoch: int
    disposition: DispositionKind

    def validate(self) -> None:
        Application(self.command_id, self.runtime_command_id, self.lease_epoch, self.kind).validate()
        members.identity("attempt_id", self.attempt_id)
        members.epoch("attempt_journal_epoch", self.attempt_journal_epoch)
        if not DispositionKind.valid(self.disposition):
            given, allowed = str(self.disposition), [kind.value for kind in DispositionKind]
            raise ValidationError("disposition_kind", f"is {quote(given)}", allowed, suggest(given, allowed))
        if self.disposition == DispositionKind.NOT_APPLIED:
            if self.lease_epoch <= self.attempt_journal_epoch:
                raise ValidationError("lease_epoch", "must be later than the attempt's epoch in a closure")
        elif self.lease_epoch != self.attempt_journal_epoch:
            raise ValidationError("lease_epoch", f"must equal the attempt's epoch for {self.disposition}")

    def to_wire(self) -> dict[str, Any]:
        return _wire_form(self)


@dataclass(frozen=True, slots=True, kw_only=True)
class Admitted:
    """A command whose runtime id and epoch are already bound. With no attempt id it gets no disposition."""

    command_id: str
    runtime_command_id: UUID
    kind: str
    lease_epoch: int
    attempt_id: str | None = None
    session_id: str | None = None
    payload: Any = None
    blocks: list[dict[str, Any]] | None = None
    gate_response: GateResponse | None = None
    principal: Principal | None = None
    metadata: Mapping[str, str] | None = None
    start_by: datetime | None = None

    @classmethod
    def from_wire(cls, record: Mapping[str, Any], kinds: Collection[str] = ()) -> Self:
        """A validated record. `kinds` names the app's own, which pass beside the built-in five."""
        get = record.get
        members.known_members(record, COMMAND_MEMBERS)
        runtime_command_id, kind, lease_epoch = _check_identity(record, kinds)
        session_id = get("session_id")
        # The session is optional here: an applier belongs to one already.
        command = read_command({**record, "session_id": "-" if session_id is None else session_id})
        return cls(
            command_id=command.command_id,
            runtime_command_id=runtime_command_id,
            kind=kind,
            lease_epoch=lease_epoch,
            attempt_id=command.attempt_id,
            session_id=session_id,
            payload=command.payload,
            blocks=command.blocks,
            gate_response=command.gate_response,
            principal=command.principal,
            metadata=command.metadata,
            start_by=command.start_by,
        )

    def to_wire(self) -> dict[str, Any]:
        """Raises `ValidationError` for a member that JSON cannot carry."""
        given = _members_of(self)
        try:
            wire: dict[str, Any] = jsontext.parse_digits(dump_members(given))
        except OncewardError as error:
            raise _blamed(given, error) from error
        return wire

    def validate(self, kinds: Collection[str] = ()) -> None:
        self.checked(kinds)

    def checked(self, kinds: Collection[str] = ()) -> dict[str, Any]:
        """Its wire form, once it is known to be valid."""
        _check_identity(_members_of(self), kinds)
        self.from_wire(wire := self.to_wire(), kinds)
        return wire

    def application(self) -> Application:
        return Application(self.command_id, self.runtime_command_id, self.lease_epoch, self.kind)

    def disposition_for(self, kind: DispositionKind, grant_epoch: int) -> CommandDisposition:
        """This attempt's disposition, as written by the holder of `grant_epoch`."""
        return CommandDisposition(
            self.command_id,
            self.runtime_command_id,
            self.kind,
            grant_epoch,
            self.attempt_id or "",
            self.lease_epoch,
            kind,
        )


@dataclass(frozen=True, slots=True)
class Disposition:
    """What applying came to. A duplicate repeats the first runtime id and prefix sequence.

    `disposition_kind` is `None` while the command is in doubt or waits to run again, and if it had no attempt id.
    """

    command_id: str
    runtime_command_id: UUID
    prefix_sequence: int
    duplicate: bool = False
    interrupted: bool = False
    disposition_kind: DispositionKind | None = None
    outcome: Outcome | None = None
    result: Any = None
    # On a success it concerns the result, the state or a hook.
    error: WireError | None = None


@dataclass(eq=False)
class NotSucceededError(OncewardError):
    """The command is recorded, and has not succeeded, or not yet. Repeating it runs nothing."""

    code = "NOT_SUCCEEDED"
    disposition: Disposition
    error: WireError

    def prose(self) -> str:
        kind, outcome = self.disposition.disposition_kind, self.disposition.outcome
        standing = f"{kind or 'refused'} ({outcome})" if outcome else "not settled"
        return f"The command {quote(self.disposition.command_id)} is {standing}. {self.error['message']}"

    def details(self) -> dict[str, Any]:
        return {"disposition": _wire_form(self.disposition), "error": self.error}


@dataclass(frozen=True, slots=True)
class Closure:
    """A request to close an unfinished attempt. The closer's own lease, not the caller, signs it."""

    command_id: str
    runtime_command_id: UUID
    kind: str
    attempt_id: str
    attempt_journal_epoch: int

    def validate(self) -> None:
        _check_mapping(self.command_id, self.runtime_command_id, self.kind)
        members.identity("attempt_id", self.attempt_id)
        members.epoch("attempt_journal_epoch", self.attempt_journal_epoch)


@dataclass(frozen=True, slots=True)
class ClosureResult:
    """Where the command's disposition stands. `already_disposed` is set when it is not this closure."""

    sequence: int
    appended: bool
    already_disposed: DispositionKind | None = None


@dataclass(frozen=True, slots=True)
class EffectScan:
    """The journal's facts about one command. A sequence of zero means that there is no such record."""

    prefix_sequence: int = 0
    durable_runtime_id: UUID = NIL_UUID
    durable_kind: str = ""
    effect_found: bool = False
    effect_sequence: int = 0
    disposition_sequence: int = 0
    disposition: CommandDisposition | None = None


@runtime_checkable
class Applier(Protocol):
    async def apply(self, admitted: Admitted) -> Disposition:
        """Record the prefix, then apply the command, unless it is a duplicate.

        It returns only for a command that has succeeded. An error does not mean that nothing was recorded:
        apply it again, and read the disposition that is returned or that `NotSucceededError` carries.
        """


@runtime_checkable
class AttemptCloser(Protocol):
    async def close_attempt(self, closure: Closure) -> ClosureResult:
        """Record `not_applied` for an earlier epoch's attempt, if the journal proves it."""


@runtime_checkable
class Provider(Protocol):
    @property
    def lease_epoch(self) -> int:
        """The epoch that commands for this session must be admitted against."""

    def runtime_commands(self) -> Applier | None:
        """The session's applier, or `None` if it has no durable journal."""
