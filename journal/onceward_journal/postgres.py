"""A journal in a PostgreSQL schema of its own."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import asyncpg

from onceward_contracts.endings import TransactionBrokenError

from .driver import TRANSACTIONS_MAX, Row, Writes, check_not_newer, migrations
from .errors import JournalError, TransactionConflictError
from .postgres_pool import DATABASE_ERRORS, Pool

CONNECTIONS = 6
STATEMENT_SECONDS = 30
RESET_SECONDS = 2
_CONFLICTS = (asyncpg.DeadlockDetectedError, asyncpg.SerializationError)
_COMMIT = f"SELECT * FROM journal.commit_batches({', '.join(f'${n + 1}' for n in range(len(Writes._fields)))})"
# A held cursor is run at COMMIT, and this one fails: so a handler cannot commit without its disposition.
_GUARD = (
    "DECLARE onceward_guard CURSOR WITH HOLD FOR "
    "SELECT ('a handler may not COMMIT; Onceward does that ' || pg_backend_pid())::integer"
)
# Deferred triggers run here, under the handler's own role, and where a failure still leaves the session to reset.
_BEFORE_COMMIT = "CLOSE onceward_guard; SET CONSTRAINTS ALL IMMEDIATE; CLOSE ALL; SET LOCAL ROLE NONE"
# All that a handler can leave on its session. It follows AND CHAIN, since a pooler gives the session to another
# client as soon as no transaction is open.
_RESET = (
    "SET SESSION AUTHORIZATION DEFAULT; RESET ROLE; RESET ALL; UNLISTEN *; DISCARD TEMP; DISCARD SEQUENCES; "
    "SELECT pg_advisory_unlock_all()"
)


class PostgresDriver:
    has_transactions = True

    def __init__(self, url: str, app: str) -> None:
        self._pool = Pool(url, CONNECTIONS)
        self._handlers_pool = Pool(url, TRANSACTIONS_MAX)
        self.address = self._pool.address
        self.schema = f'"onceward_{app}"'

    def _qualified(self, sql: str) -> str:
        return sql.replace("journal.", f"{self.schema}.")

    async def query(self, sql: str, *arguments: object) -> Sequence[Row]:
        try:
            async with self._pool.connection() as connection, asyncio.timeout(STATEMENT_SECONDS):
                rows: Sequence[Any] = await connection.fetch(self._qualified(sql), *arguments)
                return rows
        except DATABASE_ERRORS as error:
            # What broke one connection has most likely broken its idle fellows.
            self._pool.discard_idle()
            raise self._pool.translated(error) from error

    async def version(self) -> int:
        if not (await self.query("SELECT to_regclass($1) IS NOT NULL", f"{self.schema}.migrations"))[0][0]:
            return 0
        return int((await self.query("SELECT count(*) FROM journal.migrations"))[0][0])

    async def migrate(self, app: str, journal_id: str) -> None:
        try:
            async with self._pool.connection() as connection, connection.transaction():
                await connection.execute("SET LOCAL idle_in_transaction_session_timeout = '30s'")
                await connection.execute("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", self.schema)
                await self._apply_missing(connection, app, journal_id)
        except DATABASE_ERRORS as error:
            raise self._pool.translated(error) from error

    async def _apply_missing(self, connection: "asyncpg.Connection[Any]", app: str, journal_id: str) -> None:
        async def run(sql: str, *arguments: object) -> None:
            await connection.execute(self._qualified(sql), *arguments)

        # CREATE SCHEMA IF NOT EXISTS would ask for a privilege that a schema made beforehand spares.
        if not await connection.fetchval("SELECT 1 FROM pg_namespace WHERE nspname = $1", self.schema[1:-1]):
            await connection.execute(f"CREATE SCHEMA {self.schema}")
        await run("CREATE TABLE IF NOT EXISTS journal.migrations (number integer PRIMARY KEY)")
        version = await connection.fetchval(self._qualified("SELECT count(*) FROM journal.migrations"))
        check_not_newer(self.address, version)
        for number, script in enumerate(migrations("postgres")[version:], version + 1):
            await run(script)
            await run("INSERT INTO journal.migrations VALUES ($1)", number)
        if version == 0:
            await run("INSERT INTO journal.meta (app, journal_id) VALUES ($1, $2)", app, journal_id)
        await run("SELECT journal.make_durable()")

    async def find(self, keys: Sequence[str]) -> Sequence[Row]:
        return await self.query("SELECT * FROM journal.find_commands($1)", keys)

    async def claim(self, claims: Sequence[tuple[bytes, int, int]], at_ms: int) -> Sequence[Row]:
        return await self.query("SELECT * FROM journal.claim_sessions($1, $2)", claims, at_ms)

    async def write(self, writes: Writes) -> Sequence[Row]:
        return await self.query(_COMMIT, *writes)

    @asynccontextmanager
    async def transaction(self, idle_seconds: float, frozen_seconds: float) -> AsyncIterator["_Transaction"]:
        async with self._handlers_pool.connection() as connection:
            transaction = _Transaction(connection, self._qualified(_COMMIT), frozen_seconds, self._pool)
            await transaction.begin(idle_seconds)
            yield transaction
            await transaction.end()

    async def close(self) -> None:
        self._pool.discard_idle()
        self._handlers_pool.discard_idle()


class _Transaction:
    def __init__(self, connection: "asyncpg.Connection[Any]", sql: str, frozen_seconds: float, pool: Pool) -> None:
        self.connection = connection
        self._sql = sql
        self._frozen_seconds = frozen_seconds
        self._pool = pool
        # Begun through asyncpg, so that a handler's own `transaction()` blocks become savepoints.
        self._block = connection.transaction()
        self._committed = False

    async def begin(self, idle_seconds: float) -> None:
        try:
            async with asyncio.timeout(STATEMENT_SECONDS):
                await self._block.start()
                await self.connection.execute(f"{_idle_limit(idle_seconds)}; {_GUARD}")
        except DATABASE_ERRORS as error:
            raise self._pool.translated(error, passing=True) from error

    def was_interrupted(self, error: BaseException) -> bool:
        return self.connection.is_closed() or isinstance(error, _CONFLICTS)

    def escape(self) -> BaseException | None:
        return None if self.connection.is_closed() or self.connection.is_in_transaction() else self._escaped()

    def _escaped(self) -> TransactionBrokenError:
        return TransactionBrokenError("the handler ended it with its own COMMIT or ROLLBACK", escaped=True)

    async def commit(self, writes: Writes) -> bool:
        try:
            async with asyncio.timeout(STATEMENT_SECONDS):
                await self.connection.execute(f"{_BEFORE_COMMIT}; {_idle_limit(self._frozen_seconds)}")
                if not await self.connection.fetch(self._sql, *writes):
                    return False
                await self._commit_and_reset()
        except asyncpg.InFailedSQLTransactionError:
            raise TransactionBrokenError("the handler caught an SQL error, which had aborted it") from None
        except asyncpg.InvalidCursorNameError:
            raise self._escaped() from None
        except _CONFLICTS as error:
            raise TransactionConflictError from error
        except DATABASE_ERRORS as error:
            translated = self._pool.translated(error)
            if type(translated) is JournalError:
                raise TransactionBrokenError(f"PostgreSQL raised {type(error).__name__}") from error
            self.connection.terminate()
            raise translated from error
        self._committed = True
        return True

    async def _commit_and_reset(self) -> None:
        try:
            await self.connection.execute(f"COMMIT AND CHAIN; {_RESET}")
        except asyncpg.PostgresError as error:
            # A COMMIT that fails chains no transaction. So here it may well have passed, and must be read back.
            if not self.connection.is_closed() and self.connection.is_in_transaction():
                self.connection.terminate()
                raise self._pool.translated(error, passing=True) from error
            raise

    async def end(self) -> None:
        """Leave the connection as new, or else closed."""
        if self.connection.is_closed():
            return
        with suppress(*DATABASE_ERRORS):
            async with asyncio.timeout(RESET_SECONDS):
                if not self._committed:
                    await self.connection.execute(f"ROLLBACK AND CHAIN; {_RESET}")
                await self._block.commit()
                return
        # Closing is the one rollback that works in every state that a handler can leave behind.
        self.connection.terminate()


def _idle_limit(seconds: float) -> str:
    return f"SET LOCAL idle_in_transaction_session_timeout = {min(int(seconds * 1000), 2**31 - 1)}"
