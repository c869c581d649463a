"""Follow-ups, timers and forgetting."""

import pytest

from onceward import App, Refuse
from onceward.testing import Harness
from onceward_contracts import limits

app = App("saga")


@app.command("plan", effects="state")
async def plan(ctx, delays):
    return [ctx.send("ring", number, delay=delay) for number, delay in enumerate(delays)]


@app.command("ring", effects="state")
async def ring(ctx, number):
    ctx.state.setdefault("rung", []).append(number)
    ctx.emit("rung")


@app.command("cancel", effects="state")
async def cancel(ctx, timer):
    return ctx.cancel(timer)


@app.command("change_mind", effects="state")
async def change_mind(ctx, timer):
    ctx.cancel(timer)
    ctx.send("ring", "never")
    raise Refuse("NO", "No.")


@app.command("forget", effects="state")
async def forget(ctx):
    ctx.forget()


async def test_timers_fire_once_and_in_order_across_crashes():
    async with Harness(app) as worker:
        await worker.call("s", "plan", [86_400, None, 60])
        for seconds, rung in ((59, [1]), (2, [1, 2]), (86_400, [1, 2, 0]), (86_400, [1, 2, 0])):
            await worker.crash()
            await worker.restart()
            await worker.advance(seconds)
            assert await worker.state("s") == {"rung": rung}


async def test_a_timer_can_be_cancelled_until_it_fires():
    async with Harness(app) as worker:
        cancelled, kept = (await worker.call("s", "plan", [60, 60])).result
        assert [(await worker.call("s", "cancel", cancelled)).result for _ in range(2)] == [True, False]
        await worker.call("s", "change_mind", kept)
        await worker.advance(61)
        assert (await worker.call("s", "cancel", kept)).result is False
        assert await worker.state("s") == {"rung": [1]}


async def test_too_many_timers_or_an_impossible_delay_refuse_the_command():
    async with Harness(app) as worker:
        for delays, code in (([1] * (limits.TIMERS_MAX + 1), "TOO_LARGE"), ([1, 1e12], "HANDLER_FAILED")):
            answer = await worker.call("s", "plan", delays)
            assert (answer.outcome, answer.error["code"]) == ("not_executed", code)
        await worker.advance(5)
        assert await worker.state("s") == {}


async def test_forgetting_erases_state_and_events_but_no_command_can_repeat():
    async with Harness(app) as worker:
        await worker.call("s", "ring", 1, command_id="c")
        await worker.call("s", "forget")
        assert (await worker.call("s", "ring", 1, command_id="c")).duplicate
        assert await worker.state("s") == {}
        assert await worker.journal.driver.query("SELECT * FROM journal.events") == []


async def test_a_ctx_that_outlives_its_handler_says_so():
    keeper, kept = App("keeper"), []
    keeper.command("keep", effects="state")(lambda ctx: kept.append(ctx) or ctx.state)
    async with Harness(keeper) as worker:
        await worker.call("s", "keep")
    for use in (lambda ctx: ctx.state, lambda ctx: ctx.emit("late"), lambda ctx: ctx.send("keep")):
        with pytest.raises(RuntimeError, match="once its handler has returned"):
            use(*kept)
