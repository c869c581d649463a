"""Gates, on the harness's clock: who may answer, with what, until when, and across deploys."""

from uuid import UUID, uuid4

import orjson
import pytest
from pydantic import BaseModel

from onceward import App, GateResponse
from onceward.testing import Harness
from tests.turns.desk import Desk, Note, data_of, names, say

DAY = 86_400


def person(subject):
    return {"tenant": "staff", "subject": subject, "kind": "actor"}


async def park(worker, **members):
    await worker.call("s", "input", blocks=say("ask"), **members)
    return data_of(worker.events(), "gate_opened")[-1]["gate_id"]


def respond(worker, gate_id, action="approve", values=None, source=None, **members):
    response = {"gate_id": gate_id, "action": action, "values": values, "source": source}
    return worker.call("s", "gate_response", gate_response=response, **members)


async def test_a_refusal_says_what_is_allowed_and_leaves_the_gate_open():
    desk = Desk()
    async with Harness(desk.app, patience=0) as worker:
        gate_id = await park(worker)
        action = await respond(worker, gate_id, "aprove")
        values = await respond(worker, gate_id, values={"cents": "many"})
        source = await respond(worker, uuid4(), source={"kind": "classifier"})
        assert {(each.disposition_kind, each.outcome) for each in (action, values, source)} == {
            ("refused", "not_executed")
        }
        assert "Did you mean 'approve'? Allowed: 'approve', 'deny'." in action.error["message"]
        assert values.error["details"]["problems"][0]["path"] == "values.cents"
        assert source.error["details"]["allowed"] == ["user", "policy", "model"]
        assert (await respond(worker, uuid4())).disposition_kind == "no_op"
        await respond(worker, gate_id.upper(), values={"cents": 3})
        assert worker.dead_letters() == []
    assert desk.answers == [("approve", Note(cents=3), {"cents": 5})]


async def test_values_may_differ_by_action():
    class Reason(BaseModel):
        note: str

    desk = Desk(gate={"values": {"deny": Reason}})
    async with Harness(desk.app, patience=0) as worker:
        gate_id = await park(worker)
        assert "values.note" in (await respond(worker, gate_id, "deny")).error["message"]
        assert (await respond(worker, gate_id, "approve")).disposition_kind == "applied"


async def may_spend(principal, response, data):
    return {"lead": 100, "trainee": 1}[principal.subject] >= data["cents"]


@pytest.mark.parametrize("authorize", [may_spend, lambda principal: principal.subject == "lead"])
async def test_authorize_vets_the_principal_before_all_else(authorize):
    desk = Desk(gate={"authorize": authorize})
    async with Harness(desk.app, patience=0) as worker:
        gate_id = await park(worker)
        for principal in (None, person("trainee")):
            answer = await respond(worker, gate_id, "no such action", principal=principal)
            assert answer.error["code"] == "GATE_NOT_AUTHORIZED"
        assert (await respond(worker, gate_id, principal=person("stranger"))).disposition_kind == "refused"
        assert desk.answers == []
        await respond(worker, gate_id, principal=person("lead"))
        assert data_of(worker.events(), "gate_resolved")[0]["principal"] == person("lead")


async def test_inputs_wait_behind_a_gate_and_its_handler_goes_first():
    desk = Desk()
    async with Harness(desk.app, patience=0) as worker:
        gate_id = await park(worker, command_id="ask")
        await worker.call("s", "input", blocks=say("next"), command_id="next")
        await worker.advance(30 * DAY)
        await worker.restart()
        assert desk.heard == ["ask"]
        await respond(worker, gate_id, command_id="answer")
        assert [data["command_id"] for data in data_of(worker.events(), "turn_started")] == ["ask", "answer", "next"]


async def test_an_interrupt_abandons_the_gate_and_keeps_the_inputs():
    desk = Desk()
    async with Harness(desk.app, patience=0) as worker:
        gate_id = await park(worker)
        await worker.call("s", "input", blocks=say("next"))
        assert (await worker.call("s", "interrupt")).disposition_kind == "applied"
        assert (await respond(worker, gate_id)).disposition_kind == "no_op"
        assert data_of(worker.events(), "gate_resolved")[0]["resolution"] == "abandoned"
    assert (desk.heard, desk.answers) == (["ask", "next"], [])


async def test_an_interrupt_reaches_an_answered_turn_that_waits_for_a_seat():
    desk = Desk(concurrency=1)
    async with Harness(desk.app, patience=0) as worker:
        gate_id = await park(worker)
        await worker.call("other", "input", blocks=say("wait"))
        await respond(worker, gate_id)
        assert (await worker.call("s", "interrupt")).disposition_kind == "applied"
        await worker.call("other", "interrupt")
        assert names(worker.events("s"))[2:] == ["gate_resolved", "turn_interrupted"]
    assert desk.answers == []


