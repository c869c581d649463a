"""Onceward and its peers on the same work."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks import chart, ours
from benchmarks.drain import time_drain
from benchmarks.ours import Row, Servers
from benchmarks.peers.registry import PEERS
from benchmarks.workload import Workload

CHART = Path(".cache/throughput.svg")


def measure(servers: Servers) -> Iterator[Row]:
    rates = {}
    for peer in PEERS.values():
        result = peer.drain(servers.kafka, servers.postgres)
        rates[peer.name] = result.per_second
        yield peer.title, ours.rate(result)
    for kind, commands in (("at_most_once", 300_000), ("state", 600_000)):
        workload = Workload(commands=commands, kind=kind)
        with ours.prepared(servers, workload) as (topics, database):
            result = time_drain(*ours.launch(topics, database), topics, workload)
            rates[kind] = result.per_second
            yield f"Onceward, {kind}", ours.rate(result)
            tables = f"'\"onceward_{topics.name}\".commands'", f"'\"onceward_{topics.name}\".tallies'"
            size = " + ".join(f"pg_total_relation_size({table})" for table in tables)
            each = ours.sql(database, f'SELECT ({size}) / count(*) FROM "onceward_{topics.name}".commands')
            yield f"Journal bytes a command, {kind}", f"{each}"
    for kind, peer in (
        ("state", "quix"),
        ("state", "faststream-batch"),
        ("state", "hand-tuned"),
        ("at_most_once", "faststream-each"),
        ("at_most_once", "dbos"),
    ):
        yield f"{kind} against {PEERS[peer].title}", f"{rates[kind] / rates[peer]:.2f}x"
    titles = {name: PEERS[name].title if name in PEERS else f"Onceward, {name}" for name in rates if name != "pipe"}
    CHART.parent.mkdir(exist_ok=True)
    CHART.write_text(chart.bars({title: rates[name] for name, title in titles.items()}, highlight="Onceward"))
    yield "Chart", str(CHART)
