"""Holds the leases of sessions that a program opens directly, with no Kafka."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from contextvars import Context

from onceward_contracts import Provider, members
from onceward_contracts.problem import quote
from onceward_journal import open_journal

from ..core.engine import Engine, Program
from ..core.leases import LeaseManager, new_holder
from ..core.partition import OwnedPartition
from ..core.ports import Tuning
from ..errors import SetupError
from ..runtime.contexts import awaited_in
from ..runtime.signals import within
from .applier import DirectSession, Headless


class _Host:
    """One journal's engine. A lease covers a partition, so the open sessions of one partition share it."""

    def __init__(self, engine: Engine, resources: AsyncExitStack, context: Context) -> None:
        self._engine = engine
        self._resources = resources
        self._context = context
        self.sessions: list[DirectSession] = []
        # By partition and for this epoch: the sessions that have been opened, and those in which something was applied.
        self._opened: dict[int, set[str]] = {}
        self._applied_to: dict[int, set[str]] = {}
        self._leases = LeaseManager(engine, self._use)
        self._leases.start()

    async def _use(self, owned: OwnedPartition) -> None:
        partition = owned.ownership.partition
        opened = self._opened[partition] = set()
        applied_to = self._applied_to[partition] = set()
        owned.due.may_wake = opened.__contains__
        # The caller gets the first word on a predecessor's attempt, since it may want to close it.
        owned.executor.may_recover = applied_to.__contains__
        await asyncio.wait([owned.ownership.serve(owned.open())])
        if partition in self._leases.wanted:
            self._leases.changed.fire()
            await owned.until_closed()
        await owned.drain(self._engine.ports.tuning.drain_seconds)

    async def open(self, session_id: str) -> DirectSession:
        engine, leases = self._engine, self._leases
        # A new session goes to partition 0, which exists whatever number of them a worker group chooses.
        partition = await engine.ports.journal.home(session_id) or 0
        serving = leases.changed.until(
            lambda: partition in engine.partitions and engine.partitions[partition].is_serving
        )
        leases.want([partition])
        try:
            # Long enough for a dead holder's lease to run out.
            if not await within(engine.ports.tuning.lease_seconds + 2, engine.tasks.unless_failed(serving)):
                raise SetupError(f"Session {quote(session_id)} is on partition {partition}, which a live worker holds.")
        finally:
            leases.want(())
        self._opened[partition].add(session_id)
        self.sessions.append(DirectSession(engine.partitions[partition], session_id, self._applied_to[partition]))
        return self.sessions[-1]

    async def leave(self, session: DirectSession | None) -> None:
        """Give back the leases that no open session needs."""
        if session is not None:
            session.is_open = False
            self.sessions.remove(session)
        partitions = self._engine.partitions
        unneeded = set(partitions.values()) - {other.owned for other in self.sessions}
        for owned in unneeded:
            owned.close()
        await self._leases.changed.until(lambda: unneeded.isdisjoint(partitions.values()))

    async def close(self) -> None:
        await within(self._engine.ports.tuning.drain_seconds, self._leases.until_none_held())
        await awaited_in(self._context, self._resources.aclose())


class DirectHosts:
    def __init__(self, program: Program, lifespan: Callable[[], AbstractAsyncContextManager[object]]) -> None:
        self._program = program
        self._lifespan = lifespan
        self._hosts: dict[str, _Host] = {}
        self._locks: dict[asyncio.AbstractEventLoop, asyncio.Lock] = {}
        self.tuning = Tuning()

    def _lock(self) -> asyncio.Lock:
        loop = asyncio.get_running_loop()
        self._locks = {loop: self._locks.get(loop) or asyncio.Lock()}
        return self._locks[loop]

    @asynccontextmanager
    async def open(self, url: str | None, session_id: str) -> AsyncIterator[Provider]:
        session_id = members.text_id("session_id", session_id)
        if url is None:
            yield Headless()
            return
        session = None
        try:
            async with self._lock():
                if url not in self._hosts:
                    # It will serve every caller, so it takes nothing from this one's context.
                    context = Context()
                    self._hosts[url] = await awaited_in(context, self._start(url, context))
                session = await self._hosts[url].open(session_id)
            (await session.owned.cache.lane(session_id)).wake()
            yield session
        finally:
            async with self._lock():
                if host := self._hosts.get(url):
                    await host.leave(session)
                    if not host.sessions:
                        await self._hosts.pop(url).close()

    async def _start(self, url: str, context: Context) -> _Host:
        async with AsyncExitStack() as resources:
            journal = await open_journal(url, self._program.name)
            resources.push_async_callback(journal.close)
            await resources.enter_async_context(self._lifespan())
            engine = Engine(self._program, journal, None, new_holder(), self.tuning)
            resources.callback(engine.close)
            return _Host(engine, resources.pop_all(), context)
