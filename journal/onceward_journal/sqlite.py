"""A journal in one SQLite file, for the workers of one host."""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, contextmanager
from pathlib import Path
from typing import TypeVar

import orjson

from onceward_contracts.records import Isolation

from .driver import Exclusive, Obstacle, Row, Transaction, Wanted
from .errors import JournalError, JournalUnavailableError
from .sqlite_exclusive import exclusively, in_sqlite
from .statements import statements
from .writes import Writes

Result = TypeVar("Result")

_PASSING_FAULTS = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_PROTOCOL,
}
_SQL = statements("sqlite")


class SqliteDriver:
    has_transactions = False

    def __init__(self, path: str, clock: Callable[[], float] = time.time) -> None:
        self.address = path
        self._clock = clock
        # While a commit is written, the one time of all its rows, as on PostgreSQL.
        self._commit_time: float | None = None
        self._connection: sqlite3.Connection | None = None
        self._thread = ThreadPoolExecutor(1, "onceward-sqlite")

    async def offload(self, work: Callable[[], Result]) -> Result:
        """Every use of the file passes through here, so that a simulation can run it on its own clock."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    def connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self.address, timeout=5, isolation_level=None)
        connection.create_function("now_ms", 0, lambda: int((self._commit_time or self._clock()) * 1000))
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA fullfsync = ON")
        connection.execute("PRAGMA cache_size = -32000")
        connection.execute("PRAGMA wal_autocheckpoint = 16000")
        return connection

    async def _run(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        def translated() -> Result:
            try:
                self._connection = self._connection or self.connect()
                return work(self._connection)
            except sqlite3.Error as error:
                passing = (getattr(error, "sqlite_errorcode", 0) & 0xFF) in _PASSING_FAULTS
                raise (JournalUnavailableError if passing else JournalError)(self.address, f"{error}.") from error

        return await self.offload(translated)

    async def version(self) -> int:
        # Looking must not leave an empty file behind.
        if self._connection is None and not await self.offload(Path(self.address).exists):
            return 0
        ((version,),) = await self.query(_SQL["version"])
        return int(version)

    async def has_table(self, name: str) -> bool:
        return bool(await self.query(_SQL["has_table"], name))

    def exclusively(self) -> AbstractAsyncContextManager[Exclusive]:
        return exclusively(self._run, self.address)

    async def query(self, sql: str, *arguments: object) -> Sequence[Row]:
        statement = in_sqlite(sql)
        return await self._run(lambda connection: connection.execute(statement, arguments).fetchall())

    async def find(self, index_keys: Sequence[str]) -> Sequence[Row]:
        return await self.query(_SQL["find"], orjson.dumps(index_keys).decode())

    async def load(self, wanted: Sequence[Wanted]) -> Sequence[Row]:
        def give_homes_and_read(connection: sqlite3.Connection) -> list[Row]:
            with _writing(connection):
                connection.executemany(_SQL["give_home"], wanted)
                return [row for each in wanted for row in connection.execute(_SQL["load"], [each.session_key])]

        return await self._run(give_homes_and_read)

    async def write(self, writes: Writes) -> dict[int, Obstacle]:
        def fenced(connection: sqlite3.Connection) -> dict[int, Obstacle]:
            with _writing(connection):
                if not (obstacles := _obstacles(connection, writes)):
                    self._commit_time = self._clock()
                    try:
                        _write_rows(connection, writes)
                    finally:
                        self._commit_time = None
                return obstacles

        return await self._run(fenced)

    def transaction(self, isolation: Isolation | None, idle_seconds: float) -> AbstractAsyncContextManager[Transaction]:
        raise JournalError(self.address, 'effects="transaction" needs a journal on PostgreSQL.')

    async def close(self) -> None:
        if connection := self._connection:
            self._connection = None
            await self.offload(connection.close)
        self._thread.shutdown(wait=False)


@contextmanager
def _writing(connection: sqlite3.Connection) -> Iterator[None]:
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield


def _obstacles(connection: sqlite3.Connection, writes: Writes) -> dict[int, Obstacle]:
    obstacles: dict[int, Obstacle] = {
        key.partition: "gap" for key in writes.needed if not connection.execute(_SQL["has_commit"], key).fetchall()
    }
    for commit in writes.commits:
        ((obstacle,),) = connection.execute(_SQL["obstacle"], commit.key)
        if obstacle is not None:
            obstacles[commit.partition] = obstacle
    return obstacles


def _write_rows(connection: sqlite3.Connection, writes: Writes) -> None:
    for table, rows in writes._asdict().items():
        if rows and table != "needed":
            for statement in _SQL[table].split(";"):
                connection.executemany(statement, rows)
