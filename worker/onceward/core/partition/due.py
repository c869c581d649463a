"""The one scheduler: it wakes a session when a pending item of its is due."""

import asyncio
from collections.abc import Callable

from onceward_journal.store import Due

from ...runtime.signals import Signal, within
from ..lane import Lane
from ..ports import Ports
from ..sessions import SessionCache
from ..writer import Commit, Writer

SESSIONS_PER_READ = 200
WOKEN_MAX = 1000
# The wall clock can jump, so no sleep trusts it for longer.
SLEEP_SECONDS_MAX = 30


class DueWork:
    """Walks the partition's pending items once, in order of due time, and sleeps when it has reached the present."""

    def __init__(self, ports: Ports, writer: Writer, cache: SessionCache) -> None:
        self._journal = ports.journal
        self._writer = writer
        self._cache = cache
        self._passed = Due(-1, b"")
        self._sleeps_until: float = 0
        self._expected: int | None = None
        self._hurried = Signal()
        self._woken: set[Lane] = set()
        self._collected = Signal()
        self.caught_up = asyncio.Event()
        self.may_wake: Callable[[str], bool] = lambda session_id: True

    def committed(self, commit: Commit) -> None:
        if due := [item.due_ms for item in commit.pending.values() if item is not None and item.due_ms]:
            self.expect(min(due))

    def expect(self, due_ms: int) -> None:
        """An item is durable that the walk may have passed, or may sleep beyond."""
        if due_ms < self._sleeps_until or not self._sleeps_until:
            self._expected = min(due_ms, self._expected or due_ms)
            self._hurried.fire()

    async def run(self) -> None:
        ownership = self._writer.ownership
        while True:
            await self._collected.until(lambda: len(self._woken) < WOKEN_MAX)
            await ownership.changed.until(self._writer.outbox.has_room)
            if self._expected is not None:
                self._passed, self._expected = min(self._passed, Due(self._expected, b"")), None
            rows = await ownership.read(self._journal.due, ownership.partition, self._passed, SESSIONS_PER_READ)
            now_ms = self._writer.now_ms()
            due = [row for row in rows if row.due_ms <= now_ms]
            if due:
                self._passed = due[-1]
                await self._wake([*dict.fromkeys(row.session_key.decode() for row in due)])
            if len(due) < SESSIONS_PER_READ:
                self.caught_up.set()
                await self._sleep(rows[len(due)].due_ms if len(rows) > len(due) else float("inf"))

    async def _wake(self, session_ids: list[str]) -> None:
        for lane in await self._cache.load(list(filter(self.may_wake, session_ids))):
            if lane not in self._woken:
                self._woken.add(lane)
                # A lane takes its queue only once it has dealt with all that is due.
                lane.queue.appendleft(self._note_collected)
            lane.wake()

    async def _note_collected(self, lane: Lane) -> None:
        self._woken.remove(lane)
        self._collected.fire()

    async def _sleep(self, until_ms: float) -> None:
        while (wait_ms := (until_ms := min(until_ms, self._expected or until_ms)) - self._writer.now_ms()) > 0:
            self._sleeps_until = until_ms
            await within(min(wait_ms / 1000 + 0.001, SLEEP_SECONDS_MAX), self._hurried.next())
        self._sleeps_until = 0
