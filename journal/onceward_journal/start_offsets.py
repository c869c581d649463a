"""Where an app began on each partition of a source topic. Nothing below a start offset is ever read."""

from collections.abc import Mapping

from .errors import JournalError
from .statements import statements
from .store import Journal

_SQL = statements("start_offsets")


async def topics(journal: Journal) -> list[str]:
    return [topic for (topic,) in await journal.driver.query(_SQL["topics"])]


async def read(journal: Journal, topic: str) -> dict[int, int]:
    return dict(map(tuple, await journal.driver.query(_SQL["read"], topic)))


async def store(journal: Journal, topic: str, offsets: Mapping[int, int]) -> dict[int, int]:
    """Store a topic's start offsets unless it has some, and return those that stand."""
    rows = ", ".join(f"($1, {partition:d}, {offset:d})" for partition, offset in sorted(offsets.items()))
    try:
        await journal.driver.query(_SQL["store"].format(rows=rows), topic)
    except JournalError:
        if standing := await read(journal, topic):
            return standing
        raise
    return dict(offsets)
