"""What needs an operator now: `status`, `doubts`, `held` and `gates`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ..errors import BrokerError
from ..settings import Settings
from . import output
from .base import FAILED, JsonOption, NameArgument, command
from .inputs import (
    BeforeOption,
    KindOption,
    LimitOption,
    QuotedOption,
    SessionOption,
    journal_of,
    read_optional_id,
    read_time_ms,
)
from .output import shown_id, shown_time

if TYPE_CHECKING:
    from onceward_journal import Journal

    from ..inspect.queries import CommandView, Held, OpenGate, Overview, PartitionView


@command("status")
async def status(settings: Settings, name: NameArgument, as_json: JsonOption = False) -> int:
    """Who holds each partition, its lag, and what is pending. Exits 1 if something needs an operator."""
    from ..inspect import queries

    async with journal_of(settings, name) as journal:
        lag, faults = None, []
        source_lag: dict[str, int] = {}
        try:
            if settings.bootstrap is not None:
                lag, source_lag = await _lags(settings, journal)
        except BrokerError as error:
            # This is when the journal's side is wanted most.
            faults.append(f"The lag is unknown. {error.prose()}")
        overview = await queries.overview(journal, lag)
    overview = replace(overview, alerts=overview.alerts + faults)
    if as_json:
        output.print_json(output.members_of(overview) | {"source_lag": source_lag})
    else:
        _print_overview(overview, source_lag)
    return FAILED if overview.alerts else 0


async def _lags(settings: Settings, journal: "Journal") -> tuple[dict[int, int], dict[str, int]]:
    """Of each partition of the commands, and of each source topic as a whole."""
    from onceward_journal import start_offsets

    from ..kafka.group.lag import Lag

    async with Lag(journal.app, settings) as gauge:
        lag = await gauge.read()
    source_lag = {}
    for topic in await start_offsets.topics(journal):
        async with Lag(journal.app, settings, topic) as gauge:
            source_lag[topic] = sum((await gauge.read(await start_offsets.read(journal, topic))).values())
    return lag, source_lag


def _print_overview(overview: "Overview", source_lag: dict[str, int]) -> None:
    if overview.partitions:
        output.print_table(
            ("partition", "owner", "epoch", "lag", "outbox", "owed"),
            [
                (str(each.partition), _owner(each), str(each.epoch), each.lag, each.outbox, output.counted(each.owed))
                for each in overview.partitions
            ],
        )
        output.say("")
    lag = "unknown" if overview.lag is None else f"{overview.lag:,}"
    output.say(
        f"Workers: {len(overview.workers):,}. Lag: {lag}. Outbox: {overview.outbox:,}. In doubt: {overview.doubts:,}. "
        f"Held: {overview.held:,}. Parked: {overview.parked:,}. Open gates: {overview.gates:,}. "
        f"Decisions filed: {overview.requests:,}."
    )
    for topic, behind in source_lag.items():
        output.say(f"Lag on the source {topic}: {behind:,}.")
    for alert in overview.alerts:
        output.say(f"! {alert}")
    if not overview.alerts:
        output.say("Nothing needs an operator.")


def _owner(partition: "PartitionView") -> str:
    if partition.is_live or not partition.epoch:
        return partition.holder or "nobody yet"
    ago = f"{-partition.remaining_ms // 1000:,} s ago"
    return f"nobody ({partition.holder} expired {ago})" if partition.holder else f"nobody (released {ago})"


@command("doubts")
async def doubts(
    settings: Settings,
    name: NameArgument,
    session: SessionOption = None,
    kind: KindOption = None,
    before: BeforeOption = None,
    limit: LimitOption = 100,
    quoted: QuotedOption = False,
    as_json: JsonOption = False,
) -> None:
    """The commands whose outcome nobody knows, oldest first."""
    from ..inspect import queries

    session_id, before_ms = read_optional_id("session_id", session, quoted), read_time_ms("--before", before)
    async with journal_of(settings, name) as journal:
        found = await queries.doubts(journal, session_id=session_id, kind=kind, before_ms=before_ms, limit=limit + 1)
    output.print_list(found, limit, as_json, _print_doubts, "No command is in doubt.")


def _print_doubts(shown: Sequence["CommandView"]) -> None:
    output.print_table(
        ("started", "session", "command", "kind", "idempotency key", "cause", "next reconcile"),
        [
            (
                shown_time(each.started_ms),
                shown_id(each.session_id),
                shown_id(each.command_id),
                each.command_kind,
                each.runtime_command_id,
                each.error and each.error["code"],
                shown_time(each.due_ms) or "none",
            )
            for each in shown
        ],
    )


@command("held")
async def held(settings: Settings, name: NameArgument, limit: LimitOption = 100, as_json: JsonOption = False) -> None:
    """The sessions that wait for a failed on_settled hook, or for state that could not be saved."""
    from ..inspect import queries

    async with journal_of(settings, name) as journal:
        found = await queries.held(journal, limit=limit + 1)
    output.print_list(found, limit, as_json, print_held, "No session is held.")


def print_held(holds: Sequence["Held"]) -> None:
    output.print_table(
        ("held since", "session", "command", "kind", "tries", "next try", "cause"),
        [
            (
                shown_time(each.since_ms),
                shown_id(each.session_id),
                shown_id(each.command_id),
                each.command_kind,
                each.tries,
                shown_time(each.due_ms) or "none",
                each.error["message"],
            )
            for each in holds
        ],
    )


@command("gates")
async def gates(settings: Settings, name: NameArgument, limit: LimitOption = 100, as_json: JsonOption = False) -> None:
    """The gates at which turns wait for an answer, oldest first."""
    from ..inspect import queries

    async with journal_of(settings, name) as journal:
        found = await queries.gates(journal, limit=limit + 1)
    output.print_list(found, limit, as_json, print_gates, "No gate is open.")


def print_gates(open_gates: Sequence["OpenGate"]) -> None:
    output.print_table(
        ("opened", "session", "gate", "id", "actions", "expires", "prompt"),
        [
            (
                shown_time(each.opened_ms),
                shown_id(each.session_id),
                each.name,
                each.gate_id,
                ", ".join(each.actions),
                shown_time(each.expires_ms) or "never",
                output.clipped(each.prompt),
            )
            for each in open_gates
        ],
    )
