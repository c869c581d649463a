"""Finished commands: lists of them, the search for one, and its story."""

from collections.abc import Iterator
from contextlib import aclosing
from typing import Any

from onceward_contracts import jsontext
from onceward_contracts.batch import RELEASED
from onceward_contracts.members import UUID_PATTERN
from onceward_contracts.records import Attempt, EarlierAttempt, Envelope, Record, unpack
from onceward_journal import Journal, views
from onceward_journal.views import finished, open_work
from onceward_journal.views.finished import FOR_EVER, Opened

from . import sessions, shaping
from .results import CommandView, Fence, Found, Moment, Timeline

EVENTS_SHOWN = 200
# A record has its worker's time. Its block has the database's, from a moment later.
_CLOCK_SLACK_MS = 1000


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
    since_ms, before_ms = since_ms or 0, FOR_EVER if before_ms is None else before_ms
    if session_id is None:
        blocks = finished.by_time(journal, kind, disposition, since_ms - _CLOCK_SLACK_MS, before_ms + _CLOCK_SLACK_MS)
    else:
        blocks = finished.by_session(journal, session_id, 2 * limit)
    found: list[Record] = []
    commit_ms = None
    async with aclosing(blocks):
        async for block in blocks:
            # A commit groups its records by kind, so a session's latest may be in any of its blocks.
            if len(found) >= limit and (session_id is None or block.at_ms != commit_ms):
                break
            commit_ms = block.at_ms
            found += [
                record
                for record in _records(journal, block)
                if kind in (None, record.kind)
                and disposition in (None, record.disposition)
                and since_ms <= record.settled_ms < before_ms
            ]
            if session_id is not None:
                found.sort(key=lambda record: record.sequence, reverse=True)
            del found[limit:]
    return list(map(shaping.settled, found))


def _records(journal: Journal, block: Opened) -> list[Record]:
    return [shaping.readable(journal, stored, f"a record in block {block.block}") for stored in block.records]


async def search(journal: Journal, text: str, limit: int = 20) -> Found:
    """Sessions whose id starts with `text`, and commands that have it as their id or runtime id, open ones first."""
    if not text:
        return Found([], [], 0)
    runtime_id = text.lower() if UUID_PATTERN.fullmatch(text) else text
    found: dict[tuple[str, str], CommandView] = {}

    def consider(view: CommandView) -> None:
        # A command that is settled during the search is met twice, and the later view stands.
        if view.command_id == text or view.runtime_command_id == runtime_id:
            found[view.session_id, view.command_id] = view

    for session_id in await open_work.sessions_mentioning(journal, text, runtime_id):
        if len(found) < limit:
            for item in await open_work.of_session(journal, session_id, list(shaping.OPEN_STATUS)):
                consider(shaping.unfinished(item))
    searched = 0
    async with aclosing(finished.stretches(journal)) as stretches:
        while len(found) < limit and (stretch := await anext(stretches, None)):
            searched += stretch.commands
            async with aclosing(finished.by_name(journal, stretch, text, runtime_id)) as blocks:
                while len(found) < limit and (block := await anext(blocks, None)):
                    for record in _records(journal, block):
                        consider(shaping.settled(record))
    return Found(await views.sessions_starting(journal, text, limit), list(found.values())[:limit], searched)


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
    fences = [Fence(*row) for row in rows]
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
        steps = (*stored.earlier, EarlierAttempt(stored.attempt_id, epoch, stored.started_ms, ""))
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
