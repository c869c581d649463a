"""The tasks of one process, which stand or fall together."""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import Context
from typing import Any

from .contexts import starting_context


class Tasks:
    """`on_end` is called when a task has failed, and when all are closed."""

    def __init__(self, on_end: Callable[[], None]) -> None:
        self._on_end = on_end
        self._loop = asyncio.get_running_loop()
        # As the app's lifespan left it. Every task starts from this, whoever starts it.
        self._context = starting_context()
        self._running: dict[asyncio.Task[Any], None] = {}
        self.failure: asyncio.Future[BaseException] = self._loop.create_future()
        self._witness = self.spawn(asyncio.Event().wait())

    def is_ending(self) -> bool:
        """They are closed, or the loop is cancelling every task."""
        return self._witness.done() or self._witness.cancelling() > 0

    def start(self, work: Coroutine[Any, Any, Any], context: Context | None = None) -> "asyncio.Task[Any]":
        """A task that the caller keeps, cancels, and answers for. It costs half as much as one that is spawned."""
        return self._loop.create_task(work, context=self._context.copy() if context is None else context)

    def spawn(self, work: Coroutine[Any, Any, Any]) -> "asyncio.Task[Any]":
        """Run a part of the process. If it raises, the whole process stops."""
        task = self.start(work)
        self._running[task] = None
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: "asyncio.Task[Any]") -> None:
        del self._running[task]
        if not task.cancelled() and (error := task.exception()):
            self.fail(error)

    def fail(self, error: BaseException) -> None:
        if not self.failure.done():
            self.failure.set_result(error)
        self._on_end()

    async def unless_failed(self, work: Coroutine[Any, Any, Any]) -> None:
        """Do `work`, or raise what stopped the process first."""
        task = self.spawn(work)
        try:
            await asyncio.wait([task, self.failure], return_when=asyncio.FIRST_COMPLETED)
        finally:
            task.cancel()
        if self.failure.done():
            raise self.failure.result()

    def close(self) -> None:
        self._on_end()
        for task in self._running:
            task.cancel()
