"""What each view asks of the journal. Each gives the values for the template of its own name."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from aiohttp import web

from onceward_contracts import members
from onceward_contracts.problem import choices, quote
from onceward_journal import Journal

from ..inspect import queries
from . import charts
from .sources import SAMPLE_SECONDS, LagWatch

SPANS = {"5m": 300, "1h": 3600, "24h": 86_400}
LIMITS = (50, 200, 1000)
LATEST_SHOWN = 8

Values = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Question:
    journal: Journal
    lag: LagWatch
    query: Mapping[str, str]

    def id(self, name: str) -> str:
        return members.identity(name, self.query.get(name))

    def choice(self, name: str, allowed: Collection[str]) -> str | None:
        given = self.query.get(name) or None
        if given is not None and given not in allowed:
            raise web.HTTPBadRequest(text=f"{quote(name)} cannot be {quote(given)}. {choices(allowed, None)}")
        return given

    def time_ms(self, name: str) -> int | None:
        if not (given := self.query.get(name)):
            return None
        try:
            moment = datetime.fromisoformat(given)
        except ValueError:
            raise web.HTTPBadRequest(text=f"{quote(name)} takes a time in UTC, such as 2031-03-09T07:05.") from None
        return max(0, round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000))

    @property
    def limit(self) -> int:
        return int(self.choice("limit", list(map(str, LIMITS))) or LIMITS[0])


async def overview(asked: Question) -> Values:
    span = asked.choice("span", SPANS) or "1h"
    buckets = await queries.throughput(asked.journal, SPANS[span])
    # Taken together, or a sample that arrives during the queries would show in the chart and not in the total.
    lag, lag_chart = asked.lag.latest, charts.lag(buckets, asked.lag.history, 3000 * SAMPLE_SECONDS)
    return {
        "overview": await queries.overview(asked.journal, lag),
        "latest": await queries.commands(asked.journal, limit=LATEST_SHOWN),
        "span": span,
        "spans": SPANS,
        "step_ms": buckets[0].to_ms - buckets[0].from_ms,
        "totals": {name: sum(each.counts.get(name, 0) for each in buckets) for name in charts.DISPOSITIONS},
        "is_estimate": any(bucket.is_estimate for bucket in buckets),
        "throughput": charts.throughput(buckets),
        "lag": asked.lag,
        "lag_chart": lag_chart,
    }


async def doubts(asked: Question) -> Values:
    return {
        "doubts": await queries.doubts(asked.journal, limit=asked.limit),
        "held": await queries.held(asked.journal, limit=asked.limit),
    }


async def gates(asked: Question) -> Values:
    return {"gates": await queries.gates(asked.journal, limit=asked.limit)}


async def commands(asked: Question) -> Values:
    kind = asked.query.get("kind", "").strip() or None
    if kind is not None and not members.KIND_PATTERN.fullmatch(kind):
        raise web.HTTPBadRequest(text=f"{quote(kind)} cannot be a kind, which matches {members.KIND_PATTERN.pattern}.")
    found = await queries.commands(
        asked.journal,
        kind=kind,
        disposition=asked.choice("disposition", charts.DISPOSITIONS),
        before_ms=asked.time_ms("before"),
        limit=asked.limit,
    )
    return {"commands": found, "dispositions": charts.DISPOSITIONS}


async def search(asked: Question) -> Values:
    text = asked.query.get("q", "")
    found = await queries.search(asked.journal, members.identity("q", text) if text else "", asked.limit)
    # Spaces may be part of an id, and far more often come from pasting one.
    if not (found.sessions or found.commands) and text != text.strip():
        found = await queries.search(asked.journal, text.strip(), asked.limit)
    return {"text": text, "found": found}


async def session(asked: Question) -> Values:
    session_id = asked.id("session")
    found = await queries.session(asked.journal, session_id)
    if found is None:
        raise web.HTTPNotFound(text=f"The journal has no session {quote(session_id)}.")
    return {
        "session": found,
        "commands": await queries.commands(asked.journal, session_id=session_id, limit=asked.limit),
    }


async def command(asked: Question) -> Values:
    session_id, command_id = asked.id("session"), asked.id("command")
    timeline = await queries.timeline(asked.journal, session_id, command_id)
    if timeline is None:
        raise web.HTTPNotFound(
            text=f"The journal has no command {quote(command_id)} in the session {quote(session_id)}. It may still be "
            "waiting in Kafka, have been rejected (see `onceward dead-letters`), or be older than the dedupe window."
        )
    return {"timeline": timeline, "command": timeline.command}


Page = Callable[[Question], Awaitable[Values]]
PAGES: dict[str, Page] = {"/": overview} | {
    f"/{page.__name__}": page for page in (doubts, gates, commands, search, session, command)
}
