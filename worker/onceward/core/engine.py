"""What all the partitions of one process share."""

import asyncio
import contextvars
import sys
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any

from onceward_journal import Journal
from onceward_journal.driver import TRANSACTIONS_MAX

from ..errors import SetupError
from ..runtime.health import Health
from ..runtime.slots import Slots
from .commit import Committer
from .invoker import Invoker
from .loader import Loader
from .outbox import Publisher
from .ports import Broker, Clock, Observer, Tuning
from .program import Program
from .throttle import Throttle

if TYPE_CHECKING:
    from .tenure import Tenure


class Engine:
    """With no `broker`, what is to be published stays in the journal for a worker to find."""

    def __init__(
        self,
        program: Program,
        journal: Journal,
        broker: Broker | None,
        holder: str,
        tuning: Tuning,
        clock: Clock | None = None,
        observer: Observer | None = None,
        health: Health | None = None,
        runs_handlers: bool = True,
    ) -> None:
        for handler in program.handlers.values():
            if handler.mode.uses_database and not journal.driver.has_transactions:
                raise SetupError(f'The handler of {handler.kind!r} has effects="transaction", which needs PostgreSQL.')
        self.program = program
        self.journal = journal
        self.broker = broker
        self.holder = holder
        self.tuning = tuning
        self.clock = clock = clock or Clock()
        self.observer = observer or Observer()
        self.health = health or Health(clock.monotonic)
        self.runs_handlers = runs_handlers
        # As the app's lifespan left it. Every task starts from this, whoever starts it.
        self.context = contextvars.copy_context()
        self.tenures: dict[int, Tenure] = {}
        # Room for an extension's own per-process objects.
        self.extensions: dict[type, Any] = {}
        self.failure: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self._tasks: dict[asyncio.Task[Any], None] = {}

        # `state` handlers have slots apart, so that slow outside calls cannot keep an interrupt waiting.
        self.outside_slots = Slots(tuning.concurrency)
        self.state_slots = Slots(tuning.concurrency)
        # Work beside a lane takes one if workers have died under it, so that it and a lone suspect never share blame.
        self.suspect_slots = Slots(sys.maxsize)
        connections = Slots(TRANSACTIONS_MAX)
        self.throttles = {
            kind: Throttle(
                handler,
                [
                    *([connections] if handler.mode.uses_database else []),
                    self.outside_slots if handler.mode.prefix_first else self.state_slots,
                ],
                clock.monotonic,
            )
            for kind, handler in program.handlers.items()
        }
        self.invoker = Invoker(2 * tuning.concurrency, clock.monotonic)
        self.loader = Loader(self)
        self.committer = Committer(self)
        self.publisher = Publisher(self)
        self.spawn(self.loader.run())
        self._committing = self.spawn(self.committer.run())
        self.spawn(self.publisher.run())

    def is_ending(self) -> bool:
        """It is closed, or the loop is cancelling every task."""
        return self._committing.done() or self._committing.cancelling() > 0

    def spawn(self, work: Coroutine[Any, Any, Any]) -> "asyncio.Task[Any]":
        """Run a part of the worker. If it raises, the whole worker stops."""
        task = asyncio.create_task(work, context=self.context.copy())
        self._tasks[task] = None
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: "asyncio.Task[Any]") -> None:
        del self._tasks[task]
        if not task.cancelled() and (error := task.exception()):
            self.fail(error)

    def fail(self, error: BaseException) -> None:
        if not self.failure.done():
            self.failure.set_result(error)
        for tenure in self.tenures.values():
            tenure.lose()

    async def unless_failed(self, work: Coroutine[Any, Any, Any]) -> None:
        """Do `work`, or raise what stopped the worker first."""
        task = self.spawn(work)
        try:
            await asyncio.wait([task, self.failure], return_when=asyncio.FIRST_COMPLETED)
        finally:
            task.cancel()
        if self.failure.done():
            raise self.failure.result()

    def close(self) -> None:
        """Stop at once, and write nothing more."""
        for tenure in self.tenures.values():
            tenure.lose()
        for task in self._tasks:
            task.cancel()
        self.invoker.close()
