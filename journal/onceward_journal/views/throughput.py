"""Counts settled commands in steps of time, at a cost that does not grow with their number."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

from ..statements import statements
from ..store import Journal

BLOCKS_PER_SAMPLE = 300
UNUSUAL_BLOCKS_MAX = 10_000
_UNUSUAL = ("no_op", "refused", "not_applied")
_SQL = statements("throughput")


class Settled(NamedTuple):
    # By disposition.
    counts: dict[str, int]
    is_estimate: bool


class _Group(NamedTuple):
    """The blocks of one partition and disposition in a sample."""

    partition: int
    disposition: str
    commands: int
    blocks: int
    first_id: int
    last_id: int


async def by_step(journal: Journal, edges_ms: range) -> list[Settled]:
    """Between each edge and the next."""
    steps = range(len(edges_ms) - 1)
    firsts = await _samples(journal, edges_ms, steps, "ASC")
    busy = [step for step in steps if _blocks(firsts[step]) == BLOCKS_PER_SAMPLE]
    lasts = await _samples(journal, edges_ms, busy, "DESC")
    settled = []
    for step in steps:
        scale = _scale(firsts[step], lasts[step]) if step in busy else 1
        counts: Counter[str] = Counter()
        for group in firsts[step]:
            counts[group.disposition] += int(group.commands)
        settled.append(Settled({name: round(count * scale) for name, count in counts.items()}, step in busy))
    # A sample would miss a burst of refusals, or multiply it, so these are counted by their own index.
    for disposition in _UNUSUAL if busy else ():
        await _count_unusual(journal, edges_ms, disposition, settled)
    return settled


async def _samples(
    journal: Journal, edges_ms: range, steps: Sequence[int], direction: Literal["ASC", "DESC"]
) -> dict[int, list[_Group]]:
    parts = [
        _SQL["sample"].format(
            step=step, start=f"${2 * index + 1}", end=f"${2 * index + 2}", direction=direction, limit=BLOCKS_PER_SAMPLE
        )
        for index, step in enumerate(steps)
    ]
    edges = [edge for step in steps for edge in edges_ms[step : step + 2]]
    samples = defaultdict(list)
    for step, *group in await journal.driver.query(" UNION ALL ".join(parts), *edges) if parts else ():
        samples[step].append(_Group._make(group))
    return samples


def _blocks(groups: Sequence[_Group]) -> int:
    return sum(group.blocks for group in groups)


def _scale(first: Sequence[_Group], last: Sequence[_Group]) -> float:
    """How many times more blocks a step has than its first sample.

    A partition numbers its blocks in order, so one that is in both samples tells how many it wrote in between.
    """
    starts = {group.partition: group.first_id for group in sorted(first, key=lambda group: -group.first_id)}
    ends = {group.partition: group.last_id for group in sorted(last, key=lambda group: group.last_id)}
    in_both = starts.keys() & ends.keys()
    written = sum(ends[partition] - starts[partition] + 1 for partition in in_both)
    # The other partitions are taken to have kept their share of the samples.
    shared = _blocks([group for group in (*first, *last) if group.partition in in_both])
    sampled = _blocks(first) + _blocks(last)
    return max(1, (written * sampled / shared if shared else sampled) / _blocks(first))


async def _count_unusual(journal: Journal, edges_ms: range, disposition: str, settled: list[Settled]) -> None:
    rows = await journal.driver.query(
        _SQL["unusual"], edges_ms[0], edges_ms[-1], edges_ms.step, disposition, UNUSUAL_BLOCKS_MAX
    )
    counted = {step: int(commands) for step, commands, _ in rows}
    # If there were too many, the count stopped somewhere in this step.
    stopped_at = min(counted) if sum(blocks for _, _, blocks in rows) == UNUSUAL_BLOCKS_MAX else -1
    for step, (counts, _) in enumerate(settled):
        estimate = counts.pop(disposition, 0)
        if count := max(counted.get(step, 0), estimate if step <= stopped_at else 0):
            counts[disposition] = count
