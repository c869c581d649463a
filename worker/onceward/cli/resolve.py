"""`resolve` and `release`: an operator's word on a doubt, and on a held session."""

import getpass
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ..errors import SetupError
from ..settings import Settings
from . import output
from .base import FAILED, PENDING, JsonOption, NameArgument, command
from .inputs import (
    BeforeOption,
    DryRunOption,
    KindOption,
    OptionalCommand,
    OptionalSession,
    QuotedOption,
    journal_of,
    read_json,
    read_optional_id,
    read_time_ms,
)

if TYPE_CHECKING:
    from onceward_contracts.records import Request
    from onceward_journal import Journal

WhoOption = Annotated[str | None, typer.Option("--who", help="Who decided, if not this system's user.")]
WhyOption = Annotated[str | None, typer.Option("--why", help="The evidence, for whoever reads this later.")]
WaitOption = Annotated[float, typer.Option(metavar="SECONDS", min=0, help="How long a live holder is waited for.")]


@command("resolve")
async def resolve(
    settings: Settings,
    name: NameArgument,
    session: OptionalSession = None,
    command_id: OptionalCommand = None,
    applied: Annotated[bool, typer.Option("--applied", help="The effect happened.")] = False,
    not_applied: Annotated[bool, typer.Option("--not-applied", help="It did not, and no longer can.")] = False,
    result: Annotated[str | None, typer.Option(metavar="JSON", help="What the handler would have returned.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every doubt that SESSION, --kind and --before allow.")] = False,
    kind: KindOption = None,
    before: BeforeOption = None,
    who: WhoOption = None,
    why: WhyOption = None,
    wait: WaitOption = 30,
    dry_run: DryRunOption = False,
    quoted: QuotedOption = False,
    as_json: JsonOption = False,
) -> int:
    """Decide a command that is in doubt. The decision is final. Exits 3 while it waits for a lease holder."""
    from ..inspect import queries, resolving

    if applied == not_applied:
        raise SetupError("Give one of --applied and --not-applied.")
    if every and (command_id is not None or result is not None):
        raise SetupError("--all decides many commands, so it takes no COMMAND and no --result.")
    if not every and (command_id is None or kind is not None or before is not None):
        raise SetupError("Give SESSION COMMAND for one doubt, or --all with any of SESSION, --kind and --before.")
    action: Literal["applied", "not_applied"] = "applied" if applied else "not_applied"
    session_id = read_optional_id("session_id", session, quoted)
    command_id = read_optional_id("command_id", command_id, quoted)
    value, before_ms = read_json("--result", result), read_time_ms("--before", before)
    async with journal_of(settings, name) as journal:
        if session_id is not None and command_id is not None:
            names = [(session_id, command_id)]
        else:
            doubts = await queries.doubts(journal, session_id=session_id, kind=kind, before_ms=before_ms, limit=None)
            names = [(doubt.session_id, doubt.command_id) for doubt in doubts]
        requests = [resolving.request(action, *each, result=value, who=who or _user(), why=why) for each in names]
        return await _carry_out(journal, requests, wait, dry_run, as_json)


@command("release")
async def release(
    settings: Settings,
    name: NameArgument,
    session: OptionalSession = None,
    command_id: OptionalCommand = None,
    every: Annotated[bool, typer.Option("--all", help="Every held session.")] = False,
    who: WhoOption = None,
    why: WhyOption = None,
    wait: WaitOption = 30,
    dry_run: DryRunOption = False,
    quoted: QuotedOption = False,
    as_json: JsonOption = False,
) -> int:
    """Free a held session. What its failed on_settled hook would have done is skipped for good."""
    from ..inspect import queries, resolving

    if every == (session is not None):
        raise SetupError("Give a SESSION, or --all.")
    session_id = read_optional_id("session_id", session, quoted)
    command_id = read_optional_id("command_id", command_id, quoted)
    async with journal_of(settings, name) as journal:
        if session_id is not None and command_id is not None:
            names = [(session_id, command_id)]
        else:
            holds = await queries.held(journal, session_id=session_id, limit=None)
            names = [(hold.session_id, hold.command_id) for hold in holds]
        requests = [resolving.request("release", *each, who=who or _user(), why=why) for each in names]
        status = await _carry_out(journal, requests, wait, dry_run, as_json)
    return status if requests or every else FAILED


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        # A container's user often has no name.
        return "an operator"


async def _carry_out(
    journal: "Journal", requests: Sequence["Request"], wait: float, dry_run: bool, as_json: bool
) -> int:
    from ..inspect import resolving

    with output.progress("Deciding", len(requests)) as advance:
        resolutions = await resolving.resolve(journal, requests, wait_seconds=wait, dry_run=dry_run, advance=advance)
    if as_json:
        output.print_json(resolutions)
    elif not resolutions:
        output.say("Nothing that matches waits for a decision.")
    else:
        output.print_table(
            ("session", "command", "request", ""),
            [
                (
                    output.shown_id(each.session_id),
                    output.shown_id(each.command_id),
                    output.Word(each.verdict),
                    each.explanation,
                )
                for each in resolutions
            ],
        )
    verdicts = {each.verdict for each in resolutions}
    return FAILED if "refused" in verdicts else PENDING if "pending" in verdicts else 0
