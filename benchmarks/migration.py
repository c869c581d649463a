"""Times the upgrade of a format 1 journal on both databases: `python -m benchmarks.migration [--commands N]`."""

import argparse
import asyncio
import random
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, suppress

import psutil

from onceward_contracts.records import Message, Record
from tests.journal import format_1
from tests.rig import ONCEWARD
from tests.servers import postgres_server, scratch_database

APP = "bench"
PARTITIONS = 16
COMMANDS_PER_SESSION = 50
COMMANDS_PER_COMMIT = 400
COMMIT_MS = 100
COMMITS_PER_TRANSACTION = 250
KINDS = ("charge", "charge", "charge", "ship", "refund")
CHECKED = 20_000


def commits(commands: int) -> Iterator[tuple[int, list[Record]]]:
    """Each one's time and records. Sessions live throughout, so that keys land all over both indexes."""
    rng, sequences = random.Random(0), defaultdict(int)
    sessions = max(1, commands // COMMANDS_PER_SESSION)
    for first in range(0, commands, COMMANDS_PER_COMMIT):
        at_ms, records = format_1.AT_MS + first // COMMANDS_PER_COMMIT * COMMIT_MS, []
        for number in range(first, min(commands, first + COMMANDS_PER_COMMIT)):
            name = f"order-{rng.randrange(sessions)}"
            sequences[name] += 1
            payload = {"amount": rng.randrange(100_000), "currency": "EUR", "reference": f"{rng.getrandbits(128):x}"}
            label = rng.choice(KINDS), "refused" if number % 100 == 0 else "applied"
            records.append(format_1.record_of(APP, name, f"command-{number}", sequences[name], at_ms, *label, payload))
        yield at_ms, records


def home(session_id: str) -> int:
    return int(session_id.removeprefix("order-")) % PARTITIONS


async def fill(old: format_1.OldJournal, commands: int) -> list[Record]:
    """Returns a sample of the records."""
    sample, sessions, rows, tallies = [], {}, [], []
    stride = max(1, commands // CHECKED)

    async def flush() -> None:
        async with old.driver.exclusively() as database:
            await database.for_each(format_1.ADD_COMMAND, rows)
            await database.for_each(format_1.ADD_TALLY, tallies)
        rows.clear()
        tallies.clear()

    for number, (at_ms, records) in enumerate(commits(commands), 1):
        keys = defaultdict(list)
        for record in records:
            name, partition = record.session_id, home(record.session_id)
            sessions[name] = (name.encode(), partition, record.sequence, at_ms, b'{"total":100}')
            rows.append((record.runtime_id, record.sequence, format_1.packed(record)))
            keys[partition, record.kind, record.disposition].append(record.runtime_id)
        tallies += [(at_ms, *label, len(listed), " ".join(listed)) for label, listed in keys.items()]
        sample += records[number % stride :: stride]
        if number % COMMITS_PER_TRANSACTION == 0:
            await flush()
    await flush()
    async with old.driver.exclusively() as database:
        await database.for_each(format_1.ADD_SESSION, list(sessions.values()))
        if database.dialect == "postgres":
            await database.script("ANALYZE journal.commands, journal.tallies, journal.sessions")
    for partition in range(PARTITIONS):
        await old.acquire(partition, "old", -1)
        await old.add_to_outbox(partition, 1, 1, [Message("settlements", b"order", b"{}" * 150)] * 100)
    return sample


def migrate(url: str) -> tuple[float, int]:
    """The seconds and the peak memory of `onceward migrate`, in a process of its own."""
    began, peak = time.perf_counter(), 0
    with psutil.Popen([ONCEWARD, "migrate", APP, "--journal", url], stdout=subprocess.DEVNULL) as process:
        while (status := process.poll()) is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
    assert status == 0, "the upgrade failed"
    return time.perf_counter() - began, peak


async def measure(url: str, commands: int) -> str:
    async with format_1.old_journal(url, APP) as old:
        sample = await fill(old, commands)
        seconds, peak = migrate(url)
        async with old.upgraded() as journal:
            assert await format_1.found_by_repeats(journal, sample) == sample
            assert await journal.unsettled_partitions(0) == set(range(PARTITIONS))
        async with old.driver.exclusively() as database:
            ((blocks, records),) = await database.query("SELECT count(*), sum(count) FROM journal.blocks")
            ((keys,),) = await database.query("SELECT count(*) FROM journal.keys")
        assert records == keys == commands
    return f"{seconds:.1f} s | {commands / seconds:,.0f} | {peak / 1e6:.0f} MB | {commands / blocks:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commands", type=int, default=5_000_000)
    commands = max(1, parser.parse_args().commands)
    print(f"| {commands:,} commands | time | a second | peak memory | in a block |\n|---|---|---|---|---|")
    with ExitStack() as stack:
        postgres = stack.enter_context(scratch_database(stack.enter_context(postgres_server())))
        for url in (postgres, f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/journal.db"):
            print(f"| {url.partition(':')[0]} | {asyncio.run(measure(url, commands))} |", flush=True)


if __name__ == "__main__":
    main()
