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

from .driver import Row, Transaction, Writes, check_not_newer, migrations
from .errors import JournalError, JournalUnavailableError

Result = TypeVar("Result")

_PASSING_FAULTS = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_PROTOCOL,
}
_HELD = "FROM leases WHERE partition = ?2 AND epoch = ?3 AND holder IS NOT NULL"
_IDLE_SESSION = """
    FROM sessions WHERE session_id = ?1 AND touched_ms < ?2 AND state = x''
    AND NOT EXISTS (SELECT 1 FROM debts WHERE session_id = ?1)
    AND NOT EXISTS (SELECT 1 FROM history WHERE session_id = ?1)"""


class SqliteDriver:
    has_transactions = False

    def __init__(self, path: str, clock: Callable[[], float] = time.time) -> None:
        self.address = path
        self._clock = clock
        self._connection: sqlite3.Connection | None = None
        self._thread = ThreadPoolExecutor(1, "onceward-sqlite")

    async def offload(self, work: Callable[[], Result]) -> Result:
        """Every use of the file passes through here, so that a simulation can run it on its own clock."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    def connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self.address, timeout=5, isolation_level=None)
        connection.create_function("now_ms", 0, lambda: int(self._clock() * 1000))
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
        return await self._run(_version)

    async def migrate(self, app: str, journal_id: str) -> None:
        def apply_missing(connection: sqlite3.Connection) -> None:
            with _writing(connection):
                version = _version(connection)
                check_not_newer(self.address, version)
                scripts = migrations("sqlite")
                for script in scripts[version:]:
                    for statement in _statements(script):
                        connection.execute(statement)
                if version == 0:
                    connection.execute("INSERT INTO meta (app, journal_id) VALUES (?, ?)", (app, journal_id))
                connection.execute(f"PRAGMA user_version = {len(scripts)}")

        await self._run(apply_missing)

    async def query(self, sql: str, *arguments: object) -> Sequence[Row]:
        statement = sql.replace("journal.", "").replace("$", "?")
        return await self._run(lambda connection: connection.execute(statement, arguments).fetchall())

    async def find(self, keys: Sequence[str]) -> Sequence[Row]:
        return await self.query(
            "SELECT key, sequence, record FROM commands WHERE key IN (SELECT value FROM json_each($1))",
            orjson.dumps(keys).decode(),
        )

    async def claim(self, claims: Sequence[tuple[bytes, int, int]], at_ms: int) -> Sequence[Row]:
        def claim_and_read(connection: sqlite3.Connection) -> list[Row]:
            with _writing(connection):
                connection.executemany(
                    "INSERT OR IGNORE INTO sessions "
                    f"SELECT ?1, ?2, (SELECT sequence_floor FROM meta), {at_ms:d}, x'' {_HELD}",
                    claims,
                )
                read = """
                    SELECT session_id, NULL, NULL, partition, state, sequence, 0, 0
                    FROM sessions WHERE session_id = ?1
                    UNION ALL
                    SELECT session_id, kind, key, partition, body, due_ms, holds, since_ms
                    FROM debts WHERE session_id = ?1 AND kind <> 'parked'"""
                return [row for claim in claims for row in connection.execute(read, claim[:1])]

        return await self._run(claim_and_read)

    async def write(self, writes: Writes) -> Sequence[Row]:
        def fenced(connection: sqlite3.Connection) -> list[Row]:
            with _writing(connection):
                last = f"SELECT partition, number FROM progress WHERE partition = ?1 AND EXISTS (SELECT 1 {_HELD})"
                held = [
                    row
                    for partition, epoch, _ in writes.leases
                    for row in connection.execute(last, (partition, partition, epoch))
                ]
                if held == [(partition, number - 1) for partition, _, number in writes.leases]:
                    _write_rows(connection, writes)
                return held

        return await self._run(fenced)

    def transaction(self, idle_seconds: float, frozen_seconds: float) -> AbstractAsyncContextManager[Transaction]:
        raise JournalError(self.address, 'effects="transaction" needs a journal on PostgreSQL.')

    async def close(self) -> None:
        if connection := self._connection:
            self._connection = None
            await self.offload(connection.close)
        self._thread.shutdown(wait=False)


def _version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


@contextmanager
def _writing(connection: sqlite3.Connection) -> Iterator[None]:
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield


def _statements(script: str) -> Iterator[str]:
    # executescript would commit, and so give up the lock that keeps other workers out.
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""


def _write_rows(connection: sqlite3.Connection, writes: Writes) -> None:
    def timed(rows: Sequence[Row]) -> list[Row]:
        return [(*row, writes.at_ms) for row in rows]

    for rows, statement in (
        (writes.leases, "UPDATE progress SET number = ?3 WHERE partition = ?1"),
        (writes.commands, "INSERT INTO commands VALUES (?, ?, ?)"),
        (timed(writes.tallies), "INSERT INTO tallies VALUES (NULL, ?6, ?1, ?2, ?3, ?4, ?5)"),
        (
            timed(writes.sessions),
            "UPDATE sessions SET sequence = ?2, state = coalesce(?3, state), touched_ms = ?4 WHERE session_id = ?1",
        ),
        (writes.owed, "REPLACE INTO debts VALUES (?, ?, ?, ?, ?, ?, ?, ?)"),
        (writes.discharged, "DELETE FROM debts WHERE session_id = ? AND kind = ? AND key = ?"),
        (timed(writes.events), "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?)"),
        (writes.history, "INSERT INTO history VALUES (?, ?, ?)"),
        (writes.forgotten, "DELETE FROM events WHERE session_id = ? AND sequence <= ?"),
        (writes.forgotten, "DELETE FROM history WHERE session_id = ? AND sequence <= ?"),
        (writes.outbox, "INSERT INTO outbox VALUES (?, ?, ?, ?, ?)"),
        (writes.published, "DELETE FROM outbox WHERE partition = ? AND epoch = ? AND number = ?"),
        ([*zip(writes.requests_done)], "DELETE FROM requests WHERE id = ?"),
        ([*zip(writes.expired_tallies)], "DELETE FROM tallies WHERE id = ?"),
        ([*zip(writes.expired_commands)], "DELETE FROM commands WHERE key = ?"),
        (writes.expired_events, "DELETE FROM events WHERE session_id = ? AND sequence = ?"),
        (
            writes.expired_sessions,
            f"UPDATE meta SET sequence_floor = max(sequence_floor, coalesce((SELECT sequence {_IDLE_SESSION}), 0))",
        ),
        (writes.expired_sessions, f"DELETE {_IDLE_SESSION}"),
    ):
        if rows:
            connection.executemany(statement, rows)
