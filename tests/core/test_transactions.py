"""A `transaction` handler that Kafka feeds: its prefix commits with its effect."""

import asyncio
import secrets
from collections import defaultdict
from datetime import UTC, datetime
from itertools import pairwise

import asyncpg
import pytest

from onceward import App, Failure
from onceward.errors import SetupError
from onceward.testing import Harness
from onceward_journal import JournalError, postgres_pool
from onceward_journal.driver import TRANSACTIONS_MAX
from onceward_journal.postgres_transaction import PostgresTransaction


@pytest.fixture
async def table(postgres):
    """A name, and a way to read its rows."""
    name, connection = f"seats_{secrets.token_hex(5)}", await asyncpg.connect(postgres)
    await connection.execute(f"CREATE TABLE {name} (id text UNIQUE DEFERRABLE INITIALLY DEFERRED)")

    async def rows():
        return sorted(id_ for (id_,) in await connection.fetch(f"SELECT id FROM {name}"))

    yield name, rows
    await connection.close()


@pytest.fixture
def trips(monkeypatch):
    """The round trips of each transaction that commits."""
    enter, commit, counts = PostgresTransaction.__aenter__, PostgresTransaction.commit, []
    sent_before = {}

    async def noting_enter(transaction):
        await enter(transaction)
        sent_before.setdefault(transaction.connection, 0)
        return transaction

    async def noting_commit(transaction, writes):
        obstacle = await commit(transaction, writes)
        sent = transaction.connection._protocol.queries_count
        counts.append(sent - sent_before[transaction.connection])
        sent_before[transaction.connection] = sent
        return obstacle

    monkeypatch.setattr(PostgresTransaction, "__aenter__", noting_enter)
    monkeypatch.setattr(PostgresTransaction, "commit", noting_commit)
    return counts


def fan_out(app, sessions, kinds):
    @app.command("fan", effects="state")
    async def fan(ctx):
        for kind in kinds:
            for number in range(sessions):
                ctx.send(kind, number, session_id=str(number))


async def test_it_takes_four_round_trips_and_no_commit_before_them(postgres, table, trips):
    app, (name, rows) = App("desk"), table

    @app.command("book", effects="transaction")
    async def book(ctx):
        await ctx.db.execute(f"INSERT INTO {name} VALUES ($1)", ctx.command_id)
        traces = "SELECT 1 FROM journal.pending UNION ALL SELECT 1 FROM journal.commits WHERE prefixes IS NOT NULL"
        return len(await worker.journal.driver.query(traces))

    async with Harness(app, journal=postgres) as worker:
        assert [(await worker.call("s", "book", command_id=id_)).result for id_ in "abc"] == [0, 0, 0]
    assert (trips, await rows()) == ([4, 4, 4], ["a", "b", "c"])


async def test_one_that_waits_for_a_connection_begins_with_the_commit_before_it(postgres, table, trips, monkeypatch):
    monkeypatch.setattr(postgres_pool, "SUCCESSOR_SECONDS", 3600)
    app, (name, rows) = App("desk"), table
    fan_out(app, 100, ["book"])

    @app.command("book", effects="transaction")
    async def book(ctx):
        await ctx.db.execute(f"INSERT INTO {name} VALUES ($1)", ctx.session_id)

    async with Harness(app, journal=postgres) as worker:
        await worker.call("s", "fan")
        await worker.advance(1)
    assert (set(trips), len(await rows())) == ({3, 4}, 100)


async def test_in_a_backlog_each_has_its_own_level_and_time_and_nothing_of_the_one_before(postgres, table):
    app, (name, rows), levels = App("desk"), table, ["serializable", "read_committed", "repeatable_read"]
    fan_out(app, 60, levels)
    seen = defaultdict(list)
    looking = """SELECT current_setting('transaction_isolation'), current_setting('search_path'),
        now(), clock_timestamp()"""

    async def book(ctx, number):
        level, path, began, clock = await ctx.db.fetchrow(looking)
        seen[number].append((level.replace(" ", "_"), path, began, clock))
        # Some fail in the very message that would begin the next.
        for _ in range(2 if number % 4 == 0 else 1):
            await ctx.db.execute(f"INSERT INTO {name} VALUES ($1)", ctx.command_id)
        await ctx.db.execute("SET search_path = elsewhere, public")

    for level in levels:
        app.command(level, effects="transaction", isolation=level, retries=0, pause_after=None)(book)
    async with Harness(app, journal=postgres) as worker:
        await worker.call("s", "fan")
        await worker.advance(60)
        open_ones = "SELECT 1 FROM pg_stat_activity WHERE state LIKE 'idle in%' AND query LIKE '%' || $1 || '%'"
        assert await worker.journal.driver.query(open_ones, worker.journal.driver.schema) == []
    assert len(await rows()) == 45 * 3
    for runs in seen.values():
        assert list(dict.fromkeys(run[:2] for run in runs)) == [(level, '"$user", public') for level in levels]
        assert all(earlier[3] < later[2] for earlier, later in pairwise(runs))


