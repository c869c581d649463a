"""Where an app began on each partition of a source topic. Nothing below a floor is ever read."""

from collections.abc import Mapping

from .errors import JournalError
from .store import Journal


async def read(journal: Journal, topic: str) -> dict[int, int]:
    rows = await journal.driver.query("SELECT partition, first_offset FROM journal.floors WHERE topic = $1", topic)
    return {row[0]: row[1] for row in rows}


async def lay(journal: Journal, topic: str, floors: Mapping[int, int]) -> dict[int, int]:
    """Store a topic's floors unless it has some, and return those that stand."""
    rows = ", ".join(f"($1, {partition:d}, {offset:d})" for partition, offset in sorted(floors.items()))
    try:
        # No ON CONFLICT: of two racing starts one must lose whole, even if it saw more partitions.
        await journal.driver.query(f"INSERT INTO journal.floors (topic, partition, first_offset) VALUES {rows}", topic)
    except JournalError:
        if standing := await read(journal, topic):
            return standing
        raise
    return dict(floors)
