"""Runs an app's coroutine under context variables of its own, without the cost of a task."""

import decimal
import types
from collections.abc import Awaitable, Generator
from contextvars import Context, copy_context
from typing import Any, TypeVar

Result = TypeVar("Result")
_STEPPED = (types.CoroutineType, types.GeneratorType)


def own_context() -> Context:
    """A copy of the current context. `decimal` keeps its settings in an object that a plain copy would share."""
    context = copy_context()
    context.run(decimal.setcontext, decimal.getcontext().copy())
    return context


@types.coroutine
def awaited_in(context: Context, work: Awaitable[Result]) -> Generator[Any, Any, Result]:
    """Like `await work`, but each of its steps sees `context`, and what it sets stays there."""
    steps: Any = work if isinstance(work, _STEPPED) else work.__await__()
    step, given = steps.send, None
    while True:
        try:
            waits_for = context.run(step, given)
        except StopIteration as end:
            result: Result = end.value
            return result
        try:
            step, given = steps.send, (yield waits_for)
        except BaseException as error:
            step, given = steps.throw, error
