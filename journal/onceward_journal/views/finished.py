"""Finds the records of finished commands: by time, by session and by name. Each way gives the latest first."""

from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from contextlib import aclosing
from itertools import groupby
from typing import NamedTuple

from onceward_contracts.blocks import SLOTS, Stored, names_of, records_in

from ..statements import statements
from ..store import Journal
from .dialect import with_position

FOR_EVER = 2**62
# The format's room in a block. A place is a block's id times this, plus a slot.
BLOCKS_PER_READ = 50
# A search takes this many at a time, so that no statement runs for long.
BLOCKS_PER_STRETCH = 20_000
_PAGE_ROWS_MAX = 50_000
_SQL = statements("finished")

# The slots to read, by block.
_Picks = Mapping[int, Iterable[int]]


class Opened(NamedTuple):
    """Some of a block's records. The blocks of one commit have the same time."""

    block: int
    at_ms: int
    records: list[Stored]


class Stretch(NamedTuple):
    from_ms: int
    to_ms: int
    commands: int


async def _opened(journal: Journal, picks: _Picks) -> AsyncGenerator[Opened, None]:
    """In the order given. A block that retention has just taken is left out."""
    blocks = list(picks)
    for start in range(0, len(blocks), BLOCKS_PER_READ):
        part = blocks[start : start + BLOCKS_PER_READ]
        stored = {block: (at_ms, body) for block, at_ms, body in await journal.among(_SQL["bodies"], part)}
        for block in filter(stored.__contains__, part):
            at_ms, body = stored[block]
            yield Opened(block, at_ms, records_in(body, picks[block]))


async def by_time(
    journal: Journal, kind: str | None, disposition: str | None, from_ms: int, to_ms: int
) -> AsyncGenerator[Opened, None]:
    """The times are those of the commits, by the database's clock."""
    if "\0" in (kind or ""):
        # No kind holds one, and PostgreSQL would refuse the question.
        return
    given = {"with_kind": kind, "with_disposition": disposition}
    values = {name: value for name, value in given.items() if value is not None}
    filters = [_SQL[name].format(f"${number}") for number, name in enumerate(values, 5)]
    if disposition not in (None, "applied"):
        filters.append(_SQL["not_applied"])
    sql = _SQL["newest"].format(filters=" ".join(filters))
    before, size = (to_ms, 0), 8
    while rows := await journal.driver.query(sql, from_ms, *before, size, *values.values()):
        picks = {}
        for at_ms, block, count in rows:
            before, picks[block] = (at_ms, block), reversed(range(min(count, SLOTS)))
        async with aclosing(_opened(journal, picks)) as blocks:
            async for opened in blocks:
                yield opened
        size = min(4 * size, 10 * BLOCKS_PER_READ)


async def by_session(journal: Journal, session_id: str, first_page: int) -> AsyncGenerator[Opened, None]:
    """Within one commit, its blocks are in no order of the session's."""
    stem = (await journal.stems([session_id])).get(session_id)
    if stem is None:
        return
    keys = f"{stem}0000-0000-000000000000", f"{stem}ffff-ffff-ffffffffffff"
    before, size = FOR_EVER, first_page
    while places := [place for (place,) in await journal.driver.query(_SQL["places"], *keys, before, size)]:
        by_block = groupby(places, lambda place: place // SLOTS)
        picks = {block: [place % SLOTS for place in in_block] for block, in_block in by_block}
        async with aclosing(_opened(journal, picks)) as blocks:
            async for opened in blocks:
                yield opened
        if len(places) < size:
            return
        before, size = places[-1], min(8 * size, _PAGE_ROWS_MAX)


async def stretches(journal: Journal) -> AsyncGenerator[Stretch, None]:
    """All of time, in parts that one statement can search."""
    to_ms = FOR_EVER
    while to_ms > -FOR_EVER:
        rows = await journal.driver.query(_SQL["stretch_start"], to_ms, BLOCKS_PER_STRETCH)
        from_ms = next((at_ms for (at_ms,) in rows), -FOR_EVER)
        ((commands,),) = await journal.driver.query(_SQL["count_between"], from_ms, to_ms)
        yield Stretch(from_ms, to_ms, int(commands or 0))
        to_ms = from_ms


async def by_name(journal: Journal, stretch: Stretch, command_id: str, runtime_id: str) -> AsyncGenerator[Opened, None]:
    """Every record that has either id, and by chance one in 32,000 of the others."""
    wanted = names_of([command_id]), names_of([runtime_id])
    rows = await journal.driver.query(with_position(journal, _SQL["naming"]), stretch.from_ms, stretch.to_ms, *wanted)
    picks = {block: slots for block, count, names in rows if (slots := _slots_named(names, count, wanted))}
    async with aclosing(_opened(journal, picks)) as blocks:
        async for opened in blocks:
            yield opened


def _slots_named(names: bytes, count: int, wanted: Sequence[bytes]) -> list[int]:
    """`names` has each slot's command id, and then each slot's runtime id."""
    each = [names[start : start + 2] for start in range(0, len(names), 2)]
    pairs = enumerate(zip(each[:count], each[count:], strict=False))
    return [slot for slot, pair in pairs if any(map(bytes.__eq__, pair, wanted))][::-1]
