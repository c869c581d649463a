"""Reads dead letters, and decides which may be sent again, and as what."""

from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing
from dataclasses import dataclass
from hashlib import blake2s
from typing import Any

from onceward_contracts import jsontext, wire
from onceward_contracts.limits import ID_BYTES_MAX
from onceward_contracts.problem import OncewardError

from ..errors import SetupError
from ..kafka.connection import Connection
from ..kafka.follow import survey
from ..kafka.follow.reader import Record
from ..settings import Settings

Place = tuple[int, int]
REDRIVE_SUFFIX = "~redrive"
# They bind the delivery that was refused, and would tie the new command to its result.
_BINDINGS = ("runtime_command_id", "attempt_id", "lease_epoch")


@dataclass(frozen=True, slots=True)
class DeadLetter:
    partition: int
    offset: int
    at_ms: int
    type: str | None
    code: str | None
    outcome: str | None
    session_id: str | None
    command_id: str | None
    error: Any
    source: Any
    omitted_bytes: str | None
    raw: bytes | None

    @property
    def place(self) -> str:
        return f"{self.partition}:{self.offset}" if self.partition else str(self.offset)


class NotRedrivableError(Exception):
    """Its text says why."""


async def read(
    app: str, settings: Settings, places: Collection[Place] = (), since_ms: int | None = None
) -> AsyncGenerator[DeadLetter, None]:
    """Those at `places`, or else all; the oldest of each partition first."""
    topic = settings.topics(app)["dead_letters"]
    unseen = set(places)
    between = {}
    for partition, _ in unseen:
        offsets = [offset for each, offset in unseen if each == partition]
        between[partition] = range(min(offsets), max(offsets) + 1)
    records = survey.records(Connection(settings), topic, since_ms=since_ms or 0, between=between or None)
    async with aclosing(records):
        async for record in records:
            if not places or (record.partition, record.offset) in unseen:
                unseen.discard((record.partition, record.offset))
                yield _letter(record)
    if unseen:
        partition, offset = min(unseen)
        raise SetupError(f"{topic} has no dead letter at offset {offset} of partition {partition}.")


def _letter(record: Record) -> DeadLetter:
    text = {name: value.decode(errors="replace") for name, value in record.headers if value is not None}
    return DeadLetter(
        record.partition,
        record.offset,
        record.timestamp,
        text.get(wire.TYPE_HEADER),
        text.get(wire.CODE_HEADER),
        text.get(wire.OUTCOME_HEADER),
        *wire.legible_ids(record.value),
        _loaded(text.get(wire.ERROR_HEADER)),
        _loaded(text.get(wire.SOURCE_HEADER)),
        text.get(wire.OMITTED_HEADER),
        record.value,
    )


def _loaded(header: str | None) -> Any:
    try:
        return jsontext.load(header or "null")
    except ValueError:
        return header


def redriven(letter: DeadLetter, now_ms: int, dedupe_seconds: float | None, force: bool) -> dict[str, Any]:
    """The command to send for this letter: always the same one, so that redriving twice applies once."""
    if letter.type not in ("rejected", "refused"):
        raise NotRedrivableError("No worker wrote it.")
    # Even if they read as a command, these bytes are another producer's, and must pass the app's decoder.
    if letter.type == "rejected" and isinstance(letter.source, dict) and "topic" in letter.source:
        raise NotRedrivableError("It is a record of a source topic. Reset the relay's group to decode it again.")
    if letter.omitted_bytes is not None:
        raise NotRedrivableError("Its bytes were too large for the topic. They are at its source.")
    try:
        record: dict[str, Any] = jsontext.parse_digits(letter.raw)
        wire.read_command(record)
        if letter.type == "refused":
            record = {name: value for name, value in record.items() if name not in _BINDINGS}
            record["command_id"] = redrive_id(record["command_id"])
        wire.encode_command(record)
    except OncewardError as error:
        raise NotRedrivableError(f"It is not a valid command ({error.code}). Mend it, and use `send`.") from None
    if force:
        return record
    if letter.type == "refused" and letter.outcome != "not_executed":
        raise NotRedrivableError(f"Its outcome is {letter.outcome}, so work may have been done. --force repeats it.")
    if dedupe_seconds and now_ms - letter.at_ms > dedupe_seconds * 1000:
        raise NotRedrivableError(
            "It is older than the dedupe window, so an earlier redrive may be forgotten. --force sends it."
        )
    return record


def redrive_id(command_id: str) -> str:
    encoded = command_id.encode()
    if len(encoded) + len(REDRIVE_SUFFIX) <= ID_BYTES_MAX:
        return command_id + REDRIVE_SUFFIX
    digest = blake2s(encoded, digest_size=16).hexdigest()
    return f"{encoded[:200].decode(errors='ignore')}~{digest}{REDRIVE_SUFFIX}"
