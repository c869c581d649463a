"""`tail`: answers or events as they are published."""

from contextlib import aclosing
from typing import Annotated, Any

import typer

from onceward_contracts import jsontext
from onceward_contracts.wire import Answer, Event

from ..settings import Settings
from . import output
from .base import JsonOption, NameArgument, command
from .inputs import QuotedOption, SessionOption, SinceOption, read_optional_id, read_time_ms
from .output import clipped, shown_id


@command("tail")
async def tail(
    settings: Settings,
    name: NameArgument,
    session: SessionOption = None,
    events: Annotated[bool, typer.Option("--events", help="Events, in place of answers.")] = False,
    since: SinceOption = None,
    follow: Annotated[bool, typer.Option(help="Wait for more. Without it, print what the topic has and exit.")] = True,
    count: Annotated[int | None, typer.Option(min=1, help="Exit after so many.")] = None,
    quoted: QuotedOption = False,
    as_json: JsonOption = False,
) -> None:
    """Print answers as they are published, one a line. It joins no group."""
    from ..kafka.connection import Connection
    from ..kafka.follow import survey

    session_id, since_ms = read_optional_id("session_id", session, quoted), read_time_ms("--since", since)
    key = None if session_id is None else session_id.encode()
    topic = settings.topics(name)["events" if events else "settlements"]
    records = survey.records(Connection(settings), topic, since_ms=since_ms if follow else since_ms or 0, follow=follow)
    printed = 0
    async with aclosing(records):
        async for record in records:
            if key is not None and record.key != key:
                continue
            try:
                published = jsontext.load(record.value or b"")
                line = _event_line(published) if events else _answer_line(published)
            except (ValueError, KeyError, TypeError, AttributeError):
                output.warn(f"No worker wrote offset {record.offset} of {topic}, partition {record.partition}.")
                continue
            if as_json:
                output.print_json(published)
            else:
                output.say(f"{output.shown_time(record.timestamp)}  {line}")
            printed += 1
            if printed == count:
                return


def _answer_line(published: Any) -> str:
    answer = Answer.from_wire(published)
    names = (shown_id(answer.session_id), shown_id(answer.command_id), answer.command_kind)
    return "  ".join([*(name or "-" for name in names), clipped(output.shown_answer(answer))])


def _event_line(published: Any) -> str:
    event = Event.from_wire(published)
    return f"{shown_id(event.session_id)}  {event.sequence}  {event.name}  {clipped(output.shown_json(event.data))}"
