"""The journal of one test."""

import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from onceward_journal import Journal, driver_for, upkeep
from onceward_journal.driver import Driver

from .clock import LoopClock
from .link import Link, MemoryDriver


@asynccontextmanager
async def opened(url: str | None, app: str, now: Callable[[], float], clock: LoopClock) -> AsyncIterator[Journal]:
    """On PostgreSQL it is a schema of its own, so that tests meet neither each other nor a real worker."""
    driver = MemoryDriver(Link(), now) if url is None else driver_for(url, f"test_{secrets.token_hex(8)}")
    async with AsyncExitStack() as cleanup:
        journal = await Journal.open(driver, app)
        cleanup.push_async_callback(journal.close)
        if schema := getattr(driver, "schema", None):
            cleanup.push_async_callback(upkeep.drop_schema, journal, schema)
            _watch(driver, clock)
        yield journal


def _watch(driver: Driver, clock: LoopClock) -> None:
    """Keep the clock from leaping while the server is being asked."""
    query: Callable[..., Awaitable[Any]] = driver.query

    async def watched(sql: str, *arguments: object) -> Any:
        with clock.outside():
            return await query(sql, *arguments)

    driver.query = watched  # type: ignore[method-assign]
