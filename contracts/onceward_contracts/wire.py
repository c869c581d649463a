"""The records on the topics: commands in; answers, events and announcements out."""

from binascii import hexlify
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from hashlib import blake2s
from operator import add, attrgetter
from typing import Any, Literal, NotRequired, Self, TypedDict

from msgspec import Struct

from . import jsontext, members
from .errors import MalformedRecordError, ValidationError
from .limits import RECORD_BYTES_MAX
from .members import BUILT_IN_KINDS, GateResponse, Principal, identity
from .problem import WireError

COMMAND_MEMBERS = (
    "session_id",
    "command_id",
    "runtime_command_id",
    "command_kind",
    "lease_epoch",
    "attempt_id",
    "blocks",
    "gate_response",
    "principal",
    "metadata",
    "payload",
    "start_by",
)
_PLAIN_MEMBERS = frozenset({"session_id", "command_id", "command_kind", "payload"})

Headers = tuple[tuple[str, bytes], ...]
TRACE_HEADERS = ("traceparent", "tracestate")
SOURCE_HEADER = "onceward-source"
ERROR_HEADER = "onceward-error"
CODE_HEADER = "onceward-code"
TYPE_HEADER = "onceward-type"
OUTCOME_HEADER = "onceward-outcome"
OMITTED_HEADER = "onceward-omitted-bytes"

DispositionName = Literal["applied", "no_op", "refused", "not_applied"]
Outcome = Literal["succeeded", "failed", "unknown", "not_executed"]


class Source(TypedDict):
    """Where a delivery stood. `topic` is given for a topic other than the app's commands."""

    partition: int
    offset: int
    topic: NotRequired[str]


class Command(Struct, gc=False):
    """A valid command as it arrived: whatever the producer left out is still unbound."""

    session_id: str
    command_id: str
    kind: str
    payload: Any = None
    runtime_id: str | None = None
    lease_epoch: int | None = None
    attempt_id: str | None = None
    blocks: list[dict[str, Any]] | None = None
    gate_response: GateResponse | None = None
    principal: Principal | None = None
    metadata: dict[str, str] | None = None
    start_by: datetime | None = None


def read_command(record: Any) -> Command:
    """Validate a parsed record, and report its first fault in the order of `COMMAND_MEMBERS`."""
    if type(record) is not dict:
        raise MalformedRecordError(f"it is {members.json_type(record)}, not an object")
    plain = _PLAIN_MEMBERS.issuperset(record)
    if not plain:
        members.known_members(record, COMMAND_MEMBERS)
    get = record.get
    session_id = identity("session_id", get("session_id"))
    command_id = identity("command_id", get("command_id"))
    runtime_id = None if plain else get("runtime_command_id")
    if runtime_id is not None:
        runtime_id = str(members.uuid("runtime_command_id", runtime_id))
    kind = identity("command_kind", get("command_kind"))
    command = Command(session_id, command_id, kind, get("payload"), runtime_id)
    if plain and kind not in BUILT_IN_KINDS:
        return command
    if (pin := get("lease_epoch")) is not None:
        command.lease_epoch = members.epoch("lease_epoch", pin)
    if (attempt_id := get("attempt_id")) is not None:
        command.attempt_id = identity("attempt_id", attempt_id)
    command.blocks = members.blocks(kind, get("blocks"))
    command.gate_response = members.gate_response(kind, get("gate_response"))
    command.principal = members.principal(get("principal"))
    command.metadata = members.metadata(kind, get("metadata"))
    members.payload(kind, command.payload)
    command.start_by = members.start_by(get("start_by"))
    return command


def decode_command(raw: bytes | None) -> Command:
    return read_command(jsontext.parse(raw))


def decode_with_digits(raw: bytes | None) -> Command:
    """For a reader of decimals: each number keeps the digits that its producer wrote."""
    return read_command(jsontext.parse_digits(raw))


def command_record(
    session_id: object, command_id: object, kind: object, payload: object, others: Mapping[str, object]
) -> dict[str, object]:
    """The wire form of a sender's arguments."""
    if "command_kind" in others:
        raise ValidationError("command_kind", "is given twice: here it is the argument `kind`")
    return {**others, "session_id": session_id, "command_id": command_id, "command_kind": kind, "payload": payload}


