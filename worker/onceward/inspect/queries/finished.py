"""Finished commands: lists of them, the search for one, and its story."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from typing import Any

from onceward_contracts import jsontext
from onceward_contracts.members import UUID_PATTERN
from onceward_contracts.records import Attempt, Envelope, Record, Step, pack, unpack
from onceward_contracts.rules.writing import RELEASED
from onceward_contracts.wire import CommandKeys
from onceward_journal import Journal, views

from . import sessions, shaping
from .results import CommandView, Fence, Found, Moment, Timeline

EVENTS_SHOWN = 200
COMMANDS_SEARCHED = 4000
OPEN_SEARCHED = 500
_RECORDS_PER_READ = 50
_FOR_EVER = 2**62


async def commands(
    journal: Journal,
    *,
    session_id: str | None = None,
    kind: str | None = None,
    disposition: str | None = None,
    since_ms: int | None = None,
    before_ms: int | None = None,
    limit: int = 50,
) -> list[CommandView]:
    """Finished commands, the latest first."""
    since_ms, before_ms = since_ms or 0, _FOR_EVER if before_ms is None else before_ms
    if session_id is None:
        pages = views.newest_keys(journal, kind, disposition, since_ms, before_ms)
    else:
        pages = _keys_of_session(journal, session_id, limit)
    found = []
    async with aclosing(pages):
        async for keys in pages:
            for start in range(0, len(keys), _RECORDS_PER_READ):
                part = keys[start : start + _RECORDS_PER_READ]
                rows = await journal.find(part)
                found += [
                    shaping.settled(record)
                    for record in (shaping.record_of(journal, rows[key]) for key in part if key in rows)
                    if session_id in (None, record.session_id)
                    and kind in (None, record.kind)
                    and disposition in (None, record.disposition)
                    and since_ms <= record.settled_ms < before_ms
                ]
                if len(found) >= limit:
                    return found[:limit]
    return found


async def _keys_of_session(journal: Journal, session_id: str, first_page: int) -> AsyncGenerator[list[str], None]:
    prefix = CommandKeys(journal.app, session_id).prefix
    before, size = _FOR_EVER, max(first_page, 2)
    while True:
        rows = await views.keys_of_session(journal, prefix, before, size)
        if len(rows) < size:
            yield [row[0] for row in rows]
            return
        # Sessions that share a prefix can share a sequence, so the last one is left whole for the next page.
        yield [key for key, sequence in rows if sequence > rows[-1][1]]
        before, size = rows[-1][1] + 1, min(8 * size, 50_000)


async def search(journal: Journal, text: str, limit: int = 20) -> Found:
    """Sessions whose id starts with `text`, and commands that have it as their id or their derived runtime id."""
    if not text:
        return Found([], [], 0)
    found = []
    for kind in shaping.OPEN_STATUS:
        unfinished = await sessions.listed(journal, kind, None, OPEN_SEARCHED, shaping.unfinished)
        found += [view for view in unfinished if text in (view.command_id, view.runtime_command_id)]
    keys = [text.lower()] if UUID_PATTERN.fullmatch(text) else []
    searched, packed = 0, pack(text)
    async with aclosing(views.newest_keys(journal, None, None, 0, _FOR_EVER)) as pages:
        async for page in pages:
            page = page[: COMMANDS_SEARCHED - searched]
            searched += len(page)
            heads = dict(map(tuple, await views.record_heads(journal, page)))
            keys += [key for key in page if packed in heads.get(key, b"")]
            if searched >= COMMANDS_SEARCHED:
                break
    for start in range(0, len(keys), _RECORDS_PER_READ):
        if len(found) < limit:
            for key, row in (await journal.find(keys[start : start + _RECORDS_PER_READ])).items():
                record = shaping.record_of(journal, row)
                if record.command_id == text or key == text.lower():
                    found.append(shaping.settled(record))
    return Found(await views.sessions_starting(journal, text, limit), found[:limit], searched)


async def timeline(journal: Journal, session_id: str, command_id: str) -> Timeline | None:
    located = await sessions.locate(journal, session_id, command_id)
    if located is None:
        return None
    view, stored = located
    partition = await journal.home(session_id)
    raw = (stored.envelope if isinstance(stored, Attempt) else stored).raw
    events = await _events(journal, view)
    moments = [] if isinstance(stored, Envelope) else list(_story(view, stored, events[:EVENTS_SHOWN]))
    epochs = {moment.epoch for moment in moments}
    rows = [] if partition is None else await views.fences(journal, partition, epochs)
    fences = [Fence(row[0], row[1], row[2], row[3], bool(row[4])) for row in rows]
    leases = [
        Moment("lease", fence.holder, fence.epoch, fence.at_ms, note="after a crash" if fence.after_crash else "")
        for fence in fences
    ]
    holds = await sessions.held(journal, session_id=session_id, limit=None) if view.holds_session else []
    requests = (await views.requests(journal)).values() if view.holds_session or view.status == "in_doubt" else []
    return Timeline(
        view,
        partition,
        jsontext.load(raw) if raw else None,
        sorted(leases + moments, key=lambda moment: moment.epoch),
        fences,
        len(events) > EVENTS_SHOWN,
        next((hold for hold in holds if hold.command_id == command_id), None),
        next(
            (each.action for each in requests if (each.session_id, each.command_id) == (session_id, command_id)), None
        ),
    )


async def _events(journal: Journal, view: CommandView) -> list[Moment]:
    if view.runtime_command_id is None:
        return []
    after = view.prefix_sequence or 0
    rows = await views.events_caused(journal, view.session_id, view.runtime_command_id, after, EVENTS_SHOWN + 1)
    return [
        _moment(event, epoch, at_ms, is_effect)
        for epoch, at_ms, is_effect, body in rows
        for event in map(jsontext.load, unpack(body, list[bytes])[: EVENTS_SHOWN + 1])
    ]


def _moment(event: dict[str, Any], epoch: int, at_ms: int, is_effect: bool) -> Moment:
    name, data, note = event["name"], event["data"], "" if is_effect else "on_settled"
    if name == RELEASED and not is_effect and isinstance(data, dict):
        return Moment("release", data.get("who") or "", epoch, at_ms, event["sequence"], data.get("why") or "")
    return Moment("event", name, epoch, at_ms, event["sequence"], note, data)


def _story(view: CommandView, stored: Record | Attempt, events: list[Moment]) -> Iterator[Moment]:
    epoch = stored.attempt_epoch if isinstance(stored, Record) else stored.epoch
    if stored.prefix_sequence:
        steps = (*stored.earlier, Step(stored.attempt_id, epoch, stored.started_ms, ""))
        yield Moment("prefix", stored.kind, steps[0].epoch, steps[0].started_ms, stored.prefix_sequence)
        for step in steps:
            yield Moment("attempt", step.attempt_id or "", step.epoch, step.started_ms)
            if step.ended_by:
                yield Moment("attempt_ended", step.attempt_id or "", step.epoch, None, note=step.ended_by)
    code = stored.error["code"] if stored.error else ""
    if isinstance(stored, Attempt):
        yield from events
        yield Moment("open", view.status, epoch, None, note=code)
        return
    note = ", ".join(filter(None, (stored.outcome, code, view.basis and f"on the word of: {view.basis}")))
    ending = Moment("disposition", view.standing, stored.lease_epoch, stored.settled_ms, stored.sequence, note)
    yield from sorted([*events, ending], key=lambda moment: moment.sequence or 0)
