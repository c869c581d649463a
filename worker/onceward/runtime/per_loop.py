"""Connections for an object that a web server may share among threads, event loops and forked processes."""

import asyncio
import contextvars
import os
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, Generic, TypeVar

from ..errors import SetupError

Connections = TypeVar("Connections")
Loop = asyncio.AbstractEventLoop

# What a forked process has of its parent's. Were these collected, closing them would unhook the parent's sockets.
_inherited: list["_Kept[Any]"] = []


class _Kept(Generic[Connections]):
    """One loop's connections. A task holds them open, so they close when `asyncio.run` ends."""

    def __init__(self, connect: Callable[[], AbstractAsyncContextManager[Connections]]) -> None:
        self.pid = os.getpid()
        self.opened: asyncio.Future[Connections] = asyncio.get_running_loop().create_future()
        # They serve every later caller, so they take nothing from the first one's context.
        self.task = asyncio.create_task(self._hold(connect), context=contextvars.Context())
        self.task.add_done_callback(lambda _: self.opened.cancel())

    async def _hold(self, connect: Callable[[], AbstractAsyncContextManager[Connections]]) -> None:
        try:
            async with connect() as connections:
                self.opened.set_result(connections)
                await asyncio.get_running_loop().create_future()
        except Exception as error:
            if self.opened.done():
                raise
            self.opened.set_exception(error)


class PerLoop(Generic[Connections]):
    """Gives each event loop connections of its own, for as long as somebody has entered and not left.

    Sockets and locks belong to one loop. A producer that is used on both sides of a fork also repeats its sequence
    numbers, and the broker then acknowledges records without storing them.
    """

    def __init__(self, name: str, connect: Callable[[], AbstractAsyncContextManager[Connections]]) -> None:
        self._name = name
        self._connect = connect
        self._kept: dict[Loop, _Kept[Connections]] = {}
        # The loop of each entry that has not left.
        self._entries: list[Loop] = []

    async def enter(self) -> None:
        self._entries.append(asyncio.get_running_loop())
        try:
            await self.get()
        except BaseException:
            await self.leave()
            raise

    async def leave(self) -> None:
        loop = asyncio.get_running_loop()
        with suppress(ValueError, IndexError):
            self._entries.remove(loop if loop in self._entries else self._entries[0])
        if loop in self._entries:
            return
        for owner, kept in list(self._kept.items()):
            if kept.pid == os.getpid() and (owner is loop or not self._entries):
                self._kept.pop(owner, None)
                if owner is loop:
                    kept.task.cancel()
                    await asyncio.wait([kept.task])
                else:
                    # That loop may have closed.
                    with suppress(RuntimeError):
                        owner.call_soon_threadsafe(kept.task.cancel)

    async def get(self) -> Connections:
        name = self._name
        if not self._entries:
            raise SetupError(f"The {name} is not open. Use it inside `async with {name.title()}(...) as {name}:`.")
        loop = asyncio.get_running_loop()
        kept = self._kept.get(loop)
        if kept is not None and kept.pid != os.getpid():
            raise SetupError(
                f"This {name} was used on this event loop before the process forked, and the loop's sockets are "
                "the parent's. Run it on a new loop in each process, as `asyncio.run` does."
            )
        if kept is None or kept.task.done():
            self._forget_ended()
            kept = self._kept[loop] = _Kept(self._connect)
        if not kept.opened.done():
            await asyncio.wait([kept.opened])
        if kept.opened.cancelled():
            raise SetupError(f"The {name} was closed while it was connecting.")
        return kept.opened.result()

    def _forget_ended(self) -> None:
        for owner, kept in list(self._kept.items()):
            if kept.pid != os.getpid():
                if kept not in _inherited:
                    _inherited.append(kept)
            elif owner.is_closed():
                self._kept.pop(owner, None)
