"""Group commit: each transaction takes all that every partition has staged, and never waits on a clock."""

import asyncio
from collections.abc import Iterable

from onceward_journal.writes import Writes

from ...runtime.signals import Signal
from ..ownership import Life
from ..ports import Ports
from .writer import Commit, Writer

# A commit for fewer lanes would cost more than it gains.
LANES_PER_WAKING = 24


class Committer:
    """One for each process. It has one transaction out at a time, and sends it again until the journal answers."""

    def __init__(self, ports: Ports) -> None:
        self._ports = ports
        self._ready: list[Writer] = []
        self._staged = Signal()
        self._out: list[Commit] = []
        # Fired as each commit is sent, and when there is nothing more to send.
        self.moved = Signal()

    def waiting(self) -> int:
        """How many wait for the commit that is out, or for the next."""
        return _waiting_for(self._out) + _waiting_for(writer.staged for writer in self._ready)

    def add(self, writer: Writer) -> None:
        self._ready.append(writer)
        self._staged.fire()

    async def run(self) -> None:
        durable: list[Commit] = []
        while True:
            await self._even_out(durable)
            if not self._ready:
                _wake(durable)
                self.moved.fire()
                await self._gather()
            ready, self._ready = self._ready, []
            sealed = {writer: writer.seal() for writer in ready if writer.ownership.life is not Life.LOST}
            # Only now, so that the handlers run while the next commit is out.
            _wake(durable)
            self._out = [commit for commit, _ in sealed.values()]
            self.moved.fire()
            durable = await self._commit(sealed)
            self._out = []

    async def _gather(self) -> None:
        await self._staged.until(lambda: self._ready)
        # A lane that has just finished a command stages its next prefix within two passes of the loop.
        for _ in range(2):
            await asyncio.sleep(0)

    async def _even_out(self, durable: list[Commit]) -> None:
        """Wake a few lanes at a time, until as many await the next commit as are left to run while it is out.

        Slow handlers thereby start apart, and so do not all end, and wait for a commit, together.
        """
        while _waiting_for(durable) - self.waiting() >= 2 * LANES_PER_WAKING:
            count = LANES_PER_WAKING
            for commit in durable:
                count -= commit.durable.fire(count)
            # They run their handlers in one pass of the loop, and may stage their next prefixes in another.
            await asyncio.sleep(0)
            await asyncio.sleep(0)

    async def _commit(self, sealed: dict[Writer, tuple[Commit, Writes]]) -> list[Commit]:
        ports = self._ports
        began = ports.clock.monotonic()
        lost = await ports.health.persist("committing", ports.journal.commit, [writes for _, writes in sealed.values()])
        durable = []
        for writer, (commit, writes) in sealed.items():
            if commit.partition in lost:
                writer.ownership.move_to(Life.LOST)
            else:
                writer.committed(commit, writes.commit)
                durable.append(commit)
        ports.observer.committed(durable, ports.clock.monotonic() - began)
        return durable


def _waiting_for(commits: Iterable[Commit | None]) -> int:
    return sum(commit.durable.waiting() for commit in commits if commit is not None)


def _wake(durable: list[Commit]) -> None:
    for commit in durable:
        commit.durable.fire()
    durable.clear()
