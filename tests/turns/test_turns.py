"""Turns, on the harness's clock: order, seats, output, memory and what crashes do to them."""

import asyncio
import gc

import pytest
from pydantic import BaseModel

from onceward import App
from onceward.core.lane import Lane
from onceward.errors import SetupError
from onceward.testing import Harness
from onceward.turns import TurnOverError
from tests.turns.desk import Desk, data_of, names, say


def harness(app):
    # Nothing here waits on a socket, though the test runner may have some open.
    return Harness(app, patience=0)


def app_of(function, **options):
    app = App("desk")
    app.turn(**options)(function)
    return app


async def crash(worker, app=None):
    await worker.crash()
    await worker.restart(app)


async def test_a_failed_turn_cancels_the_inputs_behind_it_and_publishes_no_secret():
    desk = Desk()
    async with harness(desk.app) as worker:
        for text in ("wait and fail", "second", "third"):
            await worker.call("s", "input", blocks=say(text), command_id=text)
        desk.release.set()
        await worker.advance(1)
        await worker.call("s", "input", blocks=say("refuse"))
        events = worker.events("s")
    assert desk.heard == ["wait and fail", "refuse"]
    assert [data["command_id"] for data in data_of(events, "input_cancelled")] == ["second", "third"]
    assert [data["error"]["code"] for data in data_of(events, "turn_failed")] == ["HANDLER_FAILED", "OFF_TOPIC"]
    assert "4242" not in str(events)


async def test_an_interrupt_that_names_a_turn_stops_only_that_one():
    desk = Desk()
    async with harness(desk.app) as worker:
        done, running, dropped, _ = [
            (await worker.call("s", "input", blocks=say(text))).result for text in ("one", "wait", "dropped", "kept")
        ]
        assert (await worker.call("s", "interrupt", done)).disposition_kind == "no_op"
        assert (await worker.call("s", "interrupt", dropped)).disposition_kind == "applied"
        assert desk.cancelled == []
        assert (await worker.call("s", "interrupt", running)).result == running
        assert [data["turn_id"] for data in data_of(worker.events("s"), "input_cancelled")] == [dropped["turn_id"]]
    assert (desk.heard, desk.cancelled) == (["one", "wait", "kept"], ["wait"])


async def test_an_interrupt_in_the_same_fetch_as_its_input_finds_the_turn():
    desk = Desk()
    async with harness(desk.app) as worker:
        await worker.crash()
        await worker.send("s", "input", blocks=say("wait"))
        await worker.send("s", "interrupt")
        await worker.restart()
        assert [answer.disposition_kind for answer in worker.answers()] == ["applied", "applied"]
        assert names(worker.events()) == ["turn_started", "turn_interrupted"]
    assert desk.heard == []


async def test_code_runs_and_is_cancelled_only_after_the_commit_that_says_so(monkeypatch):
    desk = Desk()
    async with harness(desk.app) as worker:
        write, flowing = worker.journal.driver.write, asyncio.Event()

        async def held(writes):
            await flowing.wait()
            return await write(writes)

        monkeypatch.setattr(worker.journal.driver, "write", held)
        for kind, members, seen in (("input", {"blocks": say("wait")}, desk.heard), ("interrupt", {}, desk.cancelled)):
            flowing.clear()
            await worker.send("s", kind, **members)
            await worker.advance(0.5)
            assert seen == []
            flowing.set()
            await worker.advance(0.5)
            assert seen == ["wait"]


async def test_a_turn_that_resists_its_interrupt_commits_nothing_more_and_overlaps_no_other():
    order = []

    async def reply(turn, blocks):
        order.append(blocks[0]["text"])
        if len(order) == 1:
            turn.emit("before")
            turn.memory["half"] = "done"
            with pytest.raises(asyncio.CancelledError):
                await asyncio.sleep(1000)
            with pytest.raises(TurnOverError):
                turn.send("input", blocks=say("late"))
            try:
                await asyncio.sleep(1000)
            finally:
                order.append("stopped")
        order.append(dict(turn.memory))

    async with harness(app_of(reply)) as worker:
        await worker.call("s", "input", blocks=say("first"))
        await worker.call("s", "input", blocks=say("second"))
        await worker.call("s", "interrupt")
        await worker.advance(6)
        assert names(worker.events())[:4] == ["turn_started", "before", "turn_interrupted", "turn_started"]
    assert order == ["first", "stopped", "second", {}]


async def test_a_turn_past_its_timeout_is_cancelled_and_fails():
    desk = Desk(timeout=3)
    async with harness(desk.app) as worker:
        await worker.call("s", "input", blocks=say("wait"))
        await worker.advance(4)
        assert data_of(worker.events(), "turn_failed")[0]["error"]["code"] == "HANDLER_TIMED_OUT"
    assert desk.cancelled == ["wait"]


