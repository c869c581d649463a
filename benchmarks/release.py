"""The working tree against the last release, on shapes of work other than the one that is compared."""

from collections.abc import Iterator

from benchmarks import ours
from benchmarks.builds import CURRENT, RELEASED
from benchmarks.ours import Servers
from benchmarks.table import Heading, Row
from benchmarks.workload import Workload

# A million sessions get enough commands to make them all, and then to come back to some that have long left memory.
SHAPES = {
    "20,000 sessions": Workload(commands=300_000, sessions=20_000, kind="state"),
    "1,000,000 sessions": Workload(commands=1_270_000, sessions=1_000_000, kind="state"),
    "Small payloads": Workload(commands=300_000, payload_bytes=8, kind="state"),
    "Nested payloads": Workload(commands=200_000, nested=True, kind="state"),
    "Payloads of 2 kB": Workload(commands=100_000, payload_bytes=2_000, kind="state"),
    "Ids and text that are not ASCII": Workload(commands=200_000, ascii=False, kind="state"),
    "20,000 sessions, `at_most_once`": Workload(commands=160_000, sessions=20_000, kind="at_most_once"),
    "1,000,000 sessions, `at_most_once`": Workload(commands=1_110_000, sessions=1_000_000, kind="at_most_once"),
}


def measure(servers: Servers, scale: float) -> Iterator[Row]:
    """The two take turns, so that a slow spell of the machine falls on both."""
    yield Heading(["`state`, unless it says otherwise", CURRENT.title, RELEASED.title, "Ratio"])
    for title, workload in SHAPES.items():
        now, before = (ours.drain(servers, workload.scaled(scale), build=build) for build in (CURRENT, RELEASED))
        yield title, ours.rate(now), ours.rate(before), f"{now.per_second / before.per_second:.2f}x"
