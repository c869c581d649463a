"""Onceward's durable memory, on SQLite or PostgreSQL."""

from .driver import Driver
from .errors import JournalError, JournalUnavailableError
from .store import Journal

__all__ = ["Journal", "JournalError", "JournalUnavailableError", "driver_for", "open_journal"]


def driver_for(url: str, app: str) -> Driver:
    scheme, _, rest = url.partition("://")
    if scheme in ("postgresql", "postgres"):
        from .postgres import PostgresDriver

        return PostgresDriver(f"postgresql://{rest}", app)
    if scheme == "sqlite" and rest.startswith("/") and rest[1:] not in ("", ":memory:"):
        from .sqlite import SqliteDriver

        return SqliteDriver(rest[1:])
    raise JournalError(
        "the given URL",
        "write postgresql://USER:PASSWORD@HOST/DATABASE, or sqlite:///FILE (four slashes for an absolute path).",
    )


async def open_journal(url: str, app: str, migrate: bool = True) -> Journal:
    return await Journal.open(driver_for(url, app), app, migrate)
