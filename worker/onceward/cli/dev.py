"""The `dev` command: it keeps the embedded broker, and replaces its worker whenever the code changes."""

import asyncio
import importlib.util
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.text import Text

from ..child import child
from ..core.waiting import within
from .base import CANNOT_RUN, AppArgument, cli, printable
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

    console = Console(highlight=False, soft_wrap=True)
    changes: asyncio.Queue[str] = asyncio.Queue()
    with tempfile.TemporaryDirectory(prefix="onceward-dev-") as folder, embedded.embedded_broker() as address:
        settings = embedded.connection_settings(address) | {"journal": journal or "", "drain_seconds": DRAIN_SECONDS}
        settings["lease_seconds"] = embedded.SESSION_SECONDS_MIN
        watching = asyncio.create_task(_watch(_folders_of(target), changes))
        try:
            while True:
                async with child("onceward.cli.dev_worker:worker", target, folder, settings=settings) as worker:
                    changed = asyncio.create_task(changes.get())
                    try:
                        exited = asyncio.create_task(worker.wait())
                        await asyncio.wait([changed, exited, watching], return_when=asyncio.FIRST_COMPLETED)
                        if worker.returncode == CANNOT_RUN and not Path(folder, GREETING_FILE).exists():
                            return CANNOT_RUN
                        if worker.returncode is not None:
                            console.print("The worker has stopped. Save a change to start it again.", style="bold red")
                        await asyncio.wait([changed, watching], return_when=asyncio.FIRST_COMPLETED)
                        if watching.done():
                            print(f"onceward: Files cannot be watched here: {watching.exception()}", file=sys.stderr)
                            return CANNOT_RUN
                        console.print(Text(f"{printable(changed.result())} changed. Reloading.", "bold cyan"))
                    finally:
                        changed.cancel()
                        with suppress(ProcessLookupError):
                            worker.terminate()
                        await within(STOP_SECONDS, worker.wait())
                # The next worker reads all that was saved in the meantime.
                while not changes.empty():
                    changes.get_nowait()
        finally:
            watching.cancel()
            await asyncio.wait([watching])


def _folders_of(target: str) -> list[Path]:
    """This folder, and the app's own if it lies elsewhere. Nothing of the app is imported."""
    here = Path.cwd()
    top = target.partition(":")[0].partition(".")[0]
    sys.path.insert(0, str(here))
    spec = importlib.util.find_spec(top) if top.isidentifier() else None
    home = Path(spec.origin).parent if spec and spec.origin and spec.has_location else here
    return [here] if home.is_relative_to(here) else [here, home]


async def _watch(folders: list[Path], changes: asyncio.Queue[str]) -> None:
    from watchfiles import PythonFilter, awatch

    # Entity schemas are TOML.
    wanted = PythonFilter(extra_extensions=(".toml",))
    async for batch in awatch(*folders, watch_filter=wanted, ignore_permission_denied=True):
        changes.put_nowait(os.path.relpath(min(path for _, path in batch)))
