"""The harness, used as an app's own tests would use it."""

import asyncio
import threading
from contextlib import asynccontextmanager

import asyncpg
import pytest
import uvloop

from onceward import App, Applied, NotApplied, Refuse, Retry, StillPendingError
from onceward.errors import SetupError
from onceward.testing import Harness

DAY = 86_400


def billing(charges, reconciles=True, effects="at_most_once", threaded=False):
    app = App("billing")

    def pay(ctx, cents: int):
        if cents <= 0:
            raise Refuse("NOTHING_TO_PAY", "The amount must be positive.")
        charges.append(ctx.idempotency_key)
        ctx.emit("charged", {"cents": cents})
        return "receipt"

    async def pay_in_loop(ctx, cents: int):
        return pay(ctx, cents)

    charge = app.command("charge", effects=effects)(pay if threaded else pay_in_loop)

    @charge.on_settled
    def add_up(ctx, cents, answer):
        if answer.disposition_kind == "applied":
            ctx.state["paid"] = ctx.state.get("paid", 0) + cents

    if reconciles:
        charge.reconcile(lambda ctx: Applied("found") if ctx.idempotency_key in charges else NotApplied())
    return app


@pytest.mark.parametrize("threaded", [False, True])
async def test_a_command_its_answer_its_state_and_its_events(threaded):
    charges = []
    async with Harness(billing(charges, threaded=threaded)) as worker:
        first = await worker.call("order", "charge", 12, command_id="c")
        again = await worker.call("order", "charge", 12, command_id="c")
        assert (first.disposition_kind, first.result, first.duplicate) == ("applied", "receipt", False)
        assert (again.result, again.duplicate, len(charges)) == ("receipt", True, 1)
        assert await worker.state("order") == {"paid": 12}
        assert [(event.name, event.data) for event in worker.events("order")] == [("charged", {"cents": 12})]
        assert (await worker.state("other"), worker.events("other"), worker.answer("order", "x")) == ({}, [], None)


async def test_refusals_and_rejections_are_answers():
    async with Harness(billing([])) as worker:
        assert (await worker.call("order", "charge", 0)).error["code"] == "NOTHING_TO_PAY"
        assert (await worker.call("order", "charge", "many")).type == "rejected"
        assert [b"many" in letter.value for letter in worker.dead_letters()] == [True]


@pytest.mark.parametrize("threaded", [False, True])
async def test_reconcile_decides_after_a_crash(threaded):
    charges = []
    async with Harness(billing(charges, threaded=threaded)) as worker:
        after = await worker.crash_after_effect("order", "charge", 12)
        assert (len(charges), worker.answers()) == (1, [])
        await worker.restart()
        before = await worker.crash_before_effect("order", "charge", 30)
        await worker.restart()
        assert worker.answer("order", after).result == "found"
        assert worker.answer("order", before).disposition_kind == "not_applied"
        assert (len(charges), await worker.state("order")) == (1, {"paid": 12})


async def test_an_operator_resolves_a_doubt_and_the_parked_command_follows():
    async with Harness(billing([], reconciles=False)) as worker:
        doubted = await worker.crash_after_effect("order", "charge", 12)
        parked = await worker.send("order", "charge", 30)
        await worker.restart()
        assert (worker.answer("order", doubted).type, worker.answer("order", parked)) == ("in_doubt", None)
        with pytest.raises(StillPendingError):
            await worker.call("order", "charge", 100)
        with pytest.raises(SetupError, match="no doubt"):
            await worker.resolve("order", parked, "applied")
        assert (await worker.resolve("order", doubted, "applied", "by hand")).result == "by hand"
        assert await worker.state("order") == {"paid": 142}


@pytest.mark.parametrize(
    ("deployed", "runs", "answer"), [("idempotent", 2, "settled"), ("at_most_once", 1, "in_doubt")]
)
async def test_a_restart_can_deploy_a_new_version(deployed, runs, answer):
    charges = []
    async with Harness(billing(charges, False, "idempotent")) as worker:
        command_id = await worker.crash_after_effect("order", "charge", 12)
        await worker.restart(billing(charges, False, deployed))
        assert (len(charges), worker.answer("order", command_id).type) == (runs, answer)


async def test_a_crash_that_cannot_happen_says_why():
    async with Harness(billing([])) as worker:
        with pytest.raises(SetupError, match="INVALID_PAYLOAD"):
            await worker.crash_after_effect("order", "charge", "many")


