"""Checks the order of each session's commands and events, against its row and its partition's fences."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from onceward_contracts.rules import verification
from onceward_contracts.rules.verification import Breach, Mark, Trail
from onceward_journal import Journal, audit

from .report import Report


class Fences:
    """The epochs that were granted. They are read again for one that may have been granted since."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.granted: dict[int, set[int]] = defaultdict(set)

    async def learn(self, wanted: Iterable[tuple[int, int]]) -> None:
        if any(epoch not in self.granted[partition] for partition, epoch in wanted):
            self.granted = await audit.granted_epochs(self._journal)


async def check_trails(journal: Journal, trails: Iterator[Trail], fences: Fences, report: Report) -> None:
    last_name = None
    while page := list(islice(trails, audit.PAGE_ROWS)):
        for trail in page:
            report.sessions += trail.session_id != last_name
            last_name = trail.session_id
        await _check_page(journal, page, fences, report)


async def _check_page(journal: Journal, trails: Sequence[Trail], fences: Fences, report: Report) -> None:
    session_keys = list({trail.session_id.encode(): None for trail in trails})
    homes = await audit.homes(journal, session_keys)
    events: dict[tuple[bytes, int], list[Mark]] = defaultdict(list)
    for session_key, partition, epoch, *ends in await audit.event_spans(journal, session_keys):
        events[session_key, partition] += [Mark(sequence, epoch, is_event=True) for sequence in ends]
    first_sequence = await audit.first_sequence(journal)
    partitions = []
    for trail in trails:
        home = homes.get(trail.session_id.encode())
        if trail.has_no_row:
            finding = "It has commands, and no row of its own, so they could be applied again."
            report.add([Breach("LOST_RECORD", finding, trail.session_id)])
        elif home is not None:
            report.add(trail.against_sequence(home.sequence))
        # A session that retention removed may have come back on another partition, which counts other epochs.
        partitions.append(trail.partition if home is None or trail.start() <= first_sequence else home.partition)
    placed = list(zip(trails, partitions, strict=True))
    await fences.learn((partition, epoch) for trail, partition in placed for epoch in trail.named)
    for trail, partition in placed:
        marks = events.get((trail.session_id.encode(), partition), ())
        report.add(trail.against_epochs(partition, fences.granted[partition], marks))


async def check_events(journal: Journal, fences: Fences, report: Report) -> None:
    last = audit.EventHead(b"", 0, 0, 0)
    async for page in audit.events(journal):
        report.event_rows += len(page)
        await fences.learn((event.partition, event.epoch) for event in page)
        for event in page:
            if event.epoch not in fences.granted[event.partition]:
                report.add([verification.not_granted(event.partition, event.epoch, event.session_key.decode())])
            if event.epoch < last.epoch and (event.session_key, event.partition) == (last.session_key, last.partition):
                marks = (Mark(last.sequence, last.epoch), Mark(event.sequence, event.epoch))
                report.add(breach for breach, _ in verification.falling(event.session_key.decode(), marks))
            last = event
