"""The verifier's reads: short statements in key order, which hold no lock and no snapshot between them."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence

from .driver import Row
from .store import Journal
from .views import among

PAGE_ROWS = 1000
# Larger bodies are left out of their page and read a few at a time, so that a page stays small.
SMALL_BYTES = 8000
LARGE_PER_PAGE = 8
_OPEN_KINDS = "('attempt', 'retry', 'doubt', 'unreadable')"


async def command_count(journal: Journal) -> int:
    rows = await journal.driver.query("SELECT sum(count) FROM journal.tallies")
    return int(rows[0][0] or 0)


async def commands(journal: Journal) -> AsyncIterator[Sequence[Row]]:
    """Pages of (key, sequence, record), in order of key, so that a session's commands come together."""
    after = "00000000-0000-0000-0000-000000000000"
    while rows := await journal.driver.query(
        f"""SELECT CAST(c.key AS text), sequence, CASE WHEN length(record) <= {SMALL_BYTES} THEN record END
        FROM journal.commands c WHERE c.key > $1 ORDER BY c.key LIMIT {PAGE_ROWS}""",
        after,
    ):
        after, start = rows[-1][0], 0
        large = [index for index, row in enumerate(rows) if row[2] is None]
        for end in (*large[LARGE_PER_PAGE::LARGE_PER_PAGE], len(rows)):
            page, start = rows[start:end], end
            found = await journal.find([row[0] for row in page if row[2] is None])
            yield [found.get(row[0], row) for row in page if row[2] is not None or row[0] in found]


async def granted_epochs(journal: Journal) -> dict[int, set[int]]:
    granted: dict[int, set[int]] = defaultdict(set)
    for partition, epoch in await journal.driver.query("SELECT partition, epoch FROM journal.fences"):
        granted[partition].add(epoch)
    return granted


async def sequence_floor(journal: Journal) -> int:
    return int((await journal.driver.query("SELECT sequence_floor FROM journal.meta"))[0][0])


async def homes(journal: Journal, sessions: Sequence[bytes]) -> dict[bytes, tuple[int, int]]:
    """The partition and the sequence of each session."""
    sql = "SELECT session_id, partition, sequence FROM journal.sessions WHERE session_id IN ({})"
    return {row[0]: (row[1], row[2]) for row in await among(journal, sql, sessions)}


async def event_spans(journal: Journal, sessions: Sequence[bytes]) -> Sequence[Row]:
    """(session, partition, epoch, first sequence, last sequence)."""
    sql = """SELECT session_id, partition, epoch, min(sequence), max(sequence) FROM journal.events
        WHERE session_id IN ({}) GROUP BY 1, 2, 3"""
    return await among(journal, sql, sessions)


async def first_effects(journal: Journal, session: bytes, causes: Sequence[str]) -> dict[str, int]:
    sql = """SELECT cause, min(sequence) FROM journal.events
        WHERE session_id = $1 AND is_effect AND cause IN ({}) GROUP BY cause"""
    return {row[0]: row[1] for row in await among(journal, sql, causes, session)}


async def is_tallied_on(journal: Journal, partition: int, key: str, settled_ms: int) -> bool:
    rows = await journal.driver.query(
        "SELECT 1 FROM journal.tallies WHERE at_ms >= $1 AND partition = $2 AND keys LIKE $3 ORDER BY at_ms LIMIT 1",
        settled_ms,
        partition,
        f"%{key}%",
    )
    return bool(rows)


async def events(journal: Journal) -> AsyncIterator[Sequence[Row]]:
    """Pages of (session, sequence, partition, epoch), in each session's order."""
    after: Row = (b"", 0)
    while rows := await journal.driver.query(
        f"""SELECT session_id, sequence, partition, epoch FROM journal.events
        WHERE (session_id, sequence) > ($1, $2) ORDER BY session_id, sequence LIMIT {PAGE_ROWS}""",
        *after,
    ):
        after = rows[-1][:2]
        yield rows


async def open_attempts(journal: Journal) -> AsyncIterator[Sequence[Row]]:
    """Pages of (session, kind, key, partition, body)."""
    after: Row = (b"", "", "")
    while rows := await journal.driver.query(
        f"""SELECT session_id, kind, key, partition, body FROM journal.debts
        WHERE (session_id, kind, key) > ($1, $2, $3) AND kind IN {_OPEN_KINDS}
        ORDER BY session_id, kind, key LIMIT 32""",
        *after,
    ):
        after = rows[-1][:3]
        yield rows


async def is_still_owed(journal: Journal, debt: Row) -> bool:
    sql = "SELECT 1 FROM journal.debts WHERE session_id = $1 AND kind = $2 AND key = $3 AND body = $4"
    return bool(await journal.driver.query(sql, *debt[:3], debt[4]))


async def tallied_keys(journal: Journal) -> AsyncIterator[dict[str, int]]:
    """Pages of the keys that commits have settled, each with its tally's id. It ends where the table did."""
    ((after, last),) = await journal.driver.query(
        "SELECT (SELECT min(id) FROM journal.tallies) - 1, (SELECT max(id) FROM journal.tallies)"
    )
    sizes_sql = f"SELECT id, count FROM journal.tallies WHERE id > $1 AND id <= $2 ORDER BY id LIMIT {PAGE_ROWS}"
    while sizes := await journal.driver.query(sizes_sql, after, last):
        total = 0
        for tally, count in sizes:
            total += count
            if total >= 5 * PAGE_ROWS or tally == sizes[-1][0]:
                sql = "SELECT id, keys FROM journal.tallies WHERE id > $1 AND id <= $2"
                rows = await journal.driver.query(sql, after, tally)
                after, total = tally, 0
                yield {key: number for number, keys in rows for key in keys.split()}


async def recorded(journal: Journal, keys: Sequence[str]) -> set[str]:
    rows = await among(journal, "SELECT CAST(key AS text) FROM journal.commands WHERE key IN ({})", keys)
    return {row[0] for row in rows}


async def standing_tallies(journal: Journal, ids: Sequence[int]) -> set[int]:
    return {row[0] for row in await among(journal, "SELECT id FROM journal.tallies WHERE id IN ({})", ids)}
