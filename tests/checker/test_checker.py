"""Each check passes a sound history, and fires on the smallest change that breaks it."""

from dataclasses import dataclass, field, replace

import orjson
import pytest

from tests.checker import Breach, Entry, Letter, Published, Sent, check


def command(command_id, **members):
    return {"session_id": "s", "command_id": command_id, "command_kind": "pay", **members}


def settled(command_id, offset, **changes):
    return {
        "type": "settled",
        **command(command_id),
        "runtime_command_id": "derived",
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


def rejected(offset, code, command_id="b"):
    source = {"partition": 0, "offset": offset}
    return {"type": "rejected", "session_id": "s", "command_id": command_id, "error": {"code": code}, "source": source}


def letter(answer, value, key=None, **changes):
    headers = {
        "type": answer.get("disposition_kind", "rejected"),
        "code": answer["error"]["code"],
        "error": orjson.dumps(answer["error"]).decode(),
        "source": orjson.dumps(answer["source"]).decode(),
        "outcome": answer.get("outcome"),
    } | changes
    named = [(f"onceward-{name.replace('_', '-')}", text.encode()) for name, text in headers.items() if text]
    return Letter(key, orjson.dumps(value) if isinstance(value, dict) else value, named)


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
    letters: list = field(default_factory=list)

    def breaches(self, **options):
        report = check(self.sent, self.answers, self.events, self.ledger, self.letters, **{"faults": 1} | options)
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
RUBBISH = rejected(2, "MALFORMED_RECORD", None)
GARBAGE = History(
    [*SOUND.sent, Sent(0, 2, b"\xff", key=b"k")], [A, B, RUBBISH], letters=[letter(RUBBISH, b"\xff", b"k")]
)
CONFLICT = rejected(2, "MAPPING_CONFLICT")
DUPLICATE = B | THIRD | {"duplicate": True}
FAILED = B | {"disposition_kind": "refused", "outcome": "not_executed", "error": {"code": "HANDLER_FAILED"}}
DECLINED = FAILED | {"error": {"code": "DECLINED"}}
TOO_LATE = FAILED | {"error": {"code": "START_BY_PASSED"}, "prefix_sequence": None}
# The 60th second of 1970.
DEADLINE = {"start_by": "1970-01-01T01:01:00+01:00"}
BOUND = {"payload": {"cents": 1, "to": ["x"]}, "principal": {"tenant": "north", "subject": "ann"}}
BORROWINGS = [
    {"command_kind": "mail"},
    {"payload": {"cents": 2, "to": ["x"]}},
    {"payload": {"cents": True, "to": ["x"]}},
    {"payload": None},
    {"blocks": [{"type": "text"}]},
    {"gate_response": {"gate_id": "g", "action": "approve"}},
    {"runtime_command_id": "another"},
    {"principal": {"tenant": "south", "subject": "ann"}},
    {"principal": None},
]
REWORDINGS = [
    {},
    {"payload": {"to": ["x"], "cents": 1.0}},
    {"principal": {"tenant": "north", "subject": "bob"}},
    {"runtime_command_id": "DERIVED"},
    {"blocks": None, "metadata": {"try": "2"}, "lease_epoch": 1, **DEADLINE},
]


def sent_again(changes, answer):
    again = command("b", **BOUND | changes)
    sent = [SOUND.sent[0], Sent(0, 1, command("b", **BOUND)), Sent(0, 2, again)]
    return History(sent, [A, B, answer], letters=[letter(answer, again)] if answer["error"] else [])


def refused(answer, *letters, sent=SOUND.sent):
    return History(sent, [A, answer], A_COUNTED, [entry("a")], list(letters))


def with_deadline(sent_at):
    return [SOUND.sent[0], Sent(0, 1, command("b", **DEADLINE), at=sent_at)]


def begun(at, effects="at_most_once", attempt=1):
    return History(with_deadline(50), ledger=[entry("a"), entry("b", effects, attempt=attempt, began_at=at)])


def failed_away(source, value):
    """The copy has another key than the original, and other bytes."""
    sent = [Sent(1, 0, b"original", decoded=command("b")), SOUND.sent[0], Sent(0, 1, command("b"), source, b"s")]
    answer = FAILED | {"source": source}
    return refused(answer, letter(answer, value, b"s"), sent=sent)


SOUND_HISTORIES = {
    "plain": SOUND,
    "as bytes": History(answers=[orjson.dumps(answer) for answer in SOUND.answers]),
    "published twice": History(answers=SOUND.answers * 2, events=SOUND.events * 2),
    "redelivered": History(sent=AGAIN, answers=[A, B, B | THIRD | {"duplicate": True}]),
    "repeated under one key": History(ledger=[entry("a"), entry("b", "idempotent"), entry("b", "idempotent")]),
    "closed with no effect": History(answers=[A, B | CLOSED], events=A_COUNTED, ledger=[entry("a")]),
    "doubt, then a verdict": History(answers=[A, in_doubt("b", 1), B | LATER]),
    "forwarded": History(sent=FORWARDED, answers=[A, B | {"source": AWAY}]),
    "garbage": GARBAGE,
    "a letter published twice": replace(GARBAGE, letters=GARBAGE.letters * 2),
    "a failure and its letter": refused(FAILED, letter(FAILED, command("b"))),
    "a repeat of a failure": replace(
        refused(FAILED, letter(FAILED, command("b")), sent=AGAIN),
        answers=[A, FAILED, FAILED | THIRD | {"duplicate": True}],
    ),
    "declined": refused(DECLINED),
    "declined after a failure": refused(unknown := DECLINED | {"outcome": "unknown"}, letter(unknown, command("b"))),
    "failed once forwarded": failed_away(AWAY, b"original"),
    "failed once relayed": failed_away(AWAY | {"topic": "orders"}, command("b")),
    "a conflict answered before its command": replace(sent_again(BORROWINGS[0], CONFLICT), answers=[A, CONFLICT, B]),
    "an id that a rejection left free": History(
        [SOUND.sent[0], Sent(0, 1, typo := command("b", command_kind="pya")), AGAIN[2]],
        [A, unknown := rejected(1, "UNKNOWN_KIND"), B | THIRD],
        letters=[letter(unknown, typo)],
    ),
    "started in time, answered later": History(with_deadline(59), [A, Published(B, 70)]),
    "refused once late": refused(Published(TOO_LATE, 61), sent=with_deadline(59)),
    "a late repeat": History([*SOUND.sent, Sent(0, 2, command("b", **DEADLINE), at=61)], [A, B, DUPLICATE]),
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
    (
        Breach.WRONG_CONFLICT,
        replace(sent_again(BORROWINGS[0], B), answers=[A, in_doubt("b", 1), in_doubt("b", 2), B | LATER]),
    ),
    (Breach.WRONG_CONFLICT, refused(lone := rejected(1, "MAPPING_CONFLICT"), letter(lone, command("b")))),
    (Breach.WRONG_CONFLICT, History([SOUND.sent[0], Sent(0, 1, command("b", runtime_command_id="own"))])),
    (Breach.WRONG_DEADLINE, History(with_deadline(61))),
    (Breach.WRONG_DEADLINE, refused(TOO_LATE)),
    (Breach.WRONG_DEADLINE, refused(Published(TOO_LATE, 59), sent=with_deadline(58))),
    (Breach.WRONG_LETTER, replace(GARBAGE, letters=[])),
    (Breach.WRONG_LETTER, replace(GARBAGE, letters=[letter(RUBBISH, b"?", b"k")])),
    (Breach.WRONG_LETTER, replace(GARBAGE, letters=[letter(RUBBISH, b"\xff", b"other")])),
    (Breach.WRONG_LETTER, replace(GARBAGE, letters=[letter(RUBBISH, None, b"k", omitted_bytes="1")])),
    (Breach.WRONG_LETTER, replace(GARBAGE, letters=[letter(RUBBISH, b"\xff", b"k", code="TOO_DEEP")])),
    (Breach.WRONG_LETTER, replace(GARBAGE, letters=[letter(RUBBISH, b"\xff", b"k", error="{}")])),
    (Breach.WRONG_LETTER, replace(GARBAGE, letters=[*GARBAGE.letters, letter(RUBBISH, b"?", b"k")])),
    (Breach.WRONG_LETTER, replace(GARBAGE, sent=[*SOUND.sent, Sent(0, 2, b"")], letters=[letter(RUBBISH, None)])),
    (Breach.WRONG_LETTER, refused(FAILED)),
    (Breach.WRONG_LETTER, refused(FAILED, letter(FAILED, command("b"), outcome="unknown"))),
    (Breach.WRONG_LETTER, refused(DECLINED, letter(DECLINED, command("b")))),
    (Breach.WRONG_LETTER, failed_away(AWAY, command("b"))),
    (Breach.WRONG_LETTER, History(letters=[letter(FAILED, command("b"))])),
    (Breach.WRONG_LETTER, History(letters=[letter(FAILED, command("b"), source="null")])),
]


@pytest.mark.parametrize("name", SOUND_HISTORIES)
def test_a_sound_history_passes(name):
    assert SOUND_HISTORIES[name].breaches() == set()


@pytest.mark.parametrize(("breach", "history"), BROKEN_HISTORIES)
def test_a_broken_history_is_named_for_its_one_breach(breach, history):
    assert history.breaches() == {breach}


@pytest.mark.parametrize("changes", BORROWINGS)
def test_a_borrowed_id_must_be_rejected(changes):
    assert sent_again(changes, CONFLICT).breaches() == set()
    assert sent_again(changes, DUPLICATE).breaches() == {Breach.WRONG_CONFLICT}
    assert sent_again(changes, B | THIRD).breaches() == {Breach.WRONG_CONFLICT, Breach.TWO_DISPOSITIONS}


@pytest.mark.parametrize("changes", REWORDINGS)
def test_a_true_repeat_is_no_conflict(changes):
    assert sent_again(changes, DUPLICATE).breaches() == set()
    assert sent_again(changes, CONFLICT).breaches() == {Breach.WRONG_CONFLICT}


@pytest.mark.parametrize(
    "history", [History(with_deadline(61)), refused(Published(TOO_LATE, 59), sent=with_deadline(58)), begun(61)]
)
def test_skew_excuses_only_as_much_as_it_is(history):
    assert history.breaches(skew_seconds=1.1, starting_seconds=0) == set()
    assert history.breaches(skew_seconds=0.9, starting_seconds=0) == {Breach.WRONG_DEADLINE}


@pytest.mark.parametrize("effects", ["at_most_once", "state"])
def test_a_late_handler_counts_only_in_a_first_attempt_that_nothing_stalled(effects):
    assert begun(62, effects).breaches(starting_seconds=1) == {Breach.WRONG_DEADLINE}
    assert begun(62, effects).breaches(starting_seconds=3) == set()
    assert begun(62, effects).breaches() == set()
    assert begun(62, effects, attempt=2).breaches(starting_seconds=1) == set()


def test_a_letter_that_omits_a_huge_value_must_give_its_size():
    sent = [*SOUND.sent, Sent(0, 2, bytes(60_000_001), key=b"k")]
    for size, breaches in [("60000001", set()), ("60000000", {Breach.WRONG_LETTER}), (None, {Breach.WRONG_LETTER})]:
        assert (
            replace(GARBAGE, sent=sent, letters=[letter(RUBBISH, None, b"k", omitted_bytes=size)]).breaches()
            == breaches
        )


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
