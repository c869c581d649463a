"""Sessions and their events."""

from typing import NamedTuple

from ..statements import statements
from ..store import Journal

_SQL = statements("views")


class StoredSession(NamedTuple):
    partition: int
    sequence: int
    touched_ms: int
    state: bytes


class StoredEvents(NamedTuple):
    epoch: int
    at_ms: int
    is_effect: bool
    body: bytes


async def session(journal: Journal, session_id: str) -> StoredSession | None:
    return next(map(StoredSession._make, await journal.driver.query(_SQL["session"], session_id.encode())), None)


async def sessions_starting(journal: Journal, start: str, limit: int) -> list[str]:
    # No UTF-8 text holds the byte 0xff.
    rows = await journal.driver.query(_SQL["sessions_between"], start.encode(), start.encode() + b"\xff", limit)
    return [session_key.decode() for (session_key,) in rows]


async def events_caused(journal: Journal, session_id: str, cause: str, after: int, limit: int) -> list[StoredEvents]:
    rows = await journal.driver.query(_SQL["events_caused"], session_id.encode(), after, cause, limit)
    return list(map(StoredEvents._make, rows))
