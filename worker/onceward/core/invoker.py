"""Calls an app's code: in the loop or a thread, against one timer for all, with every error caught."""

import asyncio
import contextvars
import inspect
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from onceward_contracts.endings import HandlerTimedOutError

from ..runtime.contexts import awaited_in, own_context
from .program import Callee

if TYPE_CHECKING:
    from .lane import Lane

log = logging.getLogger("onceward")

SWEEP_SECONDS = 0.05


class Raised:
    """What a call gives in place of a value."""

    __slots__ = ("error",)

    def __init__(self, error: BaseException) -> None:
        self.error = error


class Invoker:
    def __init__(self, threads: int, monotonic: Callable[[], float]) -> None:
        self._monotonic = monotonic
        self._threads = ThreadPoolExecutor(threads, "onceward-handler")
        self._deadlines: dict[Lane, float] = {}
        self._overdue_threads: dict[Lane, Callable[[], None] | None] = {}
        self._timer: asyncio.TimerHandle | None = None

    async def call(
        self,
        lane: "Lane",
        callee: Callee,
        arguments: tuple[Any, ...],
        timeout: float,
        if_overdue: Callable[[], None] | None = None,
        durations: list[float] | None = None,
    ) -> Any:
        """The callee's value, or `Raised`. A thread cannot be stopped, so for one `if_overdue` is told instead.

        If the lane's tenure was cut meanwhile, this cancels the caller whatever the callee did.
        """
        deadlines = self._deadlines
        began = self._monotonic()
        deadlines[lane] = began + timeout
        if self._timer is None:
            # It serves every lane, so it must not log under this one's trace.
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(SWEEP_SECONDS, self._sweep, context=contextvars.Context())
        # The lane's own context is the lifespan's with this command's trace, and no app's code ever runs in it.
        context = own_context()
        try:
            if callee.in_thread:
                value = await self._in_thread(lane, context, callee, arguments, if_overdue)
            else:
                value = await awaited_in(context, callee.function(*arguments))
        except BaseException as error:
            if isinstance(error, GeneratorExit) and lane.tenure.cut:
                raise
            value = Raised(error)
        if durations is not None:
            durations.append(self._monotonic() - began)
        if deadlines.pop(lane, None) is None or type(value) is Raised:
            value = self._explain(lane, value, timeout)
        if lane.tenure.cut:
            raise asyncio.CancelledError
        return value

    def _explain(self, lane: "Lane", value: Any, timeout: float) -> Any:
        task = asyncio.current_task()
        assert task is not None
        if lane.timed_out:
            lane.timed_out = False
            task.uncancel()
            if type(value) is Raised:
                timed_out = HandlerTimedOutError(timeout)
                timed_out.__context__ = value.error
                value = Raised(timed_out)
        if type(value) is Raised and isinstance(value.error, asyncio.CancelledError) and task.cancelling():
            if lane.tenure.engine.is_ending():
                # Cancelled from outside, which is no outcome of the handler's.
                raise value.error
            # The app's code cancelled the task that it runs in, as a home-made timeout does.
            while task.uncancel():
                pass
        return value

    async def _in_thread(
        self,
        lane: "Lane",
        context: contextvars.Context,
        callee: Callee,
        arguments: tuple[Any, ...],
        if_overdue: Callable[[], None] | None,
    ) -> Any:
        self._overdue_threads[lane] = if_overdue
        try:
            value = await asyncio.get_running_loop().run_in_executor(
                self._threads, context.run, _caught, callee.function, arguments
            )
        finally:
            del self._overdue_threads[lane]
        # A plain decorator around an `async def` gives back work that has yet to be done.
        if inspect.isawaitable(value) and not lane.tenure.cut:
            return await awaited_in(context, value)
        return value

    def is_in_thread(self, lane: "Lane") -> bool:
        return lane in self._overdue_threads

    def _sweep(self) -> None:
        now = self._monotonic()
        for lane in [lane for lane, deadline in self._deadlines.items() if deadline <= now]:
            del self._deadlines[lane]
            if lane in self._overdue_threads:
                log.warning("A thread of session %r is past its timeout, and cannot be stopped.", lane.session.id)
                if tell := self._overdue_threads[lane]:
                    tell()
            elif lane.task is not None:
                lane.timed_out = True
                lane.task.cancel()
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(SWEEP_SECONDS, self._sweep) if self._deadlines else None

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._threads.shutdown(wait=False, cancel_futures=True)


def _caught(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    try:
        return function(*arguments)
    except BaseException as error:
        return Raised(error)
