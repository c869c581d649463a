"""Checks that each key of the index leads to its own record, without opening a block for each.

The walk over the blocks adds up the keys that it has confirmed, for each run of blocks. The walk over the index takes
every key away again. Only where something is left, by damage or by a commit in between, are the blocks opened.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from onceward_contracts.blocks import IDS_PER_PARTITION, SLOTS, records_in
from onceward_contracts.records import Record
from onceward_contracts.rules import verification
from onceward_contracts.session import index_key
from onceward_contracts.wire import CommandKeys
from onceward_journal import Journal, audit

from .report import Report

RUNS_MAX = 50_000


class Checksums:
    """One sum for each run of the blocks that stood when the audit began. More blocks make longer runs."""

    def __init__(self, block_ids: Mapping[int, range]) -> None:
        self._block_ids = block_ids
        self._places_per_run = SLOTS * (1 + sum(map(len, block_ids.values())) // RUNS_MAX)
        self._sums: dict[int, int] = defaultdict(int)

    def covers(self, place: int) -> bool:
        block = place // SLOTS
        return block in self._block_ids.get(block // IDS_PER_PARTITION, ())

    def add(self, key: str, place: int) -> None:
        self._sums[place // self._places_per_run] += hash((key, place))

    def remove(self, key: str, place: int) -> None:
        self._sums[place // self._places_per_run] -= hash((key, place))

    def differs_at(self, place: int) -> bool:
        return self.covers(place) and bool(self._sums.get(place // self._places_per_run))

    def differs(self) -> bool:
        return any(self._sums.values())


async def check_keys(journal: Journal, checksums: Checksums, report: Report, advance: Callable[[int], object]) -> None:
    async for page in audit.keys(journal):
        beyond = {}
        for key, place in page.items():
            if checksums.covers(place):
                checksums.remove(key, place)
            else:
                beyond[key] = place // SLOTS
        # If such a block stands, it was written after the audit began.
        standing = await audit.block_times(journal, set(beyond.values()))
        await _follow(journal, [key for key, block in beyond.items() if block not in standing], report)
        advance(len(page))
    if checksums.differs():
        async for page in audit.keys(journal):
            await _follow(journal, [key for key, place in page.items() if checksums.differs_at(place)], report)


async def _follow(journal: Journal, keys: Sequence[str], report: Report) -> None:
    async for targets in audit.targets(journal, keys):
        found = []
        for target in targets:
            if (slot := target.place % SLOTS) >= (target.records or 0):
                report.add([verification.lost_record(target.key)])
            # A record that cannot be read, or whose session has no row, was reported with its block.
            elif isinstance(record := records_in(target.body, [slot])[0], Record):
                found.append((target, record.session_id, record.command_id))
        stems = await journal.stems(sorted({session_id for _, session_id, _ in found}))
        for target, session_id, command_id in found:
            if session_id in stems:
                own_key = index_key(stems[session_id], CommandKeys(journal.app, session_id).of(command_id))
                # Its session may have been forgotten and born again since, and then the key is gone.
                if target.key != own_key and await audit.places(journal, [target.key]):
                    report.add([verification.misfiled(session_id, command_id, target.key, own_key)])