@pytest.mark.parametrize("on_expiry", [None, "deny"])
@pytest.mark.parametrize("takeover", [False, True])
async def test_a_gate_expires_by_itself(on_expiry, takeover):
    desk = Desk(expires_in=3 * DAY, gate={"on_expiry": on_expiry})
    async with Harness(desk.app, patience=0) as worker:
        gate_id = await park(worker)
        await worker.call("s", "input", blocks=say("next"))
        await worker.advance(3 * DAY - 60)
        if takeover:
            await worker.crash()
            await worker.restart()
        assert names(worker.events())[-1] == "gate_opened"
        await worker.advance(120)
        assert desk.heard == ["ask", "next"]
        assert (await respond(worker, gate_id)).disposition_kind == "no_op"
        (resolved,) = data_of(worker.events(), "gate_resolved")
        assert (resolved["resolution"], resolved["action"]) == ("expired", on_expiry)
        reasons = [data["reason"] for data in data_of(worker.events(), "turn_interrupted")]
    assert (desk.answers, reasons) == (([("deny", None, {"cents": 5})], []) if on_expiry else ([], ["gate_expired"]))


@pytest.mark.parametrize("was_answered", [False, True])
async def test_a_gate_whose_handler_a_deploy_removed_ends_visibly(was_answered):
    old, new = Desk(concurrency=1), Desk()
    del new.app.gates["permit"]
    async with Harness(old.app, patience=0) as worker:
        gate_id = await park(worker)
        if was_answered:
            await worker.call("other", "input", blocks=say("wait"))
            await respond(worker, gate_id)
        await worker.restart(new.app)
        if not was_answered:
            assert (await respond(worker, gate_id)).error["code"] == "GATE_REMOVED"
        assert names(worker.events("s"))[2:] == ["gate_resolved", "turn_failed"]
        assert worker.events("s")[-1].data["error"]["details"] == {"gate": "permit"}
        await worker.call("s", "input", blocks=say("next"))
    assert new.heard == ["next"]


async def test_a_gate_outlasts_a_deploy_without_its_handler_and_says_so_if_it_expires_there():
    old, new = Desk(expires_in=DAY, gate={"on_expiry": "deny"}), Desk()
    del new.app.gates["permit"]
    async with Harness(old.app, patience=0) as worker:
        await park(worker)
        await worker.restart(new.app)
        await worker.call("s", "input", blocks=say("next"))
        assert names(worker.events())[-1] == "gate_opened"
        await worker.advance(DAY + 60)
        assert [data["reason"] for data in data_of(worker.events(), "turn_interrupted")] == ["gate_removed"]
    assert new.heard == ["next"]


async def test_an_action_must_have_been_offered_and_still_be_deployed():
    async with Harness(Desk().app, patience=0) as worker:
        gate_id = await park(worker)
        await worker.restart(Desk(gate={"actions": ["deny", "escalate"]}).app)
        for action in ("approve", "escalate"):
            assert (await respond(worker, gate_id, action)).error["details"]["allowed"] == ["deny"]


async def test_a_turn_keeps_its_id_memory_and_metadata_from_gate_to_gate():
    app, seen = App("desk"), []

    def look(turn):
        turn.memory["calls"] = turn.memory.get("calls", 0) + 1
        seen.append((turn.turn_id, turn.idempotency_key, turn.gate_id, turn.principal.subject, dict(turn.metadata)))
        return step.open(f"After {turn.memory['calls']}?", Note(cents=turn.memory["calls"]), expires_in=DAY)

    @app.turn
    async def reply(turn):
        return look(turn)

    @app.gate("step", actions=["approve"])
    async def step(turn, response, data: Note):
        assert data.cents == turn.memory["calls"]
        return look(turn)

    async with Harness(app, patience=0) as worker:
        gate_id = await park(worker, principal=person("asker"), metadata={"locale": "fi"})
        await respond(worker, gate_id, principal=person("approver"))
        opened = data_of(worker.events(), "gate_opened")
        ((kind, key, body, due_ms),) = await worker.journal.driver.query(
            "SELECT kind, key, body, due_ms FROM journal.pending WHERE kind <> 'memory'"
        )
        assert due_ms == pytest.approx((worker.now() + DAY) * 1000, abs=2000)
    turn_ids, keys, gate_ids, subjects, metadata = zip(*seen, strict=True)
    assert (len(set(turn_ids)), len(set(keys)), len(set(gate_ids))) == (1, 2, 2)
    assert (subjects, metadata) == (("asker", "approver"), ({"locale": "fi"},) * 2)
    assert [data["gate_id"] for data in opened] == list(gate_ids)
    # What operators' queries read.
    assert (kind, key) == ("gate", gate_ids[1])
    told = {"gate_id": key, "name": "step", "prompt": "After 2?", "actions": ["approve"], "turn_id": turn_ids[0]}
    assert orjson.loads(body).items() >= (told | {"data": {"note": "", "cents": 2}}).items()


async def test_the_same_answer_spelt_in_full_is_a_repeat():
    async with Harness(Desk().app) as worker:
        gate_id = await park(worker)
        await worker.respond("s", gate_id, "approve", command_id="c")
        in_full = GateResponse(UUID(gate_id), "approve")
        assert (await worker.call("s", "gate_response", command_id="c", gate_response=in_full)).duplicate
