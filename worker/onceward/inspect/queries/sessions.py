"""One session, one command, and the open work of all sessions."""

from collections.abc import Callable
from contextlib import aclosing
from dataclasses import replace
from typing import Any, TypeVar

from onceward_contracts import jsontext
from onceward_contracts.records import DOUBT, HOLD, Attempt, Envelope, Record, unpack
from onceward_contracts.session import index_key
from onceward_contracts.wire import CommandKeys
from onceward_journal import Journal, views
from onceward_journal.views import open_work
from onceward_journal.views.open_work import PendingRow

from . import shaping
from .results import CommandView, Held, OpenGate, SessionView

Shaped = TypeVar("Shaped")
_PAGE_ROWS = 500
_PARKED_PAGE_BYTES = 4_000_000


async def locate(
    journal: Journal, session_id: str, command_id: str
) -> tuple[CommandView, Record | Attempt | Envelope] | None:
    """A command, with what is stored of it."""
    key = CommandKeys(journal.app, session_id).of(command_id)
    if found := await _begun(journal, session_id, command_id, key):
        return found
    waiting = None
    after = ""
    while not waiting and (page := await journal.parked(session_id.encode(), after, 5000, _PARKED_PAGE_BYTES)):
        after = page[-1][0]
        for _, envelope in page:
            record = jsontext.load(envelope.raw or b"{}")
            if not waiting and record.get("command_id") == command_id:
                waiting = shaping.parked(session_id, command_id, record["command_kind"], envelope.trace), envelope
    # It may have left the tail while that was being read.
    return waiting or await _begun(journal, session_id, command_id, key)


async def _begun(
    journal: Journal, session_id: str, command_id: str, key: str
) -> tuple[CommandView, Record | Attempt] | None:
    # Open work first: a command moves from there to its record, and never back.
    items = await open_work.of_session(journal, session_id, [*shaping.OPEN_STATUS, HOLD])
    index_keys = [index_key(stem, key) for stem in (await journal.stems([session_id])).values()]
    for stored in (await journal.find(index_keys)).values():
        record = shaping.readable(journal, stored, f"the record under {key}")
        is_held = any((item.kind, item.key) == (HOLD, key) for item in items)
        return replace(shaping.settled(record), holds_session=is_held), record
    for item in items:
        if item.kind != HOLD and item.key in ("", key) and (attempt := unpack(item.body, Attempt)).key == key:
            return shaping.unfinished(item), attempt
    return None


async def command(journal: Journal, session_id: str, command_id: str) -> CommandView | None:
    """`None` if the journal has no trace of it: it is still in Kafka, was rejected, or has been forgotten."""
    found = await locate(journal, session_id, command_id)
    return found[0] if found else None


async def state(journal: Journal, session_id: str) -> dict[str, Any]:
    row = await views.session(journal, session_id)
    stored: dict[str, Any] = jsontext.load(row.state) if row and row.state else {}
    return stored


async def session(journal: Journal, session_id: str) -> SessionView | None:
    row = await views.session(journal, session_id)
    if row is None:
        return None
    partition, sequence, touched_ms, stored = row
    items = await open_work.of_session(journal, session_id, [*shaping.OPEN_STATUS, HOLD, shaping.GATE])
    return SessionView(
        session_id,
        partition,
        sequence,
        touched_ms,
        jsontext.load(stored or b"{}"),
        await open_work.counts_of_session(journal, session_id),
        [shaping.unfinished(item) for item in items if item.kind in shaping.OPEN_STATUS],
        [shaping.held(item) for item in items if item.kind == HOLD],
        [shaping.gate(item) for item in items if item.kind == shaping.GATE],
    )


async def doubts(
    journal: Journal,
    *,
    session_id: str | None = None,
    kind: str | None = None,
    before_ms: int | None = None,
    limit: int | None = 100,
) -> list[CommandView]:
    """The oldest first."""

    def wanted(doubt: CommandView) -> bool:
        return kind in (None, doubt.command_kind) and (before_ms is None or (doubt.started_ms or 0) < before_ms)

    return await listed(journal, DOUBT, session_id, limit, shaping.unfinished, wanted)


async def held(journal: Journal, *, session_id: str | None = None, limit: int | None = 100) -> list[Held]:
    return await listed(journal, HOLD, session_id, limit, shaping.held)


async def gates(journal: Journal, *, session_id: str | None = None, limit: int | None = 100) -> list[OpenGate]:
    return await listed(journal, shaping.GATE, session_id, limit, shaping.gate)


async def listed(
    journal: Journal,
    kind: str,
    session_id: str | None,
    limit: int | None,
    shape: Callable[[PendingRow], Shaped],
    wanted: Callable[[Shaped], bool] = lambda shaped: True,
) -> list[Shaped]:
    if session_id is not None:
        items = await open_work.of_session(journal, session_id, [kind])
        return [shaped for shaped in map(shape, items) if wanted(shaped)][:limit]
    found = []
    rows = open_work.of_kind(journal, kind, min(max(limit or _PAGE_ROWS, 50), _PAGE_ROWS))
    async with aclosing(rows):
        async for item in rows:
            if wanted(shaped := shape(item)):
                found.append(shaped)
                if len(found) == limit:
                    break
    return found
