"""Lets the test's own event loop leap ahead, so that handlers share that loop with the test's fixtures."""

import asyncio
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ..errors import SetupError

_POLL_SECONDS = 0.0005


class LoopClock:
    """The loop's time is the real one plus `leapt`. That stays so for the loop's life, since it cannot go back."""

    def __init__(self, loop: Any) -> None:
        self.leapt = 0.0
        # Whoever waits for the loop to fall idle keeps it busy, so only one may.
        self.turn = asyncio.Lock()
        self._loop = loop
        self._outside: set[Hashable] = set()
        self._first_seen: dict[Hashable, float] = {}
        real_time, run_in_executor = loop.time, loop.run_in_executor

        def run_watched(*arguments: Any) -> Any:
            future = run_in_executor(*arguments)
            self._outside.add(future)
            future.add_done_callback(self._outside.discard)
            return future

        loop.time = lambda: real_time() + self.leapt
        loop.run_in_executor = run_watched

    @classmethod
    def of_running_loop(cls) -> "LoopClock":
        loop: Any = asyncio.get_running_loop()
        if not isinstance(loop, asyncio.BaseEventLoop):
            raise SetupError(f"The harness moves the clock of asyncio's own event loop, not {type(loop).__module__}'s.")
        clock: LoopClock = vars(loop).get("onceward_clock") or vars(loop).setdefault("onceward_clock", cls(loop))
        return clock

    @contextmanager
    def outside(self) -> Iterator[None]:
        """Marks a wait for something real."""
        self._outside.add(token := object())
        try:
            yield
        finally:
            self._outside.discard(token)

    def seconds_to_next_timer(self) -> float:
        timers = (timer.when() for timer in self._loop._scheduled if not timer.cancelled())
        return float(max(0, min(timers, default=float("inf")) - self._loop.time()))

    async def until_idle(self, running: Callable[[], Iterable[Hashable]], patience_seconds: float) -> None:
        """Wait until only the passing of time could bring more to do.

        Nobody can tell a handler that waits on a socket or a thread from one that is stuck. So each
        thread, and while sockets are open each piece of `running` work, gets its patience in real time.
        """
        loop = self._loop
        while True:
            await asyncio.sleep(0)
            if loop._ready or not self.seconds_to_next_timer():
                continue
            now = time.monotonic()
            # The loop always listens on one socket of its own.
            has_sockets = len(loop._selector.get_map()) > 1 if hasattr(loop._selector, "get_map") else True
            waits = self._outside.union(running() if has_sockets else ())
            self._first_seen = {wait: self._first_seen.get(wait, now) for wait in waits}
            if all(now - since >= patience_seconds for since in self._first_seen.values()):
                return
            await asyncio.sleep(_POLL_SECONDS)
