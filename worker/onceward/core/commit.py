"""Group commit: each transaction takes all that was staged since the last, and never waits on a clock."""

import asyncio
from typing import TYPE_CHECKING

from onceward_contracts.session import Batch

from ..runtime.signals import Signal
from .ports import Span

if TYPE_CHECKING:
    from .engine import Engine
    from .tenure import Tenure

# Below this many lanes, a second commit costs more than the overlap gains.
SURPLUS_MIN = 24
PREFIXES_GATHERED = 48


class Commit(Batch):
    """A batch, with those who wait for it."""

    def __init__(self, partition: int, epoch: int) -> None:
        super().__init__(partition, epoch)
        # Of the deliveries that it deals with. They themselves are freed at once, while still in the CPU's cache.
        self.offsets: list[int] = []
        self.keys: list[str] = []
        self.freed = 0
        self.spans: list[Span] = []
        self.landed = Signal()
        # About how many bytes its commands have added.
        self.size = 0


class Committer:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._ready: list[Tenure] = []
        self._staged = Signal()
        # While no commit is out: how many more prefixes the next one waits for.
        self._room: int | None = None

    def add(self, tenure: "Tenure") -> None:
        self._ready.append(tenure)
        self._staged.fire()

    async def run(self) -> None:
        landed: list[Commit] = []
        while True:
            await self._even_out(landed)
            if not self._ready:
                _wake(landed)
                await self._gather()
            ready, self._ready = self._ready, []
            sealed = {tenure: tenure.seal() for tenure in ready if not tenure.lost}
            _wake(landed)
            landed = await self._commit(sealed)

    async def _gather(self) -> None:
        self._room = PREFIXES_GATHERED
        await self._staged.until(lambda: self._ready)
        # One turn of the loop hands on the slots just freed, and in the next their prefixes are staged.
        for _ in range(2):
            if self._room:
                await asyncio.sleep(0)
        self._room = None

    def has_enough(self) -> bool:
        """Asked before each prefix. If so, a turn of the loop lets a commit start that the database is idle for.

        Otherwise handlers that end together would all wait out each other's work, again and again.
        """
        if self._room:
            self._room -= 1
            return False
        return self._room == 0

    async def _even_out(self, landed: list[Commit]) -> None:
        """Split the lanes that await their prefixes in two, so that one half runs while the other's commit is out."""
        staged = sum(tenure.batch.landed.waiting() for tenure in self._ready if tenure.batch is not None)
        surplus = (sum(batch.landed.waiting() for batch in landed) - staged) // 2
        if surplus >= SURPLUS_MIN:
            for batch in landed:
                count = min(surplus, batch.landed.waiting())
                batch.landed.fire(count)
                surplus -= count
            await asyncio.sleep(0)

    async def _commit(self, sealed: dict["Tenure", Commit]) -> list[Commit]:
        engine = self._engine
        batches = list(sealed.values())
        began = engine.clock.monotonic()
        lost = await engine.health.persist("committing", engine.journal.commit, batches, engine.clock.now_ms())
        for tenure, batch in sealed.items():
            if tenure.partition in lost:
                tenure.lose()
            else:
                tenure.land(batch)
        landed = [batch for batch in batches if batch.partition not in lost]
        engine.observer.committed(landed, engine.clock.monotonic() - began)
        return landed


def _wake(landed: list[Commit]) -> None:
    for batch in landed:
        batch.landed.fire()
    landed.clear()
