"""Waiting for a condition, or for a limited time."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress


async def within(seconds: float | None, work: Awaitable[object]) -> bool:
    """Whether `work` finished in time. If not, it is cancelled."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await work
            return True
    return False


class Signal:
    """Wakes those who wait for a condition, so that each can look at it again."""

    __slots__ = ("_waiters",)

    def __init__(self) -> None:
        self._waiters: list[asyncio.Future[None] | Callable[[], None]] = []

    def waiting(self) -> int:
        return len(self._waiters)

    def fire(self, count: int | None = None) -> int:
        """Wake the first so many, or all, and say how many that was."""
        if not (waiters := self._waiters):
            return 0
        woken, self._waiters = waiters[:count], [] if count is None else waiters[count:]
        for waiter in woken:
            if callable(waiter):
                waiter()
            elif not waiter.done():
                waiter.set_result(None)
        return len(woken)

    def then(self, callback: Callable[[], None]) -> None:
        """Wait for the next firing, with no task."""
        self._waiters.append(callback)

    def next(self) -> "asyncio.Future[None]":
        waiters = self._waiters
        if waiters and not callable(last := waiters[-1]) and last.cancelled():
            waiters.pop()
        waiter = asyncio.get_running_loop().create_future()
        waiters.append(waiter)
        return waiter

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self.next()
