"""Prints the figures as Markdown tables. Run it on a quiet machine."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks import growth, interfaces, latency, shapes, side_by_side, table, telemetry, turns
from benchmarks.comparisons import COMPARISONS
from benchmarks.ours import Servers
from benchmarks.table import Row
from tests.servers import kafka_server, postgres_server


def sections(scale: float = 1) -> dict[str, Callable[[Servers], Iterator[Row]]]:
    compare = partial(side_by_side.measure, scale=scale)
    return {
        "peers": partial(compare, kinds=list(COMPARISONS)),
        **{kind: partial(compare, kinds=[kind]) for kind in COMPARISONS},
        "sessions": partial(shapes.measure, cases=shapes.SESSIONS, scale=scale),
        "shapes": partial(shapes.measure, cases=shapes.SHAPES, scale=scale),
        "features": partial(shapes.measure, cases=shapes.FEATURES, scale=scale),
        "latency": latency.measure,
        "growth": growth.measure,
        "interfaces": interfaces.measure,
        "telemetry": telemetry.measure,
        "turns": lambda servers: turns.measure(servers.kafka, servers.postgres),
    }


def main() -> None:
    known = ", ".join(sections())
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SECTION", help=f"{known}; peers is the three that follow it")
    parser.add_argument("--scale", type=float, default=1, help="multiply the commands of each comparison by this")
    options = parser.parse_intermixed_args()
    measures = sections(options.scale)
    if unknown := set(options.names) - measures.keys():
        parser.error(f"There is no section {', '.join(sorted(unknown))}. There are: {known}.")
    if not options.scale > 0:
        parser.error("--scale must be above 0.")
    with kafka_server() as kafka, postgres_server() as postgres:
        for name in options.names or [name for name in measures if name not in COMPARISONS]:
            table.show(name, measures[name](Servers(kafka, postgres)))


if __name__ == "__main__":
    main()
