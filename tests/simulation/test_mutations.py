"""Take one safeguard out of the product, and the checker must name the breach that follows."""

from contextvars import Context
from dataclasses import replace

import msgspec
import pytest

from onceward.api.payloads import drawn
from onceward.core import invoke
from onceward.core.executor.attempts import Attempts
from onceward.core.partition.intake import Intake
from onceward.core.writer import Writer
from onceward.core.writer.outbox import Outbox, _Standing
from onceward.turns import Turn
from onceward_contracts import answers
from onceward_contracts.batch import Batch
from onceward_contracts.records import Record
from onceward_contracts.rules import admit, closing, finish, recover
from onceward_journal import sqlite
from tests.checker import Breach
from tests.simulation.plan import draw
from tests.simulation.world import World

SEEDS_MAX = 1000
SHARED = Context()


def remove_the_fence(monkeypatch):
    obstacles = sqlite._obstacles

    def only_repeats(connection, writes):
        found = obstacles(connection, writes._replace(needed=[]))
        return {
            commit.partition: "written"
            for commit in writes.commits
            if found.get(commit.partition) == "written"
            or connection.execute(sqlite._SQL["has_commit"], commit.key).fetchall()
        }

    monkeypatch.setattr(sqlite, "_obstacles", only_repeats)


def remove_the_prefix_barrier(monkeypatch):
    begin = Attempts.begin
    monkeypatch.setattr(admit, "prefix_for", lambda *facts: "item")
    monkeypatch.setattr(Attempts, "begin", lambda *facts: (begin(*facts)[0], None))


def remove_the_takeover_of_prefixes(monkeypatch):
    monkeypatch.setattr(Batch, "inherit", lambda batch, prefix: None)


def delete_a_commit_with_open_prefixes(monkeypatch):
    monkeypatch.setattr(_Standing, "are_open", lambda row: iter(()))


def raise_the_watermark_early(monkeypatch):
    monkeypatch.setattr(Outbox, "watermark", lambda outbox: outbox.last_number - 1)


def remove_the_tombstone_check(monkeypatch):
    checked = admit.by_journal

    def by_journal(session, command, envelope, key, found, may_pass):
        is_tombstone = isinstance(found, Record) and found.disposition == "not_applied"
        return checked(session, command, envelope, key, None if is_tombstone else found, may_pass)

    monkeypatch.setattr(admit, "by_journal", by_journal)


def remove_the_effect_guard(monkeypatch):
    guarded = recover.next_for
    monkeypatch.setattr(recover, "next_for", lambda *facts: guarded(*facts).replace("doubt", "close"))
    monkeypatch.setattr(closing, "check_no_effect", lambda closure, facts: None)


def remove_the_offset_ordering(monkeypatch):
    monkeypatch.setattr(Intake, "safe_offset", lambda intake: intake.position)


def remove_the_kept_defaults(monkeypatch):
    monkeypatch.setattr(drawn, "_restored", lambda value, *kept: value)


def remove_the_conflict_check(monkeypatch):
    monkeypatch.setattr(admit, "_check_same", lambda *facts: None)


def remove_the_tenant_from_the_conflict_check(monkeypatch):
    content = admit._content
    monkeypatch.setattr(admit, "_content", lambda raw: content(raw) | {"tenant": None})


def compare_repeats_by_their_bytes(monkeypatch):
    monkeypatch.setattr(admit, "_content", lambda raw: {"tenant": None, "payload": raw.decode()})


def remove_the_deadline(monkeypatch):
    monkeypatch.setattr(admit, "is_late", lambda command, now_ms: False)


def judge_the_deadline_only_on_arrival(monkeypatch):
    is_late, verdicts = admit.is_late, {}
    # Each command is kept beside its verdict, so that no other gets its `id`.
    monkeypatch.setattr(admit, "is_late", lambda it, now: verdicts.setdefault(id(it), (is_late(it, now), it))[0])


def refuse_ahead_of_the_deadline(monkeypatch):
    is_late = admit.is_late
    monkeypatch.setattr(admit, "is_late", lambda command, now_ms: is_late(command, now_ms + 1000))


def remove_the_letter_of_a_rejection(monkeypatch):
    rejected = answers.rejected
    monkeypatch.setattr(answers, "rejected", lambda *facts: rejected(*facts)[:1])


def with_letters(monkeypatch, are_sent):
    judge = finish.after_failure

    def after_failure(*facts):
        failed = judge(*facts)
        if isinstance(failed.verdict, finish.Ending):
            failed.verdict.dead_letter = are_sent
        return failed

    monkeypatch.setattr(finish, "after_failure", after_failure)


def remove_the_letter_of_a_failure(monkeypatch):
    with_letters(monkeypatch, are_sent=False)


def send_a_letter_for_every_error(monkeypatch):
    with_letters(monkeypatch, are_sent=True)


def remove_the_bytes_of_a_letter(monkeypatch):
    letter = answers.dead_letter
    monkeypatch.setattr(answers, "dead_letter", lambda *facts: msgspec.structs.replace(letter(*facts), value=None))


@pytest.mark.parametrize(
    ("mutate", "faults", "breach"),
    [
        (remove_the_fence, ["freeze"], Breach.STALE_WRITE),
        (remove_the_prefix_barrier, ["crash"], Breach.EFFECT_WITHOUT_PREFIX),
        (remove_the_prefix_barrier, ["crash", "journal outage"], Breach.EFFECT_TWICE),
        (remove_the_takeover_of_prefixes, ["crash"], Breach.EFFECT_TWICE),
        (delete_a_commit_with_open_prefixes, ["crash"], Breach.EFFECT_TWICE),
        (raise_the_watermark_early, ["crash", "broker outage"], Breach.UNANSWERED),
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


async def _no_wait(writer):
    pass


@pytest.mark.parametrize(
    ("owner", "name", "stand_in", "finding"),
    [
        (Writer, "until_safe_to_call", _no_wait, "A turn's code ran without a turn_started"),
        (Turn, "_save_memory", lambda turn, changes: None, "this event is out of place"),
        (invoke, "own_context", lambda: SHARED, "saw a context variable"),
    ],
)
def test_the_simulations_own_audits_can_fail_too(monkeypatch, owner, name, stand_in, finding):
    monkeypatch.setattr(owner, name, stand_in)
    plans = (replace(draw(seed), strikes=["crash"] * 4, talk=0.7, is_gentle=False) for seed in range(SEEDS_MAX))
    assert any(finding in failure for plan in plans for failure in World(plan).run().failures)
