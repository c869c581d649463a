"""Whether a large journal slows a worker, and whether pruning one does."""

import asyncio
import os
import random
import signal
import time
from collections.abc import Iterator

from benchmarks import ours
from benchmarks.drain import Drain, running_worker, time_drain
from benchmarks.ours import Row, Servers
from benchmarks.workload import Topics, Workload, check_answers
from onceward import Client
from onceward.kafka.produce import partition_for
from onceward_contracts.rules.finish import Ending
from onceward_contracts.wire import Command
from onceward_journal import open_journal
from tests.filling import Filler, vacuum

WORKLOAD = Workload(commands=400_000, kind="state")
COMMANDS_PER_COMMIT = 2000


def fill(database: str, app: str, commands: int) -> None:
    """Earlier commands of the workload's own sessions, from 1970. They leave no state, so counters start at zero."""
    asyncio.run(_write_old_commands(database, app, commands))
    asyncio.run(vacuum(database, app))
    ours.sql(database, "CHECKPOINT")


async def _write_old_commands(database: str, app: str, commands: int) -> None:
    journal, noise = await open_journal(database, app), random.Random(WORKLOAD.seed)
    try:
        filler = Filler(journal, WORKLOAD.partitions)
        await filler.start()
        names = [WORKLOAD.identity(number)[0] for number in range(WORKLOAD.sessions)]
        sessions = await filler.load({name: partition_for(name.encode(), WORKLOAD.partitions) for name in names})
        for at_ms, first in enumerate(range(0, commands, COMMANDS_PER_COMMIT), 1):
            for number in range(first, min(commands, first + COMMANDS_PER_COMMIT)):
                session = sessions[names[number % len(names)]]
                payload = {"note": noise.randbytes(WORKLOAD.payload_bytes // 2).hex()}
                command = Command(session.id, noise.randbytes(16).hex(), WORKLOAD.kind, payload)
                ending = Ending("applied", "succeeded", b"%d" % WORKLOAD.counter_after(number))
                filler.settle(session, filler.begin(session, command, "state", at_ms), ending, at_ms)
            await filler.commit(at_ms)
        await filler.finish()
    finally:
        await journal.close()


def _drain_and_count(topics: Topics, database: str, env: dict[str, str]) -> tuple[Drain, int]:
    """The old rows are counted at the last answer, since an idle worker goes on pruning while its output is checked."""
    old_rows = f'SELECT coalesce(sum(count), 0) FROM "onceward_{topics.name}".blocks WHERE at_ms < 1e9'
    left = []

    def count_and_check(*arguments) -> list[int]:
        left.append(ours.sql(database, old_rows))
        return check_answers(*arguments)

    return time_drain(*ours.launch(topics, database, env), topics, WORKLOAD, check=count_and_check), left[0]


def _takeover_seconds(topics: Topics, database: str) -> float:
    """From the SIGKILL of one of two workers until every partition answers again, with a lease of 2 s."""
    launch = ours.launch(topics, database, {"ONCEWARD_LEASE_SECONDS": "2"})
    holders = f'SELECT count(DISTINCT holder) FROM "onceward_{topics.name}".partitions'

    async def probe(client: Client, command_id: str) -> None:
        await asyncio.gather(*(client.call(f"probe-{n}", "state", command_id=command_id) for n in range(200)))

    async def kill_and_probe(pid: int) -> float:
        async with Client(topics.name, bootstrap=topics.bootstrap) as client:
            await probe(client, "before")
            os.kill(pid, signal.SIGKILL)
            began = time.monotonic()
            await probe(client, "after")
            return time.monotonic() - began

    with running_worker(*launch) as victim, running_worker(*launch):
        victim.wait_until(lambda: ours.sql(database, holders) == 2)
        return asyncio.run(kill_and_probe(victim.pid))


def measure(servers: Servers) -> Iterator[Row]:
    rates = []
    for commands, env in ((500_000, {}), (5_000_000, {}), (500_000, {"ONCEWARD_DEDUPE_DAYS": "0.00001"})):
        with ours.prepared(servers, WORKLOAD) as (topics, database):
            fill(database, topics.name, commands)
            result, left = _drain_and_count(topics, database, env)
            note = f"{commands - left:,} pruned" if env else f"takeover {_takeover_seconds(topics, database):.1f} s"
        rates.append(result.per_second)
        yield f"A journal of {commands:,}", f"{ours.rate(result)} ({rates[-1] / rates[0]:.0%}); {note}"
