"""Each command's one disposition and effect, and each session's epochs, order, state and events."""

from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from .evidence import Entry, Sent, code_of, digest_of, parsed, place_of, spelt
from .report import Breach, Report


@dataclass(slots=True)
class _Command:
    digest: int | None = None
    # Of the delivery that was dispatched.
    place: int | None = None
    prefix: int | None = None
    epoch: int = 0
    abandoned_epoch: int = 0
    doubted: bool = False
    urgent: bool = False
    denied: bool = False
    succeeded: bool = False
    needs_entry: bool = False
    counts_owed: int | None = None
    effects: int = 0
    once_only: bool = False
    attempts: int = 0
    key: int | None = None
    drawn: object = None


@dataclass(slots=True)
class _Session:
    id: str
    commands: dict[str, _Command] = field(default_factory=dict)
    partitions: set[int] = field(default_factory=set)
    home: int | None = None
    epoch: int = 0
    count: int = 0
    last_run: tuple[int, int] = (0, 0)
    sequences: array = field(default_factory=lambda: array("q"))
    digests: array = field(default_factory=lambda: array("q"))


class History:
    def __init__(
        self, report: Report, counts: Callable[[dict[str, Any]], int | None], ledgered_kinds: Collection[str]
    ) -> None:
        self.report = report
        self._counts = counts
        self._ledgered_kinds = ledgered_kinds
        self._sessions: dict[str, _Session] = {}
        self._unanswered: dict[int, _Session | None] = {}
        self._pins: dict[int, int] = {}
        self._forwarded_to: dict[int, int] = {}
        self._rejected: set[int] = set()
        self._follow_ups: dict[tuple[str, str], bool] = {}
        # The latest epoch in the ledger so far, by home partition, or by session where the home is not known.
        self._latest_run: dict[int | str, int] = defaultdict(int)

    def _session(self, session_id: str) -> _Session:
        return self._sessions.get(session_id) or self._sessions.setdefault(session_id, _Session(session_id))

    def _command(self, session: _Session, command_id: str, met_in: str) -> _Command:
        if command_id not in session.commands:
            self.report.add(Breach.INVENTED, (session.id, command_id), f"is in the {met_in}, and was never sent")
            session.commands[command_id] = _Command()
        return session.commands[command_id]

    def sent(self, record: Sent, command: dict[str, Any] | None) -> None:
        place = place_of(record)
        # One that is no command is owed its rejection all the same.
        session = command and self._session(command["session_id"])
        if session is not None and record.forwarded_from is not None:
            self._forwarded_to.setdefault(place_of(parsed(record.forwarded_from)), place)
            session.home = record.partition
            return
        self.report.totals["deliveries"] += 1
        self._unanswered[place] = session
        if session is not None:
            session.partitions.add(record.partition)
            session.commands.setdefault(command["command_id"], _Command())
            if command.get("lease_epoch"):
                self._pins[place] = command["lease_epoch"]

    def answer(self, answer: dict[str, Any]) -> None:
        place = place_of(answer["source"])
        is_first = self._unanswered.pop(place, False) is not False
        if answer["type"] == "rejected":
            self.report.totals["rejected"] += is_first
            self._rejected.add(place)
            return
        session = self._session(answer["session_id"])
        command = self._command(session, answer["command_id"], "answers")
        if answer["type"] == "settled":
            self._settled(session, command, answer, place)
        elif command.digest is None:
            command.doubted = True
            if code_of(answer) == "ATTEMPT_ABANDONED":
                command.abandoned_epoch = answer["attempt_journal_epoch"]
        elif is_first or not command.doubted:
            self.report.add(Breach.TWO_DISPOSITIONS, (session.id, answer["command_id"]), "fell in doubt once settled")

    def _settled(self, session: _Session, command: _Command, answer: dict[str, Any], place: int) -> None:
        report, where = self.report, (session.id, answer["command_id"])
        disposition, epoch, attempt_epoch = (
            answer["disposition_kind"],
            answer["lease_epoch"],
            answer["attempt_journal_epoch"],
        )
        if not answer["duplicate"]:
            if command.place not in (None, place):
                report.add(Breach.TWO_DISPOSITIONS, where, f"was dispatched again from {spelt(place)}")
            command.place = place
        digest = digest_of(answer | {"source": None, "duplicate": None})
        if command.digest is not None:
            if digest != command.digest:
                report.add(Breach.TWO_DISPOSITIONS, where, f"was answered otherwise before {answer}")
            return
        report.totals[disposition] += 1
        command.digest, command.prefix, command.epoch = digest, answer["prefix_sequence"], epoch
        command.denied = disposition == "not_applied" or answer["outcome"] == "not_executed"
        command.succeeded = answer["outcome"] == "succeeded"
        command.urgent = answer["command_kind"] == "interrupt"
        command.needs_entry = disposition == "applied" and answer["command_kind"] in self._ledgered_kinds
        command.counts_owed = self._counts(answer)
        # A successor publishes what it inherits first, so answers first appear in the order of their commits.
        if epoch < session.epoch or epoch <= command.abandoned_epoch:
            report.add(Breach.STALE_WRITE, where, f"was settled under epoch {epoch}, after a later epoch had written")
        session.epoch = max(session.epoch, epoch)
        if not (epoch > attempt_epoch if disposition == "not_applied" else epoch == attempt_epoch):
            report.add(Breach.STALE_WRITE, where, f"is {disposition} by epoch {epoch} for epoch {attempt_epoch}")

    def event(self, event: dict[str, Any]) -> None:
        report, session = self.report, self._session(event["session_id"])
        sequence, digest, data = event["sequence"], digest_of(event), event["data"]
        where = (session.id, sequence)
        index = bisect_left(session.sequences, sequence)
        if index < len(session.sequences):
            if session.sequences[index] == sequence:
                if session.digests[index] != digest:
                    report.add(Breach.LOST_EVENT, where, "names two events, so readers drop one")
                return
            report.add(Breach.BROKEN_ORDER, where, "first appeared after a later event")
        session.sequences.insert(index, sequence)
        session.digests.insert(index, digest)
        if event["name"] == "counted":
            if data["count"] != session.count + 1:
                report.add(Breach.LOST_STATE, where, f"counted {data['count']} after {session.count}")
            session.count = data["count"]
            command = self._command(session, data["command_id"], "events")
            if command.digest is None:
                report.add(Breach.LOST_EVENT, where, "comes from a command that has no disposition")
            elif command.counts_owed is not None:
                command.counts_owed -= 1
        elif event["name"] in ("sent", "cancelled"):
            self._follow_ups[data["session_id"], data["command_id"]] = event["name"] == "sent"

    def find_homes(self) -> None:
        for session in self._sessions.values():
            if session.home is None and len(session.partitions) == 1:
                (session.home,) = session.partitions

    def entry(self, entry: Entry) -> None:
        report, where = self.report, entry[:2]
        session = self._session(entry.session_id)
        command = self._command(session, entry.command_id, "ledger")
        command.needs_entry = False
        self._check_epoch(session, command, entry)
        if entry.effects == "state":
            return
        report.totals["effects"] += 1
        key = hash(entry.idempotency_key)
        command.effects += 1
        command.once_only |= entry.effects != "idempotent"
        if command.effects > 1 and (command.once_only or key != command.key):
            report.add(Breach.EFFECT_TWICE, where, f"took effect again under epoch {entry.lease_epoch}")
        if command.effects > 1 and entry.drawn != command.drawn:
            report.add(Breach.CHANGED_VALUE, where, f"was given {entry.drawn!r} after {command.drawn!r}")
        command.key, command.drawn = key, entry.drawn
        # An attempt's number is durable before it runs, so no number can run twice.
        attempt = 0 if entry.attempt is None else 1 << entry.attempt
        if entry.prefixed is False or command.attempts & attempt or (command.digest and command.prefix is None):
            report.add(Breach.EFFECT_WITHOUT_PREFIX, where, f"ran under epoch {entry.lease_epoch}")
        command.attempts |= attempt
        if command.denied:
            report.add(Breach.DENIED_EFFECT, where, f"took effect under epoch {entry.lease_epoch}")
        if command.prefix is not None and entry.lease_epoch >= session.last_run[0]:
            if (entry.lease_epoch, command.prefix) < session.last_run:
                report.add(Breach.BROKEN_ORDER, where, "took effect after a later command of its session")
            session.last_run = (entry.lease_epoch, command.prefix)

    def _check_epoch(self, session: _Session, command: _Command, entry: Entry) -> None:
        epoch, lease = entry.lease_epoch, session.id if session.home is None else session.home
        if command.succeeded and command.epoch == epoch < self._latest_run[lease]:
            self.report.add(Breach.STALE_WRITE, entry[:2], f"ran after epoch {epoch} was over, and it was committed")
        self._latest_run[lease] = max(self._latest_run[lease], epoch)
        if entry.effects != "state" and self._pins.get(command.place, epoch) != epoch:
            self.report.add(Breach.STALE_WRITE, entry[:2], f"ran under epoch {epoch}, against its pin")

    def conclude(self, doubt_may_remain: bool) -> None:
        report = self.report
        in_doubt = set()
        for session in self._sessions.values():
            self._check_order(session)
            report.totals["commands"] += len(session.commands)
            for command_id, command in session.commands.items():
                where = (session.id, command_id)
                report.totals["doubted"] += command.doubted
                if command.doubted and command.digest is None:
                    report.totals["in_doubt"] += 1
                    in_doubt.add(session.id)
                    if not doubt_may_remain:
                        report.add(Breach.UNANSWERED, where, "is still in doubt")
                if command.counts_owed:
                    report.add(Breach.LOST_EVENT, where, f"is {command.counts_owed} short of its `counted` events")
                if command.needs_entry:
                    report.add(Breach.INVENTED, where, "is applied, and not in the ledger")
        for place, session in self._unanswered.items():
            if not (doubt_may_remain and session and session.id in in_doubt):
                report.add(Breach.UNANSWERED, spelt(place), f"of session {session and session.id!r}")
        for (session_id, command_id), is_owed in self._follow_ups.items():
            if (command_id in self._session(session_id).commands) != is_owed:
                report.add(Breach.LOST_FOLLOW_UP, (session_id, command_id), "never came" if is_owed else "came")

    def _check_order(self, session: _Session) -> None:
        started = []
        for command_id, command in session.commands.items():
            # A delivery that was rejected may be accepted in a later replay, and an interrupt may pass a parked tail.
            if command.prefix is not None and command.place is not None and command.place not in self._rejected:
                place = self._forwarded_to.get(command.place, command.place)
                if place & 0xFFFF == session.home and not command.urgent:
                    started.append((place, command.prefix, command_id))
        for (_, earlier, first), (_, later, second) in pairwise(sorted(started)):
            if later <= earlier:
                self.report.add(Breach.BROKEN_ORDER, (session.id, second), f"started before {first!r}")
