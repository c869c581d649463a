"""When a handler of one kind may start: its slots, its rate, and the pause after a run of failures."""

import asyncio
import logging
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack

from onceward_journal.driver import TRANSACTIONS_MAX

from ..runtime.backoff import backoff_seconds
from ..runtime.signals import Signal, within
from ..runtime.slots import Slots
from .handlers import Handler

log = logging.getLogger("onceward")

PROBE_SECONDS_FIRST = 0.5
PROBE_SECONDS_LONGEST = 30


class _Probes:
    """Lets one command through at a time, ever more rarely."""

    def __init__(self) -> None:
        self.line = asyncio.Lock()
        self.count = 0
        self.next_at = 0.0

    def space(self, now: float) -> None:
        self.count += 1
        self.next_at = now + backoff_seconds(self.count, PROBE_SECONDS_FIRST, PROBE_SECONDS_LONGEST)


class Throttle:
    def __init__(self, handler: Handler, shared: Sequence[Slots], monotonic: Callable[[], float]) -> None:
        self._handler = handler
        self._monotonic = monotonic
        # Narrowest first, so that nobody sits on a shared slot while waiting for the kind's own.
        self._slots = [*([Slots(handler.concurrency)] if handler.concurrency else []), *shared]
        # Its one pool of slots; `None` if it has several, or a rate.
        self.only = self._slots[0] if len(self._slots) == 1 and not handler.rate else None
        self._rate_line = asyncio.Lock()
        self._next_start = 0.0
        self._failures_in_a_row = 0
        self.paused = False
        self._resumed = Signal()
        # Commands that have failed before probe apart, so that a few hopeless ones delay no fresh one.
        self._probes = {False: _Probes(), True: _Probes()}

    def is_clear(self) -> bool:
        """Whether a handler that ends without waiting could do without its slot, since it would get one at once."""
        return self.only is not None and not self.paused and self.only.is_free()

    def try_enter(self) -> bool:
        return self.only is not None and not self.paused and self.only.try_take()

    async def enter(self, has_failed: bool) -> None:
        while True:
            is_probe = self.paused and await self._wait_while_paused(self._probes[has_failed])
            if self._handler.rate:
                await self._wait_for_rate(self._handler.rate)
            taken = 0
            try:
                for slots in self._slots:
                    await slots.take()
                    taken += 1
                if is_probe or not self.paused:
                    taken = 0
                    return
            finally:
                for slots in self._slots[:taken]:
                    slots.give()

    def leave(self) -> None:
        for slots in self._slots:
            slots.give()

    async def _wait_for_rate(self, per_second: float) -> None:
        async with self._rate_line:
            # Timers are coarse, so a start that came late is made up for, by a moment at most.
            self._next_start = max(self._next_start, self._monotonic() - 0.005)
            if (wait := self._next_start - self._monotonic()) > 0:
                await asyncio.sleep(wait)
            self._next_start += 1 / per_second

    async def _wait_while_paused(self, probes: _Probes) -> bool:
        async with probes.line:
            if self.paused:
                await within(probes.next_at - self._monotonic(), self._resumed.next())
            if self.paused:
                probes.space(self._monotonic())
            return self.paused

    def worked(self) -> None:
        self._failures_in_a_row = 0
        if self.paused:
            self.paused = False
            self._resumed.fire()
            log.info("The kind %r works again, and is resumed.", self._handler.kind)

    def failed(self, has_failed_before: bool) -> None:
        self._failures_in_a_row += not has_failed_before
        limit = self._handler.pause_after
        if limit is not None and self._failures_in_a_row >= limit and not self.paused:
            self.paused = True
            for probes in self._probes.values():
                probes.count = 0
                probes.space(self._monotonic())
            log.error(
                "The kind %r is paused after %d failures in a row. Its commands wait; one at a time is tried.",
                self._handler.kind,
                limit,
            )


class Limits:
    """All that decides, in one process, whether a handler may start."""

    def __init__(self, handlers: Mapping[str, Handler], concurrency: int, monotonic: Callable[[], float]) -> None:
        # `state` handlers have slots apart, so that slow outside calls cannot keep an interrupt waiting.
        self.outside = Slots(concurrency)
        state = Slots(concurrency)
        self.connections = Slots(TRANSACTIONS_MAX)
        # Background work takes one if workers have died under it, so that it and a lone suspect never share blame.
        self.suspects = Slots(sys.maxsize)
        self.alone = Alone([self.suspects, self.outside, state])
        self.throttles = {
            kind: Throttle(
                handler,
                [
                    *([self.connections] if handler.mode.uses_database else []),
                    self.outside if handler.mode.calls_out else state,
                ],
                monotonic,
            )
            for kind, handler in handlers.items()
        }


class Alone:
    """Stands in for a throttle, and takes every slot of the process."""

    def __init__(self, slots: Sequence[Slots]) -> None:
        self._slots = slots

    async def enter(self, has_failed: bool) -> None:
        with ExitStack() as taken:
            for slots in self._slots:
                await slots.take(slots.size)
                taken.callback(slots.give, slots.size)
            taken.pop_all()

    def leave(self) -> None:
        for slots in self._slots:
            slots.give(slots.size)
