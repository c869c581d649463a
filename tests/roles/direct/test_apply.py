"""Applying admitted commands through `app.open`, on both journals."""

import asyncio
from datetime import UTC, datetime
from uuid import UUID

import pytest

from onceward import Failure, Retry
from onceward_contracts import (
    Applier,
    AttemptCloser,
    CapabilityUnavailableError,
    DispositionUnsupportedError,
    LeaseLostError,
    MappingConflictError,
    NotSucceededError,
    Provider,
    SessionHeldError,
    StaleLeaseEpochError,
    UnknownKindError,
    classify_failure,
)
from onceward_journal import JournalUnavailableError
from tests import stored
from tests.rig import eventually
from tests.roles.direct.ledger_app import SESSION, Depot, admitted, runtime_id, unsuccessful


async def test_an_accepted_command_has_one_prefix_and_one_disposition(depot):
    async with depot.open() as provider:
        applier = provider.runtime_commands()
        assert isinstance(provider, Provider)
        assert isinstance(applier, Applier)
        assert isinstance(applier, AttemptCloser)
        disposition = await applier.apply(admitted("c", provider.lease_epoch))
    (record,) = await depot.records()
    assert (disposition.duplicate, disposition.runtime_command_id) == (False, runtime_id("c"))
    assert (record.disposition, record.attempt_id, record.attempt_epoch, record.lease_epoch) == (
        "applied",
        "try-1",
        1,
        1,
    )
    assert disposition.prefix_sequence == record.prefix_sequence < record.sequence
    assert depot.heard == [str(runtime_id("c"))]


async def test_no_attempt_id_means_no_disposition(depot):
    async with depot.open() as session:
        assert (await session.apply(admitted("c", 1, attempt_id=None))).disposition_kind is None
        assert (await session.apply(admitted("c", 1, attempt_id=None))).duplicate
        with pytest.raises(DispositionUnsupportedError):
            await session.apply(admitted("c", 1))
    assert [record.disposition for record in await depot.records()] == [None]
    assert len(depot.heard) == 1


@pytest.mark.parametrize("epoch", [1, 2])
async def test_a_redelivery_after_a_takeover_is_a_duplicate(depot, epoch):
    async with depot.open() as session:
        await session.apply(admitted("earlier", 1))
        first = await session.apply(admitted("c", 1))
    async with depot.open() as successor:
        assert successor.lease_epoch == 2
        again = await successor.apply(admitted("c", epoch))
    assert (again.duplicate, again.prefix_sequence, len(depot.heard)) == (True, first.prefix_sequence, 2)


async def test_deliveries_that_race_apply_once(depot):
    async with depot.open() as session:
        dispositions = await asyncio.gather(*(session.apply(admitted("c", 1)) for _ in range(20)))
    assert (sum(not each.duplicate for each in dispositions), len(depot.heard)) == (1, 1)


@pytest.mark.parametrize("epoch", [1, 3])
async def test_another_epoch_leaves_no_trace(depot, epoch):
    async with depot.open():
        pass
    async with depot.open() as session:
        with pytest.raises(StaleLeaseEpochError) as raised:
            await session.apply(admitted("c", epoch))
        assert (raised.value.admitted, raised.value.current, await depot.records()) == (epoch, 2, [])
        assert not (await session.apply(admitted("c", 2))).duplicate


@pytest.mark.parametrize(
    ("change", "member"),
    [
        ({"runtime_command_id": UUID(int=9)}, "runtime_command_id"),
        ({"kind": "gone"}, "command_kind"),
        ({"payload": 2}, "payload"),
    ],
)
async def test_an_id_bound_to_something_else_is_a_conflict(depot, change, member):
    async with depot.open() as session:
        await session.apply(admitted("c", 1, payload=1))
        with pytest.raises(MappingConflictError) as raised:
            await session.apply(admitted("c", 1, **{"payload": 1} | change))
        assert (await session.apply(admitted("c", 1, payload=1.0))).duplicate
    assert (raised.value.differs, raised.value.durable_runtime_id) == ([member], runtime_id("c"))


async def test_an_unreadable_prefix_is_not_a_duplicate(depot):
    async with depot.journal() as journal:
        await stored.add_damaged_record(journal, SESSION, "c", 58)
    async with depot.open() as session:
        with pytest.raises(MappingConflictError) as raised:
            await session.apply(admitted("c", 1))
    error = raised.value
    assert (error.sequence, error.durable_runtime_id.int, depot.heard) == (58, 0, [])
    assert error.__cause__ is error.cause is not None
    assert "0000" not in error.prose()


