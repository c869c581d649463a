"""Audits a journal by the verifier's rules, a page at a time, while workers go on writing.

No two reads share a snapshot. So whatever a record is compared with is read after that record, and
a finding that a commit in between could explain is read again before it is reported.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from onceward_contracts.records import UNREADABLE, Attempt, Record, UnreadableError, unpack
from onceward_contracts.rules import verification
from onceward_contracts.rules.verification import Breach, Mark, Trail
from onceward_contracts.wire import CommandKeys
from onceward_journal import Journal, audit
from onceward_journal.driver import Row

BREACHES_LISTED = 1000


@dataclass(slots=True)
class Report:
    """`breaches` lists the first thousand, and `by_rule` counts them all."""

    commands: int = 0
    sessions: int = 0
    event_rows: int = 0
    open_attempts: int = 0
    dispositions: Counter[str] = field(default_factory=Counter)
    by_rule: Counter[str] = field(default_factory=Counter)
    breaches: list[Breach] = field(default_factory=list)

    def add(self, breaches: Iterable[Breach]) -> None:
        for breach in breaches:
            self.by_rule[breach.rule] += 1
            if len(self.breaches) < BREACHES_LISTED:
                self.breaches.append(breach)


async def verify(journal: Journal, advance: Callable[[int], object] = lambda count: None) -> Report:
    """`advance` hears of progress, which comes to twice the number of commands."""
    verifier = _Verifier(journal, advance)
    await verifier.walk_commands()
    await verifier.walk_tallies()
    await verifier.walk_events()
    await verifier.walk_open_attempts()
    return verifier.report


class _Verifier:
    def __init__(self, journal: Journal, advance: Callable[[int], object]) -> None:
        self._journal = journal
        self._advance = advance
        self._granted: dict[int, set[int]] = defaultdict(set)
        self.report = Report()

    async def _learn_fences(self, wanted: Iterable[tuple[int, int]]) -> None:
        if any(epoch not in self._granted[partition] for partition, epoch in wanted):
            self._granted = await audit.granted_epochs(self._journal)

    async def walk_commands(self) -> None:
        trails: dict[str, tuple[CommandKeys, Trail]] = {}
        async for page in audit.commands(self._journal):
            closures = self._judge_records(page, trails)
            await self._judge_closures(closures)
            if page:
                # The sessions under the page's last prefix may go on in the next.
                done = [name for name, (keys, _) in trails.items() if keys.prefix != page[-1][0][:8]]
                await self._judge_trails([trails.pop(name)[1] for name in done])
            self._advance(len(page))
        await self._judge_trails([trail for _, trail in trails.values()])

    def _judge_records(self, page: Sequence[Row], trails: dict[str, tuple[CommandKeys, Trail]]) -> list[Record]:
        report = self.report
        report.commands += len(page)
        closures = []
        for key, sequence, body in page:
            try:
                record = unpack(body, Record)
            except UnreadableError as error:
                report.add([Breach("UNREADABLE", f"The record under {key} cannot be read: {error}.")])
                continue
            name = record.session_id
            if name not in trails:
                trails[name] = (CommandKeys(self._journal.app, name), Trail(name))
            keys, trail = trails[name]
            trail.add(record, key)
            report.add(verification.of_record(record, key, keys.of(record.command_id), sequence))
            report.dispositions[record.disposition or "none"] += 1
            if record.disposition == "not_applied":
                closures.append(record)
        return closures

    async def _judge_closures(self, closures: Sequence[Record]) -> None:
        by_session = defaultdict(list)
        for record in closures:
            by_session[record.session_id.encode()].append(record)
        for session in {row[0] for row in await audit.event_spans(self._journal, list(by_session))}:
            records = by_session[session]
            effects = await audit.first_effects(self._journal, session, [record.runtime_id for record in records])
            self.report.add(
                verification.effect_under_closure(record, effects[record.runtime_id])
                for record in records
                if record.runtime_id in effects
            )

    async def _judge_trails(self, trails: Sequence[Trail]) -> None:
        journal, report = self._journal, self.report
        report.sessions += len(trails)
        by_key = {trail.session_id.encode(): trail for trail in trails}
        homes = await audit.homes(journal, list(by_key))
        events: dict[tuple[bytes, int], list[Mark]] = defaultdict(list)
        for session, partition, epoch, *span in await audit.event_spans(journal, list(by_key)):
            events[session, partition] += [Mark(sequence, epoch, is_event=True) for sequence in span]
        await self._learn_fences((home, epoch) for key, (home, _) in homes.items() for epoch in by_key[key].named)
        # Retention removes an idle session before the last of its commands, and raises the floor above them.
        floor = await audit.sequence_floor(journal) if trails else 0
        for session, trail in by_key.items():
            first_sequence, first_key, first_ms = trail.earliest
            may_be_pruned = first_sequence <= floor
            if session not in homes:
                if not may_be_pruned:
                    report.add([Breach("LOST_RECORD", "It has commands, and no row of its own.", trail.session_id)])
                continue
            home, sequence = homes[session]
            report.add(trail.against_sequence(sequence))
            breaches = list(trail.against_epochs(home, self._granted[home], events.get((session, home), ())))
            # One that came back on another partition has commands that count another lease's epochs.
            if breaches and (not may_be_pruned or await audit.is_tallied_on(journal, home, first_key, first_ms)):
                report.add(breaches)

    async def walk_tallies(self) -> None:
        async for tallies in audit.tallied_keys(self._journal):
            missing = sorted(tallies.keys() - await audit.recorded(self._journal, list(tallies)))
            standing = await audit.standing_tallies(self._journal, list({tallies[key] for key in missing}))
            self.report.add(
                Breach("LOST_RECORD", f"A commit settled {key}, and its record is gone, so it could be applied again.")
                for key in missing
                if tallies[key] in standing
            )
            self._advance(len(tallies))

    async def walk_events(self) -> None:
        report = self.report
        last: Row = (None, 0, 0, 0)
        async for page in audit.events(self._journal):
            report.event_rows += len(page)
            await self._learn_fences((row[2], row[3]) for row in page)
            for row in page:
                session, sequence, partition, epoch = row
                if epoch not in self._granted[partition]:
                    report.add([verification.not_granted(partition, epoch, session.decode())])
                if epoch < last[3] and (session, partition) == (last[0], last[2]):
                    marks = (Mark(last[1], last[3]), Mark(sequence, epoch))
                    report.add(breach for breach, _ in verification.falling(session.decode(), marks))
                last = row

    async def walk_open_attempts(self) -> None:
        async for page in audit.open_attempts(self._journal):
            self.report.open_attempts += len(page)
            for debt in page:
                await self._judge_open(debt)

    async def _judge_open(self, debt: Row) -> None:
        journal, report = self._journal, self.report
        session, kind, _, partition, body = debt
        name = session.decode()
        if kind == UNREADABLE:
            finding = f"Its open work under the key {debt[2]!r} could not be read, and is set aside."
            return report.add([Breach("UNREADABLE", finding, name)])
        try:
            attempt = unpack(body, Attempt)
        except UnreadableError as error:
            return report.add([Breach("UNREADABLE", f"Its open {kind} cannot be read: {error}.", name)])
        key = CommandKeys(journal.app, name).of(attempt.command_id)
        report.add(verification.of_open(attempt, name, key))
        epochs = verification.epochs_named(attempt)
        await self._learn_fences((partition, epoch) for epoch in epochs)
        for epoch in sorted(epochs - self._granted[partition]):
            report.add([verification.not_granted(partition, epoch, name, attempt.command_id)])
        if await audit.recorded(journal, [key]) and await audit.is_still_owed(journal, debt):
            finding = f"It is finished, and still has an open {kind}, which would end in a second disposition."
            report.add([Breach("ONE_DISPOSITION", finding, name, attempt.command_id)])
        return None
