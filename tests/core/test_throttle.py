"""Pausing a failing kind, and each kind's own limits."""

import asyncio

from onceward import App, Failure
from onceward.testing import Harness


def mailer(fails, **options):
    app = App("mailer")

    @app.command("mail", **options)
    async def mail(ctx, address):
        if fails(address):
            raise Failure("not_executed", ConnectionRefusedError())

    @app.command("other", effects="state")
    async def other(ctx):
        pass

    return app


def count(worker, disposition):
    return sum(answer.disposition_kind == disposition for answer in worker.answers())


async def test_an_outage_does_not_burn_the_backlog_or_stop_other_kinds(caplog):
    is_down = True
    async with Harness(mailer(lambda _: is_down)) as worker:
        for number in range(200):
            await worker.send(f"s{number}", "mail")
        await worker.advance(120)
        assert (await worker.call("elsewhere", "other", timeout=0.1)).disposition_kind == "applied"
        assert 10 < count(worker, "refused") <= 22
        assert "'mail' is paused" in caplog.text
        is_down = False
        await worker.advance(31)
        assert count(worker, "refused") + count(worker, "applied") == 201
        assert count(worker, "refused") <= 22


async def test_with_retries_an_outage_loses_nothing():
    is_down = True
    async with Harness(mailer(lambda _: is_down, effects="idempotent")) as worker:
        for number in range(50):
            await worker.send(f"s{number}", "mail")
        await worker.advance(600)
        is_down = False
        await worker.advance(600)
        assert count(worker, "applied") == 50


async def test_commands_that_always_fail_do_not_stall_the_rest():
    async with Harness(mailer(lambda address: address == "bad", effects="idempotent")) as worker:
        for number in range(10):
            await worker.send(f"bad{number}", "mail", "bad")
        for number in range(5):
            await worker.advance(100)
            assert (await worker.call(f"good{number}", "mail", "good", timeout=0.1)).disposition_kind == "applied"


async def test_a_kind_keeps_to_its_concurrency_and_its_rate():
    app, running, most, starts = App("mailer"), set(), [], []

    @app.command("narrow", concurrency=3)
    async def narrow(ctx):
        running.add(ctx.session_id)
        most.append(len(running))
        await asyncio.sleep(1)
        running.remove(ctx.session_id)

    @app.command("paced", rate=2)
    async def paced(ctx):
        starts.append(worker.now())

    async with Harness(app, patience=0.001) as worker:
        for number in range(10):
            await worker.send(f"n{number}", "narrow")
            await worker.send(f"p{number}", "paced")
        while count(worker, "applied") < 20:
            await worker.advance(1)
    assert max(most) == 3
    assert starts[-1] - starts[0] > 4
