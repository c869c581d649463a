"""`dead-letters list`, `show` and `redrive`."""

import base64
import re
import sys
import tempfile
import time
from collections import deque
from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from onceward_contracts import wire
from onceward_contracts.problem import quote

from ..errors import SetupError
from ..settings import Settings
from . import output
from .base import FAILED, JsonOption, NameArgument, cli, command
from .inputs import DryRunOption, LimitOption, QuotedOption, SessionOption, SinceOption, read_optional_id, read_time_ms
from .output import Word, shown_id, shown_time
from .send import send_spooled

if TYPE_CHECKING:
    from ..inspect.dead_letters import DeadLetter, Place

group = typer.Typer(help="Look at what was rejected or failed, and send it again.", no_args_is_help=True)
cli.add_typer(group, name="dead-letters", rich_help_panel="Decide")

_PLACE = re.compile(r"(?:(\d{1,9}):)?(\d{1,18})", re.ASCII)
_PLACE_HELP = "As `list` prints it: OFFSET, or PARTITION:OFFSET."
CodeOption = Annotated[str | None, typer.Option("--code", help="Only this error code.")]
TypeOption = Annotated[Literal["rejected", "refused"] | None, typer.Option("--type", help="Only this type.")]


def _place(text: str) -> "Place":
    if not (match := _PLACE.fullmatch(text)):
        raise SetupError(f"Name a dead letter by OFFSET or PARTITION:OFFSET, not {quote(text)}.")
    return int(match[1] or 0), int(match[2])


async def _matching(
    letters: AsyncIterator["DeadLetter"], session_id: str | None, code: str | None, letter_type: str | None
) -> AsyncIterator["DeadLetter"]:
    async for letter in letters:
        if (
            session_id in (None, letter.session_id)
            and code in (None, letter.code)
            and letter_type in (None, letter.type)
        ):
            yield letter


def _summary(letter: "DeadLetter") -> dict[str, Any]:
    members = output.members_of(letter)
    del members["raw"]
    return {"letter": letter.place, **members}


@command("list", parent=group)
async def list_letters(
    settings: Settings,
    name: NameArgument,
    session: SessionOption = None,
    code: CodeOption = None,
    letter_type: TypeOption = None,
    since: SinceOption = None,
    limit: LimitOption = 50,
    quoted: QuotedOption = False,
    as_json: JsonOption = False,
) -> None:
    """The latest dead letters, with their causes."""
    from ..inspect import dead_letters

    letters = dead_letters.read(name, settings, since_ms=read_time_ms("--since", since))
    latest: deque[dict[str, Any]] = deque(maxlen=limit + 1)
    with output.progress("Reading", None) as advance:
        async for letter in _matching(letters, read_optional_id("session_id", session, quoted), code, letter_type):
            latest.appendleft(_summary(letter))
            advance(1)
    output.print_list(list(latest), limit, as_json, _print_letters, "No dead letter matches.")


def _print_letters(letters: Sequence[dict[str, Any]]) -> None:
    output.print_table(
        ("letter", "time", "session", "command", "type", "outcome", "code"),
        [
            (
                each["letter"],
                shown_time(each["at_ms"]),
                shown_id(each["session_id"]),
                shown_id(each["command_id"]),
                Word(each["type"] or ""),
                each["outcome"],
                each["code"],
            )
            for each in letters
        ],
    )


@command("show", parent=group)
async def show(
    settings: Settings,
    name: NameArgument,
    place: Annotated[str, typer.Argument(metavar="LETTER", help=_PLACE_HELP)],
    raw: Annotated[bool, typer.Option("--raw", help="Write only its original bytes, to a file or a pipe.")] = False,
    as_json: JsonOption = False,
) -> None:
    """One dead letter: its cause, its origin and its bytes."""
    from ..inspect import dead_letters

    if raw and as_json:
        raise SetupError("Give --raw or --json, and not both.")
    if raw and sys.stdout.isatty():
        raise SetupError("--raw writes bytes that a terminal could obey. Send them to a file or a pipe.")
    (letter,) = [each async for each in dead_letters.read(name, settings, [_place(place)])]
    value = letter.raw or b""
    text = value.decode(errors="backslashreplace")
    if raw:
        sys.stdout.buffer.write(value)
    elif as_json:
        output.print_json(_summary(letter) | {"text": text, "base64": base64.b64encode(value).decode()})
    else:
        output.print_facts(
            {
                "letter": letter.place,
                "time": shown_time(letter.at_ms),
                "session": shown_id(letter.session_id),
                "command": shown_id(letter.command_id),
                "type": Word(letter.type or ""),
                "outcome": letter.outcome,
                "code": letter.code,
                "cause": letter.error.get("message") if isinstance(letter.error, dict) else letter.error,
                "source": output.shown_json(letter.source),
                "bytes left out": letter.omitted_bytes,
                "record": text,
            }
        )


@command("redrive", "dedupe_days", parent=group)
async def redrive(
    settings: Settings,
    name: NameArgument,
    places: Annotated[list[str] | None, typer.Argument(metavar="[LETTER]...", help=_PLACE_HELP)] = None,
    every: Annotated[bool, typer.Option("--all", help="Every dead letter that the filters allow.")] = False,
    session: SessionOption = None,
    code: CodeOption = None,
    letter_type: TypeOption = None,
    since: SinceOption = None,
    force: Annotated[bool, typer.Option("--force", help="Even where that may repeat work that was done.")] = False,
    dry_run: DryRunOption = False,
    quoted: QuotedOption = False,
    as_json: JsonOption = False,
) -> int:
    """Send dead letters again: a rejected one under its own id, a refused one under ID~redrive.

    Redriving twice applies once. Exits 1 if any was skipped.
    """
    from ..inspect import dead_letters

    if every == bool(places) or (places and any(given is not None for given in (session, code, letter_type, since))):
        raise SetupError("Name the dead letters, or give --all with any of --session, --code, --type and --since.")
    letters = dead_letters.read(name, settings, [*map(_place, places or ())], read_time_ms("--since", since))
    now_ms, window = int(time.time() * 1000), settings.tuning().dedupe_seconds
    report = []
    with tempfile.TemporaryFile() as spool:
        with output.progress("Reading", None) as advance:
            async for letter in _matching(letters, read_optional_id("session_id", session, quoted), code, letter_type):
                entry = {"letter": letter.place, "session_id": letter.session_id, "command_id": letter.command_id}
                try:
                    record = dead_letters.redriven(letter, now_ms, window, force)
                    spool.write(wire.dump_members(record) + b"\n")
                    entry |= {"verdict": "dry_run" if dry_run else "sent", "as": record["command_id"], "reason": None}
                except dead_letters.NotRedrivableError as reason:
                    entry |= {"verdict": "skipped", "as": None, "reason": str(reason)}
                report.append(entry)
                advance(1)
        if count := sum(entry["verdict"] == "sent" for entry in report):
            await send_spooled(settings, name, spool, count)
    output.print_list(report, len(report), as_json, _print_redrives, "No dead letter matches.")
    return FAILED if any(entry["verdict"] == "skipped" for entry in report) else 0


def _print_redrives(report: Sequence[dict[str, Any]]) -> None:
    output.print_table(
        ("letter", "session", "command", "redrive", ""),
        [
            (
                each["letter"],
                shown_id(each["session_id"]),
                shown_id(each["command_id"]),
                Word(each["verdict"]),
                each["reason"] or f"as {shown_id(each['as'])}",
            )
            for each in report
        ],
    )
