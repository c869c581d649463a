"""A handler's own SQL commits with its disposition, once, or not at all."""

import asyncio
import secrets
from contextlib import nullcontext, suppress

import asyncpg
import pytest

from onceward import App, Refuse
from onceward.errors import SetupError
from onceward_contracts import LeaseLostError, NotSucceededError
from onceward_journal import JournalUnavailableError
from onceward_journal.postgres_transaction import PostgresTransaction
from tests.rig import eventually
from tests.roles.direct.ledger_app import Depot, admitted, unsuccessful
from tests.servers.pgbouncer import LocalPgbouncer


class Bank(Depot):
    """`pay` inserts its command id, and then does whatever the test has put in `then`."""

    def __init__(self, name, url, db):
        super().__init__(name, url)
        self.db = db
        self.table = f"paid_{secrets.token_hex(5)}"
        self.runs = 0
        self.then = None

        @self.app.command("pay", effects="transaction", retries=0)
        async def pay(ctx):
            self.runs += 1
            await self.insert(ctx, ctx.command_id)
            ctx.state["paid"] = ctx.state.get("paid", 0) + 1
            if self.then is not None:
                await self.then(ctx)
            return ctx.state["paid"]

    async def insert(self, ctx, text):
        await ctx.db.execute(f"INSERT INTO {self.table} VALUES ($1)", text)

    async def rows(self):
        return sorted(row[0] for row in await self.db.fetch(f"SELECT * FROM {self.table}"))

    async def settled(self, count=1):
        async def enough():
            return records if len(records := await self.records()) >= count else None

        return await eventually(enough)


@pytest.fixture
async def bank(app_name, postgres):
    bank = Bank(app_name, postgres, await asyncpg.connect(postgres))
    await bank.db.execute(f"CREATE TABLE {bank.table} (id text UNIQUE DEFERRABLE INITIALLY DEFERRED)")
    yield bank
    await bank.db.close()


async def test_sql_state_and_disposition_commit_together(bank):
    async def savepoint(ctx):
        with suppress(asyncpg.DivisionByZeroError):
            async with ctx.db.transaction():
                await ctx.db.execute("SELECT 1 / 0")

    bank.then = savepoint
    async with bank.open() as session:
        results = [(await session.apply(admitted(name, 1, "pay"))).result for name in "aab"]
    assert (results, await bank.rows()) == ([1, 1, 2], ["a", "b"])


async def refuse(bank, ctx):
    raise Refuse("NO", "No.")


async def swallow_an_error(bank, ctx):
    with suppress(asyncpg.DivisionByZeroError):
        await ctx.db.execute("SELECT 1 / 0")


async def commit_early(bank, ctx):
    await ctx.db.execute("COMMIT")


async def break_a_deferred_constraint(bank, ctx):
    await bank.insert(ctx, ctx.command_id)


async def fail_only_at_the_commit(bank, ctx):
    await ctx.db.execute(
        "CREATE TEMP TABLE parent (id int PRIMARY KEY) ON COMMIT DELETE ROWS; "
        "CREATE TEMP TABLE child (id int REFERENCES parent)"
    )


async def spoil_the_state(bank, ctx):
    ctx.state["paid"] = float("nan")


@pytest.mark.parametrize(
    "fault",
    [refuse, swallow_an_error, commit_early, break_a_deferred_constraint, fail_only_at_the_commit, spoil_the_state],
)
async def test_a_failed_transaction_leaves_nothing_behind(bank, fault):
    bank.then = lambda ctx: fault(bank, ctx)
    async with bank.open() as session:
        with pytest.raises(NotSucceededError) as raised:
            await session.apply(admitted("bad", 1, "pay"))
        bank.then = None
        assert (await session.apply(admitted("good", 1, "pay"))).result == 1
    assert (raised.value.disposition.disposition_kind, await bank.rows()) == ("refused", ["good"])
    assert raised.value.disposition.outcome == ("unknown" if fault is commit_early else "not_executed")


@pytest.mark.parametrize("restart", ["ROLLBACK", "ROLLBACK; BEGIN"])
async def test_a_handler_that_leaves_its_transaction_is_never_called_not_executed(bank, restart):
    async def escape(ctx):
        await ctx.db.execute(restart)
        await bank.insert(ctx, "outside")

    bank.then = escape
    async with bank.open() as session:
        with pytest.raises(NotSucceededError) as raised:
            await session.apply(admitted("c", 1, "pay"))
    assert (raised.value.disposition.outcome, raised.value.error["code"]) == ("unknown", "TRANSACTION_BROKEN")


