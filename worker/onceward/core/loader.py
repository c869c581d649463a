"""Reads from the journal in groups: whatever all partitions want goes in one query."""

import asyncio
from collections import deque
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from onceward_contracts.session import Session

from ..runtime.signals import Signal

if TYPE_CHECKING:
    from .engine import Engine

# Small enough that one group is read while the one before it is handled.
KEYS_PER_READ = 2000

Loaded = tuple[Mapping[str, Sequence[Any]], Mapping[str, Session]]


class _Wish(NamedTuple):
    keys: Sequence[str]
    claims: Sequence[tuple[str, int, int]]
    granted: "asyncio.Future[Loaded]"


class Loader:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._wishes: deque[_Wish] = deque()
        self._wished = Signal()

    def load(self, keys: Sequence[str], claims: Sequence[tuple[str, int, int]]) -> "asyncio.Future[Loaded]":
        """The rows of finished commands, and the sessions claimed. Others' may be among them."""
        granted: asyncio.Future[Loaded] = asyncio.get_running_loop().create_future()
        self._wishes.append(_Wish(keys, claims, granted))
        self._wished.fire()
        return granted

    async def run(self) -> None:
        while True:
            await self._wished.until(lambda: self._wishes)
            group: list[_Wish] = []
            keys: list[str] = []
            claims: list[tuple[str, int, int]] = []
            while self._wishes and len(keys) + len(claims) < KEYS_PER_READ:
                wish = self._wishes.popleft()
                if not wish.granted.cancelled():
                    group.append(wish)
                    keys += wish.keys
                    claims += wish.claims
            loaded = await self._engine.health.persist("loading", self._read, keys, claims)
            for wish in group:
                if not wish.granted.cancelled():
                    wish.granted.set_result(loaded)

    async def _read(self, keys: Sequence[str], claims: Sequence[tuple[str, int, int]]) -> Loaded:
        engine = self._engine
        return await engine.journal.find(keys), await engine.journal.claim(claims, engine.clock.now_ms())
