"""Times the views, the console's pages and `verify` on a large journal: `python -m benchmarks.views [--commands N]`.

The journal is written by the worker's own rules and commits. Its commands fall within the last hour, in small
commits of several kinds, which is the hard case for the views that read by time.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from contextlib import ExitStack

import aiohttp
import orjson
import psutil

from onceward.console import Access, serving
from onceward.inspect import queries
from onceward.inspect.verify import verify
from onceward.settings import Settings
from onceward_contracts.records import TIMER, Pending
from onceward_contracts.rules.finish import Ending
from onceward_contracts.session import Changes, Session
from onceward_contracts.wire import Command
from onceward_journal import Journal, open_journal
from tests.filling import Filler, vacuum
from tests.servers import postgres_server, scratch_database

APP = "views"
PARTITIONS = 16
COMMANDS_PER_COMMIT = 200
KINDS = ("reserve", "charge", "ship")
# Of the commands: one session has this share, and the others have a hundred each.
BUSIEST_SHARE = 0.02
REPEATS = 5


async def fill(journal: Journal, commands: int) -> None:
    filler = Filler(journal, PARTITIONS)
    await filler.start()
    now_ms = int(time.time() * 1000)
    names = ["busiest", *(f"session-{number}" for number in range(commands // 100))]
    sessions = await filler.load({name: index % PARTITIONS for index, name in enumerate(names)})
    for first in range(0, commands, COMMANDS_PER_COMMIT):
        at_ms = now_ms - 3_500_000 * (commands - first) // commands
        for number in range(first, min(commands, first + COMMANDS_PER_COMMIT)):
            is_busiest = number % round(1 / BUSIEST_SHARE) == 0
            session = sessions[names[0 if is_busiest else 1 + number * 7919 % (len(names) - 1)]]
            write_command(filler, session, number, at_ms)
        await filler.commit(at_ms)


def write_command(filler: Filler, session: Session, number: int, at_ms: int) -> None:
    """One in a thousand is left in doubt, and one in a hundred refused. Some emit, set a timer or open a gate."""
    command = Command(session.id, f"command-{number}", KINDS[number % len(KINDS)], {"note": f"{number:x}" * 26})
    attempt = filler.begin(session, command, "at_most_once", at_ms)
    batch, key = filler.batches[session.home], attempt.key
    if number % 1000 == 1:
        return batch.doubt(session, attempt, 0, holds=False)
    changes = Changes()
    if number % 5 == 0:
        changes.events.append(("noted", b"{}"))
    if number % 20 == 3:
        changes.pending[TIMER, key] = Pending(TIMER, key, b"", 2**50)
    if number % 200 == 7:
        gate = {"name": "refund", "prompt": "Refund?", "actions": ["approve"], "turn_id": key, "data": None}
        changes.pending["gate", key] = Pending("gate", key, orjson.dumps(gate), None)
    batch.change(session, changes, key, (), at_ms)
    ending = Ending("refused", "not_executed") if number % 100 == 2 else Ending("applied", "succeeded", b"1")
    return filler.settle(session, attempt, ending, at_ms)


VIEWS = {
    "overview": queries.overview,
    "throughput, the last hour": queries.throughput,
    "doubts": queries.doubts,
    "doubts of a kind that has none": lambda journal: queries.doubts(journal, kind="other"),
    "held sessions": queries.held,
    "open gates": queries.gates,
    "latest commands": queries.commands,
    "commands of a kind": lambda journal: queries.commands(journal, kind="ship"),
    "commands of a kind that has none": lambda journal: queries.commands(journal, kind="other"),
    "refused commands": lambda journal: queries.commands(journal, disposition="refused"),
    "a kind and disposition that have none": lambda journal: queries.commands(
        journal, kind="ship", disposition="no_op"
    ),
    "a session": lambda journal: queries.session(journal, "session-1"),
    "a session's commands": lambda journal: queries.commands(journal, session_id="session-1"),
    "the busiest session's commands": lambda journal: queries.commands(journal, session_id="busiest"),
    "a timeline in the busiest session": lambda journal: queries.timeline(journal, "busiest", "command-0"),
    "a command that is not there": lambda journal: queries.command(journal, "busiest", "other"),
    "a search that finds no command": lambda journal: queries.search(journal, "session-1"),
    "a search for the oldest command": lambda journal: queries.search(journal, "command-0"),
}
PAGES = (
    "/",
    "/?span=5m",
    "/?span=24h",
    "/doubts",
    "/gates",
    "/commands",
    "/commands?disposition=refused",
    "/commands?limit=1000",
    "/search?q=session-1",
    "/session?session=busiest",
    "/command?session=busiest&command=command-0",
)


async def measure(url: str, commands: int, explain: bool) -> None:
    journal = await open_journal(url, APP)
    try:
        await fill(journal, commands)
        if journal.driver.has_transactions:
            # As autovacuum would have. SQLite gets no statistics in real use, so it gets none here.
            await vacuum(url, APP)
        print(f"\n| {url.partition(':')[0]}, {commands:,} commands | median | slowest |\n|---|---|---|")
        for name, view in VIEWS.items():
            await time_view(name, view, journal)
        await time_pages(url)
        await time_verify(journal)
        if explain:
            await print_plans(journal)
    finally:
        await journal.close()


async def time_view(name: str, view, *arguments: object) -> None:
    times_ms = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        await view(*arguments)
        times_ms.append((time.perf_counter() - started) * 1000)
    print(f"| {name} | {statistics.median(times_ms):.0f} ms | {max(times_ms):.0f} ms |", flush=True)


async def time_pages(url: str) -> None:
    """Over HTTP, from a console that has just started, so the slowest includes compiling a page's template."""
    async with (
        serving(APP, Settings(journal=url, bootstrap=None), Access("127.0.0.1:0")) as address,
        aiohttp.ClientSession(address, raise_for_status=True) as browser,
    ):

        async def fetch(page: str) -> None:
            async with browser.get(page) as response:
                await response.read()

        for page in PAGES:
            await time_view(f"the console's `{page}`", fetch, page)


