"""What is asked of a journal as a whole: by `doctor` and `prune`, and by those who make one only to throw it away."""

from .statements import statements
from .store import Journal

_SQL = statements("upkeep")


async def server_settings(journal: Journal) -> dict[str, str]:
    """What PostgreSQL's durability rests on. Empty for SQLite, whose driver sets its own."""
    if not journal.driver.has_transactions:
        return {}
    return dict(map(tuple, await journal.driver.query(_SQL["server_settings"])))


async def older_than(journal: Journal, before_ms: int) -> tuple[int, int]:
    """How many commands, and how many rows of events."""
    ((commands, events),) = await journal.driver.query(_SQL["older_than"], before_ms)
    return int(commands or 0), events


async def expire_leases(journal: Journal) -> None:
    """Only for a journal whose workers are known to be dead."""
    await journal.driver.query(_SQL["expire_leases"])


async def drop_schema(journal: Journal, schema: str) -> None:
    """Delete a PostgreSQL journal. `schema` is its driver's, which is quoted already."""
    await journal.driver.query(_SQL["drop_schema"].format(schema=schema))
