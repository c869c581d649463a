"""One session, one command, and the open work of all sessions."""

from collections.abc import Callable
from contextlib import aclosing
from dataclasses import replace
from typing import Any, TypeVar

from onceward_contracts import jsontext
from onceward_contracts.records import DOUBT, HOLD, Attempt, Envelope, Record, unpack
from onceward_contracts.session import Session
from onceward_contracts.wire import CommandKeys
from onceward_journal import Journal, views
from onceward_journal.views import DebtRow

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
    while not waiting and (page := await journal.parked(Session(session_id, 0), after, 5000, _PARKED_PAGE_BYTES)):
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
    # Debts first: a command moves from there to its record, and never back.
    debts = await views.debts_of_session(journal, session_id, [*shaping.OPEN_STATUS, HOLD])
    if row := (await journal.find([key])).get(key):
        record = shaping.record_of(journal, row)
        is_held = any((debt.kind, debt.key) == (HOLD, key) for debt in debts)
        return replace(shaping.settled(record), holds_session=is_held), record
    for debt in debts:
        if debt.kind != HOLD and debt.key in ("", key) and (attempt := unpack(debt.body, Attempt)).key == key:
            return shaping.unfinished(debt), attempt
    return None


async def command(journal: Journal, session_id: str, command_id: str) -> CommandView | None:
    """`None` if the journal has no trace of it: it is still in Kafka, was rejected, or has been forgotten."""
    found = await locate(journal, session_id, command_id)
    return found[0] if found else None


async def state(journal: Journal, session_id: str) -> dict[str, Any]:
    row = await views.session(journal, session_id)
    stored: dict[str, Any] = jsontext.load(row[3]) if row and row[3] else {}
    return stored


async def session(journal: Journal, session_id: str) -> SessionView | None:
    row = await views.session(journal, session_id)
    if row is None:
        return None
    partition, sequence, touched_ms, stored = row
    debts = await views.debts_of_session(journal, session_id, [*shaping.OPEN_STATUS, HOLD, shaping.GATE])
    return SessionView(
        session_id,
        partition,
        sequence,
        touched_ms,
        jsontext.load(stored or b"{}"),
        await views.debt_counts_of_session(journal, session_id),
        [shaping.unfinished(debt) for debt in debts if debt.kind in shaping.OPEN_STATUS],
        [shaping.held(debt) for debt in debts if debt.kind == HOLD],
        [shaping.gate(debt) for debt in debts if debt.kind == shaping.GATE],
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
    shape: Callable[[DebtRow], Shaped],
    wanted: Callable[[Shaped], bool] = lambda shaped: True,
) -> list[Shaped]:
    if session_id is not None:
        debts = await views.debts_of_session(journal, session_id, [kind])
        return [shaped for shaped in map(shape, debts) if wanted(shaped)][:limit]
    found = []
    rows = views.debts_of_kind(journal, kind, min(max(limit or _PAGE_ROWS, 50), _PAGE_ROWS))
    async with aclosing(rows):
        async for debt in rows:
            if wanted(shaped := shape(debt)):
                found.append(shaped)
                if len(found) == limit:
                    break
    return found
