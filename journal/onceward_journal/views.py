"""What operators and front ends read. Each statement follows an index, and none writes."""

from collections.abc import AsyncGenerator, Collection, Sequence
from typing import NamedTuple

from onceward_contracts.records import Request, unpack

from .driver import Row
from .store import Journal, placeholders

_VALUES_PER_STATEMENT = 500
TALLIES_PER_BUCKET = 300
UNUSUAL_TALLIES_MAX = 10_000
_UNUSUAL = ("no_op", "refused", "not_applied")
# A record begins with its session id and its command id.
_HEAD_BYTES = 530


class DebtRow(NamedTuple):
    since_ms: int
    session: bytes
    key: str
    kind: str
    partition: int
    body: bytes
    due_ms: int | None
    holds: bool


_DEBT = "SELECT since_ms, session_id, key, kind, partition, body, due_ms, holds FROM journal.debts"


def _debts(rows: Sequence[Row]) -> list[DebtRow]:
    return [DebtRow._make((*row[:-1], bool(row[-1]))) for row in rows]


async def among(journal: Journal, sql: str, values: Sequence[object], *arguments: object) -> list[Row]:
    """Run a statement whose `{}` stands for a list of any length."""
    rows: list[Row] = []
    for start in range(0, len(values), _VALUES_PER_STATEMENT):
        part = values[start : start + _VALUES_PER_STATEMENT]
        rows += await journal.driver.query(sql.format(placeholders(len(part), len(arguments) + 1)), *arguments, *part)
    return rows


async def now_ms(journal: Journal) -> int:
    return int((await journal.driver.query("SELECT journal.now_ms()"))[0][0])


async def debt_counts(journal: Journal, kinds: Sequence[str]) -> Sequence[Row]:
    """(kind, partition, count)."""
    sql = "SELECT kind, partition, count(*) FROM journal.debts WHERE partition >= 0 AND kind IN ({}) GROUP BY 1, 2"
    return await among(journal, sql, kinds)


async def outbox_counts(journal: Journal) -> dict[int, int]:
    rows = await journal.driver.query("SELECT partition, sum(count) FROM journal.outbox GROUP BY 1")
    return {partition: int(count) for partition, count in rows}


async def request_counts(journal: Journal) -> dict[int, int]:
    rows = await journal.driver.query("SELECT partition, count(*) FROM journal.requests GROUP BY 1")
    return {row[0]: row[1] for row in rows}


async def requests(journal: Journal) -> dict[int, Request]:
    """Those not yet carried out, oldest first."""
    rows = await journal.driver.query("SELECT id, body FROM journal.requests ORDER BY id")
    return {number: unpack(body, Request) for number, body in rows}


async def fences(journal: Journal, partition: int, epochs: Collection[int]) -> Sequence[Row]:
    """(partition, epoch, holder, time, whether it followed a crash)."""
    sql = "SELECT partition, epoch, holder, at_ms, after_crash FROM journal.fences"
    return await among(journal, sql + " WHERE partition = $1 AND epoch IN ({}) ORDER BY 2", sorted(epochs), partition)


async def settled_by_step(journal: Journal, edges_ms: range) -> list[tuple[dict[str, int], bool]]:
    """Between each edge and the next: commands by disposition, and whether a busy period made that an estimate."""
    steps = await _sampled(journal, edges_ms)
    if any(is_sample for _, is_sample in steps):
        # A sample would miss a burst of refusals, or multiply it, so these are counted by their own index.
        for disposition in _UNUSUAL:
            rows = await journal.driver.query(
                f"""SELECT (at_ms - $1) / $3, sum(count), count(*) FROM (
                    SELECT at_ms, count FROM journal.tallies
                    WHERE disposition = '{disposition}' AND disposition <> 'applied' AND at_ms >= $1 AND at_ms < $2
                    ORDER BY at_ms DESC LIMIT {UNUSUAL_TALLIES_MAX}
                ) AS latest GROUP BY 1""",
                edges_ms[0],
                edges_ms[-1],
                edges_ms.step,
            )
            counted = {row[0]: int(row[1]) for row in rows}
            # If there were too many, the count stopped somewhere in this step.
            cut = min(counted) if sum(row[2] for row in rows) == UNUSUAL_TALLIES_MAX else -1
            for step, (counts, _) in enumerate(steps):
                estimate = counts.pop(disposition, 0)
                if count := max(counted.get(step, 0), estimate if step <= cut else 0):
                    counts[disposition] = count
    return steps


async def _sampled(journal: Journal, edges_ms: range) -> list[tuple[dict[str, int], bool]]:
    """Each step as its first commits suggest, in one statement."""
    parts = []
    for step in range(len(edges_ms) - 1):
        period = f"FROM journal.tallies WHERE at_ms >= ${step + 1} AND at_ms < ${step + 2} ORDER BY at_ms"
        parts.append(
            f"""SELECT {step}, disposition, sum(count), count(*), min(id), (SELECT id {period} DESC LIMIT 1)
            FROM (SELECT id, disposition, count {period} LIMIT {TALLIES_PER_BUCKET}) AS first GROUP BY 2"""
        )
    by_step: list[list[Row]] = [[] for _ in parts]
    for row in await journal.driver.query(" UNION ALL ".join(parts), *edges_ms):
        by_step[row[0]].append(row)
    steps = []
    for rows in by_step:
        is_sample = sum(row[3] for row in rows) == TALLIES_PER_BUCKET
        # Ids follow time closely, so the two ends tell how many rows lie between.
        scale = max(1, (rows[0][5] - min(row[4] for row in rows) + 1) / TALLIES_PER_BUCKET) if is_sample else 1
        steps.append(({row[1]: round(int(row[2]) * scale) for row in rows}, is_sample))
    return steps


