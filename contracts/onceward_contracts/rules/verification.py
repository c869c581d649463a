"""What must be true of every journal. The verifier reads; these rules judge."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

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


def of_record(record: Record, key: str, derived_key: str, row_sequence: int) -> Iterator[Breach]:
    """What a finished command must satisfy by itself."""
    names = record.session_id, record.command_id
    yield from _of_names(record, record.session_id, record.raw, key, derived_key)
    lease, attempt = record.lease_epoch, record.attempt_epoch
    if not (lease > attempt if record.disposition == "not_applied" else lease == attempt):
        finding = f"It is {record.disposition} under epoch {lease}, and its attempt was made under epoch {attempt}."
        yield Breach("EPOCH_RULE", finding, *names)
    prefix = record.prefix_sequence
    if row_sequence != (prefix or record.sequence) or (prefix or 0) >= record.sequence:
        finding = f"It is filed at {row_sequence}, with its prefix at {prefix} and its ending at {record.sequence}."
        yield Breach("SEQUENCE", finding, *names)


def of_open(attempt: Attempt, session_id: str, derived_key: str) -> Iterator[Breach]:
    return _of_names(attempt, session_id, attempt.envelope.raw, attempt.key, derived_key)


def _of_names(
    stored: Record | Attempt, session_id: str, raw: bytes | None, key: str, derived_key: str
) -> Iterator[Breach]:
    names = session_id, stored.command_id
    # The key is unique, so a second disposition can only stand under a key that is not the command's.
    if key != derived_key:
        yield Breach("ONE_DISPOSITION", f"It is filed under {key}, and a redelivery looks under {derived_key}.", *names)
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


def effect_under_closure(record: Record, event_sequence: int) -> Breach:
    finding = f"It is not_applied, yet {record.runtime_id} caused the event at sequence {event_sequence}."
    return Breach("EFFECT_UNDER_CLOSURE", finding, record.session_id, record.command_id)


class Trail:
    """What the rules need of one session's commands, in space that grows only with its epochs."""

    __slots__ = ("earliest", "named", "session_id", "spans")

    def __init__(self, session_id: str) -> None:
        self.session_id = session_id
        # The first and last sequence that each epoch wrote.
        self.spans: dict[int, tuple[int, int]] = {}
        # A command that names each epoch.
        self.named: dict[int, str] = {}
        # The sequence, key and time of the first ending.
        self.earliest: tuple[int, str, int] = (2**63, "", 0)

    def add(self, record: Record, key: str) -> None:
        self._stretch(record.lease_epoch, record.sequence)
        if record.prefix_sequence:
            self._stretch(record.earlier[0].epoch if record.earlier else record.attempt_epoch, record.prefix_sequence)
        for epoch in epochs_named(record):
            self.named[epoch] = record.command_id
        if record.sequence < self.earliest[0]:
            self.earliest = (record.sequence, key, record.settled_ms)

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
