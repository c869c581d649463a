"""An upgrade waits for the old release, shuts it out, and survives kills and company."""

import asyncio
import logging
from contextlib import asynccontextmanager
from itertools import count

import asyncpg
import pytest

from onceward_contracts.records import DamagedRecord, Message
from onceward_journal import Journal, JournalError, driver_for, open_journal
from onceward_journal.upgrade import steps
from tests.journal import format_1
from tests.journal.format_1 import AT_MS, found_by_repeats, old_journal
from tests.rig import eventually

pytestmark = pytest.mark.usefixtures("small_steps")


class Killed(BaseException):
    pass


async def die_in_step(old, number, has_committed):
    """Run so many steps. Returns whether the upgrade was over before that."""
    driver, numbers = driver_for(old.url, old.app), count(1)
    exclusively = driver.exclusively

    @asynccontextmanager
    async def dying():
        is_last = next(numbers) == number
        async with exclusively() as database:
            yield database
            if is_last and not has_committed:
                raise Killed
        if is_last:
            raise Killed

    driver.exclusively = dying
    try:
        await (await Journal.open(driver, old.app)).close()
    except Killed:
        return False
    return True


async def fill(old):
    """Something for every kind of step."""
    await old.acquire(0, "old", -1)
    for number in range(3):
        await old.settle([(f"s{each}", f"c{number}") for each in range(9)], at_ms=AT_MS + number * 700)
        await old.add_to_outbox(0, 1, number + 1, [Message("events", b"s", bytes([number]))])
    await old.settle([("s0", "untallied")], tally=False)
    await old.prune_session("s1")
    for record in old.records[:2]:
        await old.damage(record, b"\xc1")


async def check_filled(old, journal):
    assert await found_by_repeats(journal, old.records) == [DamagedRecord(1, b"\xc1")] * 2 + old.records[2:]
    totals = "SELECT (SELECT sum(count) FROM journal.blocks), (SELECT count(*) FROM journal.keys)"
    assert list(map(tuple, await old.query(totals))) == [(28, 28)]
    unsent = [message for key in await journal.inherited(0, 3) for message in await journal.messages_of(key)]
    assert [message.value for message in unsent] == [b"\0", b"\1", b"\2"]
    assert (journal.id, (await journal.leases())[0].epoch) == ("old", 2)
    assert not [table for table in await old.tables() if table.endswith("_1")]


async def test_it_carries_on_after_a_kill_in_and_after_every_step(old):
    await fill(old)
    taken = 0
    while await steps.format_of(old.driver) == 1:
        with pytest.raises(JournalError, match=f"`onceward migrate {old.app}`"):
            await open_journal(old.url, old.app, migrate=False)
        before = await old.contents()
        assert not await die_in_step(old, 1, has_committed=False)
        assert await old.contents() == before
        assert not await die_in_step(old, 1, has_committed=True)
        taken += 1
    assert taken > 10
    async with old.upgraded() as journal:
        await check_filled(old, journal)


async def test_workers_that_start_at_once_each_find_all_of_it(old):
    await fill(old)

    async def start():
        async with old.upgraded() as journal:
            await check_filled(old, journal)

    await asyncio.gather(*(start() for _ in range(6)))


async def test_a_new_journal_is_made_in_one_step_with_nothing_of_format_1(journal_url, app_name):
    new = format_1.OldJournal(journal_url, app_name)
    await die_in_step(new, 1, has_committed=False)
    assert await steps.format_of(new.driver) == 0
    await die_in_step(new, 1, has_committed=True)
    assert await steps.format_of(new.driver) == steps.FORMAT
    old_names = {"leases", "progress", "commands", "tallies", "debts", "outbox", "floors"}
    assert not [table for table in await new.tables() if table.endswith("_1") or table in old_names]
    await new.driver.close()


async def test_a_reader_says_what_to_do_and_changes_nothing(old):
    before = await old.contents()
    with pytest.raises(JournalError, match=r"format 1.*stop its workers, take a backup, and run `onceward migrate"):
        await open_journal(old.url, old.app, migrate=False)
    assert await old.contents() == before


async def test_another_app_s_file_is_not_upgraded(tmp_path):
    async with old_journal(f"sqlite:///{tmp_path}/journal.db", "theirs") as old:
        with pytest.raises(JournalError, match="a file of its own"):
            await open_journal(old.url, "ours")
        assert await old.driver.version() == 1


async def upgrade(old):
    async with old.upgraded():
        pass


@pytest.mark.parametrize("ending", [(format_1.RELEASE, 0, 1), (format_1.RENEW, "host:1", 50, 0)], ids=["stop", "lapse"])
async def test_it_waits_for_the_old_leases_and_says_so(old, caplog, ending):
    caplog.set_level(logging.INFO, "onceward")
    await old.acquire(0, "host:1", 600)
    upgrading = asyncio.create_task(upgrade(old))
    await eventually(lambda: "Stop its workers: host:1." in caplog.text)
    await old.settle([("s", "while it waits")])
    assert await old.driver.version() == 1
    await old.query(*ending)
    await upgrading
    async with old.upgraded() as journal:
        assert await found_by_repeats(journal, old.records) == old.records


async def test_a_lease_that_is_renewed_after_the_look_is_respected(old):
    await old.acquire(0, "thawed", -1)
    driver = driver_for(old.url, old.app)
    exclusively = driver.exclusively

    @asynccontextmanager
    async def renewed_first():
        await old.query(format_1.RENEW, "thawed", 600_000, 0)
        async with exclusively() as database:
            yield database
        raise Killed

    driver.exclusively = renewed_first
    with pytest.raises(Killed):
        await Journal.open(driver, old.app)
    assert await old.driver.version() == 1


