"""No command starts after its `start_by`, and none is refused for a deadline that has not passed.

The moment of a start cannot be seen from outside. It is after the delivery was sent and before its answer, and at
most `starting_seconds` before the first attempt's handler began.
"""

from contextlib import suppress
from datetime import datetime
from typing import Any

from .evidence import Entry, Sent, code_of, place_of
from .report import Breach, Report

# Workers and brokers cut their times to milliseconds.
ROUNDING_SECONDS = 0.002


class Deadlines:
    def __init__(self, report: Report, skew_seconds: float, starting_seconds: float) -> None:
        self._report = report
        self._margin = skew_seconds + ROUNDING_SECONDS
        self._starting_seconds = starting_seconds
        # By delivery, since a repeat may have another deadline. Only that of the dispatched one counts.
        self._deadlines: dict[int, float] = {}
        self._sent_late: set[int] = set()
        # By command, its deadline and the epoch of its last attempt.
        self._dispatched: dict[tuple[str, str], tuple[float, int]] = {}

    def sent(self, record: Sent, command: dict[str, Any]) -> None:
        if start_by := command.get("start_by"):
            # One that is no time is rejected.
            with suppress(TypeError, ValueError):
                deadline = self._deadlines[place_of(record)] = datetime.fromisoformat(start_by).timestamp()
                if record.at is not None and record.at > deadline + self._margin:
                    self._sent_late.add(place_of(record))
                    self._report.totals["sent late"] += 1

    def answer(self, answer: dict[str, Any], at: float | None) -> None:
        if answer["type"] == "rejected" or answer["duplicate"]:
            return
        where, place = (answer["session_id"], answer["command_id"]), place_of(answer["source"])
        deadline = self._deadlines.get(place)
        if deadline is not None:
            self._dispatched[where] = (deadline, answer["attempt_journal_epoch"])
        if place in self._sent_late and answer["prefix_sequence"] is not None:
            self._report.add(Breach.WRONG_DEADLINE, where, "started, though it was sent after its deadline")
        if code_of(answer) == "START_BY_PASSED":
            if deadline is None:
                self._report.add(Breach.WRONG_DEADLINE, where, "was refused as late, and has no deadline")
            elif at is not None and at < deadline - self._margin:
                self._report.add(Breach.WRONG_DEADLINE, where, f"was refused as late {deadline - at:.3f} s early")

    def entry(self, entry: Entry) -> None:
        # A command that started in time may run again at any time.
        if entry.attempt != 1 or entry.began_at is None or entry[:2] not in self._dispatched:
            return
        deadline, epoch = self._dispatched[entry[:2]]
        # A `state` run that was lost with its epoch may have been another delivery's.
        if entry.effects == "state" and entry.lease_epoch != epoch:
            return
        if (late := entry.began_at - deadline) > self._margin + self._starting_seconds:
            self._report.add(Breach.WRONG_DEADLINE, entry[:2], f"began {late:.3f} s after its deadline")
