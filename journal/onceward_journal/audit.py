"""The verifier's reads: short statements in key order, which hold no lock and no snapshot between them."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import NamedTuple

from onceward_contracts.blocks import IDS_PER_PARTITION

from .statements import statements
from .store import Journal
from .views.open_work import PendingRow, pending_rows

PAGE_ROWS = 1000
PAGE_BYTES = 1_000_000
# Of rows that each have a body of any size.
BODIES_PER_PAGE = 32
_SQL = statements("audit")


class BlockRow(NamedTuple):
    id: int
    at_ms: int
    kind: str
    disposition: str
    records: int
    names: bytes
    body: bytes


class Target(NamedTuple):
    """An index key, and the block that it leads to. If there is none, the last two are `None`."""

    key: str
    place: int
    records: int | None
    body: bytes | None


class Home(NamedTuple):
    partition: int
    sequence: int


class EventSpan(NamedTuple):
    session_key: bytes
    partition: int
    epoch: int
    first_sequence: int
    last_sequence: int


class EventHead(NamedTuple):
    session_key: bytes
    sequence: int
    partition: int
    epoch: int


async def command_count(journal: Journal) -> int:
    ((count,),) = await journal.driver.query(_SQL["command_count"])
    return int(count or 0)


async def block_ids(journal: Journal) -> dict[int, range]:
    """From each partition's first block to its last, as they stand now."""
    ids: dict[int, range] = {}
    partition = 0
    while True:
        ((first,),) = await journal.driver.query(_SQL["first_block"], partition * IDS_PER_PARTITION)
        if first is None:
            return ids
        partition = first // IDS_PER_PARTITION
        ids[partition] = range(first, await journal.next_block(partition))
        partition += 1


async def blocks(journal: Journal, ids: range) -> AsyncIterator[list[BlockRow]]:
    """In pages, in order."""
    start = ids.start
    while sizes := await journal.driver.query(_SQL["block_sizes"], start, ids.stop, PAGE_ROWS):
        records = size = 0
        for number, (block, count, length) in enumerate(sizes, 1):
            records, size = records + count, size + length
            if records >= PAGE_ROWS or size >= PAGE_BYTES or number == len(sizes):
                yield list(map(BlockRow._make, await journal.driver.query(_SQL["blocks"], start, block)))
                start, records, size = block + 1, 0, 0


async def block_times(journal: Journal, ids: Iterable[int]) -> dict[int, int]:
    """Of those that stand. A partition that has forgotten all its blocks may use their ids again, at a later time."""
    return dict(map(tuple, await journal.among(_SQL["block_times"], sorted(ids))))


async def keys(journal: Journal) -> AsyncIterator[dict[str, int]]:
    """Pages of the index: each key's place."""
    after = "00000000-0000-0000-0000-000000000000"
    while page := dict(map(tuple, await journal.driver.query(_SQL["keys"], after, PAGE_ROWS))):
        yield page
        if len(page) < PAGE_ROWS:
            return
        after = next(reversed(page))


async def places(journal: Journal, index_keys: Sequence[str]) -> dict[str, int]:
    return dict(map(tuple, await journal.among(_SQL["places"], index_keys)))


async def targets(journal: Journal, index_keys: Sequence[str]) -> AsyncIterator[list[Target]]:
    """In pages. Each key is read together with its block, so retention cannot come between the two."""
    for start in range(0, len(index_keys), BODIES_PER_PAGE):
        yield list(map(Target._make, await journal.among(_SQL["targets"], index_keys[start : start + BODIES_PER_PAGE])))


async def granted_epochs(journal: Journal) -> dict[int, set[int]]:
    granted: dict[int, set[int]] = defaultdict(set)
    for partition, epoch in await journal.driver.query(_SQL["fences"]):
        granted[partition].add(epoch)
    return granted


async def first_sequence(journal: Journal) -> int:
    """Where a new session starts. No session that retention has removed went beyond it."""
    ((sequence,),) = await journal.driver.query(_SQL["first_sequence"])
    return int(sequence)


async def homes(journal: Journal, session_keys: Sequence[bytes]) -> dict[bytes, Home]:
    return {key: Home._make(home) for key, *home in await journal.among(_SQL["homes"], session_keys)}


async def event_spans(journal: Journal, session_keys: Sequence[bytes]) -> list[EventSpan]:
    return list(map(EventSpan._make, await journal.among(_SQL["event_spans"], session_keys)))


async def first_effects(journal: Journal, session_key: bytes, causes: Sequence[str]) -> dict[str, int]:
    return dict(map(tuple, await journal.among(_SQL["first_effects"], causes, session_key)))


async def events(journal: Journal) -> AsyncIterator[list[EventHead]]:
    """In pages, in each session's order."""
    after = (b"", 0)
    while page := list(map(EventHead._make, await journal.driver.query(_SQL["events"], *after, PAGE_ROWS))):
        after = (page[-1].session_key, page[-1].sequence)
        yield page


async def open_attempts(journal: Journal) -> AsyncIterator[list[PendingRow]]:
    """Pages of those that are pending items, and of the items that were set aside."""
    after = (b"", "", "")
    while page := pending_rows(await journal.driver.query(_SQL["open_attempts"], *after, BODIES_PER_PAGE)):
        after = (page[-1].session_key, page[-1].kind, page[-1].key)
        yield page
