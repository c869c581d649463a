"""The commands that run an app: `run` and `recover`."""

import gc
from typing import TYPE_CHECKING, Annotated

import typer

from ..settings import Settings
from ..telemetry import logs
from .base import AppArgument, command, load_app
from .stopping import stop_request

if TYPE_CHECKING:
    from ..app import App

_LEASE_SETTINGS = ("create_topics", "partitions", "concurrency", "lease_seconds", "drain_seconds")
_WATCHING_SETTINGS = ("http", "log_level", "log_format")


@command("run", *_LEASE_SETTINGS, *_WATCHING_SETTINGS, "session_seconds", "dedupe_days", "start_from")
async def run(settings: Settings, target: AppArgument) -> None:
    """Run one worker of the app's group, until SIGTERM."""
    from ..run import run_worker

    app = app_to_run(settings, target)
    with stop_request(settings.drain_seconds) as stop:
        await run_worker(app, settings, stop)


@command("recover", *_LEASE_SETTINGS, *_WATCHING_SETTINGS)
async def recover(
    settings: Settings,
    target: AppArgument,
    once: Annotated[bool, typer.Option("--once", help="Exit when nothing is left to try.")] = False,
) -> None:
    """Settle what dead workers left, even when no worker is alive. It runs no handler."""
    from ..run import run_recovery

    app = app_to_run(settings, target)
    with stop_request(settings.drain_seconds) as stop:
        await run_recovery(app, settings, stop, once)


def app_to_run(settings: Settings, target: str) -> "App":
    """Set the process up for a long run, and import the app."""
    logs.configure(settings.log_level, settings.log_format, own_package=target.replace(":", ".").partition(".")[0])
    # A command's objects die by reference count, so frequent collections would only walk the living.
    gc.set_threshold(50_000, 20, 20)
    return load_app(target)