async def test_timers_fire_when_the_clock_reaches_them_across_a_restart():
    app = App("reminders")

    @app.command("remind", effects="state")
    async def remind(ctx, left):
        ctx.state["left"] = left
        if left:
            ctx.send("remind", left - 1, delay=30 * DAY)

    async with Harness(app) as worker:
        await worker.call("s", "remind", 4)
        await worker.advance(30 * DAY - 0.1)
        assert await worker.state("s") == {"left": 4}
        await worker.restart()
        await worker.advance(0.1)
        assert await worker.state("s") == {"left": 3}
        await worker.advance(61 * DAY)
        assert await worker.state("s") == {"left": 1}


async def test_call_moves_the_clock_through_sleeps_retries_and_timeouts():
    app = App("slow")

    @app.command("work", timeout=20)
    async def work(ctx, seconds):
        if ctx.attempt == 1:
            raise Retry(after=600)
        await asyncio.sleep(seconds)

    async with Harness(app) as worker:
        began = worker.now()
        quick, slow = await asyncio.gather(worker.call("a", "work", 10), worker.call("b", "work", DAY))
        assert (quick.disposition_kind, slow.type, slow.error["code"]) == ("applied", "in_doubt", "HANDLER_TIMED_OUT")
        assert 600 < worker.now() - began < 630


async def test_a_restart_drains_running_work():
    app = App("slow")

    @app.command("work")
    async def work(ctx):
        await asyncio.sleep(15)

    async with Harness(app) as worker:
        command_id = await worker.send("s", "work")
        assert worker.answers() == []
        await worker.restart()
        assert worker.answer("s", command_id).disposition_kind == "applied"


async def test_a_thread_that_is_stuck_runs_out_of_patience_and_then_of_time():
    app, released = App("stuck"), threading.Event()
    app.command("work", timeout=5)(lambda ctx: released.wait())
    async with Harness(app, patience=0.05) as worker:
        try:
            assert (await worker.call("s", "work")).type == "in_doubt"
        finally:
            released.set()


async def test_the_clock_waits_for_a_handler_that_uses_the_tests_own_server():
    async def answer_slowly(reader, writer):
        await asyncio.sleep(0.05)
        writer.write(b"pong")
        writer.close()

    app = App("caller")

    @app.command("ping")
    async def ping(ctx, port):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        reply = await reader.read()
        writer.close()
        return reply.decode()

    async with await asyncio.start_server(answer_slowly, "127.0.0.1") as server, Harness(app) as worker:
        assert (await worker.call("s", "ping", server.sockets[0].getsockname()[1])).result == "pong"


async def test_each_run_of_the_worker_has_its_lifespan():
    log = []

    @asynccontextmanager
    async def lifespan(app):
        await asyncio.sleep(0.001)
        log.append("open")
        yield
        await asyncio.sleep(0.001)
        log.append("close")

    async with Harness(App("lived", lifespan=lifespan)) as worker:
        await worker.restart()
        await worker.crash()
        await worker.restart()
    assert log == ["open", "close"] * 3


def ledger_app(table):
    app = App("ledger")

    @app.command("book", effects="transaction")
    async def book(ctx, cents: int):
        await ctx.db.execute(f"INSERT INTO {table} VALUES ($1)", cents)

    return app


async def test_a_transaction_runs_on_postgres_and_a_crash_rolls_it_back(postgres, app_name):
    table, database = f'"{app_name}"', await asyncpg.connect(postgres)
    await database.execute(f"CREATE TABLE {table} (cents integer)")
    try:
        async with Harness(ledger_app(table), journal=postgres) as worker:
            assert (await worker.call("s", "book", 1)).disposition_kind == "applied"
            await worker.crash_after_effect("s", "book", 20)
            assert await database.fetchval(f"SELECT sum(cents) FROM {table}") == 1
            await worker.restart()
            assert await database.fetchval(f"SELECT sum(cents) FROM {table}") == 21
        schema = worker.journal.driver.schema
        assert await database.fetchval("SELECT to_regnamespace($1)", schema) is None
    finally:
        await database.execute(f"DROP TABLE {table}")
        await database.close()


async def test_either_journal_can_be_named(journal_url):
    async with Harness(billing([]), journal=journal_url) as worker:
        await worker.crash_after_effect("order", "charge", 12)
        await worker.restart()
        assert await worker.state("order") == {"paid": 12}


async def test_misuse_is_named():
    with pytest.raises(SetupError, match="needs PostgreSQL"):
        await Harness(ledger_app("t")).__aenter__()
    with pytest.raises(SetupError, match="not open"):
        await Harness(billing([])).send("order", "charge", 1)
    async with Harness(billing([])) as worker:
        with pytest.raises(SetupError, match="forward"):
            await worker.advance(-1)
        with pytest.raises(SetupError, match="keep the name"):
            await worker.restart(App("other"))


def test_another_kind_of_loop_is_refused():
    with pytest.raises(SetupError, match="uvloop"):
        uvloop.run(Harness(billing([])).__aenter__())