async def test_a_declined_command_is_refused_and_still_has_its_prefix(depot):
    async with depot.open() as session:
        with pytest.raises(NotSucceededError, match="The depot is closing") as raised:
            await session.apply(admitted("c", 1, payload="decline"))
        again = await unsuccessful(session.apply(admitted("c", 1, payload="decline")))
    assert raised.value.disposition.prefix_sequence == again.prefix_sequence == 1
    assert (again.duplicate, [record.disposition for record in await depot.records()]) == (True, ["refused"])


async def test_a_commit_that_landed_but_was_reported_lost_still_succeeds(depot):
    async with depot.open() as session:
        driver, lost_replies = session.owned.ports.journal.driver, []
        write = driver.write

        async def lose_the_first_reply(writes):
            reply = await write(writes)
            if not lost_replies:
                lost_replies.append(reply)
                raise JournalUnavailableError("test", "the reply was lost.")
            return reply

        driver.write = lose_the_first_reply
        assert not (await session.apply(admitted("c", 1))).duplicate
    assert (len(lost_replies), len(depot.heard)) == (1, 1)
    assert [record.disposition for record in await depot.records()] == ["applied"]


async def test_an_unknown_kind_is_never_a_default(depot):
    async with depot.open() as session:
        with pytest.raises(UnknownKindError, match="Did you mean 'note'"):
            await session.apply(admitted("c", 1, "notes"))
        assert not (await session.apply(admitted("c", 1))).duplicate


async def test_a_lost_lease_answers_nothing_and_its_doubt_holds_the_session(depot):
    assert isinstance(await depot.leave_a_prefix("c", "ship"), LeaseLostError)
    async with depot.open() as session:
        with pytest.raises(SessionHeldError):
            await session.apply(admitted("next", 2))
        again = await unsuccessful(session.apply(admitted("c", 2, "ship")))
        assert (again.duplicate, again.disposition_kind) == (True, None)
    with pytest.raises(LeaseLostError):
        await session.apply(admitted("next", 2))


async def test_open_sessions_do_not_wait_for_each_other(depot):
    async with depot.open("a") as first:
        async with depot.open("b") as second:
            await second.apply(admitted("c", second.lease_epoch))
        await first.apply(admitted("c", first.lease_epoch))
    assert [record.session_id for record in sorted(await depot.records(), key=lambda r: r.session_id)] == ["a", "b"]


async def test_a_session_with_no_journal_offers_no_applier():
    async with Depot("depot", None).open() as provider:
        assert provider.runtime_commands() is None
        with pytest.raises(CapabilityUnavailableError):
            await provider.apply(admitted("c", 1))


@pytest.mark.parametrize(
    ("effects", "error", "evidence", "outcome"),
    [
        ("at_most_once", Failure("failed", OSError()), "failed", "failed"),
        ("at_most_once", Failure("not_executed", OSError()), "not_executed", "not_executed"),
        ("at_most_once", Failure("unknown", OSError()), "unknown", None),
        ("at_most_once", Retry(after=3600), "unknown", None),
        ("idempotent", OSError(), "unknown", None),
    ],
)
async def test_apply_returns_only_for_a_success_and_its_error_keeps_the_cause(depot, effects, error, evidence, outcome):
    @depot.app.command("pay", effects=effects)
    async def pay(ctx):
        raise error

    async with depot.open() as session:
        with pytest.raises(NotSucceededError) as raised:
            await session.apply(admitted("c", 1, "pay"))
        again = await unsuccessful(session.apply(admitted("c", 1, "pay")))
    assert (raised.value.__cause__, classify_failure(raised.value)) == (error, evidence)
    assert (raised.value.disposition.outcome, again.outcome, again.duplicate) == (outcome, outcome, True)


async def test_a_result_that_was_dropped_is_not_passed_off_as_none(depot):
    depot.app.command("measure")(lambda ctx: {"ratio": float("nan")})
    async with depot.open() as session:
        disposition = await session.apply(admitted("c", 1, "measure"))
    assert (disposition.result, disposition.error["details"]["path"]) == (None, "result.ratio")


async def test_a_command_that_will_run_again_is_not_classed_as_not_executed_and_does_run(depot):
    @depot.app.command("pay", retries=1)
    async def pay(ctx):
        if ctx.attempt == 1:
            raise Failure("not_executed", OSError())

    async with depot.open() as session:
        with pytest.raises(NotSucceededError) as raised:
            await session.apply(admitted("c", 1, "pay"))
        session.owned.cache.evict(session.owned.cache.lanes[SESSION])
        (record,) = await eventually(depot.records)
    assert (classify_failure(raised.value), record.disposition) == ("unknown", "applied")


async def test_a_late_command_with_no_attempt_id_gets_no_disposition(depot):
    late = admitted("c", 1, attempt_id=None, start_by=datetime(2001, 1, 1, tzinfo=UTC))
    async with depot.open() as session:
        disposition = await unsuccessful(session.apply(late))
    assert (disposition.disposition_kind, disposition.outcome) == (None, "not_executed")
