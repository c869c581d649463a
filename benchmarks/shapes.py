"""Shapes of work other than the one that is compared, and each feature in turn, beside the last release."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from benchmarks import ours
from benchmarks.builds import CURRENT, RELEASED, Build
from benchmarks.drain import Drain, time_drain
from benchmarks.ours import Servers
from benchmarks.table import Heading, Row
from benchmarks.workload import Workload, check_rejections
from tests.servers import Proxy


def _as_usual(servers: Servers, workload: Workload, build: Build) -> Drain:
    return ours.drain(servers, workload, build=build)


def _rejected(servers: Servers, workload: Workload, build: Build) -> Drain:
    return ours.drain(servers, workload, check=check_rejections, build=build)


def _on_sqlite(servers: Servers, workload: Workload, build: Build) -> Drain:
    with tempfile.TemporaryDirectory() as folder:
        return ours.drain(servers, workload, {"ONCEWARD_JOURNAL": f"sqlite:///{folder}/journal.db"}, build=build)


def _far_from_the_journal(servers: Servers, workload: Workload, build: Build) -> Drain:
    with ours.prepared(servers, workload) as (topics, database), Proxy(database, delay_seconds=0.0005) as proxy:
        return time_drain(*ours.launch(topics, proxy.address, build=build), topics, workload)


def _relayed(servers: Servers, workload: Workload, build: Build) -> Drain:
    with ours.prepared(servers, workload) as (topics, database):
        env = {
            "BENCH_SOURCE": topics.commands,
            "ONCEWARD_COMMANDS_TOPIC": f"{topics.name}.relayed",
            "ONCEWARD_START_FROM": "earliest",
        }
        return time_drain(*ours.launch(topics, database, env, build), topics, workload)


class Case(NamedTuple):
    workload: Workload
    drain: Callable[[Servers, Workload, Build], Drain]


def _case(commands: int = 200_000, kind: str = "state", drain: Callable = _as_usual, **shape) -> Case:
    return Case(Workload(commands=commands, kind=kind, **shape), drain)


# A million sessions get enough commands to make them all, and then to come back to some that have long left memory.
SESSIONS = {
    "One hot session": _case(sessions=1),
    "One hot session, `at_most_once`": _case(5000, "at_most_once", sessions=1),
    "20,000 sessions": _case(300_000, sessions=20_000),
    "20,000 sessions, `at_most_once`": _case(160_000, "at_most_once", sessions=20_000),
    "Every command a new session": _case(100_000, sessions=100_000),
    "1,000,000 sessions": _case(1_270_000, sessions=1_000_000),
    "1,000,000 sessions, `at_most_once`": _case(1_110_000, "at_most_once", sessions=1_000_000),
}
SHAPES = {
    "Small payloads": _case(300_000, payload_bytes=8),
    "Nested payloads": _case(nested=True),
    "Ids and text that are not ASCII": _case(ascii=False),
    "Payloads of 2 kB": _case(100_000, payload_bytes=2_000),
    "Payloads of 100 kB": _case(6000, payload_bytes=100_000),
    "State of 100 kB": _case(6000, "large_state"),
    "pydantic payloads": _case(kind="typed"),
    "The same, with a `default_factory`": _case(150_000, "drawn"),
    "99% duplicates": _case(redelivered=0.99),
    "All malformed": _case(100_000, "", _rejected),
    "1 partition": _case(partitions=1),
    "256 partitions": _case(partitions=256),
    "SQLite": _case(drain=_on_sqlite),
    "SQLite, `at_most_once`": _case(80_000, "at_most_once", _on_sqlite),
    "1 ms more to the journal and back": _case(drain=_far_from_the_journal),
    "The same, `at_most_once`": _case(80_000, "at_most_once", _far_from_the_journal),
}
FEATURES = {
    "A 50 ms handler, on one partition": _case(50_000, "slow", partitions=1, redelivered=0),
    "`def` handlers, `at_most_once`": _case(60_000, "threaded"),
    "`idempotent`": _case(100_000, "idempotent"),
    "Every command raises `Retry` once": _case(15_000, "retried"),
    "Every command sets a timer and cancels one": _case(100_000, "timer"),
    "Concurrency and rate limits, never reached": _case(150_000, "limited"),
    "From an existing topic": _case(100_000, drain=_relayed),
}


def measure(servers: Servers, cases: Mapping[str, Case], scale: float) -> Iterator[Row]:
    """The two take turns, so that a slow spell of the machine falls on both."""
    yield Heading(["`state`, unless it says otherwise", CURRENT.title, RELEASED.title, "Ratio"])
    for title, (workload, drain) in cases.items():
        now, before = (drain(servers, workload.scaled(scale), build) for build in (CURRENT, RELEASED))
        yield title, ours.rate(now), ours.rate(before), f"{now.per_second / before.per_second:.2f}x"
