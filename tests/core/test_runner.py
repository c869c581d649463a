"""Which task an app's code runs in."""

import asyncio
from collections import Counter
from contextlib import contextmanager
from unittest.mock import Mock

import pytest

from onceward import App, Applied, Failure, Retry
from onceward.core.ports import Observer
from onceward.testing import Harness
from onceward.testing.clock import LoopClock


async def test_code_that_may_call_out_never_shares_its_task_with_another_command():
    app, tasks = App("desk"), []

    @app.command("first", effects="state")
    async def first(ctx):
        # So that all the others queue behind it.
        await asyncio.sleep(1)

    @app.command("call", effects="idempotent")
    async def call(ctx):
        tasks.append(asyncio.current_task())
        if ctx.attempt == 1:
            raise Retry(0)

    @app.command("doubt", on_doubt="continue")
    async def doubt(ctx):
        tasks.append(asyncio.current_task())
        raise Failure("unknown", TimeoutError())

    asked = set()

    @doubt.reconcile
    async def reconcile(ctx):
        if ctx.idempotency_key not in asked:
            return asked.add(ctx.idempotency_key)
        tasks.append(asyncio.current_task())
        return Applied()

    async with Harness(app) as worker:
        for session in "st":
            for kind in ("first", "doubt", "doubt", "call", "call"):
                await worker.send(session, kind)
        await worker.advance(10)
    assert len(set(tasks)) == len(tasks) == 16


@pytest.mark.parametrize("sessions", [2, 40])
async def test_a_state_handler_that_waits_holds_up_no_other_session_and_its_timeout_is_its_own(sessions):
    app = App("desk")

    @app.command("fan", effects="state")
    async def fan(ctx):
        for number in range(sessions):
            ctx.send("wait", number % 2 == 0, session_id=str(number))

    @app.command("wait", effects="state")
    async def wait(ctx, is_impatient):
        try:
            async with asyncio.timeout(1 if is_impatient else None):
                await asyncio.sleep(2)
        except TimeoutError:
            return "gave up"
        return "waited"

    async with Harness(app) as worker:
        await worker.call("s", "fan")
        await worker.advance(2.5)
        results = [answer.result for number in range(sessions) for answer in worker.answers(str(number))]
    assert results == ["gave up", "waited"] * (sessions // 2)


async def test_a_state_handler_that_cancels_its_task_and_returns_reaches_no_other_session():
    app = App("desk")

    @app.command("fan", effects="state")
    async def fan(ctx):
        ctx.send("cancel", session_id="a")
        ctx.send("wait", session_id="b")

    @app.command("cancel", effects="state")
    async def cancel(ctx):
        asyncio.current_task().cancel()

    @app.command("wait", effects="state")
    async def wait(ctx):
        await asyncio.sleep(1)

    async with Harness(app) as worker:
        await worker.call("s", "fan")
        await worker.advance(2)
        assert [answer.outcome for answer in worker.answers()] == ["succeeded"] * 3


async def test_a_cancellation_that_one_state_handler_leaves_behind_fails_no_other():
    app = App("desk")

    @app.command("fan", effects="state")
    async def fan(ctx):
        for kind in ("forgets", "waits", "gives_up"):
            ctx.send(kind, session_id=kind)

    @app.command("forgets", effects="state")
    async def forgets(ctx):
        asyncio.get_running_loop().call_later(1, asyncio.current_task().cancel)

    @app.command("waits", effects="state")
    async def waits(ctx):
        await asyncio.sleep(2)

    @app.command("gives_up", effects="state")
    async def gives_up(ctx):
        await forgets(ctx)
        await waits(ctx)

    async with Harness(app) as worker:
        await worker.call("s", "fan")
        await worker.advance(10)
        assert [worker.answers(name)[0].disposition_kind for name in ("waits", "gives_up")] == ["applied", "refused"]


@pytest.mark.parametrize("sessions", [1, 50])
async def test_state_handlers_that_never_wait_still_let_the_loop_turn(sessions):
    app, turns = App("desk"), Counter()

    @app.command("fan", effects="state")
    async def fan(ctx):
        for number in range(100):
            ctx.send("compute", session_id=str(number % sessions))

    @app.command("compute", effects="state")
    async def compute(ctx):
        # As if it had taken so long.
        LoopClock.of_running_loop().leapt += 0.05
        turns[asyncio.current_task()] += 1

    async with Harness(app) as worker:
        await worker.call("s", "fan")
        await worker.advance(1)
    assert (turns.total(), max(turns.values())) == (100, 3)


async def test_a_state_handler_never_runs_in_the_task_of_the_outside_call_before_it():
    app, tasks = App("desk"), []

    async def note(ctx):
        tasks.append(asyncio.current_task())
        await asyncio.sleep(1)

    app.command("call")(note)
    app.command("count", effects="state")(note)
    async with Harness(app) as worker:
        for kind in ("call", "count"):
            await worker.send("s", kind)
        await worker.advance(3)
    assert len(set(tasks)) == 2


@pytest.mark.parametrize(("seconds", "code"), [(0, None), (1, None), (9, "HANDLER_TIMED_OUT")])
async def test_a_sampled_state_handler_runs_wholly_inside_its_phase_and_keeps_its_timeout(monkeypatch, seconds, code):
    app, story = App("desk"), []

    @contextmanager
    def phase(name):
        story.append(name)
        yield
        story.append(f"end of {name}")

    span = Mock(trace=(), phase=phase)
    monkeypatch.setattr(Observer, "drops", staticmethod(lambda headers: False))
    monkeypatch.setattr(Observer, "begin", lambda *facts: span)

    @app.command("wait", effects="state", timeout=5)
    async def wait(ctx):
        try:
            if seconds:
                await asyncio.sleep(seconds)
        finally:
            story.append("returned")

    async with Harness(app) as worker:
        answer = await worker.call("s", "wait")
    assert (answer.error and answer.error["code"], story) == (code, ["handler", "returned", "end of handler"])
    assert (span.failed.call_count, span.end.call_count) == (code is not None, 1)
