"""What `doctor` and `prune` ask of the database."""

from .store import Journal


async def server_settings(journal: Journal) -> dict[str, str]:
    """What PostgreSQL's durability rests on. Empty for SQLite, whose driver sets its own."""
    if not journal.driver.has_transactions:
        return {}
    rows = await journal.driver.query(
        """SELECT name, setting FROM pg_settings WHERE name IN (
            'fsync', 'full_page_writes', 'synchronous_commit', 'synchronous_standby_names', 'transaction_read_only')
        UNION ALL SELECT 'standbys', count(*)::text FROM pg_stat_replication"""
    )
    return {row[0]: row[1] for row in rows}


async def source_topics(journal: Journal) -> list[str]:
    return [row[0] for row in await journal.driver.query("SELECT DISTINCT topic FROM journal.floors ORDER BY 1")]


async def older_than(journal: Journal, before_ms: int) -> tuple[int, int]:
    """How many commands, and how many rows of events."""
    ((commands, events),) = await journal.driver.query(
        """SELECT (SELECT sum(count) FROM journal.tallies WHERE at_ms < $1),
            (SELECT count(*) FROM journal.events WHERE at_ms < $1)""",
        before_ms,
    )
    return int(commands or 0), events
