"""The protocol's cases that involve a turn or a gate, through `app.open`, on both journals."""

from contextlib import asynccontextmanager
from uuid import UUID

import pytest

from onceward import GateResponse
from onceward_contracts import EnduringEffectError, LeaseLostError, NotSucceededError, jsontext
from onceward_contracts.members import ResponseSource
from onceward_contracts.records import unpack
from onceward_contracts.wire import Event
from onceward_journal import JournalUnavailableError, open_journal
from tests import stored
from tests.rig import eventually
from tests.roles.direct.ledger_app import admitted, closure, runtime_id
from tests.turns.desk import Desk, Note, data_of, names, say


class Office(Desk):
    """A desk that runs one turn at a time, with a view of its journal."""

    def __init__(self, name, url):
        super().__init__(name, concurrency=1)
        self.url = url

    def open(self, session_id="chat"):
        return self.app.open(self.url, session_id)

    @asynccontextmanager
    async def open_and_die(self):
        async with self.open() as session:
            yield session
            session.owned.lose()

    async def events(self, until=None, count=1):
        async def read():
            rows = await self.query("SELECT body FROM journal.events WHERE session_id = $1 ORDER BY sequence", b"chat")
            return [Event.from_wire(jsontext.load(event)) for (body,) in rows for event in unpack(body, list[bytes])]

        async def has_come():
            return names(await read()).count(until) >= count

        if until:
            await eventually(has_come)
        return await read()

    async def records(self):
        return [record for record in await self.look(stored.records) if record.session_id == "chat"]

    async def park(self, session):
        await apply(session, "m1", blocks=say("ask"))
        return UUID(data_of(await self.events("gate_opened"), "gate_opened")[0]["gate_id"])


@pytest.fixture
async def office(app_name, journal_url):
    office, journal = Office(app_name, journal_url), await open_journal(journal_url, app_name)
    office.query = journal.driver.query
    office.look = lambda read: read(journal)
    yield office
    await journal.close()


def apply(session, command_id, kind="input", **members):
    return session.apply(admitted(command_id, session.lease_epoch, kind, **members))


def answer(session, command_id, *response, **more):
    return apply(session, command_id, "gate_response", gate_response=GateResponse(*response, **more))


async def test_an_accepted_input_enters_one_turn_under_its_runtime_id(office):
    async with office.open() as session:
        disposition = await apply(session, "m1", blocks=say("hello"))
    (record,) = await office.records()
    assert (record.disposition, record.lease_epoch, record.attempt_epoch) == ("applied", 1, 1)
    assert record.prefix_sequence == disposition.prefix_sequence
    assert (office.heard, office.keys) == (["hello"], [str(runtime_id("m1"))])
    events = await office.events()
    assert names(events) == ["turn_started", "turn_completed"]
    assert {event.runtime_command_id for event in events} == {str(runtime_id("m1"))}
    assert record.sequence < events[0].sequence


async def test_with_no_attempt_id_the_kinds_work_and_leave_no_disposition(office):
    async with office.open() as session:
        await apply(session, "m1", blocks=say("wait"), attempt_id=None)
        await eventually(lambda: office.heard)
        assert (await apply(session, "stop", "interrupt", attempt_id=None)).interrupted
    assert [record.disposition for record in await office.records()] == [None, None]


async def test_an_input_redelivered_after_a_takeover_reaches_no_turn(office):
    async with office.open() as session:
        first = await apply(session, "m1", blocks=say("hello"))
    async with office.open() as session:
        again = await apply(session, "m1", blocks=say("hello"))
    assert (again.duplicate, again.prefix_sequence) == (True, first.prefix_sequence)
    assert office.heard == ["hello"]


async def test_an_input_that_the_session_cannot_take_is_refused_with_its_prefix(office):
    async with office.open() as session:
        await office.park(session)
        for number in range(64):
            await apply(session, f"queued-{number}", blocks=say("queued"))
        with pytest.raises(NotSucceededError, match="already has 64 inputs") as refused:
            await apply(session, "more", blocks=say("more"))
    (record,) = [record for record in await office.records() if record.command_id == "more"]
    assert (record.disposition, record.prefix_sequence) == ("refused", refused.value.disposition.prefix_sequence)


async def test_an_input_offered_to_a_stopping_holder_is_left_for_its_successor(office):
    async with office.open() as session:
        session.owned.close()
        with pytest.raises(LeaseLostError):
            await apply(session, "m1", blocks=say("hello"))
    async with office.open() as session:
        assert not (await apply(session, "m1", blocks=say("hello"))).duplicate
    assert office.heard == ["hello"]


async def test_an_input_whose_commit_was_reported_lost_still_runs_once(office, monkeypatch):
    async with office.open() as session:
        driver, lost = session.owned.ports.journal.driver, []
        write = driver.write

        async def lose_first_reply(writes):
            held = await write(writes)
            if not lost:
                lost.append(writes)
                raise JournalUnavailableError("the test", "the reply was lost.")
            return held

        monkeypatch.setattr(driver, "write", lose_first_reply)
        await apply(session, "m1", blocks=say("hello"))
    assert lost[0].blocks
    assert office.heard == ["hello"]
    assert [record.disposition for record in await office.records()] == ["applied"]


