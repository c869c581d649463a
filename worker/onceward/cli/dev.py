"""The `dev` command: it keeps the embedded broker, and replaces its worker whenever the code changes."""

import asyncio
import importlib.util
import sys
import tempfile
from collections.abc import AsyncIterable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Self

import typer
from rich.console import Console
from rich.text import Text

from ..child import child
from ..runtime.signals import within
from ..telemetry.logs import printable
from .base import CANNOT_RUN, AppArgument, cli
from .interrupts import until_interrupted

DRAIN_SECONDS = 2
STOP_SECONDS = DRAIN_SECONDS + 4
# Written by a worker once it has loaded the app.
GREETING_FILE = "greeting.txt"

JournalOption = Annotated[
    str | None,
    typer.Option(help='A development database, which effects="transaction" needs. Else a throwaway SQLite file.'),
]


@cli.command("dev")
def dev(target: AppArgument, journal: JournalOption = None) -> None:
    """Run the app on an embedded broker, and reload it when its code changes. No ONCEWARD_* variable is read."""
    raise typer.Exit(asyncio.run(until_interrupted(_supervise(target, journal))))


async def _supervise(target: str, journal: str | None) -> int:
    from ..kafka import embedded

    with tempfile.TemporaryDirectory(prefix="onceward-dev-") as folder, embedded.embedded_broker() as address:
        settings = embedded.connection_settings(address) | {
            "journal": journal or "",
            "lease_seconds": embedded.SESSION_SECONDS_MIN,
            "drain_seconds": DRAIN_SECONDS,
        }
        async with _Changes(_folders_of(target)) as changes:
            while await _run_until_change(target, Path(folder), settings, changes):
                pass
    return CANNOT_RUN


async def _run_until_change(target: str, folder: Path, settings: dict[str, object], changes: "_Changes") -> bool:
    """False if no edit is likely to help: the first worker refused its arguments."""
    changed = changes.next()
    async with child("onceward.cli.dev_worker:worker", target, str(folder), settings=settings) as worker:
        try:
            ends: list[asyncio.Future[Any]] = [changed, asyncio.create_task(worker.wait())]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            if worker.returncode == CANNOT_RUN and not (folder / GREETING_FILE).exists():
                return False
            if worker.returncode is not None:
                _say("The worker has stopped. Save a change to start it again.", "bold red")
            _say(f"{printable(await changed)} changed. Reloading.", "bold cyan")
            return True
        finally:
            with suppress(ProcessLookupError):
                worker.terminate()
            await within(STOP_SECONDS, worker.wait())


def _say(text: str, style: str) -> None:
    Console(soft_wrap=True).print(Text(text, style))


def _folders_of(target: str) -> list[Path]:
    """This folder, and the app's own if it lies elsewhere. Nothing of the app is imported."""
    here = Path.cwd()
    top = target.partition(":")[0].partition(".")[0]
    sys.path.insert(0, str(here))
    spec = importlib.util.find_spec(top) if top.isidentifier() else None
    home = Path(spec.origin).parent if spec and spec.origin and spec.has_location else here
    return [here] if home.is_relative_to(here) else [here, home]


class _Changes:
    """Watches all along, so that no save is missed while a worker starts."""

    def __init__(self, folders: list[Path]) -> None:
        self._folders = folders
        self._here = Path.cwd()
        self._stop = asyncio.Event()

    async def __aenter__(self) -> Self:
        self._watching = asyncio.create_task(self._watch())
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._stop.set()
        await self._watching

    def next(self) -> "asyncio.Future[str]":
        """The first file to change from now on."""
        self._next: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        return self._next

    async def _watch(self) -> None:
        from watchfiles import PythonFilter, awatch

        # Entity schemas are TOML.
        wanted = PythonFilter(extra_extensions=(".toml",))
        options: dict[str, Any] = {"watch_filter": wanted, "stop_event": self._stop, "ignore_permission_denied": True}
        try:
            await self._follow(awatch(*self._folders, **options))
        except OSError as error:
            _say(f"Files are polled, since they cannot be watched: {printable(str(error))}", "yellow")
            await self._follow(awatch(*self._folders, force_polling=True, **options))

    async def _follow(self, batches: AsyncIterable[Iterable[tuple[object, str]]]) -> None:
        async for batch in batches:
            if not self._next.done():
                path = Path(min(name for _, name in batch))
                self._next.set_result(str(path.relative_to(self._here) if path.is_relative_to(self._here) else path))
