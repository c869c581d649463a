"""What the journal stores.

Bodies are MessagePack arrays in field order. That order is the journal's format: a new field goes
last and has a default.
"""

from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from .problem import WireError
from .wire import DispositionName, Headers, Outcome

Effects = Literal["at_most_once", "idempotent", "transaction", "state"]
Isolation = Literal["read_committed", "repeatable_read", "serializable"]
Topic = Literal["commands", "settlements", "events", "dead_letters", "leases"]

# The kinds of pending item that the core keeps. Extensions bring their own.
ATTEMPT = "attempt"  # a prefix whose handler has been running for a while; one at most in a session, keyed ""
RETRY = "retry"  # an attempt that has ended or was cut short, and may run again
DOUBT = "doubt"  # an attempt whose outcome nobody knows
HOLD = "hold"  # a settled command whose change to the session is missing
PARKED = "parked"  # a delivery that waits for one of the above; the only kind not loaded with its session
BACKLOG = "backlog"  # says that the session has parked deliveries
TIMER = "timer"  # a follow-up command that is not yet due
UNREADABLE = "unreadable"  # any of the others, set aside since its body is damaged; an attempt keeps its command's key
MEMORY = "memory"  # an extension's own state: never due, and erased with the session's


class Origin(Struct, gc=False, frozen=True, omit_defaults=True):
    """Where a delivery stood: an answer's `source`. It is stored as a map."""

    partition: int
    offset: int
    topic: str | None = None


class Envelope(Struct, array_like=True, gc=False):
    """A delivery's own bytes, with where it came from. A direct call has no source."""

    raw: bytes | None
    key: bytes | None = None
    source: Origin | None = None
    trace: Headers = ()
    # What its payload's `default_factory` fields drew when it was first read.
    drawn: bytes | None = None


class Message(Struct, array_like=True, gc=False):
    """A record to publish. With no partition, its key decides."""

    topic: Topic
    key: bytes | None
    value: bytes | None
    headers: Headers = ()
    partition: int | None = None


class Timer(Message):
    """A message that is not yet due. Of a session's that are due together, the lowest `order` goes first."""

    order: tuple[int, ...] = ()


class EarlierAttempt(Struct, array_like=True, gc=False):
    """An earlier attempt at a command, and the code of what ended it."""

    attempt_id: str | None
    epoch: int
    started_ms: int
    ended_by: str


class Attempt(Struct, array_like=True, gc=False):
    """A command's prefix, with its latest attempt."""

    envelope: Envelope
    command_id: str
    key: str
    runtime_id: str
    kind: str
    effects: Effects | None
    attempt_id: str | None
    epoch: int
    prefix_sequence: int | None
    started_ms: int
    has_hook: bool = False
    pinned: bool = False
    number: int = 1
    failures: int = 0
    # Whether an attempt that has ended may have done outside work.
    may_have_effect: bool = False
    was_abandoned: bool = False
    alone: bool = False
    deaths: int = 0
    deaths_alone: int = 0
    reconciles: int = 0
    doubt_announced: bool = False
    error: WireError | None = None
    earlier: tuple[EarlierAttempt, ...] = ()


class Basis(Struct, array_like=True, gc=False):
    """What a verdict rests on, when it is not the handler's own."""

    word_of: Literal["journal", "reconcile", "operator"]
    who: str | None = None
    why: str | None = None


class Record(Struct, array_like=True, gc=False):
    """A finished command. It is written once, and has no disposition only if it had no attempt id."""

    session_id: str
    command_id: str
    runtime_id: str
    kind: str
    effects: Effects | None
    attempt_id: str | None
    attempt_epoch: int
    lease_epoch: int
    prefix_sequence: int | None
    sequence: int
    disposition: DispositionName | None
    outcome: Outcome
    result: bytes | None
    error: WireError | None
    basis: Basis | None
    started_ms: int
    settled_ms: int
    earlier: tuple[EarlierAttempt, ...]
    trace: Headers
    raw: bytes | None
    # Of the delivery that its answer names. A direct call has none, and no answer.
    source: Origin | None = None


class DamagedRecord(Struct, array_like=True, gc=False):
    """Stands for a finished command whose record cannot be read. It still stops a second disposition."""

    sequence: int = 0
    body: bytes = b""


class Prefix(Struct, array_like=True, gc=False):
    """A packed `Attempt`, stored with its commit. It is open while its session is saved at a lower sequence."""

    session_key: bytes
    sequence: int
    started_ms: int
    attempt: bytes


class Outgoing(Struct, array_like=True, gc=False):
    """A message that no record implies, stored with its commit. It follows its session's answers up to `sequence`."""

    sequence: int
    message: Message


class Hold(Struct, array_like=True, gc=False):
    attempt: Attempt
    record: Record
    error: WireError
    tries: int = 1


class Pending(Struct, gc=False):
    """A piece of a session's open work.

    `due_ms` is 0 for work that any holder takes up at once, and `None` for work that no clock starts.
    While an item `holds`, the session's new commands are parked.
    """

    kind: str
    key: str
    body: bytes = b""
    due_ms: int | None = 0
    holds: bool = False
    since_ms: int = 0


class Request(Struct, array_like=True, gc=False):
    """An operator's decision, which the lease holder carries out."""

    action: Literal["applied", "not_applied", "release"]
    session_id: str
    command_id: str
    result: bytes | None = None
    who: str | None = None
    why: str | None = None


Stored = TypeVar("Stored")
pack = msgspec.msgpack.Encoder().encode
UnreadableError = msgspec.DecodeError
_decoders: dict[Any, msgspec.msgpack.Decoder[Any]] = {}


def unpack(body: bytes | msgspec.Raw, shape: type[Stored]) -> Stored:
    decoder = _decoders.get(shape) or _decoders.setdefault(shape, msgspec.msgpack.Decoder(shape))
    try:
        stored: Stored = decoder.decode(body)
    except UnicodeDecodeError as error:
        raise UnreadableError("it holds text that is not UTF-8") from error
    return stored
