"""What a database must do to hold a journal. A driver compares, loads and writes; it decides nothing."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple, Protocol

from onceward_contracts.session import Batch

from .errors import JournalError

# Handlers' transactions that one worker has open at once, each on a connection of its own.
TRANSACTIONS_MAX = 16

Row = Sequence[Any]
Rows = list[Any]


class Writes(NamedTuple):
    """The rows of one commit, table by table."""

    at_ms: int
    leases: Rows
    commands: Rows
    tallies: Rows
    sessions: Rows
    owed: Rows
    discharged: Rows
    events: Rows
    history: Rows
    forgotten: Rows
    outbox: Rows
    published: Rows
    requests_done: Rows
    expired_tallies: Rows
    expired_commands: Rows
    expired_events: Rows
    expired_sessions: Rows

    @classmethod
    def of(cls, batches: Iterable[Batch], at_ms: int) -> "Writes":
        writes = cls(at_ms, *([] for _ in cls._fields[1:]))
        for batch in sorted(batches, key=lambda batch: batch.partition):
            writes._add(batch)
        return writes

    def _add(self, batch: Batch) -> None:
        partition = batch.partition
        self.leases.append((partition, batch.epoch, batch.number))
        self.commands.extend(batch.commands)
        for (kind, disposition), keys in batch.tallies.items():
            self.tallies.append((partition, kind, disposition, len(keys), " ".join(keys)))
        self.sessions.extend(batch.sessions.values())
        for key, debt in batch.debts.items():
            if debt is None:
                self.discharged.append(key)
            else:
                self.owed.append((*key, partition, debt.body, debt.due_ms, debt.holds, debt.since_ms))
        self.events.extend(batch.events)
        self.history.extend(batch.history)
        self.forgotten.extend(batch.forgotten)
        self.outbox.extend(batch.outbox)
        self.published.extend(batch.published)
        self.requests_done.extend(batch.requests_done)
        if expired := batch.expired:
            self.expired_tallies.extend(expired.tallies)
            self.expired_commands.extend(expired.commands)
            self.expired_events.extend(expired.events)
            self.expired_sessions.extend((session, expired.before_ms) for session in expired.sessions)


class Transaction(Protocol):
    """A handler's own transaction. Leaving it uncommitted rolls it back."""

    connection: Any

    def was_interrupted(self, error: BaseException) -> bool:
        """Whether a handler's `error` is the database's doing: a deadlock, or a lost connection."""

    def escape(self) -> BaseException | None:
        """An error, if the handler has ended the transaction itself and gone on outside it."""

    async def commit(self, writes: Writes) -> bool:
        """Commit the handler's SQL together with `writes`. False if the lease is gone."""


class Driver(Protocol):
    address: str
    has_transactions: bool

    async def version(self) -> int:
        """The number of migrations applied; zero if there is no journal here."""

    async def migrate(self, app: str, journal_id: str) -> None:
        """Apply the missing migrations, safely beside others who do the same."""

    async def query(self, sql: str, *arguments: object) -> Sequence[Row]:
        """Run one statement that both dialects read. `journal.` is the schema; `$1` is an argument."""

    async def find(self, keys: Sequence[str]) -> Sequence[Row]:
        """(key, sequence, record) of each finished command."""

    async def claim(self, claims: Sequence[tuple[bytes, int, int]], at_ms: int) -> Sequence[Row]:
        """Give each (session, partition, epoch) a home if it has none and the lease is held; then read it.

        A row is (session, kind, key, partition, body, number, holds, since). With no kind it is the
        session itself, its state and its sequence. Otherwise it is a debt and its due time.
        """

    async def write(self, writes: Writes) -> Sequence[Row]:
        """(partition, last commit number) of each lease still held.

        Writes all, if every lease is held and every numbered commit is its lease's next; else nothing.
        """

    def transaction(self, idle_seconds: float, frozen_seconds: float) -> AbstractAsyncContextManager[Transaction]:
        """The server ends it after `idle_seconds` of silence, or `frozen_seconds` once it holds the fence."""

    async def close(self) -> None: ...


@cache
def migrations(dialect: str) -> list[str]:
    folder = files(__package__) / "migrations" / dialect
    return [file.read_text("utf-8") for file in sorted(folder.iterdir(), key=lambda file: file.name)]


def check_not_newer(address: str, version: int) -> None:
    known = len(migrations("sqlite"))
    if version > known:
        raise JournalError(
            address,
            f"its format is {version}, from a newer release; this one knows up to {known}. Upgrade Onceward.",
        )
