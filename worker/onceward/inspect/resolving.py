"""An operator's decisions. Each is filed for the lease holder to carry out, and then what stands is read back."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from onceward_contracts import jsontext, members
from onceward_contracts.errors import TooLargeError
from onceward_contracts.limits import RESULT_BYTES_MAX
from onceward_contracts.records import Request
from onceward_journal import Journal, views

from ..errors import SetupError
from . import queries
from .queries import CommandView
from .queries.partitions import is_live

POLL_SECONDS = 0.1
NOTE_CHARS_MAX = 2000

Verdict = Literal["done", "already", "pending", "refused", "dry_run"]


@dataclass(frozen=True, slots=True)
class Resolution:
    """`already` means that it was so before this request. `command` is what the journal has now."""

    session_id: str
    command_id: str
    verdict: Verdict
    explanation: str
    command: CommandView | None


def request(
    action: Literal["applied", "not_applied", "release"],
    session_id: str,
    command_id: str,
    *,
    result: object = None,
    who: str | None = None,
    why: str | None = None,
) -> Request:
    """Checked here, since the holder would write whatever it is given."""
    if result is not None and action != "applied":
        raise SetupError("Only a command that was applied has a result.")
    for name, note in (("name of who decided", who), ("reason", why)):
        if note is not None:
            jsontext.dump(note, name, RESULT_BYTES_MAX)
            if len(note) > NOTE_CHARS_MAX:
                raise TooLargeError(name, len(note), NOTE_CHARS_MAX, "characters")
    encoded = None if result is None else jsontext.dump(result, "result", RESULT_BYTES_MAX)
    names = members.identity("session_id", session_id), members.identity("command_id", command_id)
    return Request(action, *names, encoded, who, why)


async def resolve(
    journal: Journal,
    requests: Sequence[Request],
    *,
    wait_seconds: float = 30,
    dry_run: bool = False,
    advance: Callable[[int], object] = lambda count: None,
) -> list[Resolution]:
    """File each request that makes sense, and wait for those whose partition has a live holder."""
    earlier = {(each.session_id, each.command_id): (id_, each) for id_, each in (await views.requests(journal)).items()}
    resolutions: dict[int, Resolution] = {}
    filed: dict[int, tuple[int, int]] = {}
    for index, asked in enumerate(requests):
        view = await queries.command(journal, asked.session_id, asked.command_id)
        number, waiting = earlier.get((asked.session_id, asked.command_id), (None, asked))
        home = await journal.home(asked.session_id)
        if home is None or not _awaits(asked, view):
            resolutions[index] = _what_stands(asked, view, "already")
        elif (waiting.action, waiting.result) != (asked.action, asked.result):
            explanation = f"Another decision ({waiting.action}, by {waiting.who}) is filed, and waits for a holder."
            resolutions[index] = _resolution(asked, "refused", explanation, view)
        elif dry_run:
            resolutions[index] = _resolution(asked, "dry_run", f"It would be filed as {asked.action}.", view)
        else:
            filed[index] = (number or await journal.file_request(home, asked), home)
        advance(1)
    unanswered, live = await _wait(journal, dict(filed.values()), wait_seconds)
    for index, (number, home) in filed.items():
        asked = requests[index]
        view = await queries.command(journal, asked.session_id, asked.command_id)
        if not _awaits(asked, view):
            resolutions[index] = _what_stands(asked, view, "done")
        elif number not in unanswered:
            explanation = "The holder would not close it: the journal has an event that the command caused."
            resolutions[index] = _resolution(asked, "refused", explanation, view)
        else:
            lack = "has not yet carried it out" if home in live else "is gone. A worker or `onceward recover` will act"
            explanation = f"The decision is filed, and the holder of partition {home} {lack}."
            resolutions[index] = _resolution(asked, "pending", explanation, view)
    return [resolutions[index] for index in range(len(requests))]


async def _wait(journal: Journal, homes: dict[int, int], seconds: float) -> tuple[set[int], set[int]]:
    """The requests that still wait, and the partitions that have a live holder."""
    deadline = time.monotonic() + seconds
    while True:
        live = {partition for partition, lease in (await journal.leases()).items() if is_live(lease)}
        unanswered = homes.keys() & await views.requests(journal)
        if time.monotonic() >= deadline or live.isdisjoint(homes[number] for number in unanswered):
            return unanswered, live
        await asyncio.sleep(POLL_SECONDS)


def _awaits(asked: Request, view: CommandView | None) -> bool:
    if view is None:
        return False
    return view.status == "settled" and view.holds_session if asked.action == "release" else view.status == "in_doubt"


def _what_stands(asked: Request, view: CommandView | None, agreement: Verdict) -> Resolution:
    if view is None:
        return _resolution(asked, "refused", "The journal has no such command.", view)
    if view.status != "settled":
        wanted = "held by a hook" if asked.action == "release" else "in doubt"
        return _resolution(asked, "refused", f"It is {view.status}, not {wanted}.", view)
    if asked.action == "release":
        return _resolution(asked, agreement, "It no longer holds its session.", view)
    # The attempt's own epoch cannot close it, so there "not applied" is refused with not_executed.
    agrees = view.outcome == ("succeeded" if asked.action == "applied" else "not_executed")
    stands = f"It is {view.standing} ({view.outcome}), on the word of: {view.who or view.basis or 'its handler'}."
    if agrees and asked.result is not None and jsontext.canonical(view.result) != _canonical(asked.result):
        agrees, stands = False, f"{stands} It has another result."
    if not agrees:
        return _resolution(asked, "refused", f"{stands} A disposition never changes.", view)
    return _resolution(asked, agreement if view.basis == "operator" else "already", stands, view)


def _canonical(result: bytes) -> bytes:
    return jsontext.canonical(jsontext.load(result))


def _resolution(asked: Request, verdict: Verdict, explanation: str, view: CommandView | None) -> Resolution:
    return Resolution(asked.session_id, asked.command_id, verdict, explanation, view)
