"""The app as a whole: who holds what, what is pending, and how fast commands are settled."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from onceward_contracts.records import ATTEMPT, DOUBT, HOLD, PARKED, RETRY, TIMER, UNREADABLE
from onceward_journal import Journal, views
from onceward_journal.store import Lease

from .results import Bucket, Overview, PartitionView
from .shaping import GATE

PENDING_KINDS = (ATTEMPT, RETRY, DOUBT, HOLD, PARKED, TIMER, UNREADABLE, "input", "turn", GATE)


async def overview(journal: Journal, lag: Mapping[int, int] | None = None) -> Overview:
    """`lag` is the broker's, by partition. With it, partitions that no worker ever held are listed too."""
    leases = await journal.leases()
    outbox = await views.outbox_counts(journal)
    requests = await views.request_counts(journal)
    pending = await views.open_work.counts(journal, PENDING_KINDS)
    totals = sum(pending.values(), Counter[str]())
    partitions = []
    for number in sorted({*leases, *(lag or ())}):
        lease = leases.get(number) or Lease(number, 0, None, 0)
        partitions.append(
            PartitionView(
                number,
                lease.epoch,
                lease.holder,
                is_live(lease),
                lease.remaining_ms if lease.epoch else 0,
                None if lag is None else lag.get(number),
                outbox.get(number, 0),
                requests.get(number, 0),
                dict(sorted(pending.get(number, Counter()).items())),
            )
        )
    return Overview(
        journal.app,
        journal.id,
        await views.now_ms(journal),
        sorted({view.holder for view in partitions if view.is_live and view.holder}),
        partitions,
        None if lag is None else sum(lag.values()),
        sum(outbox.values()),
        sum(requests.values()),
        totals[DOUBT],
        totals[HOLD],
        totals[PARKED],
        totals[GATE],
        list(_alerts(partitions, totals)),
    )


def is_live(lease: Lease) -> bool:
    return lease.holder is not None and lease.remaining_ms > 0


def _alerts(partitions: Sequence[PartitionView], totals: Counter[str]) -> Iterator[str]:
    unheld = [str(view.partition) for view in partitions if not view.is_live]
    if len(unheld) == len(partitions):
        yield "No worker is alive."
    elif unheld:
        yield f"Partitions with no live holder: {', '.join(unheld)}."
    if totals[DOUBT]:
        yield f"Commands in doubt: {totals[DOUBT]:,}."
    if totals[HOLD]:
        yield f"Held sessions: {totals[HOLD]:,}."
    if totals[UNREADABLE]:
        yield f"Open work that cannot be read: {totals[UNREADABLE]:,}. `onceward verify` lists it."


async def throughput(journal: Journal, seconds: int = 3600, steps: int = 60) -> list[Bucket]:
    """The last `seconds` in equal steps, oldest first. The last step is still filling."""
    step_ms = max(1, seconds * 1000 // steps)
    last = await views.now_ms(journal) // step_ms
    edges = range((last - steps + 1) * step_ms, (last + 2) * step_ms, step_ms)
    settled = await views.throughput.by_step(journal, edges)
    return [Bucket(from_ms, from_ms + step_ms, *step) for from_ms, step in zip(edges[:-1], settled, strict=True)]
