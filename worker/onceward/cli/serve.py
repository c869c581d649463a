"""The commands that run an app: `run` and `recover`."""

import asyncio
import atexit
import gc
import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from ..settings import Settings
from .base import FAILED, AppArgument, command, load_app

log = logging.getLogger("onceward")

# After the drain time: flushing, releasing, and closing connections, exporters and the app's resources.
GRACE_SECONDS = 8
_LEASE_SETTINGS = ("create_topics", "partitions", "concurrency", "lease_seconds", "drain_seconds")
_WATCHING_SETTINGS = ("http", "log_level", "log_format")


@command("run", *_LEASE_SETTINGS, *_WATCHING_SETTINGS, "session_seconds", "dedupe_days", "start_from")
async def run(settings: Settings, target: AppArgument) -> None:
    """Run one worker of the app's group, until SIGTERM."""
    from ..run import run_worker

    with long_run(settings) as stop:
        await run_worker(load_app(target), settings, stop)


@command("recover", *_LEASE_SETTINGS, *_WATCHING_SETTINGS)
async def recover(
    settings: Settings,
    target: AppArgument,
    once: Annotated[bool, typer.Option("--once", help="Exit when nothing is left to try.")] = False,
) -> None:
    """Settle what dead workers left, even when no worker is alive. It runs no handler."""
    from ..run import run_recovery

    with long_run(settings) as stop:
        await run_recovery(load_app(target), settings, stop, once)


@contextmanager
def long_run(settings: Settings) -> Iterator[asyncio.Event]:
    """Set up logs, the collector and signals for a long run. The event is set by SIGTERM or Ctrl-C."""
    from ..ops import logs

    logs.configure(settings.log_level, settings.log_format)
    # A command's objects die by reference count, so frequent collections would only walk the living.
    gc.set_threshold(50_000, 20, 20)
    stop = asyncio.Event()
    loop = asyncio.get_running_loop()

    def on_signal(number: int, frame: object) -> None:
        if deadline.is_alive():
            _exit_now("A second signal came, so the drain is cut short.")
        deadline.start()
        if not loop.is_closed():
            loop.call_soon_threadsafe(stop.set)

    # A thread of its own, since what overruns may be a handler that blocks the loop or will not end.
    deadline = threading.Timer(
        settings.drain_seconds + GRACE_SECONDS, _exit_now, ["Something would not stop within the drain time."]
    )
    deadline.daemon = True
    atexit.register(deadline.cancel)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, on_signal)
    try:
        yield stop
    finally:
        if not deadline.is_alive():
            deadline.start()


def _exit_now(reason: str) -> None:
    log.error("%s The next holder recovers whatever was left.", reason)
    os._exit(FAILED)
