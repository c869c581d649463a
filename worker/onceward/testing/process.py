"""One run of a worker against the broker in memory, from its start to its drain or its death."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext

from onceward_journal import Journal

from ..core.engine import Engine, Program
from ..core.partition import OwnedPartition
from ..core.ports import Clock, Tuning
from ..roles.recover import LoneRecovery
from ..roles.worker import Worker
from .broker import Connection


class Process:
    """Without `runs_handlers` it is the recovery consumer alone."""

    def __init__(
        self,
        holder: str,
        program: Program,
        journal: Journal,
        connection: Connection,
        tuning: Tuning,
        clock: Clock,
        lifespan: Callable[[], AbstractAsyncContextManager[object]] = nullcontext,
        runs_handlers: bool = True,
    ) -> None:
        self.connection = connection
        self.engine: Engine | None = None
        self.crashed = False
        # Both leave out the app's lifespan.
        self.started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.has_ended = False
        self.stop = asyncio.Event()

        async def run() -> None:
            async with lifespan():
                try:
                    engine = Engine(program, journal, connection, holder, tuning, clock, runs_handlers=runs_handlers)
                    self.engine = engine
                    self.started.set_result(None)
                    await (Worker if runs_handlers else LoneRecovery)(engine, connection).run(self.stop)
                except asyncio.CancelledError:
                    # A real crash would free the app's resources too, so its lifespan ends as usual.
                    if not self.crashed:
                        raise
                finally:
                    self._end()

        self.task = asyncio.create_task(run())
        self.task.add_done_callback(self._end)

    def _end(self, _: object = None) -> None:
        self.has_ended = True
        self.connection.close()

    def partitions(self) -> list[OwnedPartition]:
        return [] if self.engine is None else list(self.engine.partitions.values())

    def crash(self) -> None:
        """Nothing more is written, published or released, as after SIGKILL."""
        if not self.crashed:
            self.crashed = True
            self.connection.close()
            if self.engine is not None:
                self.engine.close()
            self.task.cancel()
