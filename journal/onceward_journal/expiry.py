"""Finds what retention may delete. The deleting is part of a fenced commit."""

from contextlib import suppress

from onceward_contracts.records import BACKLOG, PARKED, Record, UnreadableError, unpack
from onceward_contracts.session import Expired
from onceward_contracts.wire import CommandKeys

from .store import Journal

_ROWS_READ = 200


async def oldest(journal: Journal, partition: int, before_ms: int, commands_max: int) -> Expired:
    """The partition's oldest commands and events from before `before_ms`, and the sessions that they name."""
    expired = Expired(before_ms, [], [], [], [])
    waiting_since = await _parked_sessions(journal, partition)
    skipped = 0
    while not expired.tallies and (tallies := await _tallies(journal, partition, before_ms, commands_max, skipped)):
        skipped += len(tallies)
        needed = await _maybe_repeated(journal, [key for keys in tallies.values() for key in keys], waiting_since)
        for tally, keys in tallies.items():
            if needed.isdisjoint(keys):
                expired.tallies.append(tally)
                expired.commands.extend(keys)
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


async def idle_sessions(
    journal: Journal, after: bytes, before_ms: int, rows_max: int
) -> tuple[dict[int, list[bytes]], bytes]:
    """Of the next sessions in key order, the old ones with no state, by home; and where to go on, or empty at the end.

    No command names a session whose deliveries were all rejected. An index by time would slow every commit.
    """
    rows = await journal.driver.query(
        """SELECT session_id, partition, touched_ms < $2 AND length(state) = 0 FROM journal.sessions
        WHERE session_id > $1 ORDER BY session_id LIMIT $3""",
        after,
        before_ms,
        rows_max,
    )
    idle: dict[int, list[bytes]] = {}
    for session, partition, is_idle in rows:
        if is_idle:
            idle.setdefault(partition, []).append(session)
    return idle, rows[-1][0] if len(rows) == rows_max else b""


async def _tallies(
    journal: Journal, partition: int, before_ms: int, commands_max: int, skipped: int
) -> dict[int, list[str]]:
    """The keys of the oldest tallies, by id."""
    sizes = await journal.driver.query(
        """SELECT id, count FROM journal.tallies WHERE at_ms < $1 AND partition = $2
        ORDER BY at_ms LIMIT $3 OFFSET $4""",
        before_ms,
        partition,
        _ROWS_READ,
        skipped,
    )
    chosen, total = [], 0
    for tally, count in sizes:
        if total < commands_max:
            chosen.append(f"{tally:d}")
            total += count
    if not chosen:
        return {}
    rows = await journal.driver.query(f"SELECT id, keys FROM journal.tallies WHERE id IN ({', '.join(chosen)})")
    return {tally: keys.split() for tally, keys in rows}


async def _parked_sessions(journal: Journal, partition: int) -> dict[str, int]:
    """The sequence of each session's oldest parked delivery, by the first group of the session's keys."""
    rows = await journal.driver.query(
        f"""SELECT session_id, (
            SELECT min(key) FROM journal.debts WHERE session_id = backlog.session_id AND kind = '{PARKED}'
        ) FROM journal.debts AS backlog WHERE kind = '{BACKLOG}' AND partition >= 0 AND partition = $1""",
        partition,
    )
    heads = [(CommandKeys(journal.app, session.decode()).prefix, int(head)) for session, head in rows if head]
    # Where two sessions share a group, the lower sequence is the safe one.
    return dict(sorted(heads, reverse=True))


async def _maybe_repeated(journal: Journal, keys: list[str], waiting_since: dict[str, int]) -> set[str]:
    """Commands that were settled while a delivery stood parked. It may be their repeat, and it outlives its record."""
    needed = set()
    for key, _, body in (await journal.find([key for key in keys if key[:8] in waiting_since])).values():
        with suppress(UnreadableError):
            if unpack(body, Record).sequence > waiting_since[key[:8]]:
                needed.add(key)
    return needed