def dump_members(record: Mapping[str, object]) -> bytes:
    """The JSON of a command's members, or of some of them."""
    present = {name: value for name, value in record.items() if value is not None}
    if not _PLAIN_MEMBERS.issuperset(record):
        members.known_members(record, COMMAND_MEMBERS)
        for name, value in present.items():
            if isinstance(value, Principal | GateResponse):
                present[name] = {member.name: getattr(value, member.name) for member in fields(value)}
        if "blocks" in present:
            # In full, since a block is known by its `type`, which is often a default.
            present |= jsontext.parse_digits(jsontext.dump({"blocks": present["blocks"]}, "command", RECORD_BYTES_MAX))
    return jsontext.dump(present, "command", RECORD_BYTES_MAX, sparse=True)


def encode_command(record: Mapping[str, object]) -> tuple[bytes, Command]:
    """The bytes of a command, and what a worker reads in them. One that no worker would accept raises here."""
    raw = dump_members(record)
    return raw, decode_command(raw)


def legible_ids(raw: bytes | None) -> tuple[str | None, str | None]:
    """The session and command ids of a rejected record, as far as they can be read."""
    try:
        record = jsontext.load(raw or b"") if len(raw or b"") <= 4 * RECORD_BYTES_MAX else None
    except ValueError:
        record = None

    def legible(name: str) -> str | None:
        try:
            return identity(name, record.get(name)) if isinstance(record, dict) else None
        except ValidationError:
            return None

    return legible("session_id"), legible("command_id")


_KEY_PATTERN = b"xxxxxxxx-yyyy-8yyy-ayyy-yyyyyyyyyyyy "
_SESSION_DIGITS, _COMMAND_DIGITS = ([at for at, mark in enumerate(_KEY_PATTERN) if mark == own] for own in b"xy")
_seed_of = attrgetter("_seed")


class CommandKeys:
    """Derives the key of each command of a session, which is also its default runtime id.

    It is a version 8 UUID, whose first 32 bits depend on the session alone.
    """

    __slots__ = ("_seed", "prefix")

    def __init__(self, app: str, session_id: str) -> None:
        self._seed = blake2s(f"{app}\0{session_id}".encode()).digest()
        self.prefix = self._seed[:4].hex()

    def of(self, command_id: str) -> str:
        digits = blake2s(self._seed + command_id.encode()).hexdigest()
        return f"{self.prefix}-{digits[:4]}-8{digits[4:7]}-a{digits[7:10]}-{digits[10:22]}"

    @staticmethod
    def of_each(sessions: "Sequence[CommandKeys]", command_ids: Sequence[str]) -> list[str]:
        """`of` for a whole run. Each column of digits is copied for all the keys at once."""
        seeds = list(map(_seed_of, sessions))
        digests = map(blake2s.digest, map(blake2s, map(add, seeds, map(str.encode, command_ids))))
        text = bytearray(_KEY_PATTERN * len(seeds))
        for places, hashes in ((_SESSION_DIGITS, seeds), (_COMMAND_DIGITS, digests)):
            digits = hexlify(b"".join(hashes))
            for column, place in enumerate(places):
                text[place :: len(_KEY_PATTERN)] = digits[column::64]
        return text.decode().split()


@dataclass(slots=True, kw_only=True)
class Answer:
    """A record of the settlement topic. Members that its `type` does not have are `None`."""

    type: Literal["settled", "in_doubt", "rejected"]
    session_id: str | None = None
    command_id: str | None = None
    runtime_command_id: str | None = None
    command_kind: str | None = None
    lease_epoch: int | None = None
    attempt_id: str | None = None
    attempt_journal_epoch: int | None = None
    disposition_kind: DispositionName | None = None
    outcome: Outcome | None = None
    duplicate: bool = False
    prefix_sequence: int | None = None
    result: Any = None
    error: WireError | None = None
    source: Source | None = None

    @classmethod
    def from_wire(cls, record: Mapping[str, Any]) -> Self:
        """Members added by a later release are passed over."""
        return cls(**{name: record[name] for name in _ANSWER_MEMBERS if name in record})


_ANSWER_MEMBERS = tuple(member.name for member in fields(Answer))


@dataclass(frozen=True, slots=True)
class Event:
    """A record of the events topic. One with a session id and sequence seen before is a repeat."""

    session_id: str
    sequence: int
    name: str
    data: Any
    runtime_command_id: str

    @classmethod
    def from_wire(cls, record: Mapping[str, Any]) -> Self:
        return cls(*(record[name] for name in cls.__match_args__))


@dataclass(frozen=True, slots=True)
class Announcement:
    """A record of the leases topic: a partition has this epoch in the journal of this id."""

    journal_id: str
    partition: int
    epoch: int
    holder: str
    # How many commits the epoch had made. A journal that shows fewer has lost some.
    commits: int = 0
