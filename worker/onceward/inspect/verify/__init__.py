"""Audits a journal by the verifier's rules, a page at a time, while workers go on writing and pruning.

No two reads share a snapshot. So whatever a record is compared with is read after that record, and
a finding that a commit in between could explain is read again before it is reported.
"""

from collections.abc import Callable
from contextlib import closing

from onceward_journal import Journal, audit

from .attempts import check_open_attempts
from .index import Checksums, check_keys
from .records import check_blocks
from .report import Report
from .sessions import Fences, check_events, check_trails
from .trails import Trails

__all__ = ["Report", "verify"]


async def verify(journal: Journal, advance: Callable[[int], object] = lambda count: None) -> Report:
    """`advance` hears of progress, which comes to twice the number of commands."""
    report, fences = Report(), Fences(journal)
    block_ids = await audit.block_ids(journal)
    checksums = Checksums(block_ids)
    with closing(Trails()) as trails:
        for ids in block_ids.values():
            async for page in audit.blocks(journal, ids):
                await check_blocks(journal, page, trails, checksums, report)
                advance(sum(block.records for block in page))
        await check_trails(journal, trails.in_order(), fences, report)
    await check_keys(journal, checksums, report, advance)
    await check_events(journal, fences, report)
    await check_open_attempts(journal, fences, report)
    return report
