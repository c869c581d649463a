"""Turns on one worker: how soon an interrupt lands, how fast events stream, and what parked sessions cost.

`python -m benchmarks.turns [SCALE]` prints the figures. A scale below 1 makes a shorter run.
"""

import asyncio
import statistics
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass

import orjson
import psutil
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from benchmarks import ours
from benchmarks.drain import WARM_UP_SHARE, running_worker
from benchmarks.ours import Row
from benchmarks.workload import Topics, WrongOutput, fresh_topics
from onceward import Client, Settings
from onceward.kafka.connection import Connection
from onceward.kafka.topics import create_missing
from tests.rig import ONCEWARD, eventually
from tests.servers import kafka_server, postgres_server, scratch_database

PARTITIONS = 16
STREAMS = 200
# A model's pace: with all streams, 10,000 events a second.
TOKEN_SECONDS = 0.02
INTERRUPTS = 1000
EVENTS = 600_000
PARKED = 100_000
PATIENCE_SECONDS = 600
# Longer than a worker keeps an idle session.
SETTLE_SECONDS = 35


@dataclass
class Bench:
    topics: Topics
    database: str

    @asynccontextmanager
    async def worker(self) -> AsyncIterator[tuple[Client, psutil.Process]]:
        """A worker that has answered on every partition, and a client."""
        settings = Settings(bootstrap=self.topics.bootstrap)
        await create_missing(Connection(settings), settings.topics(self.topics.name), PARTITIONS)
        _, env = ours.launch(self.topics, self.database)
        with running_worker([ONCEWARD, "run", "benchmarks.turns_app:app"], env) as worker:
            async with Client(self.topics.name, settings) as client:
                for partition in range(PARTITIONS):
                    await client.restore(f"probe-{partition}", command_id="probe", partition=partition, timeout=120)
                yield client, psutil.Process(worker.pid)

    async def pending(self, kind: str) -> int:
        schema = await asyncio.to_thread(
            ours.sql, self.database, "SELECT quote_ident(schemaname) FROM pg_tables WHERE tablename = 'pending'"
        )
        await asyncio.sleep(0.5)
        count = f"SELECT count(*) FROM {schema}.pending WHERE kind = '{kind}'"
        return await asyncio.to_thread(ours.sql, self.database, count)


def _inputs(sessions: int, order: dict) -> Iterator[dict]:
    for number in range(sessions):
        yield {"session_id": f"session-{number}", "command_id": "first", "command_kind": "input", "blocks": [order]}


async def _interrupts(bench: Bench, scale: float) -> list[Row]:
    """From the call until its answer is back. The turn is cancelled before that answer is published."""
    endless = {"type": "talk", "tokens": 10**9, "pause": TOKEN_SECONDS}
    latencies = []
    async with bench.worker() as (client, _):
        await client.send_many(_inputs(STREAMS, endless))
        await asyncio.sleep(2)
        for number in range(max(100, int(INTERRUPTS * scale))):
            session = f"session-{number % STREAMS}"
            began = time.monotonic()
            answer = await client.interrupt(session, command_id=f"stop-{number}")
            latencies.append((time.monotonic() - began) * 1000)
            if answer.disposition_kind != "applied":
                raise WrongOutput(f"An interrupt found no turn to stop: {answer}")
            await client.input(session, [endless], command_id=f"again-{number}")
        await asyncio.gather(*(client.interrupt(f"session-{each}", command_id="end") for each in range(STREAMS)))
    cuts = statistics.quantiles(latencies, n=100, method="inclusive")
    load = f"{STREAMS} turns stream a token every {TOKEN_SECONDS * 1000:g} ms"
    return [(f"An interrupt, while {load}", f"p50 {cuts[49]:.0f} ms, p99 {cuts[98]:.0f} ms")]


async def _streaming(bench: Bench, scale: float) -> list[Row]:
    tokens = max(100, int(EVENTS * scale) // STREAMS)
    async with bench.worker() as (client, _):
        await client.send_many(_inputs(STREAMS, {"type": "talk", "tokens": tokens, "pause": 0}))
        # A session's commands are answered in order, so after these every turn has begun.
        restores = (client.restore(f"session-{each}", command_id="begun", timeout=120) for each in range(STREAMS))
        await asyncio.gather(*restores)
        while await bench.pending("turn"):
            pass
    published_ms = sorted(await asyncio.to_thread(_read_tokens, bench.topics, tokens))
    timed = [at_ms for at_ms in published_ms if at_ms > published_ms[int(len(published_ms) * WARM_UP_SHARE)]]
    seconds = (published_ms[-1] - published_ms[-len(timed) - 1]) / 1000
    return [(f"Events streamed by {STREAMS} turns", f"{len(timed) / seconds:,.0f} a second")]


def _read_tokens(topics: Topics, tokens: int) -> list[int]:
    """When each token was published. Every session must have all of its own, in order."""
    heard: Counter[str] = Counter()
    published_ms = []
    config = {"bootstrap.servers": topics.bootstrap, "group.id": "turns", "fetch.queue.backoff.ms": 10}
    with closing(Consumer(config | {"enable.auto.commit": False})) as consumer:
        consumer.assign([TopicPartition(f"{topics.name}.events", each, OFFSET_BEGINNING) for each in range(PARTITIONS)])
        while len(published_ms) < STREAMS * tokens:
            if (record := consumer.poll(30)) is None:
                raise WrongOutput(f"Only {len(published_ms)} of {STREAMS * tokens} tokens were published.")
            event = orjson.loads(record.value())
            if event["name"] == "text":
                if event["data"]["number"] != heard[event["session_id"]]:
                    raise WrongOutput(f"A token is out of order: {event}")
                heard[event["session_id"]] += 1
                published_ms.append(record.timestamp()[1])
    return published_ms


async def _parked(bench: Bench, scale: float) -> list[Row]:
    sessions = max(1, int(PARKED * scale))

    async def resident_mb(worker: psutil.Process) -> float:
        await asyncio.sleep(max(2, SETTLE_SECONDS * min(1, scale)))
        return worker.memory_info().rss / 1e6

    async def all_parked() -> bool:
        return await bench.pending("gate") == sessions

    async with bench.worker() as (client, worker):
        none = await resident_mb(worker)
        await client.send_many(_inputs(sessions, {"type": "ask"}))
        await eventually(all_parked, PATIENCE_SECONDS)
        opener = await resident_mb(worker)
    async with bench.worker() as (_, worker):
        heir = await resident_mb(worker)
    return [
        ("Memory with no session parked", f"{none:.0f} MB"),
        (f"With {sessions:,} parked, in a worker that took them over", f"{heir:.0f} MB ({heir / none - 1:+.0%})"),
        ("In the worker that ran all their turns, sent at once", f"{opener:.0f} MB ({opener / none - 1:+.0%})"),
    ]


def measure(bootstrap: str, postgres_url: str, scale: float = 1) -> Iterator[Row]:
    for part in (_interrupts, _streaming, _parked):
        with fresh_topics(bootstrap, PARTITIONS) as topics, scratch_database(postgres_url) as database:
            yield from asyncio.run(part(Bench(topics, database), scale))


if __name__ == "__main__":
    with kafka_server() as kafka, postgres_server() as postgres:
        for label, figure in measure(kafka, postgres, *map(float, sys.argv[1:2])):
            print(f"| {label} | {figure} |", flush=True)
