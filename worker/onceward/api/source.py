"""What an app's decoder is given: one record of a topic in somebody else's format."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from onceward_contracts import jsontext
from onceward_contracts.wire import command_record

# With the three numbers after it, an id stays within its 256 bytes.
_TOPIC_CHARS_IN_ID = 200


@dataclass(slots=True)
class SourceRecord:
    """`SourceRecord(b'...')` is enough to try a decoder in a test. A tombstone's `value` is `None`."""

    value: bytes | None
    key: bytes | None = None
    headers: Sequence[tuple[str, bytes | None]] = ()
    topic: str = "source"
    partition: int = 0
    offset: int = 0
    timestamp_ms: int = 0

    @property
    def time(self) -> datetime:
        return datetime.fromtimestamp(self.timestamp_ms / 1000, UTC)

    @property
    def id(self) -> str:
        """The same whenever this record is read. Its time tells it from one that a recreated topic has there."""
        return f"{self.topic[:_TOPIC_CHARS_IN_ID]}:{self.partition}:{self.offset}:{self.timestamp_ms}"

    def header(self, name: str) -> bytes | None:
        """The last header of that name."""
        return dict(self.headers).get(name)

    def json(self) -> Any:
        """The value as JSON, by the rules for a command: in particular, no number is silently rounded.

        A number that is passed on to `command` keeps its digits.
        """
        return jsontext.parse_digits(self.value and self.value.removeprefix(codecs.BOM_UTF8))

    def command(
        self,
        session_id: str,
        kind: str,
        payload: object = None,
        *,
        command_id: str | None = None,
        **wire_members: object,
    ) -> dict[str, object]:
        """The command that this record stands for, in its wire form.

        Its id is the record's, so the record takes effect once. Give a `command_id` from the record's content
        if the topic's producer can itself write an event twice.
        """
        return command_record(session_id, self.id if command_id is None else command_id, kind, payload, wire_members)
