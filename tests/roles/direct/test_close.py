"""Closing a predecessor's attempt, and each guard that forbids it."""

from dataclasses import replace
from uuid import UUID

import pytest

from onceward.inspect.verify import verify
from onceward_contracts import (
    ClosureNotAuthorizedError,
    ClosureResult,
    EnduringEffectError,
    MappingConflictError,
)
from onceward_journal import JournalUnavailableError
from tests import stored
from tests.roles.direct.ledger_app import SESSION, admitted, closure, runtime_id, unsuccessful


async def dispositions(depot):
    return {record.command_id: record.disposition for record in await depot.records()}


async def test_the_closer_needs_a_live_and_later_grant(depot):
    async with depot.open():
        pass
    async with depot.open() as session:
        for epoch in (2, 3):
            with pytest.raises(ClosureNotAuthorizedError) as raised:
                await session.close_attempt(closure("c", epoch))
            assert (raised.value.held, raised.value.current) == (True, 2)
    with pytest.raises(ClosureNotAuthorizedError) as raised:
        await session.close_attempt(closure("c", 1))
    assert (raised.value.held, await depot.records()) == (False, [])


async def test_a_prefix_with_no_effect_is_closed_once_and_for_good(depot):
    await depot.leave_a_prefix("c", "slow_note")
    async with depot.open() as successor:
        result = await successor.close_attempt(closure("c", 1, "slow_note"))
        assert await successor.close_attempt(closure("c", 1, "slow_note")) == replace(result, appended=False)
        late = await unsuccessful(successor.apply(admitted("c", 2, "slow_note")))
    (record,) = await depot.records()
    assert result == ClosureResult(record.sequence, appended=True)
    assert (record.disposition, record.lease_epoch, record.attempt_epoch, record.prefix_sequence) == (
        "not_applied",
        2,
        1,
        1,
    )
    assert (late.duplicate, late.disposition_kind) == (True, "not_applied")


@pytest.mark.parametrize("payload", [None, "announce"], ids=["only another's prefix", "only another's events"])
async def test_what_other_commands_did_does_not_count(depot, payload):
    async with depot.open() as session:
        await session.apply(admitted("other", 1, payload=payload))
    async with depot.open() as successor:
        assert (await successor.close_attempt(closure("c", 1))).appended
        assert (await unsuccessful(successor.apply(admitted("c", 2)))).duplicate
    assert await dispositions(depot) == {"other": "applied", "c": "not_applied"}
    assert depot.heard == [str(runtime_id("other"))]


async def test_an_event_whose_disposition_is_lost_forbids_the_closure(depot):
    async with depot.open() as session:
        await session.apply(admitted("c", 1, payload="announce"))
    async with depot.journal() as journal:
        await stored.lose_records(journal)
    async with depot.open() as successor:
        with pytest.raises(EnduringEffectError) as raised:
            await successor.close_attempt(closure("c", 1))
    assert (raised.value.effect_sequence, await depot.records()) == (2, [])


async def test_the_prefix_of_an_outside_call_counts_as_an_effect(depot):
    await depot.leave_a_prefix("c", "ship")
    async with depot.open() as successor:
        with pytest.raises(EnduringEffectError):
            await successor.close_attempt(closure("c", 1, "ship"))
    assert await depot.records() == []


async def test_a_command_that_ran_with_no_attempt_id_cannot_be_closed(depot):
    async with depot.open() as session:
        await session.apply(admitted("c", 1, attempt_id=None))
    async with depot.open() as successor:
        with pytest.raises(EnduringEffectError):
            await successor.close_attempt(closure("c", 1))


@pytest.mark.parametrize("attempt_id", ["try-0", "try-1"])
async def test_any_attempts_disposition_leaves_nothing_to_close(depot, attempt_id):
    async with depot.open() as session:
        await session.apply(admitted("c", 1, attempt_id=attempt_id))
    async with depot.open() as successor:
        assert await successor.close_attempt(closure("c", 1)) == ClosureResult(2, False, "applied")
    assert await dispositions(depot) == {"c": "applied"}


async def test_a_closure_for_another_mapping_is_refused(depot):
    await depot.leave_a_prefix("c", "slow_note")
    async with depot.open() as successor:
        for wrong in (closure("c", 1), replace(closure("c", 1, "slow_note"), runtime_command_id=UUID(int=5))):
            with pytest.raises(MappingConflictError):
                await successor.close_attempt(wrong)
    assert await depot.records() == []


async def test_a_scan_that_fails_closes_nothing(depot):
    failure = JournalUnavailableError("test", "the disk is failing.")

    async def fail(session_key, runtime_id):
        assert session_key == SESSION.encode()
        raise failure

    await depot.leave_a_prefix("c", "slow_note")
    async with depot.open() as successor:
        successor.owned.ports.journal.first_effect = fail
        with pytest.raises(JournalUnavailableError) as raised:
            await successor.close_attempt(closure("c", 1, "slow_note"))
    assert (raised.value, await depot.records()) == (failure, [])


async def test_a_runtime_id_in_upper_case_is_the_same_id(depot):
    def shouted(command_id):
        return replace(closure(command_id, 1), runtime_command_id=str(runtime_id(command_id)).upper())

    async with depot.open() as session:
        await session.apply(admitted("had-effect", 1, payload="announce"))
    async with depot.journal() as journal:
        await stored.lose_records(journal)
    async with depot.open() as successor:
        with pytest.raises(EnduringEffectError):
            await successor.close_attempt(shouted("had-effect"))
        await successor.close_attempt(shouted("c"))
        assert (await unsuccessful(successor.apply(admitted("c", 2)))).duplicate


async def test_a_closure_names_the_hosts_attempt_and_only_that_is_its_repeat(depot):
    await depot.leave_a_prefix("c", "slow_note")
    async with depot.open():
        pass
    async with depot.open() as successor:
        asked = closure("c", 2, "slow_note", "try-2")
        others = replace(asked, attempt_journal_epoch=1), replace(asked, attempt_id="try-1")
        results = [await successor.close_attempt(each) for each in (asked, asked, *others)]
    (record,) = await depot.records()
    assert (record.attempt_id, record.attempt_epoch, record.lease_epoch) == ("try-2", 2, 3)
    assert [result.already_disposed for result in results] == [None, None, "not_applied", "not_applied"]
    async with depot.journal() as journal:
        assert (await verify(journal)).breaches == []


async def test_a_lease_that_was_just_lost_authorizes_nothing(depot):
    async with depot.open():
        pass
    async with depot.open() as session, depot.journal() as journal:
        await session.apply(admitted("other", 2))
        await journal.release(0, 2)
        assert await journal.acquire(0, "successor", 60)
        with pytest.raises(ClosureNotAuthorizedError) as raised:
            await session.close_attempt(closure("c", 1))
    assert (raised.value.held, await dispositions(depot)) == (False, {"other": "applied"})


async def test_an_unreadable_attempt_cannot_be_closed(depot):
    await depot.leave_a_prefix("c", "ship")
    async with depot.journal() as journal:
        await stored.make_prefixes_items(journal)
        await journal.driver.query("UPDATE journal.pending SET body = $1", b"\xc1")
    async with depot.open() as successor:
        with pytest.raises(MappingConflictError, match="cannot be read"):
            await successor.close_attempt(closure("c", 1, "ship"))
