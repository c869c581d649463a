"""What must be true of every journal. The verifier reads; these rules judge."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from msgspec import Struct, field

from .. import jsontext
from ..records import Attempt, Record

Rule = Literal[
    "UNREADABLE",
    "ONE_DISPOSITION",
    "MAPPING",
    "EPOCH_NOT_GRANTED",
    "EPOCH_FELL",
    "EPOCH_RULE",
    "EFFECT_UNDER_CLOSURE",
    "SEQUENCE",
    "LOST_RECORD",
]


@dataclass(frozen=True, slots=True)
class Breach:
    rule: Rule
    finding: str
    session_id: str | None = None
    command_id: str | None = None


class Mark(NamedTuple):
    """A place in a session's sequence, and the epoch that wrote it."""

    sequence: int
    epoch: int
    is_event: bool = False


def of_record(record: Record, derived_key: str) -> Iterator[Breach]:
    """What a finished command must satisfy by itself."""
    names = record.session_id, record.command_id
    yield from _of_names(record, record.session_id, record.raw, derived_key)
    lease, attempt = record.lease_epoch, record.attempt_epoch
    if not (lease > attempt if record.disposition == "not_applied" else lease == attempt):
        finding = f"It is {record.disposition} under epoch {lease}, and its attempt was made under epoch {attempt}."
        yield Breach("EPOCH_RULE", finding, *names)
    if (record.prefix_sequence or 0) >= record.sequence:
        finding = f"Its prefix is at sequence {record.prefix_sequence}, and its ending at {record.sequence}."
        yield Breach("SEQUENCE", finding, *names)


def of_open(attempt: Attempt, session_id: str, derived_key: str) -> Iterator[Breach]:
    if attempt.key != derived_key:
        yield misfiled(session_id, attempt.command_id, attempt.key, derived_key)
    yield from _of_names(attempt, session_id, attempt.envelope.raw, derived_key)


def misfiled(session_id: str, command_id: str, key: str, own_key: str) -> Breach:
    """A key is unique, so a second disposition can only stand under one that is not the command's."""
    finding = f"It is filed under {key}, and a redelivery looks under {own_key}."
    return Breach("ONE_DISPOSITION", finding, session_id, command_id)


def not_indexed(session_id: str, command_id: str, own_key: str, leads_elsewhere: bool) -> Breach:
    fault = "leads to another record" if leads_elsewhere else "is not in the index, so it could be applied again"
    return Breach("ONE_DISPOSITION", f"It has a record, and its key {own_key} {fault}.", session_id, command_id)


def lost_record(key: str) -> Breach:
    return Breach("LOST_RECORD", f"The index has the key {key}, and its record is gone.")


def _of_names(stored: Record | Attempt, session_id: str, raw: bytes | None, derived_key: str) -> Iterator[Breach]:
    names = session_id, stored.command_id
    # A closure needs no prefix, and then there are no bytes to compare.
    if raw is None:
        return
    try:
        prefix = jsontext.load(raw)
        runtime_id = (prefix.get("runtime_command_id") or derived_key).lower()
    except (ValueError, AttributeError):
        yield Breach("UNREADABLE", "The command in its prefix is not a JSON object.", *names)
        return
    mapped = (prefix.get("session_id"), prefix.get("command_id"), prefix.get("command_kind"), runtime_id)
    if mapped != (held := (*names, stored.kind, stored.runtime_id)):
        yield Breach("MAPPING", f"Its prefix names {mapped!r}, and the journal has it as {held!r}.", *names)


def epochs_named(stored: Record | Attempt) -> set[int]:
    epochs = {stored.attempt_epoch, stored.lease_epoch} if isinstance(stored, Record) else {stored.epoch}
    return epochs.union(step.epoch for step in stored.earlier) if stored.earlier else epochs


def not_granted(partition: int, epoch: int, session_id: str, command_id: str | None = None) -> Breach:
    finding = f"It names epoch {epoch}, which no fence of partition {partition} granted."
    return Breach("EPOCH_NOT_GRANTED", finding, session_id, command_id)


def falling(session_id: str, marks: Iterable[Mark]) -> Iterator[tuple[Breach, bool]]:
    """Each place where the epoch falls, and whether that is from one event to another."""
    highest = None
    for mark in sorted(marks):
        if highest is None or mark.epoch >= highest.epoch:
            highest = mark
        else:
            finding = (
                f"Sequence {mark.sequence} was written under epoch {mark.epoch}, "
                f"after sequence {highest.sequence} under epoch {highest.epoch}."
            )
            yield Breach("EPOCH_FELL", finding, session_id), mark.is_event and highest.is_event


def effect_under_closure(session_id: str, command_id: str, runtime_id: str, event_sequence: int) -> Breach:
    finding = f"It is not_applied, yet {runtime_id} caused the event at sequence {event_sequence}."
    return Breach("EFFECT_UNDER_CLOSURE", finding, session_id, command_id)


class Trail(Struct, array_like=True, gc=False):
    """What the rules need of one session's commands in one partition, in space that grows only with its epochs."""

    session_id: str
    partition: int
    has_no_row: bool = False
    # The first and last sequence that each epoch wrote.
    spans: dict[int, tuple[int, int]] = field(default_factory=dict)
    # A command that names each epoch.
    named: dict[int, str] = field(default_factory=dict)

    def add(self, record: Record) -> None:
        self._stretch(record.lease_epoch, record.sequence)
        if record.prefix_sequence:
            self._stretch(record.earlier[0].epoch if record.earlier else record.attempt_epoch, record.prefix_sequence)
        for epoch in epochs_named(record):
            self.named[epoch] = record.command_id

    def join(self, other: "Trail") -> "Trail":
        """Take in another part of the same trail."""
        self.has_no_row |= other.has_no_row
        self.named |= other.named
        for epoch, span in other.spans.items():
            for sequence in span:
                self._stretch(epoch, sequence)
        return self

    def start(self) -> int:
        return min(first for first, _ in self.spans.values())

    def _stretch(self, epoch: int, sequence: int) -> None:
        first, last = self.spans.get(epoch, (sequence, sequence))
        self.spans[epoch] = (min(first, sequence), max(last, sequence))

    def against_epochs(self, partition: int, granted: set[int], events: Iterable[Mark]) -> Iterator[Breach]:
        """Falls from one event to another are left to the walk over the events."""
        for epoch in sorted(self.named.keys() - granted):
            yield not_granted(partition, epoch, self.session_id, self.named[epoch])
        marks = {Mark(sequence, epoch) for epoch, span in self.spans.items() for sequence in span}
        for breach, among_events in falling(self.session_id, marks.union(events)):
            if not among_events:
                yield breach

    def against_sequence(self, session_sequence: int) -> Iterator[Breach]:
        if (last := max(last for _, last in self.spans.values())) > session_sequence:
            finding = f"The session stands at sequence {session_sequence}, and already has a record at {last}."
            yield Breach("SEQUENCE", finding, self.session_id)
