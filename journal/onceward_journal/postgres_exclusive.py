"""The transaction in which a PostgreSQL journal's tables are made or upgraded."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

import asyncpg

from .driver import Row
from .errors import JournalBusyError
from .postgres_pool import DATABASE_ERRORS, Pool
from .statements import migrations, statements

# Long enough to count a large table. A script has no limit, since it may rewrite one.
STATEMENT_SECONDS = 600
_SQL = statements("postgres")


class PostgresExclusive:
    dialect = "postgres"

    def __init__(self, connection: "asyncpg.Connection[Any]", schema: str, qualified: Callable[[str], str]) -> None:
        self._connection = connection
        self._schema = schema
        self._qualified = qualified

    async def query(self, sql: str, *arguments: object) -> Sequence[Row]:
        rows: Sequence[Any] = await self._connection.fetch(self._qualified(sql), *arguments, timeout=STATEMENT_SECONDS)
        return rows

    async def for_each(self, sql: str, rows: Sequence[Row]) -> None:
        if rows:
            await self._connection.executemany(self._qualified(sql), rows, timeout=STATEMENT_SECONDS)

    async def script(self, sql: str) -> None:
        await self._connection.execute(self._qualified(sql))

    async def has_table(self, name: str) -> bool:
        return bool(await self.query(_SQL["has_table"], self._schema.strip('"'), name))

    async def version(self) -> int:
        ((version,),) = await self.query(_SQL["version"]) if await self.has_table("migrations") else [[0]]
        return int(version)

    async def apply(self, number: int) -> None:
        if number == 1:
            # CREATE SCHEMA IF NOT EXISTS would ask for a privilege that a schema made beforehand spares.
            if not await self.query(_SQL["has_schema"], self._schema.strip('"')):
                await self._connection.execute(_SQL["create_schema"].format(schema=self._schema))
            await self.script(_SQL["create_migrations"])
        await self.script(migrations(self.dialect)[number - 1])
        await self.query(_SQL["record_migration"], number)


@asynccontextmanager
async def exclusively(pool: Pool, schema: str, qualified: Callable[[str], str]) -> AsyncIterator[PostgresExclusive]:
    """On any error the pool closes the connection, which rolls back without waiting for the server."""
    try:
        async with pool.connection() as connection:
            database = PostgresExclusive(connection, schema, qualified)
            async with asyncio.timeout(STATEMENT_SECONDS):
                await database.script(_SQL["begin_exclusive"])
            await database.query(_SQL["lock_journal"], schema)
            yield database
            await database.script(_SQL["commit_exclusive"])
    except (asyncpg.LockNotAvailableError, asyncpg.DeadlockDetectedError) as error:
        raise JournalBusyError(pool.address, "another process holds a lock on it.") from error
    except DATABASE_ERRORS as error:
        raise pool.translated(error) from error
