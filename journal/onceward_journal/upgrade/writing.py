"""Writes format 1's finished commands as blocks and keys."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from onceward_contracts.blocks import IDS_PER_PARTITION, SLOTS, Stored, blocks_of, body_of, names_of
from onceward_contracts.records import Record
from onceward_contracts.session import index_key, index_stem

from ..driver import Exclusive, among
from .reading import Finished
from .sql import SQL, in_dialect

# Commands of the same stretch of this length may share a block, which takes the time of the latest.
MERGE_MS = 1000


class Filing(NamedTuple):
    """A command, and what its block is to say of it."""

    command: Finished
    at_ms: int
    # `None` for its session's home.
    partition: int | None
    kind: str
    disposition: str


class _Session(NamedTuple):
    number: int
    home: int
    stem: str


class _Label(NamedTuple):
    partition: int
    kind: str
    disposition: str
    stretch: int


@dataclass(slots=True)
class _Group:
    at_ms: int = 0
    # By index key.
    records: dict[str, Record] = field(default_factory=dict)
    # By format 1's key.
    damaged: dict[str, Stored] = field(default_factory=dict)


class _BlockRow(NamedTuple):
    id: int
    at_ms: int
    kind: str
    disposition: str
    records: int
    names: bytes
    body: bytes


async def write(database: Exclusive, filings: Sequence[Filing], last_old_session: int) -> int:
    """Returns how many were written: those that are there already are passed over."""
    sessions = await _sessions(database, filings, last_old_session)
    readable: dict[str, Filing] = {}
    damaged: dict[str, Filing] = {}
    for filing in filings:
        key, _, record = filing.command
        if isinstance(record, Record):
            readable[index_key(sessions[record.session_id].stem, key)] = filing
        else:
            damaged[key] = filing
    for (key,) in await database.query(in_dialect(database, "indexed"), orjson.dumps(list(readable)).decode()):
        del readable[key]
    for (key,) in await among(database, SQL["damaged_among"], list(damaged)):
        del damaged[key]

    groups: defaultdict[_Label, _Group] = defaultdict(_Group)
    for key, ((_, session_id, record), at_ms, partition, kind, disposition) in (readable | damaged).items():
        if partition is None:
            partition = 0 if session_id is None else sessions[session_id].home
        group = groups[_Label(partition, kind, disposition, at_ms // MERGE_MS)]
        group.at_ms = max(group.at_ms, at_ms)
        if isinstance(record, Record):
            group.records[key] = record
        else:
            group.damaged[key] = record
    await _write_groups(database, groups)
    return len(readable) + len(damaged)


async def _sessions(database: Exclusive, filings: Sequence[Filing], last_old_session: int) -> dict[str, _Session]:
    """The commands' sessions. Format 1 could prune one's row before its last commands, and that row is made again."""
    latest = {filing.command.session_id: filing for filing in filings if filing.command.session_id is not None}
    sessions = await _known_sessions(database, latest)
    pruned = {name for name in latest if name not in sessions or sessions[name].number > last_old_session}
    if not pruned:
        return sessions
    # Pruning raised the floor to the session's sequence, so from there no sequence is used twice.
    ((floor,),) = await database.query(SQL["sequence_floor"])
    sequences = dict.fromkeys(pruned, int(floor))
    for _, name, record in (filing.command for filing in filings):
        if name in sequences:
            sequences[name] = max(sequences[name], record.sequence)
    rows = []
    for name in sorted(pruned):
        home = latest[name].partition
        if home is None:
            # Any partition can be a home, and this one always exists.
            home = sessions[name].home if name in sessions else 0
        rows.append((name.encode(), home, sequences[name], latest[name].at_ms, b""))
    await database.for_each(SQL["recreate_session"], rows)
    return sessions | await _known_sessions(database, pruned)


async def _known_sessions(database: Exclusive, names: Iterable[str]) -> dict[str, _Session]:
    rows = await among(database, SQL["sessions"], [name.encode() for name in names])
    return {key.decode(): _Session(number, home, index_stem(number)) for key, number, home in rows}


async def _write_groups(database: Exclusive, groups: Mapping[_Label, _Group]) -> None:
    rows: list[_BlockRow] = []
    places: dict[str, int] = {}
    damaged_places: dict[str, int] = {}
    ends = {partition: await _end_of(database, partition) for partition in {label.partition for label in groups}}
    for (partition, kind, disposition, _), group in sorted(groups.items(), key=lambda item: item[1].at_ms):
        next_id, last_ms = ends[partition]
        # Retention takes a partition's blocks in order of id, so their times must not fall.
        at_ms = max(group.at_ms, last_ms)
        for block in blocks_of(kind, disposition, group.records):
            rows.append(_BlockRow(next_id, at_ms, kind, disposition, len(block.keys), block.names, block.body))
            places.update((key, place) for place, key in enumerate(block.keys, next_id * SLOTS))
            next_id += 1
        # Retention keeps a block that holds a damaged record, so each has one to itself.
        for key, record in group.damaged.items():
            rows.append(_BlockRow(next_id, at_ms, kind, disposition, 1, names_of(["", key]), body_of([record])))
            damaged_places[key] = next_id * SLOTS
            next_id += 1
        ends[partition] = next_id, at_ms
    await database.for_each(SQL["add_block"], rows)
    await database.for_each(SQL["add_damaged"], list(damaged_places.items()))
    await add_keys(database, places)


async def _end_of(database: Exclusive, partition: int) -> tuple[int, int]:
    """The id of the partition's next block, and the time of its last."""
    first = partition * IDS_PER_PARTITION
    for last, at_ms in await database.query(SQL["last_block"], first, first + IDS_PER_PARTITION):
        return last + 1, at_ms
    return first, 0


async def add_keys(database: Exclusive, places: dict[str, int]) -> None:
    # In order, so that each page of the index is visited once.
    await database.query(in_dialect(database, "add_keys"), orjson.dumps(places, option=orjson.OPT_SORT_KEYS).decode())
