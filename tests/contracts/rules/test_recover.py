"""What becomes of an attempt that was abandoned or waits to run again."""

import pytest

from onceward_contracts.records import BACKLOG, DOUBT, HOLD, RETRY, TIMER, Pending, Timer, pack
from onceward_contracts.rules import recover
from onceward_contracts.rules.modes import MODES
from tests.contracts.rules.samples import EPOCH, attempt, item, session

ABANDONED = {"was_abandoned": True}
UNPROVEN = ABANDONED | {"may_have_effect": True}


@pytest.mark.parametrize(
    ("effects", "fields", "deployed", "others", "expected"),
    [
        ("at_most_once", {}, "at_most_once", [], "run"),
        ("at_most_once", {}, None, [], "close"),
        ("at_most_once", {"pinned": True}, "at_most_once", [], "close"),
        ("at_most_once", UNPROVEN, "at_most_once", [], "doubt"),
        ("at_most_once", UNPROVEN, "idempotent", [], "doubt"),
        ("idempotent", UNPROVEN, "idempotent", [], "run"),
        ("idempotent", UNPROVEN, "at_most_once", [], "doubt"),
        ("idempotent", UNPROVEN | {"pinned": True}, "idempotent", [], "doubt"),
        ("idempotent", UNPROVEN | {"deaths_alone": 3}, "idempotent", [], "doubt"),
        ("transaction", ABANDONED, "transaction", [], "run"),
        ("state", ABANDONED, "at_most_once", [], "close"),
        ("state", ABANDONED | {"deaths_alone": 3}, "state", [], "close"),
        ("state", {}, "state", [item(HOLD, "other")], "wait"),
        ("state", {}, "state", [item(DOUBT, "other", holds=False)], "run"),
    ],
)
def test_next_for(effects, fields, deployed, others, expected):
    held = session(item(RETRY), *others)
    assert recover.next_for(held, attempt(effects, **fields), MODES.get(deployed), EPOCH + 1) == expected


@pytest.mark.parametrize(
    ("effects", "fields", "died", "expected"),
    [
        ("at_most_once", {}, False, (True, 0, 0, "ATTEMPT_ABANDONED")),
        ("transaction", {}, True, (False, 1, 0, "ATTEMPT_ABANDONED")),
        ("state", {"alone": True, "deaths_alone": 2}, False, (False, 0, 2, "ATTEMPT_ABANDONED")),
        ("state", {"alone": True, "deaths_alone": 2}, True, (False, 1, 3, "KILLED_ITS_WORKER")),
    ],
)
def test_abandoned(effects, fields, died, expected):
    after = recover.abandoned(attempt(effects, **fields), died)
    assert (after.may_have_effect, after.deaths, after.deaths_alone, after.error["code"]) == expected


@pytest.mark.parametrize(
    ("effects", "deaths", "expected"),
    [("state", 0, False), ("state", 1, True), ("idempotent", 1, False), ("idempotent", 2, True)],
)
def test_runs_alone(effects, deaths, expected):
    assert recover.runs_alone(attempt(effects, deaths=deaths)) is expected


@pytest.mark.parametrize(
    ("had", "kept", "expected"), [("5.1", None, "6.9"), ("mine", "mine", "mine"), (None, None, None)]
)
def test_the_id_of_the_next_attempt(had, kept, expected):
    assert recover.next_attempt(attempt(attempt_id=had), kept, 6, 9, 0).attempt_id == expected


def test_of_many_attempts_the_first_and_the_latest_are_kept():
    latest = attempt()
    for number in range(1, 41):
        latest = recover.next_attempt(latest, None, EPOCH, number, number)
    assert (latest.number, [each.started_ms for each in latest.earlier]) == (41, [0, *range(25, 40)])


@pytest.mark.parametrize(("attempt_id", "epoch", "earlier"), [("5.1", EPOCH, 0), ("other", EPOCH, 1), ("5.1", 6, 1)])
def test_as_closed(attempt_id, epoch, earlier):
    closed = recover.as_closed(attempt(), attempt_id, epoch)
    assert (closed.attempt_id, closed.epoch, len(closed.earlier)) == (attempt_id, epoch, earlier)


def timer(key, due_ms, order=()):
    return Pending(TIMER, key, pack(Timer("commands", None, None, order=order)), due_ms)


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ([timer("never", None)], ([], None)),
        ([timer("late", 30), timer("soon", 11), timer("now", 10), timer("past", 0)], (["past", "now"], 11)),
        ([timer("a", 5, (2, 1)), timer("b", 5, (1, 2)), timer("c", 5, (1, 1))], (["c", "b", "a"], None)),
    ],
)
def test_due_items(items, expected):
    due, next_ms = recover.due_items(session(*items), 10)
    assert ([each.key for each in due], next_ms) == expected


@pytest.mark.parametrize(
    ("items", "expected"),
    [([], False), ([item(BACKLOG, "", holds=False)], True), ([item(BACKLOG, "", holds=False), item(DOUBT)], False)],
)
def test_may_unpark(items, expected):
    assert recover.may_unpark(session(*items)) is expected
