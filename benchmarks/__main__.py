"""Prints the figures as Markdown tables. Run it on a quiet machine."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks import growth, interfaces, latency, release, side_by_side, table, turns, wide
from benchmarks.builds import CURRENT, RELEASED, Build
from benchmarks.comparisons import COMPARISONS
from benchmarks.ours import Servers
from benchmarks.table import Row
from tests.servers import kafka_server, postgres_server

ON_EITHER_BUILD = {
    "slow": wide.slow_handler,
    "latency": latency.measure,
    "shapes": wide.shapes,
    "features": wide.features,
}


def sections(build: Build = CURRENT, scale: float = 1) -> dict[str, Callable[[Servers], Iterator[Row]]]:
    compare = partial(side_by_side.measure, scale=scale)
    return {
        "peers": partial(compare, kinds=list(COMPARISONS)),
        **{kind: partial(compare, kinds=[kind]) for kind in COMPARISONS},
        "release": partial(release.measure, scale=scale),
        **{name: partial(measure, build=build) for name, measure in ON_EITHER_BUILD.items()},
        "growth": growth.measure,
        "interfaces": interfaces.measure,
        "telemetry": wide.telemetry,
        "turns": lambda servers: turns.measure(servers.kafka, servers.postgres),
    }


def main() -> None:
    known, either = ", ".join(sections()), ", ".join(ON_EITHER_BUILD)
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SECTION", help=f"{known}; peers is the three that follow it")
    parser.add_argument("--released", action="store_true", help=f"run {either} on commit {RELEASED.commit}")
    parser.add_argument("--scale", type=float, default=1, help="multiply the commands of peers and release by this")
    options = parser.parse_intermixed_args()
    build = RELEASED if options.released else CURRENT
    measures = sections(build, options.scale)
    offered = ON_EITHER_BUILD if options.released else measures
    if unknown := set(options.names) - offered.keys():
        parser.error(f"{build.title} has no section {', '.join(sorted(unknown))}. It has: {', '.join(offered)}.")
    if not options.scale > 0:
        parser.error("--scale must be above 0.")
    with kafka_server() as kafka, postgres_server() as postgres:
        for name in options.names or [name for name in offered if name not in COMPARISONS]:
            title = f"{name}, {build.title}" if options.released else name
            table.show(title, measures[name](Servers(kafka, postgres)))


if __name__ == "__main__":
    main()
