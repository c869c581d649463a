"""A command on its way through a lane, and what the journal has under its key."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from onceward_contracts.blocks import Block, Stored
from onceward_contracts.records import Envelope
from onceward_contracts.wire import Command

from .ports import Result, Span


class Delivery(Struct, gc=False):
    envelope: Envelope
    command: Command
    # Its offset on this partition, if it was fetched from it.
    offset: int = -1
    # What it counts for against the partition's buffer.
    cost: int = 0
    # Both are set once its session is loaded.
    key: str = ""
    index_key: str = ""
    # What its handler is given, once it is admitted.
    argument: Any = None
    parked_as: str | None = None
    span: Span | None = None
    # For a direct call: how the delivery ended, and whether it was a duplicate.
    reply: "asyncio.Future[tuple[Result, bool]] | None" = None
    # What else a direct caller is told, and the journal does not keep.
    raised: BaseException | None = None
    stopped_turn: bool = False


class DedupeEntries:
    """The record of each command that has a delivery in memory, or `None` while it has no record.

    An entry is made before its key is looked up, and lasts until its last delivery is committed. So a delivery
    either shares the entry that a new record is put in, or looks in the journal after that record is there.
    """

    def __init__(self) -> None:
        # A new record is kept in its block.
        self.records: dict[str, Stored | Block | None] = {}
        # How many deliveries beyond the first share an entry.
        self._sharers: Counter[str] = Counter()

    def record(self, index_key: str) -> Stored | None:
        found = self.records[index_key]
        return found.record(index_key) if isinstance(found, Block) else found

    def enter(self, index_keys: Iterable[str]) -> list[str]:
        """Count a delivery for each key. Returns the keys that had no entry."""
        records, new = self.records, []
        for key in index_keys:
            if key in records:
                self._sharers[key] += 1
            else:
                records[key] = None
                new.append(key)
        return new

    def leave(self, index_keys: Iterable[str]) -> None:
        records, sharers = self.records, self._sharers
        for key in index_keys:
            if key not in sharers:
                del records[key]
            elif sharers[key] > 1:
                sharers[key] -= 1
            else:
                del sharers[key]
