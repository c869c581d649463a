"""Connections to PostgreSQL, and the translation of their errors."""

import asyncio
import ssl
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NamedTuple, TypeAlias

import asyncpg

from .errors import JournalError, JournalUnavailableError
from .postgres_url import malformed, read_url

CONNECT_SECONDS = 10
STATEMENT_SECONDS = 30
SUCCESSOR_SECONDS = 0.1
# Classes of SQLSTATE that pass: connection, read-only standby, rollback, resources, locks, shutdown, I/O.
_PASSING_STATES = ("08", "25006", "25P03", "40", "53", "55", "57", "58")
DATABASE_ERRORS = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)

Connection: TypeAlias = "asyncpg.Connection[Any]"


class Waiter(NamedTuple):
    """`turn` gives a connection on which `opening` has been run, or else only the room for one."""

    opening: str
    turn: "asyncio.Future[Connection | None]"


class Pool:
    """Unlike asyncpg's pool, it spends no round trip on a reset, and never waits on a broken connection."""

    def __init__(self, url: str, size: int, connection_class: Any = asyncpg.Connection) -> None:
        self._connection_class = connection_class
        self._url, self.address, self._is_behind_pooler = read_url(url)
        # Transaction pooling moves a client between backends, which know nothing of its statements.
        self._cached_statements = 0 if self._is_behind_pooler else 100
        self._idle: list[Connection] = []
        self._room = size
        self._waiters: deque[Waiter] = deque()
        self._has_connected = False

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        """A connection that is kept for the next caller only if this one ends cleanly."""
        connection, _ = await self.take()
        try:
            yield connection
        except BaseException:
            connection.terminate()
            raise
        finally:
            self.give_back(connection)

    async def take(self, opening: str = "") -> tuple[Connection, bool]:
        """A connection, which must be given back, and whether its last user has run `opening` on it."""
        connection = None
        if self._room:
            self._room -= 1
        else:
            turn: asyncio.Future[Connection | None] = asyncio.get_running_loop().create_future()
            self._waiters.append(Waiter(opening, turn))
            try:
                connection = await turn
            except asyncio.CancelledError:
                if not turn.cancelled():
                    self._give_up(turn.result())
                raise
        if connection is not None:
            return connection, True
        while self._idle and self._idle[-1].is_closed():
            self._idle.pop()
        try:
            return self._idle.pop() if self._idle else await self._connect(), False
        except BaseException:
            self._give_up(None)
            raise

    def successor(self) -> Waiter | None:
        """The next in line, for the caller to serve. A pooler must get its server back between two transactions."""
        if self._is_behind_pooler or (waiter := self._next_waiter()) is None:
            return None
        waiter.turn.get_loop().call_later(SUCCESSOR_SECONDS, self._put_back, waiter)
        return waiter

    def _put_back(self, waiter: Waiter) -> None:
        """Whoever chose it is slow, so another may serve it first."""
        if not waiter.turn.done():
            self._waiters.appendleft(waiter)
            if self._room:
                self._room -= 1
                self._give_up(None)

    def _next_waiter(self) -> Waiter | None:
        while self._waiters:
            if not (waiter := self._waiters.popleft()).turn.done():
                return waiter
        return None

    def give_back(self, connection: Connection, successor: Waiter | None = None, is_opened: bool = False) -> None:
        if not is_opened:
            self._idle.append(connection)
        if successor is None or successor.turn.done():
            self._give_up(connection if is_opened else None)
        else:
            successor.turn.set_result(connection if is_opened else None)

    def _give_up(self, opened: "Connection | None") -> None:
        """Pass on the room. A connection that was opened for someone who has gone is of use to nobody else."""
        if opened is not None:
            opened.terminate()
        if waiter := self._next_waiter():
            waiter.turn.set_result(None)
        else:
            self._room += 1

    async def _connect(self) -> Connection:
        try:
            connection: Connection = await asyncpg.connect(
                self._url,
                timeout=CONNECT_SECONDS,
                connection_class=self._connection_class,
                statement_cache_size=self._cached_statements,
            )
        except asyncpg.ClientConfigurationError as error:
            if "sslmode" in str(error) or "certificate" in str(error):
                raise JournalError(self.address, f"{error.args[0]}.") from None
            raise malformed() from None
        except ssl.SSLError as error:
            # A failed verification is a ValueError too, and says nothing about the URL.
            fault = JournalUnavailableError if self._has_connected else JournalError
            raise fault(self.address, f"TLS failed ({error}).") from None
        except ValueError:
            # asyncpg would quote the part that it could not read, which is often the password.
            raise malformed() from None
        except DATABASE_ERRORS as error:
            # Once it has worked, a refusal is an outage: a restart, a failover, or a rotated password.
            raise self.translated(error, passing=self._has_connected) from error
        self._has_connected = True
        return connection

    def translated(self, error: BaseException, passing: bool = False) -> JournalError:
        if isinstance(error, asyncpg.PostgresError):
            # Above `read committed`, a resent commit cannot see its earlier try until it is sent once more.
            is_resent = getattr(error, "constraint_name", None) == "commits_pkey"
            passing = passing or is_resent or str(error.sqlstate).startswith(_PASSING_STATES)
        else:
            passing = passing or not isinstance(error, ValueError)
        # The lines after the first can quote a row.
        text = str(error).partition("\n")[0] or ("no answer" if isinstance(error, TimeoutError) else repr(error))
        return (JournalUnavailableError if passing else JournalError)(self.address, f"{text}.")

    def discard_idle(self) -> None:
        while self._idle:
            self._idle.pop().terminate()
