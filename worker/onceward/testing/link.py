"""The way from a worker to its broker or its journal, and a journal that lives in memory."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from onceward_journal.sqlite import SqliteDriver

Result = TypeVar("Result")


class Link:
    """This one never fails. A simulation's link delays, drops and repeats what it carries."""

    is_up = True

    async def carry(self, work: Callable[[], Result]) -> Result:
        """Have the other end do `work`, all at once, and bring back its result."""
        await asyncio.sleep(0)
        return work()


class MemoryDriver(SqliteDriver):
    """The real SQLite driver, with no file and no thread."""

    def __init__(self, link: Link, clock: Callable[[], float]) -> None:
        super().__init__(":memory:", clock)
        self._link = link

    async def offload(self, work: Callable[[], Result]) -> Result:
        return await self._link.carry(work)
