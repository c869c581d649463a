"""The worker that `dev` starts. Only this process imports the app, so a fault in it ends only this one."""

import shlex
import sys
import traceback
from pathlib import Path

import typer

from onceward_contracts.problem import OncewardError
from onceward_journal import Journal, driver_for

from ..app import App
from ..errors import SetupError
from ..kafka import embedded
from ..run import run_worker
from ..settings import Settings
from .base import FAILED, command
from .dev import GREETING_FILE
from .serve import app_to_run
from .stopping import stop_request

# No host name has an "@", so this tells a journal's development epochs from all others.
HOLDER_PREFIX = "dev@"

worker = typer.Typer(pretty_exceptions_enable=False)


@command("worker", parent=worker)
async def work(settings: Settings, target: str, folder: Path) -> int:
    # Cached bytecode is dated to the second, so it could hide a quick second edit.
    sys.dont_write_bytecode = True
    try:
        app = app_to_run(settings, target)
    except OncewardError:
        raise
    except Exception as error:
        _print_own_frames(error)
        return FAILED
    address, greeted = settings.required("bootstrap"), folder / GREETING_FILE
    exported = {"ONCEWARD_BOOTSTRAP": address}
    if settings.journal is None:
        _refuse_transactions(app)
        journal = exported["ONCEWARD_JOURNAL"] = f"sqlite:///{folder / app.name}.db"
        settings = settings.with_changes(journal=journal)
    else:
        journal = "as given, and kept afterwards"
        if not greeted.exists():
            await _refuse_deployed_journal(settings.required("journal"), app.name)
    embedded.create_topics(address, [*settings.topics(app.name).values(), *filter(None, [app.source])])
    greeting = _greeting(app, address, journal, exported)
    if not greeted.exists() or greeted.read_text("utf-8") != greeting:
        greeted.write_text(greeting, "utf-8")
        print(greeting, flush=True)
    with stop_request(settings.drain_seconds) as stop:
        await run_worker(app, settings.with_changes(start_from=app.source and "earliest"), stop, HOLDER_PREFIX)
    return 0


def _print_own_frames(error: Exception) -> None:
    """The traceback from where the app's code begins."""
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_code.co_name != "<module>":
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)


def _refuse_transactions(app: App) -> None:
    for kind, handler in app.program.handlers.items():
        if handler.mode.uses_database:
            raise SetupError(
                f'The handler of {kind!r} has effects="transaction", which needs PostgreSQL. '
                "Give --journal postgresql://... with a development database."
            )


async def _refuse_deployed_journal(url: str, app: str) -> None:
    """Its unpublished answers and its timers would go to a broker that vanishes."""
    driver = driver_for(url, app)
    try:
        # Asked before opening, which would upgrade an older release's journal for good.
        is_taken = await driver.version() > 0 and await Journal(driver, app, "").had_holder_outside(HOLDER_PREFIX)
        if not is_taken:
            journal = await Journal.open(driver, app)
            is_taken = any(lease.remaining_ms > 0 for lease in (await journal.leases()).values())
    finally:
        await driver.close()
    if is_taken:
        raise SetupError(f"Other workers of {app!r} have used that journal. Give `onceward dev` a database of its own.")


def _greeting(app: App, address: str, journal: str, exported: dict[str, str]) -> str:
    kinds = list(app.program.handlers)
    send = shlex.join(["onceward", "send", app.name, "session-1", next(iter(kinds), "KIND"), "{}"])
    lines = [
        f"  App      {app.name}: {', '.join(kinds)}",
        f"  Broker   {address}, {embedded.DESCRIPTION}",
        f"  Journal  {journal}",
        *([f"  Source   {app.source}, which any Kafka producer can write to"] if app.source else []),
        "",
        "  Send to it from another terminal, or from Python:",
        f"    {send} --id first --wait 30 --bootstrap {address}",
        f'    Client("{app.name}", bootstrap="{address}")',
        "",
        "  Or point that terminal's commands and clients here:",
        f"    {shlex.join(['export', *map('='.join, exported.items())])}",
    ]
    return "\n".join(["", *lines, ""])
