"""Every call of an app's code: in a context of its own, against its timeout, with every error caught."""

import asyncio
import inspect
from collections.abc import Callable
from concurrent.futures import Executor
from contextvars import Context
from dataclasses import dataclass
from types import CoroutineType
from typing import Any, NamedTuple

from onceward_contracts.endings import HandlerTimedOutError
from onceward_contracts.invocation import Refuse, Retry

from ..runtime.contexts import own_context, resumed_in, steps_of
from .ports import Span


@dataclass(frozen=True, slots=True)
class Callee:
    function: Callable[..., Any]
    in_thread: bool = False


class Raised:
    """What a call gives in place of a value."""

    __slots__ = ("error",)

    def __init__(self, error: BaseException) -> None:
        self.error = error

    def take(self) -> BaseException:
        """Remove the error, which breaks the cycle through its traceback."""
        error = self.error
        del self.error
        return error


class Waiting(NamedTuple):
    """A call that has begun, and waits. The task that began it must be the one to `finish` it."""

    context: Context
    steps: Any
    # The future that it awaits, or `None` after a bare yield.
    waits_for: object
    began: float
    durations: list[float] | None


class Invoker:
    """Once `is_over`, no outcome can be recorded, and the caller is cancelled whatever the callee did."""

    def __init__(self, threads: Executor | None, monotonic: Callable[[], float], is_over: Callable[[], bool]) -> None:
        self._monotonic = monotonic
        self._is_over = is_over
        self._threads = threads
        # Cancelling one of these would free its slot while its thread still runs.
        self.waiting_for_threads: set[asyncio.Task[Any] | None] = set()

    async def call(
        self,
        callee: Callee,
        arguments: tuple[Any, ...],
        timeout: float | None,
        if_overdue: Callable[[], None] | None = None,
        durations: list[float] | None = None,
    ) -> Any:
        """The callee's value, or `Raised`. A thread cannot be stopped, so for one `if_overdue` is told instead."""
        if not callee.in_thread:
            value = self.begin(callee.function, arguments, durations)
            return await self.finish(value, timeout) if type(value) is Waiting else value
        context, began = own_context(), self._monotonic()
        try:
            value = await self._in_thread(context, callee, arguments, timeout, if_overdue)
        except BaseException as error:
            value = self._caught(error)
        if inspect.isawaitable(self._checked(value)):
            # A plain decorator around an `async def` gives back work that has yet to be done.
            return await self.finish(Waiting(context, steps_of(value), None, began, durations), timeout)
        if durations is not None:
            durations.append(self._monotonic() - began)
        return value

    def begin(self, function: Callable[..., Any], arguments: tuple[Any, ...], durations: list[float] | None) -> Any:
        """Run an `async def` as far as it goes without waiting. Gives its value, `Raised`, or `Waiting`."""
        # The caller's context is the lifespan's with this command's trace, and no app's code ever runs in it.
        context, began = own_context(), self._monotonic()
        try:
            steps = function(*arguments)
            if type(steps) is not CoroutineType:
                steps = steps_of(steps)
            return Waiting(context, steps, context.run(steps.send, None), began, durations)
        except StopIteration as end:
            value = end.value
        except BaseException as error:
            value = self._checked(self._caught(error))
        if durations is not None:
            durations.append(self._monotonic() - began)
        return value

    async def finish(self, waiting: Waiting, timeout: float | None) -> Any:
        """Most `state` handlers never get this far, and so never pay for a timer."""
        context, steps, waits_for, began, durations = waiting
        try:
            async with asyncio.timeout(None if timeout is None else began + timeout - self._monotonic()) as limit:
                try:
                    value = await resumed_in(context, steps, waits_for)
                except BaseException as error:
                    if timeout is None or not limit.expired():
                        raise
                    value = Raised(HandlerTimedOutError(timeout))
                    value.error.__context__ = error
        except BaseException as error:
            value = self._caught(error)
        if durations is not None:
            durations.append(self._monotonic() - began)
        return self._checked(value)

    async def traced(self, span: Span | None, phase: str, *call: Any) -> Any:
        """`call`, as a phase of the span if there is one. To refuse, or to ask for a retry, is not to fail."""
        if span is None:
            return await self.call(*call)
        with span.phase(phase):
            value = await self.call(*call)
            if type(value) is Raised and not isinstance(value.error, Refuse | Retry):
                span.failed(type(value.error).__name__)
            return value

    def _checked(self, value: Any) -> Any:
        if self._is_over():
            raise asyncio.CancelledError
        return value

    def _caught(self, error: BaseException) -> Raised:
        if isinstance(error, asyncio.CancelledError | GeneratorExit) and self._is_over():
            raise error
        if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()):
            # The app's code may have cancelled the task that it runs in, as a home-made timeout does.
            while task.uncancel():
                pass
        return Raised(error)

    async def _in_thread(
        self,
        context: Context,
        callee: Callee,
        arguments: tuple[Any, ...],
        timeout: float | None,
        if_overdue: Callable[[], None] | None,
    ) -> Any:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        timer = loop.call_later(timeout, if_overdue) if timeout and if_overdue else None
        self.waiting_for_threads.add(task)
        try:
            return await loop.run_in_executor(self._threads, _call_in, context, callee.function, arguments)
        finally:
            self.waiting_for_threads.discard(task)
            if timer is not None:
                timer.cancel()


def call_now(function: Callable[..., Any], *arguments: Any) -> Any:
    """For code that cannot wait, such as a validator. Gives its value, or `Raised`."""
    return _call_in(own_context(), function, arguments)


def _call_in(context: Context, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    try:
        return context.run(function, *arguments)
    except BaseException as error:
        return Raised(error)
