"""`python -m benchmarks [SECTION ...]` prints the figures as Markdown tables. Run it on a quiet machine."""

import sys

from benchmarks import growth, interfaces, latency, side_by_side, turns, wide
from benchmarks.ours import Servers
from tests.servers import kafka_server, postgres_server

SECTIONS = {
    "peers": side_by_side.measure,
    "slow": wide.slow_handler,
    "latency": latency.measure,
    "growth": growth.measure,
    "shapes": wide.shapes,
    "features": wide.features,
    "interfaces": interfaces.measure,
    "telemetry": wide.telemetry,
    "turns": lambda servers: turns.measure(servers.kafka, servers.postgres),
}


def main(names: list[str]) -> None:
    if unknown := set(names) - SECTIONS.keys():
        sys.exit(f"No section is named {', '.join(sorted(unknown))}. There are: {', '.join(SECTIONS)}.")
    with kafka_server() as kafka, postgres_server() as postgres:
        for name in names or SECTIONS:
            print(f"\n| {name} | |\n|---|---|")
            for label, figure in SECTIONS[name](Servers(kafka, postgres)):
                print(f"| {label} | {figure} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
