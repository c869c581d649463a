"""An event loop with no I/O, which knows whose each callback is and so can freeze or kill one process."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextvars import Context, ContextVar, copy_context
from heapq import heappop, heappush
from itertools import count

_OWNER: ContextVar["Owner"] = ContextVar("owner")


class Owner:
    """Whoever a callback runs for. Once `fuse` more of its callbacks have run, `blow` strikes it."""

    def __init__(self) -> None:
        self.held: list[_Handle] | None = None
        self.fuse = 0
        self.blow: Callable[[], None] = lambda: None
        self.context = Context()
        self.context.run(_OWNER.set, self)


class _Handle:
    __slots__ = ("arguments", "callback", "context", "owner")

    def cancel(self) -> None:
        self.callback = None


class VirtualLoop(asyncio.AbstractEventLoop):
    """Callbacks take no time, and the clock leaps to the next timer when none is ready."""

    def __init__(self, thread_seconds: Callable[[], float]) -> None:
        self.now = 0.0
        self.steps = 0
        self.errors: list[dict] = []
        # The servers and the clients, whom no fault stops.
        self.outside = self.owner = Owner()
        self._thread_seconds = thread_seconds
        self._ready: deque[_Handle] = deque()
        self._timers: list[tuple[float, int, _Handle]] = []
        self._numbers = count()
        self._tasks: list[asyncio.Task] = []

    def time(self):
        return self.now

    def get_debug(self):
        return False

    def is_running(self):
        return True

    def is_closed(self):
        return False

    def call_exception_handler(self, context):
        self.errors.append(context)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, *, name=None, context=None):
        # Kept, so that the garbage collector has no say in when a task ends.
        self._tasks.append(task := asyncio.Task(coro, loop=self, context=context))
        return task

    def _handle(self, callback, arguments, context):
        handle = _Handle()
        handle.callback, handle.arguments = callback, arguments
        context = handle.context = copy_context() if context is None else context
        owner = handle.owner = context.get(_OWNER)
        if owner is None:
            handle.owner = self.owner
            context.run(_OWNER.set, self.owner)
        return handle

    def call_soon(self, callback, *arguments, context=None):
        self._ready.append(handle := self._handle(callback, arguments, context))
        return handle

    def call_at(self, when, callback, *arguments, context=None):
        heappush(self._timers, (when, next(self._numbers), handle := self._handle(callback, arguments, context)))
        return handle

    def call_later(self, delay, callback, *arguments, context=None):
        return self.call_at(self.now + delay, callback, *arguments, context=context)

    def after(self, seconds, callback, *arguments):
        """Have something happen outside every process."""
        self.call_at(self.now + seconds, callback, *arguments, context=self.outside.context)

    def run_in_executor(self, executor, function, *arguments):
        """A thread does its work at some later moment, whether or not anybody still waits."""
        future = self.create_future()

        def work():
            value = function(*arguments)
            if not future.done():
                future.set_result(value)

        self.call_later(self._thread_seconds(), work)
        return future

    def freeze(self, owner: Owner) -> None:
        owner.held = []

    def thaw(self, owner: Owner) -> None:
        self._ready.extendleft(reversed(owner.held or ()))
        owner.held = None

    def run(self, main) -> None:
        """Run a coroutine to its end, and then end every task that is left."""
        outer = asyncio._get_running_loop()
        asyncio._set_running_loop(self)
        try:
            task = self.create_task(main, context=self.outside.context.copy())
            self._run_until(task.done)
            task.result()
        finally:
            while unfinished := [each for each in self._tasks if not each.done()]:
                for each in unfinished:
                    each.cancel()
                self._timers.clear()
                self._run_ready()
            asyncio._set_running_loop(outer)

    def _run_until(self, is_done: Callable[[], bool]) -> None:
        timers = self._timers
        self._run_ready()
        while not is_done():
            when, _, handle = heappop(timers)
            if handle.callback is not None:
                if when > self.now:
                    self.now = when
                self._ready.append(handle)
                self._run_ready()

    def _run_ready(self) -> None:
        ready = self._ready
        steps = 0
        while ready:
            handle = ready.popleft()
            if handle.callback is None:
                continue
            owner = self.owner = handle.owner
            if owner.held is not None:
                owner.held.append(handle)
                continue
            handle.context.run(handle.callback, *handle.arguments)
            if owner.fuse:
                owner.fuse -= 1
                if not owner.fuse:
                    owner.blow()
            steps += 1
            if steps > 1_000_000:
                ready.clear()
                raise RuntimeError("Something spins without waiting.")
        self.steps += steps
