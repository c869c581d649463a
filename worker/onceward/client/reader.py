"""Reads what the journal knows, for a front end. It needs no broker, takes no lease and writes nothing."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Self
from uuid import UUID

from onceward_contracts.members import text_id
from onceward_journal import Journal, open_journal

from ..inspect import queries
from ..inspect.queries import CommandView, OpenGate
from ..runtime.per_loop import PerLoop
from ..settings import Settings, check_app_name

__all__ = ["CommandView", "OpenGate", "Reader"]


class Reader:
    """Use as `async with Reader("billing", journal=...) as reader`. It may be shared as a `Client` may."""

    def __init__(self, app: str, settings: Settings | None = None, **changes: Any) -> None:
        settings = Settings(**changes) if settings is None else settings.with_changes(**changes)
        self._app = check_app_name(app)
        self._settings = settings
        self._journals = PerLoop("reader", self._opened)

    async def __aenter__(self) -> Self:
        await self._journals.enter()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._journals.leave()

    @asynccontextmanager
    async def _opened(self) -> AsyncIterator[Journal]:
        journal = await open_journal(self._settings.required("journal"), self._app, migrate=False)
        try:
            yield journal
        finally:
            await journal.close()

    async def command(self, session_id: str | UUID, command_id: str | UUID) -> CommandView | None:
        """Where the command stands.

        `None` does not mean that it will not be applied: it may still be in Kafka. It may also have been
        rejected, or forgotten after the dedupe window.
        """
        return await queries.command(
            await self._journals.get(), text_id("session_id", session_id), text_id("command_id", command_id)
        )

    async def state(self, session_id: str | UUID) -> dict[str, Any]:
        """The session's `ctx.state` as last committed. It is empty for a session that has none."""
        return await queries.state(await self._journals.get(), text_id("session_id", session_id))

    async def gates(self, session_id: str | UUID) -> list[OpenGate]:
        """The gates at which the session waits for an answer."""
        return await queries.gates(await self._journals.get(), session_id=text_id("session_id", session_id), limit=None)
