"""Take one safeguard out of the product, and the checker must name the breach that follows."""

from dataclasses import replace

import msgspec
import pytest

from onceward.api.payloads import drawn
from onceward.core import dispatch, execution, invoker
from onceward.core.intake import Intake
from onceward.core.tenure import Tenure
from onceward.turns import Turn
from onceward_contracts.records import Record, unpack
from onceward_contracts.rules import admission, answers, attempts, closing, writing
from onceward_journal import sqlite
from tests.checker import Breach
from tests.simulation.plan import draw
from tests.simulation.world import World

SEEDS_MAX = 1000


def remove_the_fence(monkeypatch):
    fenced = sqlite.SqliteDriver.write

    async def write(self, writes):
        def regardless(connection):
            with sqlite._writing(connection):
                sqlite._write_rows(connection, writes._replace(leases=[]))

        if held := await fenced(self, writes):
            return held
        await self._run(regardless)
        return [(partition, number - 1) for partition, _, number in writes.leases]

    monkeypatch.setattr(sqlite.SqliteDriver, "write", write)


def remove_the_prefix_barrier(monkeypatch):
    async def write_prefix(lane, delivery, attempt):
        batch = lane.tenure.staging()
        lane.consume(batch, delivery)
        writing.prefix(batch, lane.session, attempt)

    monkeypatch.setattr(execution, "write_prefix", write_prefix)


def remove_the_tombstone_check(monkeypatch):
    checked = dispatch._answered_by_journal

    def answered_by_journal(lane, delivery, handler):
        row = delivery.cell.row
        return not (row and unpack(row[2], Record).disposition == "not_applied") and checked(lane, delivery, handler)

    monkeypatch.setattr(dispatch, "_answered_by_journal", answered_by_journal)


def remove_the_effect_guard(monkeypatch):
    guarded = attempts.recovery
    monkeypatch.setattr(attempts, "recovery", lambda *facts: guarded(*facts).replace("doubt", "close"))
    monkeypatch.setattr(closing, "check_no_effect", lambda closure, facts: None)


def remove_the_offset_ordering(monkeypatch):
    monkeypatch.setattr(Intake, "safe_offset", lambda intake: intake.position)


def remove_the_kept_defaults(monkeypatch):
    monkeypatch.setattr(drawn, "_restored", lambda value, *kept: value)


def remove_the_conflict_check(monkeypatch):
    monkeypatch.setattr(admission, "_check_same", lambda *facts: None)


def remove_the_tenant_from_the_conflict_check(monkeypatch):
    content = admission._content
    monkeypatch.setattr(admission, "_content", lambda raw: content(raw) | {"tenant": None})


def compare_repeats_by_their_bytes(monkeypatch):
    monkeypatch.setattr(admission, "_content", lambda raw: {"tenant": None, "payload": raw.decode()})


def remove_the_deadline(monkeypatch):
    monkeypatch.setattr(admission, "is_late", lambda command, now_ms: False)


def judge_the_deadline_only_on_arrival(monkeypatch):
    is_late, verdicts = admission.is_late, {}
    # Each command is kept beside its verdict, so that no other gets its `id`.
    monkeypatch.setattr(admission, "is_late", lambda it, now: verdicts.setdefault(id(it), (is_late(it, now), it))[0])


def refuse_ahead_of_the_deadline(monkeypatch):
    is_late = admission.is_late
    monkeypatch.setattr(admission, "is_late", lambda command, now_ms: is_late(command, now_ms + 1000))


def remove_the_letter_of_a_rejection(monkeypatch):
    rejected = answers.rejected
    monkeypatch.setattr(answers, "rejected", lambda *facts: rejected(*facts)[:1])


def remove_the_letter_of_a_failure(monkeypatch):
    settle = writing.settle
    monkeypatch.setattr(writing, "settle", lambda *facts: settle(*facts[:-1], dead_letter=False))


def send_a_letter_for_every_error(monkeypatch):
    settle = writing.settle
    monkeypatch.setattr(writing, "settle", lambda *facts: settle(*facts[:-1], dead_letter=True))


def remove_the_bytes_of_a_letter(monkeypatch):
    letter = answers.dead_letter
    monkeypatch.setattr(answers, "dead_letter", lambda *facts: msgspec.structs.replace(letter(*facts), value=None))


@pytest.mark.parametrize(
    ("mutate", "faults", "breach"),
    [
        (remove_the_fence, ["freeze"], Breach.STALE_WRITE),
        (remove_the_prefix_barrier, ["crash"], Breach.EFFECT_WITHOUT_PREFIX),
        (remove_the_prefix_barrier, ["crash", "journal outage"], Breach.EFFECT_TWICE),
        (remove_the_tombstone_check, ["crash", "offset reset"], Breach.DENIED_EFFECT),
        (remove_the_effect_guard, ["crash"], Breach.DENIED_EFFECT),
        (remove_the_offset_ordering, ["crash"], Breach.UNANSWERED),
        (remove_the_kept_defaults, ["crash"], Breach.CHANGED_VALUE),
        (remove_the_conflict_check, [], Breach.WRONG_CONFLICT),
        (remove_the_tenant_from_the_conflict_check, [], Breach.WRONG_CONFLICT),
        (compare_repeats_by_their_bytes, [], Breach.WRONG_CONFLICT),
        (remove_the_deadline, [], Breach.WRONG_DEADLINE),
        (judge_the_deadline_only_on_arrival, [], Breach.WRONG_DEADLINE),
        (refuse_ahead_of_the_deadline, [], Breach.WRONG_DEADLINE),
        (remove_the_letter_of_a_rejection, [], Breach.WRONG_LETTER),
        (remove_the_letter_of_a_failure, [], Breach.WRONG_LETTER),
        (send_a_letter_for_every_error, [], Breach.WRONG_LETTER),
        (remove_the_bytes_of_a_letter, [], Breach.WRONG_LETTER),
    ],
)
def test_the_checker_catches_it(mutate, faults, breach):
    def run(seed):
        # Only the faults that the safeguard is there for, so that few seeds are needed.
        return World(replace(draw(seed), strikes=faults * 3, workers=2, talk=0, is_gentle=False, poison=None)).run()

    with pytest.MonkeyPatch.context() as monkeypatch:
        mutate(monkeypatch)
        caught_by = next((seed for seed in range(SEEDS_MAX) if run(seed).report.breaches[breach]), None)
    print(f"caught by seed {caught_by}")
    assert caught_by is not None
    assert run(caught_by).faults_found == []


async def _no_wait(tenure):
    pass


@pytest.mark.parametrize(
    ("owner", "name", "stand_in", "finding"),
    [
        (Tenure, "barrier", _no_wait, "A turn's code ran without a turn_started"),
        (Turn, "_save_memory", lambda turn, changes: None, "this event is out of place"),
        (invoker, "awaited_in", lambda context, work: work, "saw a context variable"),
    ],
)
def test_the_simulations_own_audits_can_fail_too(monkeypatch, owner, name, stand_in, finding):
    monkeypatch.setattr(owner, name, stand_in)
    plans = (replace(draw(seed), strikes=["crash"] * 4, talk=0.7, is_gentle=False) for seed in range(SEEDS_MAX))
    assert any(finding in failure for plan in plans for failure in World(plan).run().failures)
