"""Pending items, with each open light prefix shown as the item that it may become.

A command moves from a light prefix to a pending item to its record, and never back. No two reads share a snapshot,
so they are made in that order: a command may be seen twice, and is never missed.
"""

from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, Iterable, Sequence
from typing import NamedTuple

from onceward_contracts.records import ATTEMPT, DOUBT, RETRY, UNREADABLE, Attempt, Prefix, UnreadableError, pack, unpack

from ..driver import Row
from ..statements import statements
from ..store import Journal
from ..writes import CommitKey
from .dialect import with_position

COMMITS_PER_PAGE = 64
_SQL = statements("open_work")


class PendingRow(NamedTuple):
    since_ms: int
    session_key: bytes
    key: str
    kind: str
    partition: int
    body: bytes
    due_ms: int | None
    holds: bool


class LightPrefixes(NamedTuple):
    open: list[PendingRow]
    # The commits whose prefixes cannot be read.
    damaged: list[CommitKey]


class Total(NamedTuple):
    items: int
    oldest_ms: int


def pending_rows(rows: Iterable[Row]) -> list[PendingRow]:
    return [PendingRow._make((*others, bool(holds))) for *others, holds in rows]


def _as_item(prefix: Prefix, partition: int) -> PendingRow:
    return PendingRow(prefix.started_ms, prefix.session_key, "", ATTEMPT, partition, prefix.attempt, 0, False)


def _prefixes_in(body: bytes) -> list[Prefix] | None:
    try:
        return unpack(body, list[Prefix])
    except UnreadableError:
        return None


async def light_prefixes(journal: Journal) -> AsyncGenerator[LightPrefixes, None]:
    """Those of all partitions, in pages. Unlike a takeover, it goes on past a damaged row."""
    after = CommitKey(-1, 0, 0)
    while True:
        rows = await journal.driver.query(_SQL["prefixes"], *after, COMMITS_PER_PAGE)
        found, damaged = [], []
        for *key, body in rows:
            after = CommitKey._make(key)
            if (prefixes := _prefixes_in(body)) is None:
                damaged.append(after)
            found += [(prefix, after.partition) for prefix in prefixes or ()]
        session_keys = list({prefix.session_key: None for prefix, _ in found})
        saved_at = dict(map(tuple, await journal.among(_SQL["sequences"], session_keys)))
        still_open = [
            _as_item(prefix, partition)
            for prefix, partition in found
            if saved_at.get(prefix.session_key, prefix.sequence) < prefix.sequence
        ]
        yield LightPrefixes(still_open, damaged)
        if len(rows) < COMMITS_PER_PAGE:
            return


async def _light_prefix_of(journal: Journal, session_key: bytes) -> PendingRow | None:
    for home, saved_at, body in await journal.driver.query(
        with_position(journal, _SQL["prefixes_of_session"]), session_key
    ):
        for prefix in _prefixes_in(body) or ():
            if prefix.session_key == session_key and saved_at < prefix.sequence:
                return _as_item(prefix, home)
    return None


async def of_session(journal: Journal, session_id: str, kinds: Sequence[str]) -> list[PendingRow]:
    """The oldest first. A command that moves between these kinds is seen in one of them."""
    session_key = session_id.encode()
    light = await _light_prefix_of(journal, session_key) if ATTEMPT in kinds else None
    items = pending_rows(await journal.among(_SQL["of_session"], kinds, session_key))
    if light is not None and not any(_supersedes(item, light) for item in items):
        items.append(light)
    return sorted(items)


def _supersedes(item: PendingRow, light: PendingRow) -> bool:
    """Whether the item shows that the prefix was closed after it was read. A session runs one attempt at a time."""
    try:
        return item.kind == ATTEMPT or (item.kind in (RETRY, DOUBT) and item.key == unpack(light.body, Attempt).key)
    except UnreadableError:
        return False


async def of_kind(journal: Journal, kind: str, page_rows: int) -> AsyncGenerator[PendingRow, None]:
    """Across all sessions, the oldest first. It has no light prefixes."""
    after = (-1, b"", "")
    while True:
        items = pending_rows(await journal.driver.query(_SQL["of_kind"], kind, *after, page_rows))
        for item in items:
            after = (item.since_ms, item.session_key, item.key)
            yield item
        if len(items) < page_rows:
            return


async def sessions_mentioning(journal: Journal, command_id: str, runtime_id: str) -> list[str]:
    """Those with an open attempt whose bytes hold either id, the latest first. Now and then that is by chance."""
    ids = pack(command_id), pack(runtime_id)
    light = [
        item
        async for page in light_prefixes(journal)
        for item in page.open
        if any(packed in item.body for packed in ids)
    ]
    rows = await journal.driver.query(with_position(journal, _SQL["sessions_mentioning"]), *ids)
    session_keys = [item.session_key for item in sorted(light, reverse=True)] + [key for (key,) in rows]
    return [key.decode() for key in dict.fromkeys(session_keys)]


async def counts(journal: Journal, kinds: Sequence[str]) -> dict[int, Counter[str]]:
    """By partition and kind. Running attempts are always counted, and a damaged commit counts as unreadable."""
    counted: dict[int, Counter[str]] = defaultdict(Counter)
    running: dict[bytes, int] = {}
    async for page in light_prefixes(journal):
        running.update((item.session_key, item.partition) for item in page.open)
        for commit in page.damaged:
            counted[commit.partition][UNREADABLE] += 1
    for kind, partition, count, session_key in await journal.among(_SQL["counts"], kinds):
        if kind == ATTEMPT:
            running[session_key] = partition
        else:
            counted[partition][kind] += count
    for partition in running.values():
        counted[partition][ATTEMPT] += 1
    return dict(counted)


async def counts_of_session(journal: Journal, session_id: str) -> dict[str, int]:
    session_key = session_id.encode()
    light = {ATTEMPT: 1} if await _light_prefix_of(journal, session_key) else {}
    return light | dict(map(tuple, await journal.driver.query(_SQL["counts_of_session"], session_key)))


async def totals(journal: Journal, kinds: Sequence[str]) -> dict[str, Total]:
    """Of the whole app's items, by kind. It has no light prefixes."""
    return {kind: Total(count, oldest_ms) for kind, count, oldest_ms in await journal.among(_SQL["totals"], kinds)}


async def has_item(journal: Journal, session_id: str, kind: str, key: str) -> bool:
    return bool(await journal.driver.query(_SQL["has_item"], session_id.encode(), kind, key))


async def next_due_ms(journal: Journal, after_ms: int) -> int | None:
    ((due_ms,),) = await journal.driver.query(_SQL["next_due"], after_ms)
    return None if due_ms is None else int(due_ms)