async def test_a_deadlock_is_run_again_even_with_no_retries(bank):
    both_hold_one = asyncio.Barrier(2)
    locks = {"a": (1, 2), "b": (2, 1)}

    async def cross_locks(ctx):
        for step, lock in enumerate(locks[ctx.command_id]):
            await ctx.db.execute("SELECT pg_advisory_xact_lock(hashtext($1), $2)", bank.table, lock)
            if ctx.attempt == 1 and step == 0:
                await both_hold_one.wait()

    bank.then = cross_locks
    async with bank.open("a") as first, bank.open("b") as second:
        both = first.apply(admitted("a", 1, "pay")), second.apply(admitted("b", 1, "pay"))
        assert NotSucceededError in map(type, await asyncio.gather(*both, return_exceptions=True))
        records = await bank.settled(2)
    assert ([record.disposition for record in records], await bank.rows()) == (["applied"] * 2, ["a", "b"])
    assert bank.runs > 2


async def test_a_lost_connection_is_not_the_handlers_failure(bank):
    async def die_once(ctx):
        if ctx.attempt == 1:
            await ctx.db.execute("SELECT pg_terminate_backend(pg_backend_pid())")

    bank.then = die_once
    async with bank.open() as session:
        assert (await unsuccessful(session.apply(admitted("c", 1, "pay")))).outcome is None
        (record,) = await bank.settled()
    assert (record.disposition, record.result, await bank.rows(), bank.runs) == ("applied", b"1", ["c"], 2)


@pytest.mark.parametrize("landed", [True, False])
async def test_a_commit_with_no_reply_is_read_back(bank, monkeypatch, landed):
    commit = PostgresTransaction.commit

    async def lose_the_reply(transaction, writes):
        monkeypatch.undo()
        if landed:
            await commit(transaction, writes)
        transaction.connection.terminate()
        raise JournalUnavailableError("test", "the reply was lost.")

    monkeypatch.setattr(PostgresTransaction, "commit", lose_the_reply)
    async with bank.open() as session:
        applying = session.apply(admitted("c", 1, "pay"))
        await (applying if landed else unsuccessful(applying))
        (record,) = await bank.settled()
    assert (record.result, await bank.rows(), bank.runs) == (b"1", ["c"], 1 if landed else 2)


async def test_a_superseded_holders_sql_is_rolled_back(bank):
    async def lose_the_lease(ctx):
        async with bank.journal() as journal:
            await journal.release(0, 1)
            assert await journal.acquire(0, "successor", 60)

    bank.then = lose_the_lease
    async with bank.open() as session:
        with pytest.raises(LeaseLostError):
            await session.apply(admitted("c", 1, "pay"))
    assert (await bank.rows(), await bank.records()) == ([], [])


async def test_sqlite_refuses_it_at_the_start(tmp_path):
    app = App("bank")
    app.command("pay", effects="transaction")(swallow_an_error)
    with pytest.raises(SetupError, match="needs PostgreSQL"):
        async with app.open(f"sqlite:///{tmp_path}/journal.db", "s"):
            pass


LEFTOVERS = """SELECT current_setting('search_path'), current_setting('role'), to_regclass('pg_temp.scratch')::text,
    (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())"""


@pytest.mark.parametrize("is_pooled", [False, True])
async def test_nothing_that_a_handler_leaves_on_its_session_reaches_another(app_name, postgres, is_pooled):
    app, seen = App(app_name), set()

    @app.command("spoil", effects="transaction")
    async def spoil(ctx, refuses):
        seen.add(tuple(await ctx.db.fetchrow(LEFTOVERS)))
        await ctx.db.execute(
            "CREATE TEMP TABLE IF NOT EXISTS scratch (); SELECT pg_advisory_lock(pg_backend_pid()); "
            "SET search_path = elsewhere; SET ROLE pg_monitor"
        )
        if refuses:
            raise Refuse("NO", "No.")

    async def visit(url, session_id):
        async with app.open(url, session_id) as session:
            for number in range(8):
                applying = session.apply(admitted(str(number), session.lease_epoch, "spoil", payload=number % 4 == 0))
                await (applying if number % 4 else unsuccessful(applying))

    with LocalPgbouncer(postgres) if is_pooled else nullcontext() as pooler:
        url = f"{pooler.url}?pgbouncer=true" if is_pooled else postgres
        await asyncio.gather(*(visit(url, f"s{number}") for number in range(10)))
    assert seen == {('"$user", public', "none", None, 0)}
