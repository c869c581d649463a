"""Launches Onceward for a benchmark, with its default settings."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import asyncpg

from benchmarks.drain import Drain, time_drain
from benchmarks.workload import Topics, Workload, check_answers, prefilled
from tests.rig import ONCEWARD, ROOT
from tests.servers import scratch_database

Row = tuple[str, str]


@dataclass(frozen=True)
class Servers:
    kafka: str
    postgres: str


def launch(topics: Topics, journal: str, env: Mapping[str, str] = {}) -> tuple[list[str], dict[str, str]]:
    return [ONCEWARD, "run", "benchmarks.apps:app"], {
        "PYTHONPATH": str(ROOT),
        "BENCH_APP": topics.name,
        "ONCEWARD_BOOTSTRAP": topics.bootstrap,
        "ONCEWARD_JOURNAL": journal,
        **env,
    }


@contextmanager
def prepared(servers: Servers, workload: Workload) -> Iterator[tuple[Topics, str]]:
    """The prefilled topics, and a database with only the table that the `transaction` handler writes."""
    with prefilled(servers.kafka, workload) as topics, scratch_database(servers.postgres) as database:
        sql(database, "CREATE TABLE notes (id text PRIMARY KEY, note text)")
        yield topics, database


def drain(servers: Servers, workload: Workload, env: Mapping[str, str] = {}, check: Callable = check_answers) -> Drain:
    with prepared(servers, workload) as (topics, database):
        return time_drain(*launch(topics, database, env), topics, workload, check=check)


def sql(database: str, *statements: str) -> object:
    """Run each statement, and return the first value of the last."""

    async def run() -> object:
        connection = await asyncpg.connect(database)
        try:
            return [await connection.fetchval(statement) for statement in statements][-1]
        finally:
            await connection.close()

    return asyncio.run(run())


def rate(result: Drain) -> str:
    return f"{result.per_second:,.0f} a second, {result.peak_rss_bytes / 1e6:,.0f} MB"
