"""From a batch to the rows of a commit."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, get_args, get_type_hints

from onceward_contracts.batch import Batch, EventRow, HistoryRow, ItemKey, Place
from onceward_contracts.blocks import Block
from onceward_contracts.records import pack


class CommitKey(NamedTuple):
    partition: int
    epoch: int
    number: int


class CommitRow(NamedTuple):
    partition: int
    epoch: int
    number: int
    # The epoch's commits up to this number have nothing left to publish. `None` in a handler's own transaction.
    published: int | None
    messages: int
    first_block: int | None
    last_block: int | None
    outgoing: bytes | None
    prefixes: bytes | None

    @property
    def key(self) -> CommitKey:
        return CommitKey(self.partition, self.epoch, self.number)


class BlockRow(NamedTuple):
    id: int
    kind: str
    disposition: str
    records: int
    names: bytes
    body: bytes
    # The index key of each slot, between spaces.
    keys: str

    @classmethod
    def of(cls, id_: int, block: Block) -> "BlockRow":
        return cls(id_, block.kind, block.disposition, len(block.keys), block.names, block.body, " ".join(block.keys))


class SessionRow(NamedTuple):
    session_key: bytes
    sequence: int
    # `None` leaves it as it is.
    state: bytes | None


class ItemRow(NamedTuple):
    session_key: bytes
    kind: str
    key: str
    partition: int
    body: bytes
    due_ms: int | None
    holds: bool
    since_ms: int


# The classes' own constructors are written in Python, and a commit can have such a row for each command.
_session_row, _item_row = partial(tuple.__new__, SessionRow), partial(tuple.__new__, ItemRow)


class DoneRequest(NamedTuple):
    id: int


class ExpiredBlock(NamedTuple):
    id: int
    keys: str


class ExpiredSession(NamedTuple):
    session_key: bytes
    # Only its home knows that it is not in use.
    partition: int
    before_ms: int


class Writes(NamedTuple):
    """The rows of one commit, or of several partitions' together, table by table."""

    commits: list[CommitRow]
    # Earlier commits that must be there. If one is not, the journal has lost it.
    needed: list[CommitKey]
    blocks: list[BlockRow]
    sessions: list[SessionRow]
    added: list[ItemRow]
    removed: list[ItemKey]
    events: list[EventRow]
    history: list[HistoryRow]
    forgotten: list[Place]
    # Earlier commits whose rows are of no more use.
    spent: list[CommitKey]
    requests_done: list[DoneRequest]
    expired_blocks: list[ExpiredBlock]
    expired_events: list[Place]
    expired_sessions: list[ExpiredSession]

    @classmethod
    def of(
        cls,
        batch: Batch,
        number: int,
        first_block: int,
        published: int | None,
        needed: Sequence[CommitKey] = (),
        spent: Sequence[CommitKey] = (),
    ) -> "Writes":
        batch.seal()
        partition, sequences, expired = batch.partition, batch.sequences, batch.expired
        blocks = [BlockRow.of(id_, block) for id_, block in enumerate(batch.blocks, first_block)]
        commit = CommitRow(
            partition,
            batch.epoch,
            number,
            published,
            len(batch.messages),
            blocks[0].id if blocks else None,
            blocks[-1].id if blocks else None,
            pack(batch.outgoing) if batch.outgoing else None,
            pack(batch.prefixes) if batch.prefixes else None,
        )
        return cls(
            [commit],
            list(needed),
            blocks,
            list(map(_session_row, zip(sequences, sequences.values(), map(batch.states.get, sequences), strict=True))),
            [
                _item_row((*key, partition, item.body, item.due_ms, item.holds, item.since_ms))
                for key, item in batch.pending.items()
                if item is not None
            ],
            [key for key, item in batch.pending.items() if item is None],
            batch.events,
            batch.history,
            batch.forgotten,
            list(spent),
            list(map(DoneRequest, batch.requests_done)),
            [ExpiredBlock(id_, " ".join(keys)) for id_, keys in expired.blocks.items()] if expired else [],
            expired.events if expired else [],
            [ExpiredSession(key, partition, expired.before_ms) for key in expired.sessions] if expired else [],
        )

    @classmethod
    def joined(cls, parts: Iterable["Writes"]) -> "Writes":
        """In order of partition, so that two commits never wait for each other's locks."""
        ordered = sorted(parts, key=lambda part: part.commit.partition)
        return cls._make([row for rows in table for row in rows] for table in zip(*ordered, strict=True))

    @property
    def commit(self) -> CommitRow:
        (only,) = self.commits
        return only

    def columns(self) -> list[Sequence[Any] | None]:
        """Every table's columns, one after another. Those of an empty table are `None`."""
        columns: list[Sequence[Any] | None] = []
        tables: Iterable[list[Any]] = self
        for rows, empty in zip(tables, _EMPTY_COLUMNS, strict=True):
            columns += zip(*rows, strict=True) if rows else empty
        return columns


_EMPTY_COLUMNS = [[None] * len(get_args(table)[0]._fields) for table in get_type_hints(Writes).values()]
