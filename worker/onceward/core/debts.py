"""The one scheduler: it wakes a session when a debt of its is due, and the lane pays it."""

import asyncio
from functools import partial
from typing import TYPE_CHECKING

from onceward_contracts.records import DOUBT, HOLD, RETRY, TIMER, Debt, Message, Timer, unpack
from onceward_contracts.session import Batch

from ..runtime.signals import Signal, within
from . import doubts, recovery
from .program import Collector

if TYPE_CHECKING:
    from .lane import Lane
    from .tenure import Tenure

SESSIONS_PER_SWEEP = 200
WOKEN_MAX = 1000
# The wall clock can jump, so no sleep trusts it for longer.
SLEEP_SECONDS_MAX = 30


async def _fire_timer(lane: "Lane", debt: Debt) -> None:
    if lane.tenure.engine.runs_handlers:
        batch = lane.tenure.staging()
        batch.discharge(lane.session, TIMER, debt.key)
        batch.messages.append(unpack(debt.body, Message))
        batch.save(lane.session)


_COLLECTORS: dict[str, Collector] = {
    RETRY: recovery.resume,
    DOUBT: doubts.collect,
    HOLD: doubts.retry_hook,
    TIMER: _fire_timer,
}


def _turn_of(now_ms: int, debt: Debt) -> tuple[int, ...]:
    due_ms = debt.due_ms or 0
    return (due_ms, *unpack(debt.body, Timer).order) if debt.kind == TIMER and due_ms <= now_ms else (due_ms,)


async def collect(lane: "Lane") -> None:
    """Pay the session's debts that are due, oldest first."""
    tenure, session = lane.tenure, lane.session
    engine = tenure.engine
    now_ms = engine.clock.now_ms()
    timed = [debt for debt in session.all_debts() if debt.due_ms is not None]
    for debt in sorted(timed, key=partial(_turn_of, now_ms)):
        if debt.due_ms and debt.due_ms > now_ms:
            tenure.sweeper.expect(debt.due_ms)
            break
        collector = _COLLECTORS.get(debt.kind)
        if collector is None and engine.runs_handlers:
            collector = engine.program.collectors.get(debt.kind)
        if collector is not None and tenure.open and session.owed(debt.kind).get(debt.key) is debt:
            await collector(lane, debt)
    tenure.sweeper.collected(lane)


class Sweeper:
    """Walks the partition's debts once, in order of due time, and sleeps when it has reached the present."""

    def __init__(self, tenure: "Tenure") -> None:
        self._tenure = tenure
        self._passed = (-1, b"")
        self._sleeps_until: float = 0
        self._expected: int | None = None
        self._hurried = Signal()
        self._woken: set[Lane] = set()
        self._collected = Signal()
        self.caught_up = asyncio.Event()
        # If set, it wakes only these sessions.
        self.only: set[str] | None = None

    def notice(self, batch: Batch) -> None:
        if due := [debt.due_ms for debt in batch.debts.values() if debt is not None and debt.due_ms]:
            self.expect(min(due))

    def expect(self, due_ms: int) -> None:
        """A debt is durable that the walk may have passed, or may sleep beyond."""
        if due_ms < self._sleeps_until or not self._sleeps_until:
            self._expected = min(due_ms, self._expected or due_ms)
            self._hurried.fire()

    def collected(self, lane: "Lane") -> None:
        if lane in self._woken:
            self._woken.remove(lane)
            self._collected.fire()

    async def run(self) -> None:
        tenure = self._tenure
        clock = tenure.engine.clock
        while True:
            await self._collected.until(lambda: len(self._woken) < WOKEN_MAX)
            await tenure.changed.until(tenure.outbox.has_room)
            if self._expected is not None:
                self._passed, self._expected = min(self._passed, (self._expected, b"")), None
            rows = await tenure.read(tenure.engine.journal.due, tenure.partition, self._passed, SESSIONS_PER_SWEEP)
            now_ms = clock.now_ms()
            due = [row for row in rows if row[0] <= now_ms]
            if due:
                self._passed = due[-1]
                await self._wake([*dict.fromkeys(key.decode() for _, key in due)])
            if len(due) < SESSIONS_PER_SWEEP:
                self.caught_up.set()
                await self._sleep(rows[len(due)][0] if len(rows) > len(due) else float("inf"))

    async def _wake(self, session_ids: list[str]) -> None:
        residents = self._tenure.residents
        wanted = [name for name in session_ids if self.only is None or name in self.only]
        await residents.load((), wanted)
        for name in wanted:
            lane = residents.lanes[name]
            self._woken.add(lane)
            lane.wake()

    async def _sleep(self, until_ms: float) -> None:
        clock = self._tenure.engine.clock
        while (wait_ms := (until_ms := min(until_ms, self._expected or until_ms)) - clock.now_ms()) > 0:
            self._sleeps_until = until_ms
            await within(min(wait_ms / 1000 + 0.001, SLEEP_SECONDS_MAX), self._hurried.next())
        self._sleeps_until = 0
