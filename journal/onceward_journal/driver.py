"""What a database must do to hold a journal. A driver compares, loads and writes; it decides nothing."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Literal, NamedTuple, Protocol

from onceward_contracts.records import Isolation

from .writes import Writes

# Handlers' transactions that one worker has open at once, each on a connection of its own.
TRANSACTIONS_MAX = 16
_VALUES_PER_STATEMENT = 500

Row = Sequence[Any]
# Why a partition's commit is not written: its lease is gone, it is there already, or an earlier one is missing.
Obstacle = Literal["fenced", "written", "gap"]


class Wanted(NamedTuple):
    """A session to load, and the lease that becomes its home if it has none."""

    session_key: bytes
    partition: int
    epoch: int


class Transaction(Protocol):
    """A handler's own transaction. Leaving it uncommitted rolls it back."""

    connection: Any

    def was_interrupted(self, error: BaseException) -> bool:
        """Whether a handler's `error` is the database's doing: a conflict with another, or a lost connection."""

    def escape(self) -> BaseException | None:
        """An error, if the handler has ended the transaction itself and gone on outside it."""

    async def commit(self, writes: Writes) -> Obstacle | None:
        """Commit the handler's SQL together with `writes`. If it raises, they may have been committed all the same."""


class Exclusive(Protocol):
    """A transaction that makes or upgrades the tables. Only one is open at a time, in all processes."""

    dialect: str

    async def version(self) -> int: ...

    async def has_table(self, name: str) -> bool: ...

    async def apply(self, number: int) -> None:
        """Run that migration's script, and count it."""

    async def query(self, sql: str, *arguments: object) -> Sequence[Row]: ...

    async def for_each(self, sql: str, rows: Sequence[Row]) -> None:
        """Run one statement with each row as its arguments."""

    async def script(self, sql: str) -> None:
        """Run statements that take no arguments."""


class Driver(Protocol):
    address: str
    has_transactions: bool

    async def version(self) -> int:
        """The number of migrations applied; zero if there is no journal here."""

    async def has_table(self, name: str) -> bool: ...

    def exclusively(self) -> AbstractAsyncContextManager[Exclusive]:
        """It commits if it is left cleanly. Raises `JournalBusyError` rather than wait long for any lock."""

    async def query(self, sql: str, *arguments: object) -> Sequence[Row]:
        """Run one statement that both dialects read. `journal.` is the schema; `$1` is an argument."""

    async def find(self, index_keys: Sequence[str]) -> Sequence[Row]:
        """(body, "KEY SLOT KEY SLOT ...") for each block that holds some of them."""

    async def load(self, wanted: Sequence[Wanted]) -> Sequence[Row]:
        """Give each session a home, if it has none and the lease is held; then read it.

        A session's row is (id, None, None, state, sequence, number, home, False).
        An item's is (session id, kind, key, body, due time, since when, home, whether it holds).
        """

    async def write(self, writes: Writes) -> dict[int, Obstacle]:
        """Write every partition's commit, or else none, and give the obstacles by partition."""

    def transaction(self, isolation: Isolation | None, idle_seconds: float) -> AbstractAsyncContextManager[Transaction]:
        """The server ends it after `idle_seconds` of silence."""

    async def close(self) -> None: ...


async def among(database: Driver | Exclusive, sql: str, values: Sequence[object], *arguments: object) -> list[Row]:
    """Run a statement whose `{}` stands for a list of any length."""
    rows: list[Row] = []
    for start in range(0, len(values), _VALUES_PER_STATEMENT):
        part = values[start : start + _VALUES_PER_STATEMENT]
        marks = ", ".join(f"${len(arguments) + number + 1}" for number in range(len(part)))
        rows += await database.query(sql.format(marks), *arguments, *part)
    return rows
