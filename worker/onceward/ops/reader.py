"""Reads what the journal knows, for a front end. It needs no broker, takes no lease and writes nothing."""

from typing import Any, Self
from uuid import UUID

from onceward_contracts import members
from onceward_journal import Journal, open_journal

from ..errors import SetupError
from ..settings import Settings, check_app_name
from . import queries
from .queries import CommandView, OpenGate

__all__ = ["CommandView", "OpenGate", "Reader"]


class Reader:
    """Use as `async with Reader("billing", journal=...) as reader`. Any number of tasks may share one."""

    def __init__(self, app: str, settings: Settings | None = None, **changes: Any) -> None:
        settings = Settings(**changes) if settings is None else settings.with_changes(**changes)
        self._app = check_app_name(app)
        self._settings = settings
        self._opened: Journal | None = None

    async def __aenter__(self) -> Self:
        self._opened = await open_journal(self._settings.required("journal"), self._app, migrate=False)
        return self

    async def __aexit__(self, *exception: object) -> None:
        journal, self._opened = self._journal, None
        await journal.close()

    @property
    def _journal(self) -> Journal:
        if self._opened is None:
            raise SetupError("The reader is not open. Use it inside `async with Reader(...) as reader:`.")
        return self._opened

    async def command(self, session_id: str | UUID, command_id: str | UUID) -> CommandView | None:
        """Where the command stands.

        `None` does not mean that it will not be applied: it may still be in Kafka. It may also have been
        rejected, or forgotten after the dedupe window.
        """
        return await queries.command(self._journal, _id("session_id", session_id), _id("command_id", command_id))

    async def state(self, session_id: str | UUID) -> dict[str, Any]:
        """The session's `ctx.state` as last committed. It is empty for a session that has none."""
        return await queries.state(self._journal, _id("session_id", session_id))

    async def gates(self, session_id: str | UUID) -> list[OpenGate]:
        """The gates at which the session waits for an answer."""
        return await queries.gates(self._journal, session_id=_id("session_id", session_id), limit=None)


def _id(member: str, value: str | UUID) -> str:
    # As the client sends it.
    return members.identity(member, str(value) if isinstance(value, UUID) else value)
