"""A journal in a PostgreSQL schema of its own."""

import asyncio
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

from onceward_contracts.records import Isolation

from .driver import TRANSACTIONS_MAX, Exclusive, Obstacle, Row, Wanted
from .postgres_exclusive import exclusively
from .postgres_pool import DATABASE_ERRORS, STATEMENT_SECONDS, Pool
from .postgres_transaction import COMMITS_OWN, HandlerConnection, PostgresTransaction
from .statements import statements
from .writes import Writes

CONNECTIONS = 6
_SQL = statements("postgres")
_COMMIT_GROUP = _SQL["commit_group"].format(columns=_SQL["columns"])


class PostgresDriver:
    has_transactions = True

    def __init__(self, url: str, app: str) -> None:
        self._pool = Pool(url, CONNECTIONS)
        self._handlers_pool = Pool(url, TRANSACTIONS_MAX, HandlerConnection)
        self.address = self._pool.address
        self.schema = f'"onceward_{app}"'
        self._commit_own = list(map(self._qualified, COMMITS_OWN))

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

    async def has_table(self, name: str) -> bool:
        return bool(await self.query(_SQL["has_table"], self.schema.strip('"'), name))

    async def version(self) -> int:
        ((version,),) = await self.query(_SQL["version"]) if await self.has_table("migrations") else [[0]]
        return int(version)

    def exclusively(self) -> AbstractAsyncContextManager[Exclusive]:
        return exclusively(self._pool, self.schema, self._qualified)

    async def find(self, index_keys: Sequence[str]) -> Sequence[Row]:
        return await self.query(_SQL["find"], " ".join(index_keys))

    async def load(self, wanted: Sequence[Wanted]) -> Sequence[Row]:
        return await self.query(_SQL["load"], *zip(*wanted, strict=True))

    async def write(self, writes: Writes) -> dict[int, Obstacle]:
        return dict(map(tuple, await self.query(_COMMIT_GROUP, *writes.columns())))

    def transaction(self, isolation: Isolation | None, idle_seconds: float) -> PostgresTransaction:
        return PostgresTransaction(self._handlers_pool, self._commit_own, isolation, idle_seconds)

    async def close(self) -> None:
        self._pool.discard_idle()
        self._handlers_pool.discard_idle()
