"""The arguments that operators' commands share, and how each is read."""

import json
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from onceward_contracts import jsontext, members
from onceward_contracts.errors import MalformedRecordError
from onceward_contracts.problem import OncewardError, quote

from ..errors import SetupError
from ..settings import Settings, check_app_name

if TYPE_CHECKING:
    from onceward_journal import Journal

_AGO = re.compile(r"(\d{1,5}(?:\.\d+)?)([smhd])", re.ASCII)
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_TIME_HELP = "a time with its zone, or so long ago: 90s, 15m, 2h, 7d."

SessionArgument = Annotated[str, typer.Argument(metavar="SESSION", help="The session's id.")]
OptionalSession = Annotated[str | None, typer.Argument(metavar="[SESSION]", help="The session's id.")]
OptionalCommand = Annotated[str | None, typer.Argument(metavar="[COMMAND]", help="The command's id.")]
SessionOption = Annotated[str | None, typer.Option("--session", help="Only this session.")]
KindOption = Annotated[str | None, typer.Option("--kind", help="Only this kind of command.")]
SinceOption = Annotated[str | None, typer.Option("--since", metavar="TIME", help=f"Only from {_TIME_HELP}")]
BeforeOption = Annotated[str | None, typer.Option("--before", metavar="TIME", help=f"Only before {_TIME_HELP}")]
LimitOption = Annotated[int, typer.Option("--limit", min=1, max=1_000_000, help="List at most so many.")]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Say what would be done, and do nothing.")]
QuotedOption = Annotated[
    bool, typer.Option("--quoted", help="Read an id in double quotes as a JSON string, as tables print odd ones.")
]


@asynccontextmanager
async def journal_of(settings: Settings, name: str) -> AsyncIterator["Journal"]:
    """The app's journal as it is. Looking never creates or migrates one."""
    from onceward_journal import open_journal

    journal = await open_journal(settings.required("journal"), check_app_name(name), migrate=False)
    try:
        yield journal
    finally:
        await journal.close()


def read_id(member: str, text: str, quoted: bool = False) -> str:
    """No shell can pass NUL, so such an id comes as a JSON string."""
    if quoted and text.startswith('"'):
        try:
            text = json.loads(text)
        except ValueError as error:
            raise SetupError(f"With --quoted, {quote(text)} must be a JSON string: {error}.") from None
    return members.identity(member, text)


def read_optional_id(member: str, text: str | None, quoted: bool = False) -> str | None:
    return None if text is None else read_id(member, text, quoted)


def read_json(what: str, text: str | None) -> Any:
    if text is None:
        return None
    try:
        return jsontext.parse_digits(text.encode(errors="surrogateescape"))
    except MalformedRecordError as error:
        raise SetupError(f"{what} cannot be read: {error.reason}. JSON text needs its double quotes.") from None
    except OncewardError as error:
        raise SetupError(f"{what} cannot be read. {error.prose()}") from None


def read_time_ms(flag: str, text: str | None) -> int | None:
    if text is None:
        return None
    if ago := _AGO.fullmatch(text):
        return max(0, int((time.time() - float(ago[1]) * _SECONDS_IN[ago[2]]) * 1000))
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = None
    # With no zone, the operator's clock and the tables' UTC could be hours apart.
    if moment is None or moment.tzinfo is None:
        raise SetupError(f"{flag} takes a time such as 2030-01-31T09:00:00Z, or an age such as 15m, not {quote(text)}.")
    return max(0, round(moment.timestamp() * 1000))
