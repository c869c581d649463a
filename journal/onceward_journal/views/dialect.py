"""The one word in which the views' statements differ between the databases."""

from ..store import Journal


def with_position(journal: Journal, sql: str) -> str:
    """Fill in `{position}`, the function that tells where its first argument holds the bytes of its second."""
    return sql.format(position="pg_catalog.position" if journal.driver.has_transactions else "instr")