async def newest_keys(
    journal: Journal, kind: str | None, disposition: str | None, from_ms: int, to_ms: int
) -> AsyncGenerator[list[str], None]:
    """The keys of finished commands, in pages, the latest commit first."""
    if "\0" in (kind or ""):
        # No kind holds one, and PostgreSQL would refuse the question.
        return
    filters = {name: value for name, value in (("kind", kind), ("disposition", disposition)) if value is not None}
    conditions = "".join(f" AND {name} = ${number}" for number, name in enumerate(filters, 5))
    if disposition not in (None, "applied"):
        # Said again as a constant, since that is how a planner knows that the partial index fits.
        conditions += " AND disposition <> 'applied'"
    before, size = (to_ms, 0), 4
    while rows := await journal.driver.query(
        f"""SELECT at_ms, id, keys FROM journal.tallies
        WHERE at_ms >= $1 AND at_ms <= $2 AND (at_ms < $2 OR id < $3){conditions}
        ORDER BY at_ms DESC, id DESC LIMIT $4""",
        from_ms,
        *before,
        size,
        *filters.values(),
    ):
        keys = [key for row in rows for key in reversed(row[2].split())]
        yield keys
        before, size = (rows[-1][0], rows[-1][1]), max(4, min(4 * size, 2000 * len(rows) // max(1, len(keys))))


async def keys_of_session(journal: Journal, prefix: str, before_sequence: int, limit: int) -> Sequence[Row]:
    """(key, sequence), the latest first. Now and then two sessions share a prefix."""
    return await journal.driver.query(
        """SELECT CAST(c.key AS text), sequence FROM journal.commands c
        WHERE c.key BETWEEN $1 AND $2 AND sequence < $3 ORDER BY sequence DESC LIMIT $4""",
        f"{prefix}-0000-0000-0000-000000000000",
        f"{prefix}-ffff-ffff-ffff-ffffffffffff",
        before_sequence,
        limit,
    )


async def record_heads(journal: Journal, keys: Sequence[str]) -> Sequence[Row]:
    """(key, the start of its record), which is enough to tell a command's names."""
    sql = f"SELECT CAST(key AS text), substr(record, 1, {_HEAD_BYTES}) FROM journal.commands WHERE key IN ({{}})"
    return await among(journal, sql, keys)


async def session(journal: Journal, session_id: str) -> Row | None:
    """(partition, sequence, time last touched, state)."""
    rows = await journal.driver.query(
        "SELECT partition, sequence, touched_ms, state FROM journal.sessions WHERE session_id = $1",
        session_id.encode(),
    )
    return rows[0] if rows else None


async def sessions_starting(journal: Journal, start: str, limit: int) -> list[str]:
    # No UTF-8 text holds the byte 0xff.
    rows = await journal.driver.query(
        "SELECT session_id FROM journal.sessions WHERE session_id >= $1 AND session_id < $2 ORDER BY 1 LIMIT $3",
        start.encode(),
        start.encode() + b"\xff",
        limit,
    )
    return [row[0].decode() for row in rows]


async def debts_of_kind(journal: Journal, kind: str, page_rows: int) -> AsyncGenerator[DebtRow, None]:
    """Across all sessions, the oldest first."""
    after: Row = (-1, b"", "")
    while True:
        rows = await journal.driver.query(
            f"""{_DEBT} WHERE partition >= 0 AND kind = $1 AND (since_ms, session_id, key) > ($2, $3, $4)
            ORDER BY since_ms, session_id, key LIMIT $5""",
            kind,
            *after,
            page_rows,
        )
        for debt in _debts(rows):
            yield debt
        if len(rows) < page_rows:
            return
        after = rows[-1][:3]


async def debts_of_session(journal: Journal, session_id: str, kinds: Sequence[str]) -> list[DebtRow]:
    """Read in one statement, so that a command that moves between these kinds is seen in one of them."""
    sql = _DEBT + " WHERE session_id = $1 AND kind IN ({})"
    return sorted(_debts(await among(journal, sql, kinds, session_id.encode())))


async def debt_counts_of_session(journal: Journal, session_id: str) -> dict[str, int]:
    sql = "SELECT kind, count(*) FROM journal.debts WHERE session_id = $1 GROUP BY 1"
    return {row[0]: row[1] for row in await journal.driver.query(sql, session_id.encode())}


async def events_caused(journal: Journal, session_id: str, cause: str, after: int, limit: int) -> Sequence[Row]:
    """(epoch, time, whether it is an effect, packed events), in order."""
    return await journal.driver.query(
        """SELECT epoch, at_ms, is_effect, body FROM journal.events
        WHERE session_id = $1 AND sequence > $2 AND cause = $3 ORDER BY sequence LIMIT $4""",
        session_id.encode(),
        after,
        cause,
        limit,
    )
