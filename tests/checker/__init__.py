"""Judges a run from outside: by what was sent, the output topics, and a ledger that the handlers wrote.

    report = check(sent, answers, events, ledger, letters, faults=200, applied_min=900_000)
    assert not report.breaches, report

Each input is an iterable that is read once, so generators keep a run of millions in modest memory.

`sent`     A `Sent` for each record that the broker acknowledged, in offset order within a
           partition. Reading the commands topic back is best, since that also holds follow-ups and forwarded copies.
           For such a copy, pass the value of its `onceward-source` header as `forwarded_from`.
`answers`  The values of the settlement topic, as bytes or parsed. Those of one session must be in their topic's order.
           Give each as `Published(value, at)`, or a refusal ahead of its deadline cannot be seen.
`events`   Likewise, of the events topic. Three names mean something here, and a workload uses those that it likes:
           `counted`    {"command_id", "count"}: the code added one to a counter in `ctx.state`, which is now `count`.
           `sent`       {"session_id", "command_id"}: it called `ctx.send`, so that command must turn up in `sent`,
           `cancelled`  {"session_id", "command_id"}: unless `ctx.cancel` returned true, and then it must not.
`ledger`   An `Entry` for each time that a handler did its work, in the order that they were written.
`letters`  A `Letter` for each record of the dead letters topic.
"""

import math
from collections.abc import Callable, Collection, Iterable
from typing import Any

from .conflicts import Conflicts
from .deadlines import Deadlines
from .evidence import Entry, Json, Letter, Published, Sent, command_in, parsed
from .history import History
from .letters import Letters
from .report import Breach, Report

__all__ = ["Breach", "Entry", "Letter", "Published", "Report", "Sent", "check"]


def one_if_applied(answer: dict[str, Any]) -> int | None:
    return int(answer["disposition_kind"] == "applied")


def check(
    sent: Iterable[Sent],
    answers: Iterable[Published | Json],
    events: Iterable[Json],
    ledger: Iterable[Entry],
    letters: Iterable[Letter],
    *,
    faults: int,
    applied_min: int = 1,
    counts: Callable[[dict[str, Any]], int | None] = one_if_applied,
    ledgered_kinds: Collection[str] = (),
    doubt_may_remain: bool = False,
    skew_seconds: float = 0,
    starting_seconds: float = math.inf,
) -> Report:
    """Name every breach of the promises.

    `faults` is how many fired. `counts(answer)` is how many `counted` events a settled command must have, or `None`
    for any number. An `applied` command of one of the `ledgered_kinds` must be in the ledger. With `doubt_may_remain`,
    a command may end in doubt, and its session's deliveries may stay parked. `skew_seconds` is how far a worker's
    clock may be from the observer's. `starting_seconds` is the longest from a command's start to its handler's first
    line, which has no bound where a process may freeze or a commit may stall.
    """
    report = Report()
    history = History(report, counts, ledgered_kinds)
    conflicts = Conflicts(report)
    deadlines = Deadlines(report, skew_seconds, starting_seconds)
    dead_letters = Letters(report, letters)
    for record in sent:
        command = command_in(record)
        history.sent(record, command)
        dead_letters.sent(record)
        if command is not None and record.forwarded_from is None:
            conflicts.sent(record, command)
            deadlines.sent(record, command)
    for published in answers:
        value, at = published if isinstance(published, Published) else (published, None)
        answer = parsed(value)
        history.answer(answer)
        conflicts.answer(answer)
        deadlines.answer(answer, at)
        dead_letters.answer(answer)
    for event in events:
        history.event(parsed(event))
    history.find_homes()
    for entry in ledger:
        history.entry(entry)
        deadlines.entry(entry)
    history.conclude(doubt_may_remain)
    conflicts.conclude()
    dead_letters.conclude()
    if not faults or report.totals["applied"] < applied_min:
        report.add(Breach.VACUOUS, f"{faults} faults fired, and", f"{report.totals['applied']} commands were applied")
    return report
