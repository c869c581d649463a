"""Runs an app's code under context variables of its own, without the cost of a task."""

import decimal
import types
from collections.abc import Awaitable, Generator
from contextvars import Context, copy_context
from typing import Any, TypeVar

Result = TypeVar("Result")
_STEPPED = (types.CoroutineType, types.GeneratorType)

# `decimal` keeps its settings in an object, which copies of a context would share.
_probe = Context()
_probe.run(decimal.getcontext)
(_DECIMALS,) = _probe


def own_context() -> Context:
    """A copy of the current context that shares nothing with it."""
    context = copy_context()
    if _DECIMALS in context:
        context.run(decimal.setcontext, decimal.getcontext().copy())
    return context


def starting_context() -> Context:
    """The current context, less decimal settings that are only the defaults, which would slow each `own_context`."""
    context = Context()
    for variable, value in copy_context().items():
        if variable is not _DECIMALS or _settings(value) != _settings(decimal.Context()):
            context.run(variable.set, value)
    return context


def _settings(decimals: decimal.Context) -> str:
    copy = decimals.copy()
    copy.clear_flags()
    return repr(copy)


def steps_of(work: Awaitable[Any]) -> Any:
    return work if isinstance(work, _STEPPED) else work.__await__()


@types.coroutine
def awaited_in(context: Context, work: Awaitable[Result]) -> Generator[Any, Any, Result]:
    """Like `await work`, but each of its steps sees `context`, and what it sets stays there."""
    steps = steps_of(work)
    try:
        waits_for = context.run(steps.send, None)
    except StopIteration as end:
        result: Result = end.value
    else:
        result = yield from resumed_in(context, steps, waits_for)
    return result


@types.coroutine
def resumed_in(context: Context, steps: Any, waits_for: object) -> Generator[Any, Any, Any]:
    """Await the rest of a coroutine whose last step gave `waits_for`."""
    while True:
        try:
            step, given = steps.send, (yield waits_for)
        except BaseException as error:
            step, given = steps.throw, error
        try:
            waits_for = context.run(step, given)
        except StopIteration as end:
            return end.value
