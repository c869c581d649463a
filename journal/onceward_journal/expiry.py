"""Finds what retention may delete. The deleting is part of a fenced commit."""

from contextlib import suppress

from onceward_contracts.records import Record, UnreadableError, unpack
from onceward_contracts.session import Expired

from .store import Journal

_ROWS_READ = 200


async def oldest(journal: Journal, partition: int, before_ms: int, commands_max: int) -> Expired:
    """The partition's oldest commands and events from before `before_ms`, and the sessions that they name."""
    expired = Expired(before_ms, [], [], [], [])
    sizes = await journal.driver.query(
        "SELECT id, count FROM journal.tallies WHERE at_ms < $1 AND partition = $2 ORDER BY at_ms LIMIT $3",
        before_ms,
        partition,
        _ROWS_READ,
    )
    total = 0
    for tally, count in sizes:
        if total < commands_max:
            expired.tallies.append(tally)
            total += count
    if expired.tallies:
        listed = ", ".join(f"{tally:d}" for tally in expired.tallies)
        for (keys,) in await journal.driver.query(f"SELECT keys FROM journal.tallies WHERE id IN ({listed})"):
            expired.commands.extend(keys.split())
    events = await journal.driver.query(
        "SELECT session_id, sequence FROM journal.events WHERE at_ms < $1 AND partition = $2 ORDER BY at_ms LIMIT $3",
        before_ms,
        partition,
        commands_max,
    )
    expired.events.extend((session, sequence) for session, sequence in events)
    sessions = {session for session, _ in expired.events}
    # A key's first group names its session, so one record of each is enough to read.
    one_of_each = list({key[:8]: key for key in expired.commands}.values())
    for _, _, body in (await journal.find(one_of_each)).values():
        with suppress(UnreadableError):
            sessions.add(unpack(body, Record).session_id.encode())
    expired.sessions.extend(sorted(sessions))
    return expired
