"""Follows each commit of one epoch, from its number to the deletion of its row."""

from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from operator import attrgetter, is_

from msgspec import Struct

from onceward_contracts.batch import Batch
from onceward_contracts.records import Message, Prefix
from onceward_contracts.session import Session
from onceward_journal.writes import CommitKey, CommitRow

from ..ownership import Ownership
from ..ports import Span
from .publisher import Publisher, Unsent

MESSAGE_BYTES = 100


_prefix_of = attrgetter("prefix")


class _Standing(Struct, gc=False):
    key: CommitKey
    # False for an empty row, whose deletion can wait for a commit that is made anyway.
    is_worth_a_commit: bool = True
    prefixes: Sequence[Prefix] = ()
    # Each says whether its prefix is still open.
    sessions: Sequence[Session] = ()

    def are_open(self) -> Iterator[bool]:
        return map(is_, map(_prefix_of, self.sessions), self.prefixes)


class Outbox:
    """A commit's row stands until its messages are published, its prefixes closed, and a later commit has seen it.

    With no `publisher`, rows that have messages are left for a worker to find. Nothing here blocks.
    """

    def __init__(self, ownership: Ownership, publisher: Publisher | None, share: Callable[[], int]) -> None:
        self._ownership = ownership
        self._publisher = publisher
        self._share = share
        self.last_number = 0
        # Numbers that are on their way to the journal or to the broker, lowest first.
        self._unpublished: dict[int, None] = {}
        # Durable, and not yet named by a group commit that checks that the journal still has them.
        self._unchecked: list[CommitKey] = []
        # Rows that have nothing left to publish.
        self._deletable: list[_Standing] = []
        # Of the messages that are durable and that the broker has yet to acknowledge.
        self.size = 0
        self.depth = 0

    def has_room(self) -> bool:
        return self.size < self._share()

    def take_number(self) -> int:
        self.last_number += 1
        self._unpublished[self.last_number] = None
        return self.last_number

    def watermark(self) -> int:
        """No commit up to this number has anything left to publish."""
        return next(iter(self._unpublished)) - 1 if self._publisher else 0

    def latest(self) -> list[CommitKey]:
        return self._unchecked[-1:]

    def take_unchecked(self) -> list[CommitKey]:
        """The commits that have become durable since the last group commit was sealed."""
        unchecked, self._unchecked = self._unchecked, []
        return unchecked

    def take_spent(self) -> list[CommitKey]:
        """The rows that the group commit now being sealed may delete."""
        spent, kept = [], []
        for row in self._deletable:
            if any(row.are_open()):
                kept.append(row)
            else:
                spent.append(row.key)
        self._deletable = kept
        return spent

    def has_spent(self) -> bool:
        """Whether a commit should be made only to tidy up."""
        return any(row.is_worth_a_commit for row in self._deletable)

    def open_prefixes(self) -> list[tuple[Session, Prefix]]:
        return [
            each
            for row in self._deletable
            for each in compress(zip(row.sessions, row.prefixes, strict=True), row.are_open())
        ]

    def committed(self, row: CommitRow, batch: Batch, spans: Sequence[Span]) -> None:
        self._unchecked.append(row.key)
        messages = batch.messages
        is_worth_a_commit = bool(messages or batch.prefixes) or row.first_block is not None
        standing = _Standing(row.key, is_worth_a_commit, batch.prefixes, batch.prefixed)
        self._send(
            None if messages and not self._publisher else standing, row.number, messages, batch.message_bytes, spans
        )

    def inherit(self, key: CommitKey, messages: list[Message]) -> None:
        """Take on an earlier epoch's row, with those of its messages that may not have been published."""
        size = sum(len(message.key or b"") + len(message.value or b"") for message in messages)
        self._send(_Standing(key), None, messages, size, ())

    def give_up(self, key: CommitKey, may_arrive: bool) -> None:
        """A handler's transaction did not commit. If it `may_arrive` yet, the row that has its number must stay."""
        del self._unpublished[key.number]
        if not may_arrive:
            self._deletable.append(_Standing(key))

    def _send(
        self, standing: _Standing | None, number: int | None, messages: list[Message], size: int, spans: Sequence[Span]
    ) -> None:
        def done() -> None:
            self.size -= size
            self.depth -= count
            if number is not None:
                del self._unpublished[number]
            if standing is not None:
                self._deletable.append(standing)
            for span in spans:
                span.end()
            self._ownership.changed.fire()

        count = len(messages)
        size += MESSAGE_BYTES * count
        self.size += size
        self.depth += count
        if self._publisher is None or not messages:
            done()
        else:
            self._publisher.add(Unsent(self._ownership, messages, size, done))
