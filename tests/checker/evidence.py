"""What can be seen of a run from outside. Times are seconds since 1970, by the observer's clock."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import orjson

Json = bytes | dict[str, Any]


class Sent(NamedTuple):
    """`at` is no later than the record could first be read.

    `decoded` is for a record of a source topic: the command that it stands for.
    """

    partition: int
    offset: int
    value: Json | None
    forwarded_from: Json | None = None
    key: bytes | None = None
    at: float | None = None
    decoded: Json | None = None


class Published(NamedTuple):
    """An answer, with the time of its record."""

    value: Json
    at: float | None


class Letter(NamedTuple):
    key: bytes | None
    value: bytes | None
    headers: Iterable[tuple[str, bytes | None]]


class Entry(NamedTuple):
    """`effects` is the handler's declaration.

    A `transaction` handler writes its entry through `ctx.db`. A `state` handler need write none: its entry is no
    effect, and only dates its run. `prefixed` is for a handler that can look its prefix up in the journal.
    `drawn` is what a `default_factory` gave its payload. `began_at` is when the handler's first line ran.
    """

    session_id: str
    command_id: str
    effects: str
    lease_epoch: int
    attempt: int | None = None
    idempotency_key: str | None = None
    prefixed: bool | None = None
    drawn: object = None
    began_at: float | None = None


def parsed(value: Json) -> dict[str, Any]:
    return value if isinstance(value, dict) else orjson.loads(value)


def command_in(record: Sent) -> dict[str, Any] | None:
    """The record's members, if they name a command."""
    try:
        members = parsed((record.value if record.decoded is None else record.decoded) or b"")
        return members if type(members["session_id"]) is type(members["command_id"]) is str else None
    except (ValueError, TypeError, KeyError):
        return None


def code_of(answer: dict[str, Any]) -> str | None:
    return (answer["error"] or {}).get("code")


def digest_of(value: object) -> int:
    return hash(orjson.dumps(value, option=orjson.OPT_SORT_KEYS))


def place_of(source: Sent | dict[str, Any]) -> int:
    """A partition and an offset in one number, since millions are kept."""
    partition, offset = source[:2] if isinstance(source, Sent) else (source["partition"], source["offset"])
    return offset << 16 | partition


def spelt(place: int) -> str:
    return f"partition {place & 0xFFFF}, offset {place >> 16}"
