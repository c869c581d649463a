"""Wires an app to Kafka and its journal, as a worker or as the recovery consumer alone."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import TypeVar

from onceward_journal import open_journal

from .app import App
from .core.engine import Engine
from .core.leases import new_holder
from .errors import SetupError
from .kafka.broker import KafkaBroker
from .relay import relaying
from .roles.recover import LoneRecovery
from .roles.worker import Worker
from .runtime.health import Health
from .settings import Settings, flag
from .telemetry.setup import Telemetry

log = logging.getLogger("onceward")
Role = TypeVar("Role", Worker, LoneRecovery)


@asynccontextmanager
async def _wired(
    app: App, settings: Settings, stop: asyncio.Event, role: type[Role], holder_prefix: str = ""
) -> AsyncIterator[Role]:
    if not app.program.handlers:
        raise SetupError(f"The app {app.name!r} has no handlers, so it would reject every command.")
    health = Health(time.monotonic)
    broker = KafkaBroker(app.name, settings, health, app.source)
    telemetry = Telemetry(serves_http=settings.http is not None)
    probes = None
    async with AsyncExitStack() as resources:
        if settings.http is not None:
            from .telemetry.probes import Probes

            # First, so that a slow start is seen to be alive.
            probes = Probes(health, telemetry, stop)
            await resources.enter_async_context(probes.serving(settings.http))
        await resources.enter_async_context(telemetry.flushing())
        journal = await open_journal(settings.required("journal"), app.name)
        resources.push_async_callback(journal.close)
        await broker.prepare()
        await resources.enter_async_context(app.lifespan())
        resources.push_async_callback(broker.close)
        resources.enter_context(telemetry.start(app.name, broker))
        engine = Engine(
            app.program,
            journal,
            broker,
            holder_prefix + new_holder(),
            settings.tuning(),
            observer=telemetry,
            health=health,
            runs_handlers=role is Worker,
        )
        resources.callback(engine.close)
        broker.spawn = engine.tasks.spawn
        telemetry.measure(engine, broker)
        process = role(engine, broker)
        if probes is not None:
            probes.has_started = process.has_started
        if role is Worker:
            await resources.enter_async_context(relaying(app, settings, engine, broker, stop))
        yield process


async def _started(
    resources: AsyncExitStack, wiring: AbstractAsyncContextManager[Role], stop: asyncio.Event
) -> Role | None:
    """Enter `wiring` in this task, whose context the app's lifespan sets. `None` if `stop` came first."""

    starting = asyncio.timeout(None)

    async def cut_short_at_stop() -> None:
        await stop.wait()
        starting.reschedule(0)

    try:
        async with starting:
            watching = asyncio.create_task(cut_short_at_stop())
            try:
                return await resources.enter_async_context(wiring)
            finally:
                watching.cancel()
    except TimeoutError:
        if not starting.expired():
            raise
    log.info("Asked to stop while starting. Nothing was begun.")
    return None


async def run_worker(app: App, settings: Settings, stop: asyncio.Event, holder_prefix: str = "") -> None:
    """Work as one member of the app's group until `stop` is set, and then drain."""
    async with AsyncExitStack() as resources:
        if worker := await _started(resources, _wired(app, settings, stop, Worker, holder_prefix), stop):
            log.info("Worker %s of %r is joining its group.", worker.engine.holder, app.name)
            await worker.run(stop)


async def run_recovery(app: App, settings: Settings, stop: asyncio.Event, once: bool = False) -> None:
    """Settle what dead workers left, until `stop` is set, or with `once` until nothing is left to try."""
    if not settings.drain_seconds:
        raise SetupError(f"Recovery borrows each lease for the drain time, so {flag('drain_seconds')} cannot be 0.")
    async with AsyncExitStack() as resources:
        if recovery := await _started(resources, _wired(app, settings, stop, LoneRecovery), stop):
            log.info("The recovery consumer of %r is watching.", app.name)
            await recovery.run(stop, once)
