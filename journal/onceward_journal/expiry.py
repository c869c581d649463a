"""Finds what retention may delete. The deleting is part of a fenced commit."""

from collections.abc import Mapping
from itertools import takewhile
from typing import NamedTuple

from onceward_contracts.batch import Expired, Place
from onceward_contracts.blocks import IDS_PER_PARTITION, SLOTS, Stored, records_in
from onceward_contracts.records import Record
from onceward_contracts.session import index_key
from onceward_contracts.wire import CommandKeys

from .statements import statements
from .store import Journal

_SQL = statements("expiry")
_BLOCKS_LISTED = 200


class _Summary(NamedTuple):
    id: int
    at_ms: int
    records: int


async def oldest(journal: Journal, partition: int, before_ms: int, commands_max: int) -> Expired:
    """The partition's oldest commands and events from before `before_ms`, and the sessions that they name."""
    query = journal.driver.query
    parked_at = {key.decode(): int(head) for key, head in await query(_SQL["oldest_parked"], partition) if head}
    blocks: dict[int, list[Stored]] = {}
    after = partition * IDS_PER_PARTITION - 1
    while not blocks and (ids := await _next_ids(journal, partition, after, before_ms, commands_max)):
        after = ids[-1]
        for block, count, body in await query(_SQL["bodies"], ids[0], ids[-1]):
            records = records_in(body, range(count))
            if block in ids and not (parked_at and any(_may_be_repeated(each, parked_at) for each in records)):
                blocks[block] = records
    names = {each.session_id for records in blocks.values() for each in records if isinstance(each, Record)}
    stems = await journal.stems(sorted(names))
    keys = {name: CommandKeys(journal.app, name) for name in stems}
    index_keys = {}
    for block, records in blocks.items():
        index_keys[block] = [
            index_key(stems[each.session_id], keys[each.session_id].of(each.command_id))
            for each in records
            if isinstance(each, Record) and each.session_id in stems
        ]
        if len(index_keys[block]) < len(records):
            index_keys[block] = [key for (key,) in await query(_SQL["keys_into"], block * SLOTS, (block + 1) * SLOTS)]
    events = list(map(Place._make, await query(_SQL["oldest_events"], before_ms, partition, commands_max)))
    sessions = {name.encode() for name in stems}.union(event.session_key for event in events)
    return Expired(before_ms, index_keys, events, sorted(sessions))


def _may_be_repeated(stored: Stored, parked_at: Mapping[str, int]) -> bool:
    """A delivery that stood parked when a command was settled may be its repeat, and would outlive its record."""
    return not isinstance(stored, Record) or stored.sequence > parked_at.get(stored.session_id, stored.sequence)


async def _next_ids(journal: Journal, partition: int, after: int, before_ms: int, commands_max: int) -> list[int]:
    end = (partition + 1) * IDS_PER_PARTITION
    rows = await journal.driver.query(_SQL["oldest_blocks"], after, partition, end, _BLOCKS_LISTED)
    ids, total = [], 0
    for block in takewhile(lambda block: block.at_ms < before_ms, map(_Summary._make, rows)):
        if total < commands_max:
            ids.append(block.id)
            total += block.records
    return ids


async def idle_sessions(
    journal: Journal, after: bytes, before_ms: int, rows_max: int
) -> tuple[dict[int, list[bytes]], bytes]:
    """Of the next sessions in key order, the old ones with no state, by home; and where to go on, or empty at the end.

    No command names a session whose deliveries were all rejected. An index by time would slow every commit.
    """
    rows = await journal.driver.query(_SQL["sessions"], after, before_ms, rows_max)
    idle: dict[int, list[bytes]] = {}
    for session_key, partition, is_idle in rows:
        after = session_key
        if is_idle:
            idle.setdefault(partition, []).append(session_key)
    return idle, after if len(rows) == rows_max else b""
