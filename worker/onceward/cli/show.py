"""What happened to a command: `show`, `commands` and `search`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from onceward_contracts.wire import DispositionName

from ..settings import Settings
from . import output
from .base import FAILED, JsonOption, NameArgument, command
from .inputs import (
    BeforeOption,
    KindOption,
    LimitOption,
    OptionalCommand,
    QuotedOption,
    SessionArgument,
    SessionOption,
    SinceOption,
    journal_of,
    read_id,
    read_optional_id,
    read_time_ms,
)
from .output import Word, clipped, shown_id, shown_json, shown_time
from .status import print_gates, print_held

if TYPE_CHECKING:
    from onceward_journal import Journal

    from ..inspect.queries import CommandView, Timeline

_UNKNOWN = "It may still be in Kafka, or have been rejected (see `dead-letters`), or be past the dedupe window."


@command("show")
async def show(
    settings: Settings,
    name: NameArgument,
    session: SessionArgument,
    command_id: OptionalCommand = None,
    limit: LimitOption = 20,
    quoted: QuotedOption = False,
    as_json: JsonOption = False,
) -> int:
    """A session with its latest commands, or one command's timeline. Exits 1 if the journal has no such thing."""
    from ..inspect import queries

    session_id = read_id("session_id", session, quoted)
    command_id = read_optional_id("command_id", command_id, quoted)
    async with journal_of(settings, name) as journal:
        if command_id is None:
            return await _show_session(journal, session_id, limit, as_json)
        timeline = await queries.timeline(journal, session_id, command_id)
    if as_json:
        output.print_json(timeline)
    elif timeline is not None:
        _print_timeline(timeline)
    if timeline is None:
        output.warn(f"The journal has no command {shown_id(command_id)} in session {shown_id(session_id)}. {_UNKNOWN}")
    return 0 if timeline else FAILED


async def _show_session(journal: "Journal", session_id: str, limit: int, as_json: bool) -> int:
    from ..inspect import queries

    view = await queries.session(journal, session_id)
    if view is None:
        if as_json:
            output.print_json(None)
        output.warn(f"The journal has no session {shown_id(session_id)}. {_UNKNOWN}")
        return FAILED
    finished = await queries.commands(journal, session_id=session_id, limit=limit + 1)
    if as_json:
        output.print_json(output.members_of(view) | {"commands": finished[:limit], "has_more": len(finished) > limit})
        return 0
    output.print_facts(
        {
            "session": shown_id(session_id),
            "partition": str(view.partition),
            "sequence": str(view.sequence),
            "last written": shown_time(view.touched_ms),
            "owed": output.counted(view.owed),
            "state": shown_json(view.state),
        }
    )
    output.say("")
    if view.held:
        print_held(view.held)
        output.say("")
    if view.gates:
        print_gates(view.gates)
        output.say("")
    output.print_list(view.unfinished + finished, limit + len(view.unfinished), False, _print_commands, "No commands.")
    return 0


def _print_timeline(timeline: "Timeline") -> None:
    view, delivered = timeline.command, dict(timeline.delivered or {})
    for member in ("session_id", "command_id", "command_kind"):
        delivered.pop(member, None)
    output.print_facts(
        {
            "session": shown_id(view.session_id),
            "command": shown_id(view.command_id),
            "kind": f"{view.command_kind} ({view.effects})" if view.effects else view.command_kind,
            "status": Word(view.standing),
            "outcome": view.outcome,
            "basis": view.basis,
            "decided by": view.who,
            "because": view.why,
            "result": shown_json(view.result),
            "error": output.shown_error(view.error),
            "next try": shown_time(view.due_ms),
            "session waits": "yes" if view.holds_session else None,
            "decision filed": timeline.requested,
            "attempt": view.attempt_id and f"{shown_id(view.attempt_id)}, of epoch {view.attempt_journal_epoch}",
            "idempotency key": view.runtime_command_id,
            "trace id": view.trace_id,
            "partition": None if timeline.partition is None else str(timeline.partition),
            **{member: shown_json(value) for member, value in delivered.items()},
        }
    )
    if timeline.moments:
        output.say("")
        output.print_table(
            ("time", "epoch", "sequence", "what", "", ""),
            [
                (
                    shown_time(each.at_ms),
                    str(each.epoch),
                    str(each.sequence or ""),
                    each.what,
                    Word(each.name) if each.what in ("disposition", "open") else each.name,
                    f"{each.note} {clipped(shown_json(each.data))}".strip(),
                )
                for each in timeline.moments
            ],
        )
    if timeline.has_more_events:
        output.warn("It caused more events than these. `tail --events` shows them all.")


@command("commands")
async def commands(
    settings: Settings,
    name: NameArgument,
    session: SessionOption = None,
    kind: KindOption = None,
    disposition: Annotated[DispositionName | None, typer.Option(help="Only this disposition.")] = None,
    since: SinceOption = None,
    before: BeforeOption = None,
    limit: LimitOption = 50,
    quoted: QuotedOption = False,
    as_json: JsonOption = False,
) -> None:
    """Settled commands, the latest first."""
    from ..inspect import queries

    async with journal_of(settings, name) as journal:
        found = await queries.commands(
            journal,
            session_id=read_optional_id("session_id", session, quoted),
            kind=None if kind is None else read_id("command_kind", kind),
            disposition=disposition,
            since_ms=read_time_ms("--since", since),
            before_ms=read_time_ms("--before", before),
            limit=limit + 1,
        )
    output.print_list(found, limit, as_json, _print_commands, "No settled command matches.")


@command("search")
async def search(
    settings: Settings,
    name: NameArgument,
    text: Annotated[str, typer.Argument(help="The start of a session id, a command id, or an idempotency key.")],
    limit: LimitOption = 20,
    quoted: QuotedOption = False,
    as_json: JsonOption = False,
) -> int:
    """Find a session or a command by one of its ids. Exits 1 if there is none."""
    from ..inspect import queries

    async with journal_of(settings, name) as journal:
        found = await queries.search(journal, read_id("TEXT", text, quoted), limit)
    if as_json:
        output.print_json(found)
    else:
        if found.sessions:
            output.print_table(("sessions that start so",), [(shown_id(each),) for each in found.sessions])
        if found.commands:
            _print_commands(found.commands)
        if not (found.sessions or found.commands):
            output.say(f"Nothing found. Settled commands searched: {found.commands_searched:,}.")
    return 0 if found.sessions or found.commands else FAILED


def _print_commands(views: Sequence["CommandView"]) -> None:
    output.print_table(
        ("time", "session", "command", "kind", "status", "outcome", "error"),
        [
            (
                shown_time(each.settled_ms or each.started_ms),
                shown_id(each.session_id),
                shown_id(each.command_id),
                each.command_kind,
                Word(each.standing),
                each.outcome,
                each.error and each.error["code"],
            )
            for each in views
        ],
    )
