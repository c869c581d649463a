"""Chooses the finished commands that each step copies: in the order of their tallies, and then any that have none.

A tally is format 1's list of the commands that one commit settled, with their partition, kind and disposition.
"""

import re
from dataclasses import astuple, dataclass
from typing import NamedTuple

from onceward_contracts.records import Record

from ..driver import Exclusive
from . import reading, writing
from .sql import SQL
from .watcher import Watcher
from .writing import Filing

COMMANDS_PER_STEP = 10_000
_KEY = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}")
_BEFORE_ALL_KEYS = "00000000-0000-0000-0000-000000000000"


@dataclass
class _Position:
    """The one row of `upgrade_1`, whose migration explains it."""

    total: int
    copied: int
    last_old_session: int
    tally_ms: int
    tally: int
    keys_read: int
    untallied_after: str | None


class _Tally(NamedTuple):
    at_ms: int
    id: int
    partition: int
    kind: str
    disposition: str
    keys: str


class _Listed(NamedTuple):
    key: str
    tally: _Tally
    # Its place in the tally, from 1.
    number: int


async def copy_some(database: Exclusive, app: str, watcher: Watcher) -> bool:
    """False if all were copied already."""
    (row,) = await database.query(SQL["position"])
    position = _Position(*row)
    if position.untallied_after is None:
        filings = await _next_tallied(database, app, position, watcher)
    elif position.copied < position.total and (
        rows := await database.query(SQL["command_keys"], position.untallied_after, COMMANDS_PER_STEP)
    ):
        filings = await _untallied(database, app, position, [key for (key,) in rows])
    else:
        return False
    position.copied += await writing.write(database, filings, position.last_old_session)
    await database.query(SQL["save_position"], *astuple(position))
    watcher.copied(position.copied, position.total)
    return True


async def _next_tallied(database: Exclusive, app: str, position: _Position, watcher: Watcher) -> list[Filing]:
    rows = await database.query(SQL["tallies"], position.tally_ms, position.tally, COMMANDS_PER_STEP)
    tallies = list(map(_Tally._make, rows))
    if not tallies:
        position.untallied_after = _BEFORE_ALL_KEYS
        if left := position.total - position.copied:
            watcher.say(f"Looking through all commands for {left:,} that no commit lists.")
        return []
    listed = [
        _Listed(key, tally, number)
        for tally in tallies
        for number, key in enumerate(_KEY.findall(tally.keys), 1)
        if tally.id != position.tally or number > position.keys_read
    ]
    found = await reading.read(database, app, [each.key for each in listed[:COMMANDS_PER_STEP]])
    if len(found) < len(listed):
        last = listed[len(found) - 1]
        position.tally_ms, position.tally, position.keys_read = last.tally.at_ms, last.tally.id, last.number
    else:
        position.tally_ms, position.tally, position.keys_read = tallies[-1].at_ms, tallies[-1].id + 1, 0
    filings, lost = [], []
    for (key, tally, _), command in zip(listed, found, strict=False):
        if command is None:
            lost.append(key)
        # One that was settled after its tally was written must not take that tally's age.
        elif not isinstance(command.record, Record) or command.record.settled_ms <= tally.at_ms + writing.MERGE_MS:
            filings.append(Filing(command, tally.at_ms, tally.partition, tally.kind, tally.disposition))
    if lost:
        watcher.warn(
            f"The records of {len(lost):,} settled commands, such as {lost[0]}, were gone before the upgrade. "
            "A repeat of one would be applied again."
        )
    return filings


async def _untallied(database: Exclusive, app: str, position: _Position, keys: list[str]) -> list[Filing]:
    """All that these keys name, since writing passes over those that are copied already."""
    ((now_ms,),) = await database.query(SQL["now"])
    filings = []
    for command in filter(None, await reading.read(database, app, keys)):
        position.untallied_after, record = command.key, command.record
        if isinstance(record, Record):
            filings.append(Filing(command, record.settled_ms, None, record.kind, record.disposition or ""))
        else:
            filings.append(Filing(command, now_ms, None, "", ""))
    return filings
