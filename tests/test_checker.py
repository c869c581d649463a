"""Each check passes a sound history, and fires on the smallest change that breaks it."""

from dataclasses import dataclass, field

import orjson
import pytest

from tests.checker import Breach, Entry, Sent, check


def command(command_id, **members):
    return {"session_id": "s", "command_id": command_id, "command_kind": "pay", **members}


def settled(command_id, offset, **changes):
    return {
        "type": "settled",
        **command(command_id),
        "lease_epoch": 1,
        "attempt_journal_epoch": 1,
        "disposition_kind": "applied",
        "outcome": "succeeded",
        "duplicate": False,
        "prefix_sequence": 10 * offset + 1,
        "error": None,
        "source": {"partition": 0, "offset": offset},
    } | changes


def in_doubt(command_id, offset):
    return settled(command_id, offset, type="in_doubt", error={"code": "ATTEMPT_ABANDONED"})


def event(sequence, name, **data):
    return {"session_id": "s", "sequence": sequence, "name": name, "data": data}


def entry(command_id, effects="at_most_once", epoch=1, **more):
    return Entry("s", command_id, effects, epoch, **more)


@dataclass
class History:
    sent: list = field(default_factory=lambda: [Sent(0, 0, command("a")), Sent(0, 1, command("b"))])
    answers: list = field(default_factory=lambda: [settled("a", 0), settled("b", 1)])
    events: list = field(
        default_factory=lambda: [
            event(2, "counted", command_id="a", count=1),
            event(12, "counted", command_id="b", count=2),
        ]
    )
    ledger: list = field(default_factory=lambda: [entry("a"), entry("b")])

    def breaches(self, **options):
        report = check(self.sent, self.answers, self.events, self.ledger, **{"faults": 1} | options)
        return set(report.breaches)


SOUND = History()
A, B = SOUND.answers
A_COUNTED = SOUND.events[:1]
CLOSED = {"disposition_kind": "not_applied", "outcome": "not_executed", "lease_epoch": 2}
LATER = {"lease_epoch": 2, "attempt_journal_epoch": 2}
AGAIN = [*SOUND.sent, Sent(0, 2, command("b"))]
THIRD = {"source": {"partition": 0, "offset": 2}}
TIMER = {"session_id": "s", "command_id": "t"}
AWAY = {"partition": 1, "offset": 0}
FORWARDED = [Sent(1, 0, command("b")), Sent(0, 0, command("a")), Sent(0, 1, command("b"), AWAY)]

SOUND_HISTORIES = {
    "plain": SOUND,
    "as bytes": History(answers=[orjson.dumps(answer) for answer in SOUND.answers]),
    "published twice": History(answers=SOUND.answers * 2, events=SOUND.events * 2),
    "redelivered": History(sent=AGAIN, answers=[A, B, B | THIRD | {"duplicate": True}]),
    "repeated under one key": History(ledger=[entry("a"), entry("b", "idempotent"), entry("b", "idempotent")]),
    "closed with no effect": History(answers=[A, B | CLOSED], events=A_COUNTED, ledger=[entry("a")]),
    "doubt, then a verdict": History(answers=[A, in_doubt("b", 1), B | LATER]),
    "forwarded": History(sent=FORWARDED, answers=[A, B | {"source": AWAY}]),
    "garbage": History(sent=[*SOUND.sent, Sent(0, 2, b"\xff")], answers=[A, B, {"type": "rejected"} | THIRD]),
    "a cancelled timer": History(events=[*SOUND.events, event(13, "sent", **TIMER), event(14, "cancelled", **TIMER)]),
}

