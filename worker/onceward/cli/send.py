"""`send`: one command, or a file of them."""

import asyncio
import sys
import tempfile
from pathlib import Path
from typing import IO, Annotated, Any

import typer

from onceward_contracts import jsontext, wire
from onceward_contracts.problem import quote

from ..errors import AnsweredError, BrokerError, OutcomeUnknownError, SetupError, StillPendingError
from ..settings import Settings
from . import command_file, output
from .base import CANNOT_RUN, FAILED, PENDING, JsonOption, NameArgument, command, complain
from .inputs import OptionalSession, QuotedOption, read_id, read_json

BATCH_BYTES = 2_000_000


@command("send")
async def send(
    settings: Settings,
    name: NameArgument,
    session: OptionalSession = None,
    kind: Annotated[str | None, typer.Argument(metavar="[KIND]", help="The kind of command.")] = None,
    payload: Annotated[str | None, typer.Argument(metavar="[PAYLOAD]", help="Its payload, as JSON.")] = None,
    command_id: Annotated[str | None, typer.Option("--id", help="Its id. Give the same one to repeat it.")] = None,
    members: Annotated[
        str | None, typer.Option("--with", metavar="JSON", help="Other members, such as blocks or start_by.")
    ] = None,
    pin: Annotated[bool, typer.Option("--pin", help="Start it under the present epoch only.")] = False,
    wait: Annotated[
        float | None, typer.Option(metavar="SECONDS", min=0, help="Wait so long for the answer, and print it.")
    ] = None,
    file: Annotated[
        Path | None, typer.Option("--file", "-f", help="Send this JSON Lines file instead; - is standard input.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print what would be sent. Needs no broker.")] = False,
    quoted: QuotedOption = False,
    as_json: JsonOption = False,
) -> int:
    """Send one command, or a file of them. Nothing is sent unless every line is valid."""
    # A dry run too refuses a bad name for the app or its topics.
    settings.topics(name)
    if file is not None:
        if pin or quoted or any(given is not None for given in (session, command_id, members, wait)):
            raise SetupError(
                "A file's lines are whole commands: give no SESSION, --id, --with, --pin, --quoted or --wait."
            )
        return await _send_file(settings, name, file, dry_run, as_json)
    if session is None or kind is None:
        raise SetupError(
            "Give SESSION KIND [PAYLOAD] --id ID, or --file with a JSON Lines file (- for standard input)."
        )
    if wait == 0:
        raise SetupError("--wait needs a time above zero. To send without waiting, leave it out.")
    if command_id is None:
        raise SetupError("Give --id. It is what lets you send this command again without its being applied twice.")
    named = {
        "session_id": read_id("session_id", session, quoted),
        "command_id": read_id("command_id", command_id, quoted),
        "command_kind": kind,
        "payload": read_json("The payload", payload),
    }
    others = {} if members is None else read_json("--with", members)
    if not isinstance(others, dict) or not named.keys().isdisjoint(others):
        raise SetupError(f"--with takes a JSON object of members other than {', '.join(named)}.")
    if wire.read_command(named | others).lease_epoch and pin:
        raise SetupError("Give --pin or a lease_epoch, and not both.")
    raw, _ = wire.encode_command(named | others)
    if dry_run:
        output.print_json_text(raw)
        return 0
    return await _send_one(settings, name, named | others, pin, wait, as_json)


async def _send_one(
    settings: Settings, name: str, record: dict[str, Any], pin: bool, wait: float | None, as_json: bool
) -> int:
    from ..client.client import Client

    names = (record.pop("session_id"), record.pop("command_kind"))
    async with Client(name, settings) as client:
        if not wait:
            source = await client.send(*names, pin=pin, **record)
            if as_json:
                output.print_json({"sent": 1, "source": source})
            else:
                output.say(f"Sent to partition {source['partition']}, offset {source['offset']}.")
            return 0
        try:
            answer, status = await client.call(*names, pin=pin, timeout=wait, **record), 0
        except AnsweredError as error:
            answer, status = error.answer, PENDING if isinstance(error, OutcomeUnknownError) else FAILED
        except StillPendingError as error:
            complain(error)
            return PENDING
    if as_json:
        output.print_json(answer)
    else:
        output.say(output.shown_answer(answer))
    return status


async def _send_file(settings: Settings, name: str, file: Path, dry_run: bool, as_json: bool) -> int:
    with tempfile.TemporaryFile() as spool:
        checked = _check_file(file, spool)
        for number, error in checked.faults:
            output.warn(f"onceward: line {number}: {error.prose()} [{error.code}]")
        if checked.bad_lines:
            total = checked.bad_lines + checked.commands
            output.warn(f"onceward: nothing was sent. Bad lines: {checked.bad_lines:,} of {total:,}.")
            return CANNOT_RUN
        if not checked.commands:
            output.warn("onceward: the file has no commands.")
        if dry_run:
            spool.seek(0)
            for line in spool:
                output.print_json_text(line.rstrip())
            return 0
        await send_spooled(settings, name, spool, checked.commands)
    if as_json:
        output.print_json({"sent": checked.commands})
    else:
        output.say(f"Commands sent: {checked.commands:,}.")
    return 0


def _check_file(file: Path, spool: IO[bytes]) -> command_file.Checked:
    try:
        if str(file) == "-":
            return command_file.check(sys.stdin.buffer, spool)
        with file.open("rb") as source:
            return command_file.check(source, spool)
    except (OSError, UnicodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise SetupError(f"Nothing was sent: {quote(str(file))} cannot be read ({reason}).") from None


async def send_spooled(settings: Settings, name: str, spool: IO[bytes], total: int) -> None:
    """Send a file of valid commands, one a line. If it stops halfway, it says how far it came."""
    from ..client.client import Client

    spool.seek(0)
    sent = 0
    async with Client(name, settings) as client:
        try:
            with output.progress("Sending", total) as advance:
                while lines := spool.readlines(BATCH_BYTES):
                    sent += await client.send_many(map(jsontext.parse_digits, lines))
                    advance(len(lines))
        except (BrokerError, asyncio.CancelledError):
            output.warn(
                f"onceward: stopped halfway. The broker has the first {sent:,} of {total:,} commands, and may have "
                "more. Run this again: a command that is repeated is not applied twice."
            )
            raise