async def test_every_epoch_is_raised_and_a_crash_stays_a_crash(old):
    await old.acquire(0, "dev@stopped", 600)
    await old.query(format_1.RELEASE, 0, 1)
    await old.acquire(1, "dev@killed", -1)
    await old.acquire(1, "dev@killed too", -1)
    async with old.upgraded() as journal:
        assert [(lease.epoch, lease.holder) for lease in (await journal.leases()).values()] == [(2, None), (3, None)]
        assert [await journal.acquire(partition, "dev@new", 60) for partition in (0, 1)] == [(0, 3, 0), (1, 4, 2)]
        assert [await journal.ended_in_crash(0, epoch) for epoch in (1, 2)] == [False, False]
        assert [await journal.ended_in_crash(1, epoch) for epoch in (1, 2, 3)] == [True, True, False]
        assert not await journal.had_holder_outside("dev@")
        assert await journal.had_holder_outside("dev@new")


def writes_of_format_1(old, number):
    """All that its worker ran to write, as the holder of epoch 1."""
    if old.driver.has_transactions:
        commit = (0, [(0, 1, number)], [], [], [(b"s", 100 + number, b"state")], *[[]] * 12)
        own = [(format_1.POSTGRES_CLAIM, [(b"new %d" % number, 0, 1)], 0), (format_1.POSTGRES_COMMIT, *commit)]
    else:
        own = [(format_1.SQLITE_CLAIM, b"new %d" % number, 0, 1), (format_1.SQLITE_FENCE, 0, 0, 1)]
    return [
        *own,
        (format_1.RENEW, "old", -1, 0),
        (format_1.MARK_STEADY, 0, 1),
        (format_1.LAY_FLOOR, f"topic {number}"),
        (format_1.ADD_LEASE, number),
        (format_1.ACQUIRE, number, "old", -1, 0),
        (format_1.RELEASE, number, 1),
    ]


async def test_an_old_worker_writes_nothing_after_any_step(old):
    await fill(old)
    # They work now, and stay prepared on its connection.
    for statement in writes_of_format_1(old, 1):
        await old.query(*statement)
    while await steps.format_of(old.driver) == 1:
        await die_in_step(old, 1, has_committed=True)
        before = await old.contents()
        for statement in writes_of_format_1(old, 2):
            with pytest.raises(JournalError, match=r"does not exist|cache lookup failed for type|no such table"):
                await old.query(*statement)
        assert await old.contents() == before
        assert await old.driver.version() == 2, "so the old release refuses to start"


async def has_waiters(old, at_least=1):
    sql = "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation IN (to_regclass($1), to_regclass($2))"
    ((waiters,),) = await old.query(sql, f"{old.driver.schema}.leases", f"{old.driver.schema}.sessions")
    return waiters >= at_least


async def test_old_statements_that_wait_behind_the_change_of_tables_fail(postgres, app_name):
    async with old_journal(postgres, app_name) as old:
        await old.acquire(0, "old", -1)
        await old.settle([("s", "c")])
        workers = [driver_for(postgres, app_name) for _ in range(3)]
        for worker, statement in zip(workers, writes_of_format_1(old, 1), strict=False):
            await worker.query(*statement)
        async with old.driver.exclusively() as database:
            await database.script("LOCK TABLE journal.leases, journal.sessions")
            late = [
                asyncio.create_task(worker.query(*statement))
                for worker, statement in zip(workers, writes_of_format_1(old, 2), strict=False)
            ]
            await eventually(lambda: has_waiters(old, 3))
            await steps._change_tables(database)
        errors = await asyncio.gather(*late, return_exceptions=True)
        assert all(isinstance(each, JournalError) for each in errors)
        sessions = await old.query("SELECT session_id, sequence FROM journal.sessions ORDER BY 1")
        assert list(map(tuple, sessions)) == [(b"new 1", 0), (b"s", 101)]
        await asyncio.gather(*(worker.close() for worker in workers))


async def test_a_renewal_that_has_yet_to_commit_is_waited_for(postgres, app_name, caplog):
    caplog.set_level(logging.INFO, "onceward")
    async with old_journal(postgres, app_name) as old:
        await old.acquire(0, "slow", -1)
        connection = await asyncpg.connect(postgres)
        async with connection.transaction():
            await connection.execute(format_1.RENEW.replace("journal.", f"{old.driver.schema}."), "slow", 600_000, 0)
            upgrading = asyncio.create_task(upgrade(old))
            await eventually(lambda: has_waiters(old))
        await connection.close()
        await eventually(lambda: "Stop its workers: slow." in caplog.text)
        assert await old.driver.version() == 1
        await old.query(format_1.RELEASE, 0, 1)
        await upgrading


async def test_it_waits_for_a_lock_and_says_so(old, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "onceward")
    monkeypatch.setattr(steps, "_QUIET_TRIES", 1)
    async with old.driver.exclusively():
        upgrading = asyncio.create_task(upgrade(old))
        await eventually(lambda: "Waiting for a lock" in caplog.text)
    await upgrading


async def test_a_cancel_cuts_a_long_statement_short(old):
    endless = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"
    began = asyncio.Event()

    async def step():
        async with old.driver.exclusively() as database:
            await database.query(format_1.ADD_LEASE, 0)
            began.set()
            await database.query("SELECT pg_sleep(600)" if old.driver.has_transactions else endless)

    stepping = asyncio.create_task(step())
    await began.wait()
    await asyncio.sleep(0.1)
    stepping.cancel()
    with pytest.raises(asyncio.CancelledError):
        await stepping
    async with old.upgraded() as journal:
        assert await journal.leases() == {}
