"""The floor for latency: no journal, and no lingering.

It dedupes in memory, only so that it faces the same check as the rest.
"""

import uvloop

from benchmarks.peers.aiokafka_loop import serve
from benchmarks.peers.counting import Identity, count, identities

seen: dict[Identity, int] = {}
counters: dict[str, int] = {}


async def apply(commands: list[dict]) -> list[dict]:
    return count(identities(commands), seen, counters)


if __name__ == "__main__":
    uvloop.run(serve(apply))
