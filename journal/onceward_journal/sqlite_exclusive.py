"""The transaction in which a SQLite journal's tables are made or upgraded."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from .driver import Row
from .errors import JournalBusyError
from .statements import migrations, statements

# Runs some work on the driver's connection, in its thread.
Run = Callable[[Callable[[sqlite3.Connection], Any]], Awaitable[Any]]
_SQL = statements("sqlite")


def in_sqlite(sql: str) -> str:
    return sql.replace("journal.", "").replace("$", "?")


class SqliteExclusive:
    dialect = "sqlite"

    def __init__(self, run: Run) -> None:
        self._run = run

    async def query(self, sql: str, *arguments: object) -> Sequence[Row]:
        rows: list[Row] = await self._run(lambda connection: connection.execute(in_sqlite(sql), arguments).fetchall())
        return rows

    async def for_each(self, sql: str, rows: Sequence[Row]) -> None:
        await self._run(lambda connection: connection.executemany(in_sqlite(sql), rows).close())

    async def script(self, sql: str) -> None:
        await self._run(lambda connection: _run_script(connection, in_sqlite(sql)))

    async def has_table(self, name: str) -> bool:
        return bool(await self.query(_SQL["has_table"], name))

    async def version(self) -> int:
        ((version,),) = await self.query(_SQL["version"])
        return int(version)

    async def apply(self, number: int) -> None:
        await self.script(migrations(self.dialect)[number - 1])
        await self.script(_SQL["record_migration"].format(number=number))


@asynccontextmanager
async def exclusively(run: Run, address: str) -> AsyncIterator[SqliteExclusive]:
    """Nothing else may use the connection meanwhile."""
    database = SqliteExclusive(run)
    connection: sqlite3.Connection = await run(lambda connection: connection)
    ((busy_timeout, secure_delete),) = await database.query(_SQL["settings"])

    def begin(connection: sqlite3.Connection) -> None:
        try:
            _run_script(connection, _SQL["begin_exclusive"])
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY:
                raise JournalBusyError(address, "another process holds a lock on it.") from error
            raise

    def end(connection: sqlite3.Connection) -> None:
        connection.rollback()
        mode = ("OFF", "ON", "FAST")[secure_delete]
        _run_script(connection, _SQL["restore_settings"].format(busy_timeout=busy_timeout, secure_delete=mode))

    try:
        await run(begin)
        yield database
        await run(sqlite3.Connection.commit)
    except asyncio.CancelledError:
        # The thread may be in a long statement, which all that follows would wait for.
        connection.interrupt()
        raise
    finally:
        await run(end)


def _run_script(connection: sqlite3.Connection, script: str) -> None:
    # executescript would commit, and so give up the lock that keeps other workers out.
    for statement in _statements(script):
        connection.execute(statement).fetchall()


def _statements(script: str) -> Iterator[str]:
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
    yield statement
