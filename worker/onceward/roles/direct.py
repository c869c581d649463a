"""Holds the leases of sessions that a program opens directly, with no Kafka."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from contextvars import Context
from dataclasses import dataclass, field
from functools import partial

from onceward_contracts import Provider, members
from onceward_contracts.problem import quote
from onceward_journal import open_journal

from ..core.engine import Engine
from ..core.leases import POLL_SECONDS, Keeper, new_holder
from ..core.ports import Tuning
from ..core.program import Program
from ..core.tenure import Tenure
from ..errors import SetupError
from ..runtime.contexts import awaited_in
from ..runtime.signals import within
from .applier import DirectSession, Headless


@dataclass
class _Host:
    """One journal's engine, shared by the sessions that are open on it."""

    engine: Engine
    keeper: Keeper
    resources: AsyncExitStack
    context: Context
    sessions: list[DirectSession] = field(default_factory=list)


class DirectHosts:
    """A lease covers a partition, so the open sessions of one partition share it."""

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
                if (host := self._hosts.get(url)) is None:
                    # It will serve every caller, so it takes nothing from this one's context.
                    context = Context()
                    host = self._hosts[url] = await awaited_in(context, self._start(url, context))
                session = DirectSession(await self._tenure_for(host, session_id), session_id)
                host.sessions.append(session)
            assert session.tenure.sweeper.only is not None
            session.tenure.sweeper.only.add(session_id)
            (await session.tenure.residents.lane(session_id)).wake()
            yield session
        finally:
            async with self._lock():
                await self._leave(url, session)

    async def _start(self, url: str, context: Context) -> _Host:
        async with AsyncExitStack() as resources:
            journal = await open_journal(url, self._program.name)
            resources.push_async_callback(journal.close)
            await resources.enter_async_context(self._lifespan())
            engine = Engine(self._program, journal, None, new_holder(), self.tuning)
            resources.callback(engine.close)
            keeper = Keeper(engine)
            engine.spawn(keeper.run())
            return _Host(engine, keeper, resources.pop_all(), context)

    async def _tenure_for(self, host: _Host, session_id: str) -> Tenure:
        engine, keeper = host.engine, host.keeper
        # A new session goes to partition 0, which exists whatever number of them a worker group chooses.
        partition = await engine.journal.home(session_id) or 0
        # Long enough for a dead holder's lease to run out.
        if not await within(engine.tuning.lease_seconds + 2, engine.unless_failed(_take(engine, keeper, partition))):
            raise SetupError(f"Session {quote(session_id)} is on partition {partition}, which a live worker holds.")
        return engine.tenures[partition]

    async def _leave(self, url: str, session: DirectSession | None) -> None:
        host = self._hosts.get(url)
        if host is None:
            return
        if session is not None:
            session.is_open = False
            host.sessions.remove(session)
            tenure = session.tenure
            if all(other.tenure is not tenure for other in host.sessions):
                tenure.close()
                await host.keeper.disengaged.until(lambda: host.engine.tenures.get(tenure.partition) is not tenure)
        if not host.sessions:
            del self._hosts[url]
            await within(self.tuning.drain_seconds, host.keeper.disengaged.until(lambda: not host.keeper.engaged))
            await awaited_in(host.context, host.resources.aclose())


async def _take(engine: Engine, keeper: Keeper, partition: int) -> None:
    while (tenure := engine.tenures.get(partition)) is None or not tenure.open:
        if partition in keeper.engaged:
            await keeper.disengaged.next()
            continue
        taken = asyncio.get_running_loop().create_future()
        holding = engine.spawn(keeper.hold(partition, partial(_serve, taken)))
        try:
            await asyncio.wait([taken, holding], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            holding.cancel()
            raise
        if not taken.done():
            await asyncio.sleep(POLL_SECONDS)


async def _serve(taken: "asyncio.Future[None]", tenure: Tenure) -> None:
    tenure.started = True
    tenure.sweeper.only = set()
    tenure.serve(tenure.sweeper.run())
    taken.set_result(None)
    await tenure.changed.until(lambda: not tenure.open)
    await tenure.drain(tenure.engine.tuning.drain_seconds)
