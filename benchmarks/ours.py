"""Launches Onceward for a benchmark, with its default settings."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from benchmarks import notes
from benchmarks.builds import CURRENT, Build
from benchmarks.database import sql
from benchmarks.drain import Drain, time_drain
from benchmarks.table import Row as Row
from benchmarks.workload import Topics, Workload, check_answers, prefilled
from tests.rig import ROOT
from tests.servers import scratch_database


@dataclass(frozen=True)
class Servers:
    kafka: str
    postgres: str


def launch(
    topics: Topics, journal: str, env: Mapping[str, str] = {}, build: Build = CURRENT
) -> tuple[list[str], dict[str, str]]:
    return [build.program(), "run", "benchmarks.apps:app"], {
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
        sql(database, notes.TABLE)
        yield topics, database


def drain(
    servers: Servers,
    workload: Workload,
    env: Mapping[str, str] = {},
    check: Callable = check_answers,
    build: Build = CURRENT,
) -> Drain:
    with prepared(servers, workload) as (topics, database):
        result = time_drain(*launch(topics, database, env, build), topics, workload, check=check)
        notes.check(database, workload)
    return result


def rate(result: Drain) -> str:
    return f"{result.per_second:,.0f} a second, {result.peak_rss_bytes / 1e6:,.0f} MB"
