"""What a run costs PostgreSQL, in bytes."""

from benchmarks.database import sql


def journal_bytes(database: str, app: str) -> int:
    """Every table in the app's schema, with its indexes and its out-of-line values."""
    tables = f"pg_class WHERE relkind IN ('r', 'm') AND relnamespace = '\"onceward_{app}\"'::regnamespace"
    return int(sql(database, f"SELECT sum(pg_total_relation_size(oid)) FROM {tables}"))


def wal_position(database: str) -> int:
    """The whole server's, so a difference includes whatever else wrote to it meanwhile."""
    return int(sql(database, "SELECT pg_current_wal_lsn() - '0/0'"))
