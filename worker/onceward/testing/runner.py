"""The worker of one test: its starts and deaths, and the time that passes for it."""

import asyncio
import inspect
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from itertools import count
from typing import Any, Self

from onceward_journal import upkeep
from onceward_journal.views import open_work

from ..api.context import Context
from ..app import App
from ..core.invoke import Callee
from ..core.ports import Clock, Tuning
from ..errors import SetupError
from . import journals
from .broker import Cluster, Connection
from .clock import LoopClock
from .link import Link
from .process import Process

# One worker has no rival, and its group must outlast any leap of the clock.
_TUNING = Tuning(session_seconds=1e12, dedupe_seconds=None)
# The worker takes up a pending item just after it is due.
_SLACK_SECONDS = 0.005
WAIT_SECONDS = 3600


class Runner:
    def __init__(self, app: App, journal: str | None, patience: float) -> None:
        self.app = app
        self._url = journal
        self._patience = patience
        self._process: Process | None = None
        self._runs = count(1)
        # The commands that will crash the worker, each with whether its handler runs first.
        self._fuses: dict[tuple[str, str], bool] = {}
        self._cleanup = AsyncExitStack()
        self._is_open = False

    async def __aenter__(self) -> Self:
        self._time = LoopClock.of_running_loop()
        self._origin = time.time() - self._time.leapt
        self._clock = Clock(self.now, asyncio.get_running_loop().time)
        self._cluster = Cluster(1, _TUNING.session_seconds, self._clock)
        async with AsyncExitStack() as cleanup:
            opened = journals.opened(self._url, self.app.name, self.now, self._time)
            self.journal = await cleanup.enter_async_context(opened)
            cleanup.push_async_callback(self._end_process)
            self._is_open = True
            await self.restart()
            self._cleanup = cleanup.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._is_open = False
        await self._cleanup.aclose()

    def now(self) -> float:
        """The worker's time, in seconds since 1970. It moves only inside the harness's methods."""
        return self._origin + self._time.leapt

    async def advance(self, seconds: float) -> None:
        """Move the clock, and do all that comes due on the way."""
        if not 0 <= seconds < float("inf"):
            raise SetupError(f"The clock moves forward by a finite time, not by {seconds!r}.")
        await self._pass(seconds + _SLACK_SECONDS)

    async def crash(self) -> None:
        """Kill the worker now, whatever it is doing. It stays down until `restart`."""
        await self._end_process()

    async def restart(self, app: App | None = None) -> None:
        """Drain the worker if it is up, and start another, which recovers what is open. `app` is a new version."""
        self._check_open()
        if app is not None and app.name != self.app.name:
            raise SetupError(f"A new version must keep the name {self.app.name!r}, and this one is {app.name!r}.")
        if (old := self._process) is not None and not old.crashed:
            old.stop.set()
            await self._pass(WAIT_SECONDS, lambda: old.has_ended)
        await self._end_process()
        self.app = app or self.app
        # Its successor would wait this out, and on PostgreSQL by a clock that no test can move.
        await upkeep.expire_leases(self.journal)
        program = self.app.program
        handlers = {kind: replace(each, callee=self._fused(each.callee)) for kind, each in program.handlers.items()}
        process = self._process = Process(
            f"worker-{next(self._runs)}",
            replace(program, handlers=handlers),
            self.journal,
            Connection(self._cluster, Link()),
            _TUNING,
            self._clock,
            self.app.lifespan,
        )
        # The app's lifespan takes its own, real time.
        await asyncio.wait([process.started, process.task], return_when=asyncio.FIRST_COMPLETED)
        await self._pass(0)

    def _check_open(self) -> None:
        if not self._is_open:
            raise SetupError("The harness is not open. Use it inside `async with Harness(app) as worker:`.")

    def _fused(self, callee: Callee) -> Callee:
        async def blow(fuse: tuple[str, str], value: object) -> None:
            if inspect.isawaitable(value):
                with suppress(Exception):
                    await value
            if self._fuses.pop(fuse, None) is not None and self._process is not None:
                self._process.crash()
            raise asyncio.CancelledError

        def call(ctx: Context, argument: object) -> Any:
            fuse, value = (ctx.session_id, ctx.command_id), None
            if fuse not in self._fuses:
                return callee.function(ctx, argument)
            if self._fuses[fuse]:
                with suppress(Exception):
                    value = callee.function(ctx, argument)
            return blow(fuse, value)

        return replace(callee, function=call)

    async def _end_process(self) -> None:
        if (process := self._process) is not None:
            self._process = None
            if not process.has_ended:
                process.crash()
            await asyncio.wait([process.task])
            self._cluster.expel(process.connection)
            if not process.task.cancelled():
                process.task.result()

    async def _pass(self, seconds: float, is_done: Callable[[], object] = lambda: False) -> bool:
        """Let time pass until the worker is idle and `is_done`, or for so long. Returns whether it is done."""
        self._check_open()
        ends_at = self.now() + seconds
        while True:
            async with self._time.turn:
                await self._time.until_idle(self._running, self._patience)
                if self._process is not None and self._process.has_ended:
                    await self._end_process()
                if (done := bool(is_done())) or self.now() >= ends_at:
                    return done
                step = await self._seconds_to_next_work()
                # Never so little that adding it to the time changes nothing.
                self._time.leapt += max(1e-6, min(step, ends_at - self.now()))

    async def _seconds_to_next_work(self) -> float:
        """With nothing running, the worker's own ticks can be leapt over: a month costs no more than a second."""
        process = self._process
        if process is None:
            return float("inf")
        if process.stop.is_set() or any(owned.runner.busy for owned in process.partitions()):
            return self._time.seconds_to_next_timer()
        due_ms = await open_work.next_due_ms(self.journal, self._clock.now_ms() - 1)
        return float("inf") if due_ms is None else max(0, due_ms / 1000 - self.now()) + _SLACK_SECONDS / 2

    def _running(self) -> Iterator[Hashable]:
        for owned in self._process.partitions() if self._process else ():
            for lane in owned.cache.lanes.values():
                yield from lane.background
                if lane.task is not None and not lane.is_unstarted:
                    yield id(lane.task), lane.session.sequence
