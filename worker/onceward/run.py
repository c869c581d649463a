"""Wires an app to Kafka and its journal, as a worker or as the recovery consumer alone."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from onceward_journal import open_journal

from .app import App
from .core.engine import Engine
from .core.leases import new_holder
from .core.recovery_consumer import LoneRecovery
from .core.retrying import Vitals
from .core.worker import Worker
from .errors import SetupError
from .kafka.broker import KafkaBroker
from .settings import Settings

log = logging.getLogger("onceward")


@asynccontextmanager
async def _wired(app: App, settings: Settings, runs_handlers: bool) -> AsyncIterator[tuple[Engine, KafkaBroker]]:
    if not app.program.handlers:
        raise SetupError(f"The app {app.name!r} has no handlers, so it would reject every command.")
    vitals = Vitals(time.monotonic)
    broker = KafkaBroker(app.name, settings, vitals)
    async with AsyncExitStack() as resources:
        journal = await open_journal(settings.required("journal"), app.name)
        resources.push_async_callback(journal.close)
        await broker.prepare()
        await resources.enter_async_context(app.lifespan())
        resources.push_async_callback(broker.close)
        engine = Engine(
            app.program,
            journal,
            broker,
            new_holder(),
            settings.tuning(),
            vitals=vitals,
            runs_handlers=runs_handlers,
        )
        resources.callback(engine.close)
        broker.spawn = engine.spawn
        yield engine, broker


async def run_worker(app: App, settings: Settings, stop: asyncio.Event) -> None:
    """Work as one member of the app's group until `stop` is set, and then drain."""
    async with _wired(app, settings, runs_handlers=True) as (engine, broker):
        log.info("Worker %s of %r is joining its group.", engine.holder, app.name)
        await Worker(engine, broker).run(stop)


async def run_recovery(app: App, settings: Settings, stop: asyncio.Event, once: bool = False) -> None:
    """Settle what dead workers left, until `stop` is set, or with `once` until nothing is left to try."""
    async with _wired(app, settings, runs_handlers=False) as (engine, broker):
        log.info("The recovery consumer of %r is watching.", app.name)
        await LoneRecovery(engine, broker).run(stop, once)