async def time_verify(journal: Journal) -> None:
    process = psutil.Process()
    sizes, started = [process.memory_info().rss], time.perf_counter()
    report = await verify(journal, lambda count: sizes.append(process.memory_info().rss))
    seconds = time.perf_counter() - started
    assert not report.breaches, report.breaches[0]
    print(f"| verify | {seconds:.1f} s, {report.commands / seconds:,.0f} a second | ", end="")
    print(f"{(max(sizes) - sizes[0]) / 1e6:.0f} MB more memory |", flush=True)


async def print_plans(journal: Journal) -> None:
    """The plan of each statement that the views and the verifier ran, with its first arguments."""
    query, statements = journal.driver.query, {}

    async def noting(sql: str, *arguments: object):
        statements.setdefault(" ".join(sql.partition(" IN ($")[0].split()), (sql, arguments))
        return await query(sql, *arguments)

    journal.driver.query = noting
    for view in (*VIEWS.values(), verify):
        await view(journal)
    explain = "EXPLAIN (COSTS OFF)" if journal.driver.has_transactions else "EXPLAIN QUERY PLAN"
    for name, (sql, arguments) in statements.items():
        print(f"\n{name}", *(f"    {row[-1][:140]}" for row in await query(f"{explain} {sql}", *arguments)), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commands", type=int, default=1_000_000)
    parser.add_argument("--explain", action="store_true", help="print each statement's plan")
    options = parser.parse_args()
    with ExitStack() as stack:
        postgres = stack.enter_context(scratch_database(stack.enter_context(postgres_server())))
        for url in (postgres, f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/journal.db"):
            asyncio.run(measure(url, max(options.commands, 1000), options.explain))


if __name__ == "__main__":
    main()
