"""A handler's own transaction on PostgreSQL, in as many round trips as a plain consumer's."""

import asyncio
import re
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

import asyncpg

from onceward_contracts.endings import TransactionBrokenError
from onceward_contracts.records import Isolation

from .driver import Obstacle
from .errors import JournalError, TransactionConflictError
from .postgres_pool import DATABASE_ERRORS, STATEMENT_SECONDS, Pool
from .statements import statements
from .writes import Writes

RESET_SECONDS = 2
_SQL = statements("postgres")
_ROLL_BACK = _SQL["roll_back"].format(reset=_SQL["reset"])
COMMIT_OWN = _SQL["commit_own"].format(reset=_SQL["reset"])
_OBSTACLE_STATE = "OW001"
_CONFLICTS = (asyncpg.DeadlockDetectedError, asyncpg.SerializationError)
_SET_TRANSACTION = re.compile(r"\s*SET\s+TRANSACTION\s+([A-Z,\s]+);?\s*", re.IGNORECASE)

_Base = asyncpg.Connection[Any] if TYPE_CHECKING else asyncpg.Connection


class HandlerConnection(_Base):  # type: ignore[misc, valid-type]
    """What a handler gets as `ctx.db`. This is the only code that uses private names of asyncpg."""

    async def begin(self, modes: str, idle_ms: int, before: str = "") -> None:
        self._modes, self._idle_ms = modes, idle_ms
        await super().execute(before + _SQL["begin_own"].format(modes=modes, idle_ms=idle_ms))
        self._queries_at_begin = self._protocol.queries_count
        # So that the handler's own `transaction()` blocks become savepoints, and it can open cursors.
        self._top_xact = self.transaction()

    async def execute(self, query: str, *args: object, timeout: float | None = None) -> str:
        setting = self._protocol.queries_count == self._queries_at_begin and _SET_TRANSACTION.fullmatch(query)
        # That count leaves out COPY, so the server is asked too.
        if setting and await self.fetchval(_SQL["has_written_nothing"]):
            # The guard has taken a snapshot, after which PostgreSQL would refuse this. Starting over loses nothing.
            await self.begin(f"{self._modes} {setting[1]}", self._idle_ms, before="ROLLBACK; ")
            return "SET"
        status: str = await super().execute(query, *args, timeout=timeout)
        return status


class PostgresTransaction:
    def __init__(self, connection: Any, commit_sql: str, pool: Pool) -> None:
        self.connection = connection
        self._commit_sql = commit_sql
        self._pool = pool
        self._is_committed = False

    async def begin(self, isolation: Isolation | None, idle_seconds: float) -> None:
        modes = f"ISOLATION LEVEL {isolation.replace('_', ' ')}" if isolation else ""
        try:
            async with asyncio.timeout(STATEMENT_SECONDS):
                await self.connection.begin(modes, min(int(idle_seconds * 1000), 2**31 - 1))
        except DATABASE_ERRORS as error:
            raise self._pool.translated(error, passing=True) from error

    def was_interrupted(self, error: BaseException) -> bool:
        return self.connection.is_closed() or isinstance(error, _CONFLICTS)

    def escape(self) -> BaseException | None:
        return None if self.connection.is_closed() or self.connection.is_in_transaction() else _escaped()

    async def commit(self, writes: Writes) -> Obstacle | None:
        columns = writes.columns()
        # Most have only the first few tables, and a cursor that is short of columns gives nulls for the rest.
        while columns[-1] is None:
            columns.pop()
        try:
            async with asyncio.timeout(STATEMENT_SECONDS):
                await self.connection.execute(_declaration(len(columns)), *columns)
                await self.connection.execute(self._commit_sql)
        except asyncpg.InFailedSQLTransactionError:
            raise TransactionBrokenError("the handler caught an SQL error, which had aborted it") from None
        except (asyncpg.InvalidCursorNameError, asyncpg.NoActiveSQLTransactionError):
            raise _escaped() from None
        except _CONFLICTS as error:
            raise TransactionConflictError from error
        except DATABASE_ERRORS as error:
            if getattr(error, "sqlstate", None) == _OBSTACLE_STATE:
                return "gap" if str(error) == "gap" else "fenced"
            if isinstance(error, asyncpg.ReadOnlySQLTransactionError) and self._server_takes_writes():
                raise TransactionBrokenError("the handler made it read-only, and its disposition is a write") from error
            translated = self._pool.translated(error)
            if type(translated) is JournalError:
                raise TransactionBrokenError(f"PostgreSQL raised {type(error).__name__}") from error
            self.connection.terminate()
            raise translated from error
        self._is_committed = True
        return None

    def _server_takes_writes(self) -> bool:
        settings = self.connection.get_settings()
        return all(
            getattr(settings, name, "off") == "off" for name in ("in_hot_standby", "default_transaction_read_only")
        )

    async def end(self) -> None:
        """Leave the connection as new, or else closed."""
        if self._is_committed or self.connection.is_closed():
            return
        with suppress(*DATABASE_ERRORS):
            async with asyncio.timeout(RESET_SECONDS):
                await self.connection.execute(_ROLL_BACK)
                return
        # Closing is the one rollback that works in every state that a handler can leave behind.
        self.connection.terminate()


@cache
def _declaration(count: int) -> str:
    return _SQL["declare_writes"].format(columns=",".join(_SQL["columns"].split(",")[:count]))


def _escaped() -> TransactionBrokenError:
    return TransactionBrokenError("the handler ended it with its own COMMIT or ROLLBACK", escaped=True)
