"""Checks a page of blocks: each record by itself, and that its key leads to it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onceward_contracts.blocks import IDS_PER_PARTITION, SLOTS, names_of, records_in
from onceward_contracts.records import Record
from onceward_contracts.rules import verification
from onceward_contracts.rules.verification import Breach
from onceward_contracts.session import index_key
from onceward_contracts.wire import CommandKeys
from onceward_journal import Journal, audit
from onceward_journal.audit import BlockRow

from .index import Checksums
from .report import Report
from .trails import Trails


class _Seen(NamedTuple):
    """What is kept of a record once its block is closed, since a page's payloads may be large."""

    session_id: str
    command_id: str
    runtime_id: str
    key: str
    place: int
    is_closure: bool


async def check_blocks(
    journal: Journal, page: Sequence[BlockRow], trails: Trails, checksums: Checksums, report: Report
) -> None:
    seen = []
    keys: dict[str, CommandKeys] = {}
    for block in page:
        for place, record in _readable(block, report):
            name = record.session_id
            if name not in keys:
                keys[name] = CommandKeys(journal.app, name)
            key = keys[name].of(record.command_id)
            report.add(verification.of_record(record, key))
            report.dispositions[record.disposition or "none"] += 1
            trails.of(name, block.id // IDS_PER_PARTITION).add(record)
            is_closure = record.disposition == "not_applied"
            seen.append(_Seen(name, record.command_id, record.runtime_id, key, place, is_closure))
    await _check_closures(journal, [each for each in seen if each.is_closure], report)

    stems = await journal.stems(keys)
    index_keys = {each.place: index_key(stem, each.key) for each in seen if (stem := stems.get(each.session_id))}
    places = await audit.places(journal, list(index_keys.values()))
    astray = []
    for each in seen:
        if each.place in index_keys and places.get(index_keys[each.place]) == each.place:
            checksums.add(index_keys[each.place], each.place)
        else:
            astray.append(each)
    # Retention takes a block together with its keys, and a session's row only after those.
    times = await audit.block_times(journal, {each.place // SLOTS for each in astray})
    standing = {block.id for block in page if times.get(block.id) == block.at_ms}
    for each in astray:
        if each.place // SLOTS not in standing:
            continue
        if (wanted := index_keys.get(each.place)) is None:
            trails.of(each.session_id, each.place // SLOTS // IDS_PER_PARTITION).has_no_row = True
        else:
            report.add([verification.not_indexed(each.session_id, each.command_id, wanted, wanted in places)])


def _readable(block: BlockRow, report: Report) -> Iterator[tuple[int, Record]]:
    """Each record that can be read, with its place. The rest of the block is reported."""
    stored = records_in(block.body, range(min(block.records, SLOTS)))
    records = {slot: record for slot, record in enumerate(stored) if isinstance(record, Record)}
    report.commands += len(stored)
    if len(records) < len(stored):
        finding = f"Block {block.id} has records that cannot be read: {len(stored) - len(records)} of {len(stored)}."
        report.add([Breach("UNREADABLE", finding)])
    elif wrong := _wrong_columns(block, list(records.values())):
        report.add([Breach("UNREADABLE", f"The records of block {block.id} do not match its {' or '.join(wrong)}.")])
    return ((block.id * SLOTS + slot, record) for slot, record in records.items())


def _wrong_columns(block: BlockRow, records: list[Record]) -> list[str]:
    """Lists, counts and searches go by these columns, and would pass over the block."""
    names = names_of([record.command_id for record in records] + [record.runtime_id for record in records])
    matches = {
        "kind": all(record.kind == block.kind for record in records),
        "disposition": all((record.disposition or "") == block.disposition for record in records),
        "count": len(records) == block.records,
        "names": names == block.names,
    }
    return [column for column, is_right in matches.items() if not is_right]


async def _check_closures(journal: Journal, closures: Sequence[_Seen], report: Report) -> None:
    by_session = defaultdict(list)
    for closure in closures:
        by_session[closure.session_id.encode()].append(closure)
    for session_key in sorted({span.session_key for span in await audit.event_spans(journal, list(by_session))}):
        of_session = by_session[session_key]
        effects = await audit.first_effects(journal, session_key, [each.runtime_id for each in of_session])
        report.add(
            verification.effect_under_closure(each.session_id, each.command_id, each.runtime_id, sequence)
            for each in of_session
            if (sequence := effects.get(each.runtime_id)) is not None
        )
