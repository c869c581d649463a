"""How each way that a handler can end becomes an answer."""

import asyncio
import threading

import pytest

from onceward import App, Applied, Failure, NoOp, NotApplied, Refuse, Retry
from onceward.testing import Harness

CAUSE = ConnectionError("secret")
HANG = object()


def scripted(*endings, verdict=..., **options):
    """An app whose handler ends each run in the next way listed, and then always in the last."""
    app, keys = App("script"), []

    @app.command("do", **options)
    async def do(ctx):
        keys.append(ctx.idempotency_key)
        ctx.state["touched"] = True
        ctx.emit("touched")
        ending = endings[min(len(keys), len(endings)) - 1]
        if ending is HANG:
            await asyncio.Event().wait()
        if isinstance(ending, BaseException):
            raise ending
        return ending

    if verdict is not ...:

        @do.reconcile
        async def reconcile(ctx):
            return verdict

    return app, keys


def told(answer):
    return answer.type if answer.type != "settled" else f"{answer.disposition_kind} {answer.outcome}"


IDEMPOTENT, STATE = {"effects": "idempotent", "retries": 2}, {"effects": "state"}
CASES = {
    "a value": ([5], {}, "applied succeeded", 1),
    "nothing to do": ([NoOp()], {}, "no_op succeeded", 1),
    "declined": ([Refuse("NO", "No.")], {"retries": 3}, "refused not_executed", 1),
    "an exception": ([CAUSE], {"retries": 3}, "refused unknown", 1),
    "an exit": ([SystemExit(1)], {}, "refused unknown", 1),
    "a stray cancellation": ([asyncio.CancelledError()], {}, "refused unknown", 1),
    "never ran": ([Failure("not_executed", CAUSE)], {}, "refused not_executed", 1),
    "never ran, with retries": ([Failure("not_executed", CAUSE), 5], {"retries": 1}, "applied succeeded", 2),
    "failed for certain": ([Failure("failed", CAUSE)], IDEMPOTENT, "refused failed", 1),
    "stated unknown": ([Failure("unknown", CAUSE)], {}, "in_doubt", 1),
    "a timeout": ([HANG], {"timeout": 1, "retries": 3}, "in_doubt", 1),
    "asked again": ([Retry(after=600), Retry(), 5], {}, "applied succeeded", 3),
    "state: an exception": ([CAUSE], STATE, "refused not_executed", 1),
    "state: a timeout": ([HANG], STATE | {"timeout": 1}, "refused not_executed", 1),
    "state: asked again": ([Retry(), 5], STATE, "applied succeeded", 2),
    "idempotent: retried by default": ([CAUSE, CAUSE, 5], {"effects": "idempotent"}, "applied succeeded", 3),
    "idempotent: out of retries": ([CAUSE], IDEMPOTENT, "refused unknown", 3),
    "idempotent: declined after unknown work": ([CAUSE, Refuse("NO", "No.")], IDEMPOTENT, "refused unknown", 2),
    "reconciled as applied": ([CAUSE], {"verdict": Applied(5)}, "applied succeeded", 1),
    "reconciled as not applied": ([CAUSE], {"verdict": NotApplied()}, "refused not_executed", 1),
    "not reconciled": ([CAUSE], {"verdict": None}, "in_doubt", 1),
    "a verdict that is none": ([CAUSE], {"verdict": False}, "in_doubt", 1),
}


@pytest.mark.parametrize(("endings", "options", "expected", "runs"), CASES.values(), ids=CASES)
async def test_ending(endings, options, expected, runs):
    app, keys = scripted(*endings, **options)
    async with Harness(app, patience=0.01) as worker:
        answer = await worker.call("s", "do", command_id="c")
        again = await worker.call("s", "do", command_id="c")
        kept = expected.endswith("succeeded") and "verdict" not in options
        assert (told(answer), told(again), again.duplicate) == (expected, expected, True)
        assert (len(keys), len(set(keys))) == (runs, 1)
        assert (bool(await worker.state("s")), len(worker.events())) == (kept, kept)
        assert "secret" not in repr(answer)
        is_dead = expected.startswith("refused") and not isinstance(endings[0], Refuse)
        outcomes = [dict(letter.headers)["onceward-outcome"].decode() for letter in worker.dead_letters()]
        assert outcomes == [answer.outcome] * is_dead


@pytest.mark.parametrize(
    "result", ["x" * 1_000_000, object(), float("nan"), 2**64], ids=["large", "object", "nan", "int"]
)
async def test_a_result_that_cannot_be_published_is_dropped_and_the_command_stays_applied(result):
    async with Harness(scripted(result)[0]) as worker:
        answer = await worker.call("s", "do")
        assert (told(answer), answer.result) == ("applied succeeded", None)
        assert answer.error["code"] in ("TOO_LARGE", "UNENCODABLE")
        assert await worker.state("s") == {"touched": True}


async def test_state_that_cannot_be_saved_after_an_effect_holds_the_session():
    app = App("script")
    app.command("spoil")(lambda ctx: ctx.state.update({1: "keys must be text"}))
    app.command("next", effects="state")(lambda ctx: None)
    async with Harness(app) as worker:
        answer = await worker.call("s", "spoil", command_id="c")
        assert (told(answer), answer.error["code"]) == ("applied succeeded", "STATE_NOT_SAVED")
        waiting = await worker.send("s", "next")
        assert worker.answer("s", waiting) is None
        await worker.resolve("s", "c", "release")
        assert told(worker.answer("s", waiting)) == "applied succeeded"


async def test_a_thread_past_its_timeout_is_in_doubt_until_it_really_returns():
    app, release = App("script"), threading.Event()
    app.command("block", timeout=1)(lambda ctx: release.wait())
    app.command("next", effects="state")(lambda ctx: None)
    async with Harness(app, patience=0.05) as worker:
        try:
            assert told(await worker.call("s", "block")) == "in_doubt"
            waiting = await worker.send("s", "next")
            assert worker.answer("s", waiting) is None
        finally:
            release.set()
        while len(worker.answers()) < 3:
            await worker.advance(0.01)
        assert [told(answer) for answer in worker.answers()] == ["in_doubt", "applied succeeded", "applied succeeded"]