async def test_what_it_emits_sends_and_sets_commits_with_it(postgres):
    app = App("desk")

    @app.command("book", effects="transaction")
    async def book(ctx, state):
        ctx.emit("booked")
        ctx.send("note")
        ctx.send("note", delay=5)
        ctx.state = state

    @app.command("note", effects="state")
    async def note(ctx):
        return dict(ctx.state)

    async with Harness(app, journal=postgres) as worker:
        for state in ({"a - b": "é \\0"}, {}):
            await worker.call("s -", "book", state)
            await worker.restart()
            await worker.advance(6)
            assert [answer.result for answer in worker.answers()[-2:]] == [state] * 2
        assert [event.name for event in worker.events()] == ["booked"] * 2


async def test_a_crash_before_its_commit_leaves_nothing_and_it_runs_again(postgres, table):
    app, (name, rows) = App("desk"), table

    @app.command("book", effects="transaction")
    async def book(ctx):
        await ctx.db.execute(f"INSERT INTO {name} VALUES ($1)", ctx.command_id)

    async with Harness(app, journal=postgres) as worker:
        await worker.crash_after_effect("s", "book", command_id="c")
        assert await rows() == []
        await worker.restart()
        assert (worker.answer("s", "c").disposition_kind, await rows()) == ("applied", ["c"])


@pytest.mark.parametrize(
    ("isolation", "first", "expected"),
    [
        (None, None, "read committed"),
        ("read_committed", None, "read committed"),
        ("repeatable_read", None, "repeatable read"),
        ("serializable", None, "serializable"),
        (None, "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE", "serializable"),
        ("serializable", " set transaction isolation level repeatable read;\n", "repeatable read"),
    ],
)
async def test_its_isolation_can_be_chosen(postgres, isolation, first, expected):
    app = App("desk")

    @app.command("look", effects="transaction", isolation=isolation, retries=0)
    async def look(ctx, commits):
        if first:
            await ctx.db.execute(first)
        if commits:
            await ctx.db.execute("COMMIT")
        return await ctx.db.fetchval("SHOW transaction_isolation")

    async with Harness(app, journal=postgres) as worker:
        assert [(await worker.call("s", "look", False)).result for _ in range(2)] == [expected] * 2
        assert (await worker.call("s", "look", True)).disposition_kind == "refused"


@pytest.mark.parametrize("copies", [False, True])
async def test_setting_the_isolation_too_late_discards_nothing_silently(postgres, table, copies):
    app, (name, rows) = App("desk"), table

    @app.command("book", effects="transaction", retries=0)
    async def book(ctx):
        if copies:
            await ctx.db.copy_records_to_table(name, records=[("early",)])
        else:
            await ctx.db.execute(f"INSERT INTO {name} VALUES ('early')")
        await ctx.db.execute("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")

    async with Harness(app, journal=postgres) as worker:
        assert ((await worker.call("s", "book")).disposition_kind, await rows()) == ("refused", [])