async def test_sessions_wait_for_a_seat_or_at_a_gate_outside_memory_and_start_in_order():
    desk = Desk(concurrency=2)
    texts = ["ask 0", "ask 1", "wait 2", "wait 3", *(f"turn {number}" for number in range(4, 20))]
    async with harness(desk.app) as worker:
        for text in texts:
            await worker.call(f"seated {text}", "input", blocks=say(text))
        await worker.call("seated ask 0", "input", blocks=say("behind a gate"))
        assert desk.heard == texts[:4]
        gc.collect()
        loaded = {each.session.id for each in gc.get_objects() if type(each) is Lane}
        assert {name for name in loaded if name.startswith("seated")} == {"seated wait 2", "seated wait 3"}
        desk.release.set()
        await worker.advance(1)
    assert desk.heard == texts


async def test_a_seat_kept_for_a_session_with_nothing_left_to_run_is_passed_on():
    desk = Desk(concurrency=1)
    async with harness(desk.app) as worker:
        results = {name: (await worker.call(name, "input", blocks=say(name))).result for name in ("wait", "b", "c")}
        await worker.call("b", "interrupt", results["b"])
        await worker.call("wait", "interrupt")
    assert desk.heard == ["wait", "c"]


async def test_a_successor_ends_the_half_run_turn_and_runs_the_rest_with_no_traffic():
    desk = Desk()
    async with harness(desk.app) as worker:
        for text in ("wait", *map(str, range(12))):
            await worker.call("s", "input", blocks=say(text))
        await worker.advance(2)
        await crash(worker)
        assert data_of(worker.events(), "turn_interrupted")[0]["reason"] == "takeover"
    assert desk.heard == ["wait", *map(str, range(12))]


async def test_an_idempotent_turn_runs_again_and_repeats_neither_its_commands_nor_its_history():
    keys, paid, histories = [], [], []

    async def reply(turn):
        keys.append(turn.idempotency_key)
        turn.record("asked")
        turn.send("pay")
        histories.append(await turn.history())
        if len(keys) == 1:
            await asyncio.sleep(1000)

    app = app_of(reply, effects="idempotent")

    @app.command("pay")
    async def pay(ctx):
        paid.append(ctx.command_id)

    async with harness(app) as worker:
        await worker.call("s", "input", blocks=say("first"))
        await crash(worker)
        assert (len(paid), keys[0]) == (1, keys[1])
        await worker.call("s", "input", blocks=say("second"))
        assert [data["attempt"] for data in data_of(worker.events(), "turn_started")] == [1, 2, 1]
    assert histories == [["asked"], ["asked"], ["asked", "asked"]]


@pytest.mark.parametrize("effects", [("idempotent", "at_most_once"), ("at_most_once", "idempotent")])
async def test_a_turn_runs_again_only_if_both_deploys_allow_it(effects):
    old, new = (Desk(effects=each) for each in effects)
    async with harness(old.app) as worker:
        await worker.call("s", "input", blocks=say("wait"))
        await crash(worker, new.app)
        assert names(worker.events()) == ["turn_started", "turn_interrupted"]
    assert new.heard == []


async def test_a_turn_that_keeps_killing_its_worker_is_given_up_and_takes_no_other_with_it():
    running, ends = set(), asyncio.Event()

    async def reply(turn):
        running.add(turn.session_id)
        await (asyncio.Event() if turn.session_id == "killer" else ends).wait()

    async with harness(app_of(reply, effects="idempotent")) as worker:
        for name in ("bystander", "killer", "witness"):
            await worker.call(name, "input", blocks=say("go"))
        deaths = 0
        while "killer" in running:
            deaths += 1
            assert deaths <= 5
            running.clear()
            await crash(worker)
            if "killer" not in running:
                # The others end only when they are not beside the killer.
                ends.set()
                ends.clear()
                await worker.advance(0.1)
        ends.set()
        await worker.advance(0.1)
        assert deaths == 5
        assert worker.events("killer")[-1].data["error"]["code"] == "KILLED_ITS_WORKER"
        assert [worker.events(name)[-1].name for name in ("bystander", "witness")] == ["turn_completed"] * 2


async def test_a_drain_is_not_a_death():
    desk = Desk(effects="idempotent")
    async with harness(desk.app) as worker:
        await worker.call("s", "input", blocks=say("wait"))
        for _ in range(6):
            await worker.restart()
        assert names(worker.events()) == ["turn_started"] * 7


async def test_a_fast_stream_is_seen_while_it_runs_and_shares_commits():
    async def reply(turn):
        for number in range(1000):
            turn.emit("token", number)
            await asyncio.sleep(0)
        await asyncio.sleep(1000)

    async with harness(app_of(reply)) as worker:
        await worker.call("s", "input", blocks=say("go"))
        await worker.advance(0.1)
        assert data_of(worker.events(), "token") == list(range(1000))
        ((rows,),) = await worker.journal.driver.query("SELECT count(*) FROM journal.events")
        # Each row is a commit, and one takes several turns of the loop however slow the machine is.
        assert rows < 400


