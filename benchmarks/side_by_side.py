"""Onceward, its last release and its peers on the same work."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks import chart, notes, ours, storage
from benchmarks.builds import CURRENT, RELEASED, Build
from benchmarks.comparisons import COMPARISONS, JOURNAL_BYTES_GOAL
from benchmarks.drain import Drain, time_drain
from benchmarks.ours import Servers
from benchmarks.peers.registry import Peer
from benchmarks.table import Heading, Row
from benchmarks.workload import Workload

CHARTS = Path(".cache")


@dataclass(frozen=True)
class Weighed:
    """A drain, with the bytes that it wrote for each distinct command."""

    drain: Drain
    journal_bytes: float
    wal_bytes: float


def measure(servers: Servers, kinds: list[str], scale: float) -> Iterator[Row]:
    charted = {}
    for kind in kinds:
        charted[f"{kind}: {COMPARISONS[kind].work}"] = yield from _compare(servers, kind, scale)
    # A run of one kind must not replace the chart of them all.
    path = CHARTS / (f"throughput-{kinds[0]}.svg" if len(kinds) == 1 else "throughput.svg")
    CHARTS.mkdir(exist_ok=True)
    path.write_text(chart.bars(charted, highlight=CURRENT.title))
    yield Heading(["Chart"])
    yield (str(path),)


def _compare(servers: Servers, kind: str, scale: float) -> Generator[Row, None, dict[str, float]]:
    """Yields a table of rates and one of bytes, and returns each system's rate."""
    comparison = COMPARISONS[kind]
    rates = {}

    def row(title: str, result: Drain, goal: float | None, guarantee: str) -> Row:
        rates[title] = result.per_second
        ratio = rates[CURRENT.title] / result.per_second
        figures = f"{result.per_second:,.0f}", f"{result.peak_rss_bytes / 1e6:,.0f} MB", f"{ratio:.2f}x"
        return title, *figures, _verdict(f"{goal:g}x", ratio >= goal) if goal else "", guarantee

    yield Heading([f"`{kind}`: {comparison.work}", "A second", "Peak memory", "Our ratio", "Goal", "Guarantee"])
    workload = Workload(commands=comparison.commands, kind=kind).scaled(scale)
    current = _weigh(servers, workload, CURRENT)
    yield row(CURRENT.title, current.drain, None, comparison.guarantee)
    released = _weigh(servers, workload, RELEASED)
    yield row(RELEASED.title, released.drain, comparison.goal_against_release, comparison.guarantee)
    for rival in comparison.rivals:
        result = _drain(servers, Workload(commands=rival.commands, kind=kind).scaled(scale), rival.peer)
        yield row(rival.peer.title, result, rival.goal, rival.peer.guarantee)

    yield Heading([f"`{kind}`: bytes a command", CURRENT.title, RELEASED.title, "Goal"])
    for title, now, before, most in (
        ("Journal", current.journal_bytes, released.journal_bytes, JOURNAL_BYTES_GOAL),
        ("WAL", current.wal_bytes, released.wal_bytes, comparison.wal_bytes_goal),
    ):
        yield title, f"{now:,.0f}", f"{before:,.0f}", _verdict(f"{most}", now <= most) if most else ""
    return rates


def _verdict(goal: str, met: bool) -> str:
    return f"{goal}, {'met' if met else 'not met'}"


def _weigh(servers: Servers, workload: Workload, build: Build) -> Weighed:
    with ours.prepared(servers, workload) as (topics, database):
        launch = ours.launch(topics, database, build=build)
        wal_before = storage.wal_position(database)
        result = time_drain(*launch, topics, workload)
        wal_bytes = storage.wal_position(database) - wal_before
        journal_bytes = storage.journal_bytes(database, topics.name)
        notes.check(database, workload)
    distinct = max(workload.deliveries()) + 1
    return Weighed(result, journal_bytes / distinct, wal_bytes / distinct)


def _drain(servers: Servers, workload: Workload, peer: Peer) -> Drain:
    with ours.prepared(servers, workload) as (topics, database), peer.launch(topics, database) as launch:
        result = time_drain(*launch, topics, workload, warm_up_share=peer.warm_up_share)
        notes.check(database, workload)
    return result