@pytest.mark.parametrize("shares_a_rule", [True, False])
async def test_serializable_handlers_conflict_only_over_their_own_data(postgres, table, shares_a_rule):
    app, (name, rows), runs, all_have_looked = App("desk"), table, [], asyncio.Barrier(4)

    @app.command("fan", effects="state")
    async def fan(ctx):
        for number in range(4):
            ctx.send("book", session_id=str(number))

    @app.command("book", effects="transaction", isolation="serializable", retries=0)
    async def book(ctx):
        runs.append(ctx.session_id)
        is_taken = shares_a_rule and await ctx.db.fetchval(f"SELECT count(*) FROM {name}")
        if ctx.attempt == 1:
            await all_have_looked.wait()
        if not is_taken:
            await ctx.db.execute(f"INSERT INTO {name} VALUES ($1)", ctx.session_id)

    async with Harness(app, journal=postgres) as worker:
        await worker.call("s", "fan")
        await worker.advance(60)
        assert [answer.outcome for answer in worker.answers()] == ["succeeded"] * 5
    assert (len(await rows()), len(runs) > 4) == ((1, True) if shares_a_rule else (4, False))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"effects": "state", "isolation": "serializable"}, 'only for effects="transaction"'),
        ({"effects": "transaction", "isolation": "repeatable read"}, "repeatable_read"),
    ],
)
def test_a_wrong_isolation_is_named(options, complaint):
    with pytest.raises(SetupError, match=complaint):
        App("desk").command("book", **options)


async def test_a_parked_command_whose_commit_fails_leaves_the_tail_once(postgres, table):
    app, (name, rows) = App("desk"), table

    @app.command("doubt")
    async def doubt(ctx):
        raise Failure("unknown", TimeoutError())

    @app.command("book", effects="transaction")
    async def book(ctx):
        # The first attempt fails only at its commit.
        for _ in range(2 if ctx.attempt == 1 else 1):
            await ctx.db.execute(f"INSERT INTO {name} VALUES ($1)", ctx.command_id)

    async with Harness(app, journal=postgres) as worker:
        await worker.call("s", "doubt", command_id="d")
        await worker.send("s", "book", command_id="c")
        await worker.resolve("s", "d", "applied")
        await worker.advance(10)
        assert await worker.journal.driver.query("SELECT kind FROM journal.pending") == []
        assert [answer.duplicate for answer in worker.answers() if answer.command_id == "c"] == [False]
    assert await rows() == ["c"]


@pytest.mark.parametrize("isolation", [None, "serializable"])
async def test_a_journal_that_has_lost_its_commit_stops_the_worker(postgres, isolation):
    app = App("desk")

    @app.command("book", effects="transaction", isolation=isolation)
    async def book(ctx):
        pass

    with pytest.raises(JournalError, match="lost commits"):
        async with Harness(app, journal=postgres) as worker:
            await worker.call("s", "book")
            await worker.journal.driver.query("DELETE FROM journal.commits")
            await worker.call("s", "book")
            await worker.advance(2)


@pytest.mark.parametrize("statement", ["SET TRANSACTION READ ONLY", "SET LOCAL transaction_read_only = on"])
async def test_one_that_is_made_read_only_is_refused_for_that_reason(postgres, statement):
    app = App("desk")

    @app.command("look", effects="transaction", retries=0)
    async def look(ctx):
        await ctx.db.execute(statement)

    async with Harness(app, journal=postgres) as worker:
        assert "read-only" in (await worker.call("s", "look", timeout=10)).error["message"]


@pytest.mark.parametrize("meanwhile", ["its deadline passes", "a drain begins"])
async def test_one_that_has_waited_for_a_connection_is_checked_again(postgres, meanwhile):
    app, ran, may_settle = App("desk"), [], asyncio.Event()

    @app.command("fan", effects="state")
    async def fan(ctx):
        for number in range(2 * TRANSACTIONS_MAX):
            ctx.send("book", session_id=str(number), start_by=datetime.fromtimestamp(worker.now() + 5, UTC))

    @app.command("book", effects="transaction")
    async def book(ctx):
        ran.append(ctx.session_id)

    @book.on_settled
    async def settle_slowly(ctx):
        await may_settle.wait()

    async with Harness(app, journal=postgres) as worker:
        await worker.call("s", "fan")
        await worker.advance(1)
        assert len(ran) == TRANSACTIONS_MAX
        if meanwhile == "a drain begins":
            worker._process.stop.set()
            await worker.advance(0.1)
        else:
            await worker.advance(5)
        may_settle.set()
        await worker.advance(1)
        assert len(ran) == TRANSACTIONS_MAX
        late = [answer for answer in worker.answers() if answer.error and answer.error["code"] == "START_BY_PASSED"]
        assert len(late) == (0 if meanwhile == "a drain begins" else TRANSACTIONS_MAX)
