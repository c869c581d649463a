"""A handler's own transaction on PostgreSQL, in no more round trips than a plain consumer's."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

import asyncpg

from onceward_contracts.endings import TransactionBrokenError
from onceward_contracts.records import Isolation

from .driver import Obstacle
from .errors import JournalError, TransactionConflictError
from .postgres_pool import DATABASE_ERRORS, STATEMENT_SECONDS, Pool, Waiter
from .statements import statements
from .writes import Writes

RESET_SECONDS = 2
_SQL = statements("postgres")
_ROLL_BACK = _SQL["roll_back"].format(reset=_SQL["reset"])
# Without a cursor of further rows, and with one.
COMMITS_OWN = [_SQL["commit_own"].format(has_more=has_more, reset=_SQL["reset"]) for has_more in (False, True)]
_DECLARE_WRITES = _SQL["declare_writes"].format(columns=_SQL["columns"])
_OBSTACLE_STATE = "OW001"
_CONFLICTS = (asyncpg.DeadlockDetectedError, asyncpg.SerializationError)
_SET_TRANSACTION = re.compile(r"\s*SET\s+TRANSACTION\s+([A-Z,\s]+);?\s*", re.IGNORECASE)

# Our own statements need no look for SET TRANSACTION.
_execute = asyncpg.Connection.execute
_Base = asyncpg.Connection[Any] if TYPE_CHECKING else asyncpg.Connection


class HandlerConnection(_Base):  # type: ignore[misc, valid-type]
    """What a handler gets as `ctx.db`. This is the only code that uses private names of asyncpg."""

    def note_begun(self, modes: str, idle_ms: int) -> None:
        self._modes, self._idle_ms = modes, idle_ms
        self._queries_at_begin = self._protocol.queries_count
        # So that the handler's own `transaction()` blocks become savepoints, and it can open cursors.
        self._top_xact = self.transaction()

    async def execute(self, query: str, *args: object, timeout: float | None = None) -> str:
        setting = self._protocol.queries_count == self._queries_at_begin and _SET_TRANSACTION.fullmatch(query)
        # That count leaves out COPY, so the server is asked too.
        if setting and await self.fetchval(_SQL["has_written_nothing"]):
            # The guard has taken a snapshot, after which PostgreSQL would refuse this. Starting over loses nothing.
            modes = f"{self._modes} {setting[1]}"
            await super().execute(f"ROLLBACK; {_beginning(modes, self._idle_ms)}")
            self.note_begun(modes, self._idle_ms)
            return "SET"
        status: str = await super().execute(query, *args, timeout=timeout)
        return status


class PostgresTransaction:
    """One that has to wait for a connection is begun by the message that commits the one before it."""

    connection: Any

    def __init__(self, pool: Pool, commit_sql: Sequence[str], isolation: Isolation | None, idle_seconds: float) -> None:
        self._pool = pool
        self._commit_sql = commit_sql
        self._modes = f"ISOLATION LEVEL {isolation.replace('_', ' ')}" if isolation else ""
        self._idle_ms = min(int(idle_seconds * 1000), 2**31 - 1)
        self._is_committed = False
        self._successor: Waiter | None = None

    async def __aenter__(self) -> Self:
        beginning = _beginning(self._modes, self._idle_ms)
        self.connection, is_begun = await self._pool.take(beginning)
        try:
            if not is_begun:
                async with asyncio.timeout(STATEMENT_SECONDS):
                    await _execute(self.connection, beginning)
            self.connection.note_begun(self._modes, self._idle_ms)
        except BaseException as error:
            self.connection.terminate()
            self._pool.give_back(self.connection)
            if isinstance(error, DATABASE_ERRORS):
                raise self._pool.translated(error, passing=True) from error
            raise
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        """Leave the connection as new, begun for the successor, or else closed."""
        successor = self._successor
        is_opened = self._is_committed and successor is not None and not successor.turn.done()
        is_fit = is_opened or (self._is_committed and successor is None)
        try:
            if not (is_fit or error_type or self.connection.is_closed()):
                with suppress(*DATABASE_ERRORS):
                    async with asyncio.timeout(RESET_SECONDS):
                        await _execute(self.connection, _ROLL_BACK)
                        is_fit = True
        finally:
            if not is_fit:
                # Closing is the one rollback that works in every state that a handler can leave behind.
                self.connection.terminate()
            self._pool.give_back(self.connection, successor, is_opened)

    def was_interrupted(self, error: BaseException) -> bool:
        return self.connection.is_closed() or isinstance(error, _CONFLICTS)

    def escape(self) -> BaseException | None:
        return None if self.connection.is_closed() or self.connection.is_in_transaction() else _escaped()

    async def commit(self, writes: Writes) -> Obstacle | None:
        more = writes._replace(commits=[], needed=[], blocks=[], sessions=[])
        try:
            async with asyncio.timeout(STATEMENT_SECONDS):
                await _execute(self.connection, _SQL["set_writes"], _usual_rows(writes))
                if has_more := any(more):
                    await _execute(self.connection, _DECLARE_WRITES, *more.columns())
                sql, self._successor = self._commit_sql[has_more], self._pool.successor()
                await _execute(self.connection, f"{sql}; {self._successor.opening}" if self._successor else sql)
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


@lru_cache
def _beginning(modes: str, idle_ms: int) -> str:
    return _SQL["begin_own"].format(modes=modes, idle_ms=idle_ms)


def _usual_rows(writes: Writes) -> str:
    """The words that the journal's `commit_own` reads. A dash is null."""
    commit, (block,), (session,) = writes.commit, writes.blocks, writes.sessions
    outgoing, state = ("-" if raw is None else raw.hex() for raw in (commit.outgoing, session.state))
    return (
        f"{commit.partition} {commit.epoch} {commit.number} {commit.messages} {outgoing}"
        f" {writes.needed[0].number if writes.needed else '-'}"
        f" {block.id} {block.kind} {block.disposition} {block.names.hex()} {block.body.hex()} {block.keys}"
        f" {session.session_key.hex()} {session.sequence} {state}"
    )


def _escaped() -> TransactionBrokenError:
    return TransactionBrokenError("the handler ended it with its own COMMIT or ROLLBACK", escaped=True)