async def test_memory_and_history_outlast_a_crash_and_not_a_forget():
    seen = []

    async def reply(turn, blocks):
        seen.append((dict(turn.memory), await turn.history(), await turn.history(last=1), dict(turn.state)))
        turn.memory["turns"] = turn.memory.get("turns", 0) + 1
        turn.record(blocks[0]["text"])
        await asyncio.sleep(1)

    app = app_of(reply)

    @app.command("forget", effects="state")
    async def forget(ctx):
        ctx.forget()
        ctx.state["forgot"] = True

    async with harness(app) as worker:
        for text in ("a", "b", "c"):
            await worker.advance(2)
            await crash(worker)
            await worker.call("s", "input", blocks=say(text))
        await worker.advance(0.5)
        await worker.call("s", "forget")
        await worker.advance(2)
        await worker.call("s", "input", blocks=say("d"))
    assert seen[2:] == [({"turns": 2}, ["a", "b"], ["b"], {}), ({}, [], [], {"forgot": True})]


async def test_a_turn_can_set_and_cancel_timers():
    async def reply(turn, blocks):
        if blocks[0]["text"] == "set":
            turn.send("input", delay=60, blocks=say("fired"))
            turn.memory["timer"] = turn.send("input", delay=60, blocks=say("withdrawn"))
        else:
            turn.emit(blocks[0]["text"], turn.cancel(turn.memory["timer"]))

    async with harness(app_of(reply)) as worker:
        await worker.call("s", "input", blocks=say("set"))
        await worker.call("s", "input", blocks=say("cancel"))
        await worker.advance(120)
        own = [(event.name, event.data) for event in worker.events() if not event.name.startswith("turn_")]
    assert own == [("cancel", True), ("fired", False)]


@pytest.mark.parametrize(
    ("misuse", "told"),
    [
        (lambda turn: turn.emit("turn_completed"), "ValueError"),
        (lambda turn: turn.emit("big", "x" * 2_000_000), "limit"),
        (lambda turn: turn.memory.update(nan=float("nan")), "NaN"),
        (lambda turn: "some text", "TypeError"),
        (lambda turn: exit(3), "SystemExit"),
        (lambda turn: asyncio.current_task().cancel() and None, "CancelledError"),
    ],
)
async def test_misuse_fails_the_turn_and_not_the_worker(misuse, told):
    async def reply(turn):
        return misuse(turn)

    async with harness(app_of(reply)) as worker:
        await worker.call("s", "input", blocks=say("go"))
        assert told in data_of(worker.events(), "turn_failed")[0]["error"]["message"]
        assert (await worker.call("s", "restore")).disposition_kind == "applied"


async def test_blocks_that_do_not_fit_the_annotation_are_rejected():
    class Text(BaseModel):
        text: str

    async def reply(turn, blocks: list[Text]):
        turn.emit("heard", blocks[0].text)

    async with harness(app_of(reply)) as worker:
        rejected = await worker.call("s", "input", blocks=[{"type": "image"}])
        assert (rejected.type, rejected.error["details"]["problems"][0]["path"]) == ("rejected", "blocks[0].text")
        await worker.call("s", "input", blocks=say("hello"))
        assert data_of(worker.events(), "heard") == ["hello"]


async def test_an_app_with_no_turn_function_rejects_the_built_in_kinds():
    async with harness(App("plain")) as worker:
        answer = await worker.call("s", "input", blocks=say("hello"))
    assert (answer.type, answer.error["details"]["field"]) == ("rejected", "command_kind")
    assert "@app.turn" in answer.error["message"]


async def idle(turn):
    pass


@pytest.mark.parametrize(
    ("declare", "told"),
    [
        (lambda app: app.turn(lambda turn: None), "async def"),
        (lambda app: app.turn(app.turn(idle)), "already has a turn function"),
        (lambda app: app.turn(effects="state")(idle), "'at_most_once', 'idempotent'"),
        (lambda app: app.turn(concurrency=0)(idle), "concurrency"),
        (lambda app: app.turn(timeout=None)(idle), "timeout"),
        (lambda app: app.gate(idle), "Name the gate"),
        (lambda app: app.gate("g")(idle), "actions="),
        (lambda app: app.gate("g", actions="yes")(idle), "actions="),
        (lambda app: app.gate("g", actions=["deny"], on_expiry="denny")(idle), "Did you mean 'deny'"),
        (lambda app: app.gate("g", actions=["deny"], values={"approve": int})(idle), "no action of the gate"),
        (lambda app: [app.gate("g", actions=["deny"])(idle) for _ in "12"], "already has a handler"),
    ],
)
def test_a_declaration_that_cannot_work_says_why(declare, told):
    with pytest.raises(SetupError, match=told):
        declare(App("desk"))