async def test_only_a_running_turn_counts_as_interrupted(office):
    async with office.open() as session:
        await office.park(session)
        queued = await apply(session, "m2", blocks=say("hello"))
        cancelled = await apply(session, "drop", "interrupt", payload=queued.result)
        parked = await apply(session, "stop", "interrupt")
    assert [(each.disposition_kind, each.interrupted) for each in (cancelled, parked)] == [("applied", False)] * 2


async def test_an_interrupt_is_applied_to_a_busy_session_and_is_a_no_op_on_an_idle_one(office):
    async with office.open() as busy, office.open("idle") as idle:
        await apply(busy, "m1", blocks=say("wait"))
        await eventually(lambda: office.heard)
        stopped, nothing = await apply(busy, "stop", "interrupt"), await apply(idle, "stop", "interrupt")
    assert (stopped.disposition_kind, stopped.interrupted) == ("applied", True)
    assert (nothing.disposition_kind, nothing.interrupted) == ("no_op", False)
    assert office.cancelled == ["wait"]
    assert names(await office.events()) == ["turn_started", "turn_interrupted"]


async def test_a_bare_create_a_second_one_and_a_restore_are_applied_and_start_nothing(office):
    async with office.open() as session:
        for command_id, kind in (("c1", "create"), ("c2", "create"), ("r1", "restore")):
            assert (await apply(session, command_id, kind)).disposition_kind == "applied"
        assert await office.events() == []
        await apply(session, "c3", "create", blocks=say("hello"))
    assert office.heard == ["hello"]


async def test_an_answer_closes_the_gate_in_its_own_name(office):
    async with office.open() as session:
        gate_id = await office.park(session)
        assert (await answer(session, "a1", gate_id, "deny")).disposition_kind == "applied"
        assert (await answer(session, "a2", gate_id, "approve")).disposition_kind == "no_op"
    (resolved,) = [event for event in await office.events() if event.name == "gate_resolved"]
    assert (resolved.runtime_command_id, resolved.data["gate_id"]) == (str(runtime_id("a1")), str(gate_id))
    assert office.answers == [("deny", Note(), {"cents": 5})]


@pytest.mark.parametrize(("action", "source"), [("escalate", "user"), ("approve", "classifier")])
async def test_a_bad_action_or_a_classifier_is_refused_and_the_gate_stays_open(office, action, source):
    async with office.open() as session:
        gate_id = await office.park(session)
        with pytest.raises(NotSucceededError, match="Allowed: ") as refused:
            await answer(session, "a1", gate_id, action, source=ResponseSource(source))
        assert refused.value.disposition.disposition_kind == "refused"
        assert refused.value.disposition.prefix_sequence > 0
        assert (await answer(session, "a2", gate_id, "deny")).disposition_kind == "applied"


async def test_an_input_owed_by_a_dead_worker_enters_exactly_one_turn(office):
    async with office.open("other") as other, office.open_and_die() as session:
        await apply(other, "m0", blocks=say("wait in the only seat"))
        await eventually(lambda: office.heard)
        await apply(session, "m1", blocks=say("hello"))
    assert "hello" not in office.heard
    async with office.open() as session:
        await apply(session, "r1", "restore")
        assert (await apply(session, "m1", blocks=say("hello"))).duplicate
    async with office.open() as session:
        await apply(session, "r2", "restore")
    assert office.heard.count("hello") == 1
    assert [record.disposition for record in await office.records() if record.command_id == "m1"] == ["applied"]


async def test_a_graceful_stop_keeps_a_queued_input(office):
    async with office.open() as session:
        await apply(session, "m1", blocks=say("wait"))
        await apply(session, "m2", blocks=say("queued"))
        session.owned.close()
        office.release.set()
    assert office.heard == ["wait"]
    async with office.open():
        events = await office.events("turn_completed", 2)
    assert names(events) == ["turn_started", "turn_completed"] * 2
    assert office.heard == ["wait", "queued"]


async def test_a_parked_gate_is_answered_on_a_successor(office):
    async with office.open_and_die() as session:
        gate_id = await office.park(session)
    async with office.open() as session:
        await apply(session, "r1", "restore")
        await answer(session, "a1", gate_id, "approve")
    assert [action for action, _, _ in office.answers] == ["approve"]
    events = await office.events()
    assert names(events) == ["turn_started", "gate_opened", "gate_resolved", "turn_started", "turn_completed"]
    assert {event.data["turn_id"] for event in events} == {str(runtime_id("m1"))}


async def test_an_approved_step_that_had_begun_is_never_run_again(office):
    async with office.open_and_die() as session:
        gate_id = await office.park(session)
        await answer(session, "a1", gate_id, "approve", {"note": "wait"})
        await eventually(lambda: office.answers)
    async with office.open() as session:
        await apply(session, "r1", "restore")
        assert (await answer(session, "a2", gate_id, "approve")).disposition_kind == "no_op"
    events = await office.events()
    assert names(events)[2:] == ["gate_resolved", "turn_started", "turn_interrupted"]
    assert len(office.answers) == 1


async def test_an_answer_that_resolved_a_gate_cannot_be_closed_even_if_its_record_is_gone(office):
    async with office.open() as session:
        await answer(session, "a1", await office.park(session), "approve")
    await office.look(stored.lose_records)
    async with office.open() as session:
        with pytest.raises(EnduringEffectError):
            await session.close_attempt(closure("a1", 1, "gate_response"))
    assert await office.records() == []
