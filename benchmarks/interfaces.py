"""What users call, other than the worker: the client, the applier and the command line."""

import asyncio
import subprocess
import tempfile
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator

import uvloop

from benchmarks import ours
from benchmarks.apps import app
from benchmarks.drain import running_worker
from benchmarks.ours import Row, Servers
from benchmarks.workload import Topics, fresh_topics
from onceward import Client
from onceward_contracts import Admitted
from tests.rig import ONCEWARD
from tests.servers import scratch_database

PAYLOAD = {"note": "n" * 130}


async def _rate(work: Callable[[str], Awaitable[object]], count: int, callers: int) -> str:
    async def caller(number: int) -> None:
        for _ in range(count // callers):
            await work(f"session-{number}")

    await work("warm-up")
    began = time.perf_counter()
    await asyncio.gather(*map(caller, range(callers)))
    return f"{count / (time.perf_counter() - began):,.0f} a second"


async def _client(topics: Topics, calls: bool) -> list[Row]:
    async with Client(topics.name, bootstrap=topics.bootstrap) as client:
        method = client.call if calls else client.send

        def work(session: str) -> Awaitable[object]:
            return method(session, "state", PAYLOAD, command_id=uuid.uuid4().hex)

        name = f"`Client.{method.__name__}`"
        return [(f"{name}, one caller", await _rate(work, 1000, 1)), (f"{name}, 500", await _rate(work, 30_000, 500))]


async def _applier(title: str, journal: str) -> list[Row]:
    async with app.open(journal, "session") as provider:

        def work(_: str) -> Awaitable[object]:
            name = uuid.uuid4()
            return provider.runtime_commands().apply(
                Admitted(
                    command_id=name.hex,
                    runtime_command_id=name,
                    kind="state",
                    lease_epoch=provider.lease_epoch,
                    attempt_id="1",
                    payload=PAYLOAD,
                )
            )

        name = f"`Applier.apply` on {title}"
        return [(f"{name}, one caller", await _rate(work, 1000, 1)), (f"{name}, 500", await _rate(work, 10_000, 500))]


def _seconds(*argv: str) -> float:
    began = time.perf_counter()
    subprocess.run(argv, check=True, capture_output=True)
    return time.perf_counter() - began


def measure(servers: Servers) -> Iterator[Row]:
    with fresh_topics(servers.kafka, 16) as topics:
        yield from uvloop.run(_client(topics, calls=False))
    with scratch_database(servers.postgres) as database, tempfile.TemporaryDirectory() as folder:
        with fresh_topics(servers.kafka, 16) as topics, running_worker(*ours.launch(topics, database)):
            yield from uvloop.run(_client(topics, calls=True))
        yield from uvloop.run(_applier("PostgreSQL", database))
        yield from uvloop.run(_applier("SQLite", f"sqlite:///{folder}/journal.db"))
    yield "`onceward --help`", f"{min(_seconds(ONCEWARD, '--help') for _ in range(5)):.2f} s"