BROKEN_HISTORIES = [
    (Breach.EFFECT_TWICE, History(ledger=[entry("a"), entry("b"), entry("b")])),
    (Breach.EFFECT_TWICE, History(ledger=[entry("b", "transaction"), entry("b", "transaction")])),
    (Breach.EFFECT_TWICE, History(ledger=[entry("b"), entry("b", "idempotent")])),
    (Breach.EFFECT_TWICE, History(ledger=[entry("b", "idempotent", idempotency_key=key) for key in "xy"])),
    (Breach.EFFECT_WITHOUT_PREFIX, History(ledger=[entry("a", prefixed=False)])),
    (Breach.EFFECT_WITHOUT_PREFIX, History(ledger=[entry("b", "idempotent", attempt=1)] * 2)),
    (Breach.EFFECT_WITHOUT_PREFIX, History(answers=[A, B | {"prefix_sequence": None}])),
    (Breach.TWO_DISPOSITIONS, History(answers=[A, B, B | CLOSED])),
    (Breach.TWO_DISPOSITIONS, History(sent=AGAIN, answers=[A, B, B | THIRD])),
    (Breach.TWO_DISPOSITIONS, History(answers=[A, B, in_doubt("b", 1)])),
    (Breach.DENIED_EFFECT, History(answers=[A, B | CLOSED], events=A_COUNTED)),
    (Breach.DENIED_EFFECT, History(answers=[A, B | {"outcome": "not_executed"}])),
    (Breach.INVENTED, History(ledger=[entry("c")])),
    (Breach.STALE_WRITE, History(answers=[A | LATER, B])),
    (Breach.STALE_WRITE, History(answers=[A, in_doubt("b", 1), B])),
    (Breach.STALE_WRITE, History(answers=[A, B | {"lease_epoch": 2}])),
    (Breach.STALE_WRITE, History(ledger=[entry("b", "state", 2), entry("a")])),
    (Breach.STALE_WRITE, History(sent=[Sent(0, 0, command("a", lease_epoch=2)), SOUND.sent[1]])),
    (Breach.UNANSWERED, History(sent=AGAIN)),
    (Breach.UNANSWERED, History(sent=[*SOUND.sent, Sent(0, 2, None)])),
    (Breach.UNANSWERED, History(answers=[A, in_doubt("b", 1)], events=A_COUNTED)),
    (Breach.BROKEN_ORDER, History(answers=[A | {"prefix_sequence": 20}, B], ledger=[])),
    (Breach.BROKEN_ORDER, History(FORWARDED, [A | {"prefix_sequence": 20}, B | {"source": AWAY}], ledger=[])),
    (Breach.BROKEN_ORDER, History(ledger=[entry("b"), entry("a")])),
    (Breach.BROKEN_ORDER, History(events=[*SOUND.events, event(5, "late")])),
    (Breach.CHANGED_VALUE, History(ledger=[entry("b", "idempotent", drawn=drawn) for drawn in (1, 2)])),
    (Breach.LOST_STATE, History(events=[*A_COUNTED, event(12, "counted", command_id="b", count=1)])),
    (Breach.LOST_EVENT, History(events=A_COUNTED)),
    (Breach.LOST_EVENT, History(events=[*SOUND.events, event(12, "another")])),
    (Breach.LOST_EVENT, History(answers=[A, B | CLOSED], ledger=[])),
    (Breach.LOST_FOLLOW_UP, History(events=[*SOUND.events, event(13, "sent", **TIMER)])),
    (Breach.LOST_FOLLOW_UP, History(events=[*SOUND.events, event(13, "cancelled", session_id="s", command_id="b")])),
]


@pytest.mark.parametrize("name", SOUND_HISTORIES)
def test_a_sound_history_passes(name):
    assert SOUND_HISTORIES[name].breaches() == set()


@pytest.mark.parametrize(("breach", "history"), BROKEN_HISTORIES)
def test_a_broken_history_is_named_for_its_one_breach(breach, history):
    assert history.breaches() == {breach}


def test_applied_needs_an_entry_where_the_kind_writes_one():
    assert History(ledger=[entry("a")]).breaches(ledgered_kinds=["pay"]) == {Breach.INVENTED}


def test_a_doubt_that_may_remain_excuses_only_its_own_session():
    history = History(sent=AGAIN, answers=[A, in_doubt("b", 1)], events=A_COUNTED)
    assert history.breaches(doubt_may_remain=True) == set()
    history.sent = [*AGAIN, Sent(0, 3, command("c", session_id="other"))]
    assert history.breaches(doubt_may_remain=True) == {Breach.UNANSWERED}


@pytest.mark.parametrize("options", [{"faults": 0}, {"applied_min": 3}])
def test_a_run_that_proves_nothing_is_vacuous(options):
    assert SOUND.breaches(**options) == {Breach.VACUOUS}
