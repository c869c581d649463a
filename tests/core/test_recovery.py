"""What a successor makes of a command whose worker died, and of those that wait behind it."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from onceward import App, Applied, NotApplied, Retry
from onceward.testing import Harness


class Shop:
    """A charge, with the provider's own list of what it took. `reachable` lets `reconcile` ask."""

    def __init__(self, reconciles=False, **options):
        self.app = app = App("shop")
        self.charged, self.reachable, self.hook_works = [], True, True

        @app.command("charge", **options)
        async def charge(ctx):
            self.charged.append(ctx.idempotency_key)

        @charge.on_settled
        def remember(ctx, payload, answer):
            ctx.state["charge"] = answer.disposition_kind
            if not self.hook_works:
                raise RuntimeError

        async def reconcile(ctx):
            if self.reachable:
                return Applied("found") if ctx.idempotency_key in self.charged else NotApplied()
            return None

        if reconciles:
            charge.reconcile(reconcile)

        @app.command("look", effects="state")
        async def look(ctx):
            return ctx.state.get("charge")


def word(answer):
    return answer.disposition_kind or answer.type


@pytest.mark.parametrize(
    ("stored", "deployed", "pin", "expected", "calls"),
    [
        ("at_most_once", "at_most_once", None, "in_doubt", 1),
        ("idempotent", "idempotent", None, "applied", 2),
        ("idempotent", "idempotent", 1, "in_doubt", 1),
        ("idempotent", "at_most_once", None, "in_doubt", 1),
        ("at_most_once", "idempotent", None, "in_doubt", 1),
    ],
)
async def test_it_runs_again_only_if_both_versions_allow_it(stored, deployed, pin, expected, calls):
    old, new = Shop(effects=stored), Shop(effects=deployed)
    async with Harness(old.app) as worker:
        await worker.crash_after_effect("s", "charge", command_id="c", lease_epoch=pin)
        await worker.restart(new.app)
        assert word(worker.answer("s", "c")) == expected
    assert old.charged + new.charged == old.charged * calls


@pytest.mark.parametrize(
    ("crash", "expected", "epochs"), [("after", "applied", (2, 2)), ("before", "not_applied", (2, 1))]
)
async def test_reconcile_decides_and_the_hook_commits_with_its_verdict(crash, expected, epochs):
    shop = Shop(reconciles=True)
    async with Harness(shop.app) as worker:
        await getattr(worker, f"crash_{crash}_effect")("s", "charge", command_id="c")
        await worker.restart()
        answer = worker.answers()[0]
        assert (word(answer), (answer.lease_epoch, answer.attempt_journal_epoch)) == (expected, epochs)
        assert (await worker.call("s", "look")).result == expected
        assert word(await worker.call("s", "charge", command_id="c")) == expected
    assert len(shop.charged) == (crash == "after")


async def test_later_commands_wait_in_order_until_the_doubt_is_resolved():
    shop = Shop(reconciles=True)
    shop.reachable = False
    async with Harness(shop.app) as worker:
        await worker.crash_after_effect("s", "charge", command_id="c")
        await worker.restart()
        deadline = datetime.fromtimestamp(worker.now() + 30, UTC)
        parked = [await worker.send("s", "look") for _ in range(300)]
        late = await worker.send("s", "look", start_by=deadline)
        pinned = await worker.send("s", "look", lease_epoch=2)
        assert word(await worker.call("other", "look")) == "applied"
        await worker.restart()
        await worker.advance(60)
        assert {answer.type for answer in worker.answers("s")} == {"in_doubt"}

        shop.reachable = True
        await worker.advance(300)
        settled = [answer for answer in worker.answers("s") if answer.type == "settled"]
        assert [answer.command_id for answer in settled] == ["c", *parked, late, pinned]
        assert {answer.result for answer in settled[1:-2]} == {"applied"}
        assert [(word(answer), answer.outcome) for answer in settled[-2:]] == [
            ("refused", "not_executed"),
            ("not_applied", "not_executed"),
        ]


@pytest.mark.parametrize("action", ["applied", "not_applied"])
async def test_with_on_doubt_continue_nothing_waits_and_an_operator_decides(action):
    async with Harness(Shop(on_doubt="continue").app) as worker:
        await worker.crash_after_effect("s", "charge", command_id="c")
        await worker.restart()
        assert (await worker.call("s", "look")).result is None
        assert word(await worker.resolve("s", "c", action)) == action
        assert (await worker.call("s", "look")).result == action


async def test_a_failed_hook_holds_the_session_but_not_the_disposition():
    shop = Shop()
    shop.hook_works = False
    async with Harness(shop.app) as worker:
        answer = await worker.call("s", "charge")
        assert (word(answer), answer.error["code"]) == ("applied", "ON_SETTLED_FAILED")
        waiting = await worker.send("s", "look")
        await worker.advance(10)
        assert (worker.answer("s", waiting), await worker.state("s")) == (None, {})
        shop.hook_works = True
        await worker.advance(60)
        assert (worker.answer("s", waiting).result, len(shop.charged)) == ("applied", 1)


async def test_a_duplicate_that_arrives_while_a_hook_is_retried_gets_the_original_answer():
    app, charged, hooked = App("shop"), [], []
    may_return = asyncio.Event()

    @app.command("charge")
    async def charge(ctx):
        charged.append(ctx.command_id)

    @charge.on_settled
    async def remember(ctx):
        hooked.append(ctx.command_id)
        if len(hooked) == 1:
            raise RuntimeError
        await may_return.wait()
        ctx.emit("remembered")

    async with Harness(app) as worker:
        original = await worker.call("s", "charge", command_id="c")
        await worker.advance(5)
        assert len(hooked) == 2
        await worker.send("s", "charge", command_id="c")
        may_return.set()
        await worker.advance(600)
        _, repeat = worker.answers("s")
        assert repeat == replace(original, duplicate=True, source=repeat.source)
        assert (len(charged), len(hooked), len(worker.events("s"))) == (1, 2, 1)


async def test_a_redelivery_gets_the_original_answer_after_its_handler_is_gone():
    emptied = App("shop")
    emptied.command("other")(lambda ctx: None)
    async with Harness(Shop().app) as worker:
        await worker.call("s", "charge", command_id="c")
        await worker.restart(emptied)
        again, new = await worker.call("s", "charge", command_id="c"), await worker.call("s", "charge")
        assert (word(again), again.duplicate, new.error["code"]) == ("applied", True, "UNKNOWN_KIND")


async def test_a_long_retry_keeps_its_place_across_a_crash():
    app, order = App("shop"), []

    @app.command("step")
    async def step(ctx):
        if ctx.command_id == "first" and ctx.attempt == 1:
            raise Retry(after=3600)
        order.append(ctx.command_id)

    async with Harness(app) as worker:
        for command_id in ("first", "second", "first"):
            await worker.send("s", "step", command_id=command_id)
        await worker.crash()
        await worker.restart()
        await worker.advance(3500)
        assert order == []
        await worker.advance(200)
        assert order == ["first", "second"]
        assert worker.answer("s", "first").duplicate
