"""The servers that the demo runs on: those given, or else an embedded broker and a SQLite file."""

import secrets
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onceward_contracts.problem import OncewardError
from onceward_journal import Journal, open_journal, upkeep
from onceward_journal.postgres import PostgresDriver

from ..kafka import embedded, topics
from ..kafka.connection import Connection
from ..runtime.signals import within
from ..settings import Settings

LEASE_SECONDS = 3
# The least that Apache Kafka allows by default.
KAFKA_SESSION_SECONDS = 6
TIDY_SECONDS = 5


@dataclass(frozen=True, slots=True)
class Stage:
    app: str
    folder: Path
    # By name, for the demo's own client and its workers alike.
    settings: dict[str, Any]
    broker: str
    journal: str


@asynccontextmanager
async def open_stage(given: dict[str, Any]) -> AsyncIterator[Stage]:
    """`given` says only how to connect. Every name is new, so nothing of the user's is read or written."""
    app = f"onceward-demo-{secrets.token_hex(3)}"
    names = {f"{topic}_topic": f"{app}.{topic.replace('_', '-')}" for topic in topics.CONFIGS}
    async with AsyncExitStack() as resources:
        folder = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="onceward-demo-")))
        chosen: dict[str, Any] = names | {"group": app, "lease_seconds": LEASE_SECONDS}

        chosen["journal"] = given.get("journal") or f"sqlite:///{folder / 'journal.db'}"
        journal = await open_journal(Settings(**chosen).required("journal"), app)
        resources.push_async_callback(journal.close)
        if isinstance(journal.driver, PostgresDriver):
            resources.push_async_callback(within, TIDY_SECONDS, _drop_schema(journal, journal.driver.schema))
            journal_text = f"PostgreSQL at {journal.driver.address}"
        else:
            journal_text = f"SQLite in {journal.driver.address if 'journal' in given else 'a temporary folder'}"

        if "bootstrap" in given:
            chosen = {"session_seconds": KAFKA_SESSION_SECONDS} | given | chosen
            settings = Settings(**chosen)
            connection = Connection(settings)
            await connection.check()
            resources.push_async_callback(within, TIDY_SECONDS, _delete_topics(connection, list(names.values())))
            await topics.create_missing(connection, settings.topics(app), embedded.PARTITIONS)
            broker_text = f"Kafka at {connection.address}"
        else:
            address = resources.enter_context(embedded.embedded_broker())
            embedded.create_topics(address, names.values())
            chosen |= embedded.connection_settings(address)
            broker_text = embedded.DESCRIPTION
        yield Stage(app, folder, chosen, broker_text, journal_text)


async def _drop_schema(journal: Journal, schema: str) -> None:
    with suppress(OncewardError):
        await upkeep.drop_schema(journal, schema)


async def _delete_topics(connection: Connection, names: list[str]) -> None:
    with suppress(OncewardError):
        async with topics.admin(connection) as client:
            await client.delete_topics(names)
