"""What every journal must do, run on SQLite and on PostgreSQL."""

import asyncio
import os

import pytest

from onceward_contracts.records import TIMER, Debt, Envelope, Message, Request, pack
from onceward_contracts.rules import writing
from onceward_contracts.session import Batch, Changes
from onceward_contracts.wire import CommandKeys
from onceward_journal import JournalError, expiry, open_journal
from tests.rig import eventually

KEY, OTHER_KEY = (CommandKeys("app", "s").of(name) for name in "ab")


@pytest.fixture
async def journal(journal_url, app_name):
    journal = await open_journal(journal_url, app_name)
    yield journal
    await journal.close()


async def session_on(journal, grant, name="s"):
    return (await journal.claim([(name, grant.partition, grant.epoch)], 0)).get(name)


def batch_of(grant, number, key=None):
    batch = Batch(grant.partition, grant.epoch)
    batch.number = number
    if key:
        batch.commands.append((key, 1, b"record"))
        batch.tallies["kind", "applied"] = [key]
    return batch


async def test_ten_workers_that_start_at_once_share_one_journal(journal_url, app_name):
    journals = await asyncio.gather(*(open_journal(journal_url, app_name) for _ in range(10)))
    await asyncio.gather(*(journal.close() for journal in journals))
    assert len({journal.id for journal in journals}) == 1


async def test_a_journal_from_a_newer_release_is_refused(journal, journal_url, app_name):
    on_sqlite = journal_url.startswith("sqlite")
    await journal.driver.query("PRAGMA user_version = 2" if on_sqlite else "INSERT INTO journal.migrations VALUES (2)")
    with pytest.raises(JournalError, match="newer release"):
        await open_journal(journal_url, app_name)


async def test_looking_creates_nothing(journal_url, app_name, tmp_path):
    with pytest.raises(JournalError, match="does not exist"):
        await open_journal(journal_url, app_name, migrate=False)
    assert list(tmp_path.iterdir()) == []


async def test_apps_never_share_records(journal, journal_url, app_name):
    await journal.acquire(0, "a", 60)
    if journal_url.startswith("sqlite"):
        with pytest.raises(JournalError, match="a file of its own"):
            await open_journal(journal_url, f"{app_name}.journal.x")
    else:
        other = await open_journal(journal_url, f"{app_name}.journal.x")
        assert (await other.leases(), other.id == journal.id) == ({}, False)
        await other.close()


async def test_a_lease_passes_on_release_or_expiry_and_not_before(journal):
    assert (await journal.acquire(0, "a", 60)).epoch == 1
    assert await journal.acquire(0, "b", 60) is None
    await journal.release(0, 1)
    assert await journal.acquire(0, "b", 60, idle_seconds=600) is None
    assert await journal.acquire(0, "b", 0.01) == (0, 2, 0)
    assert await eventually(lambda: journal.acquire(0, "c", 60)) == (0, 3, 1)
    assert [await journal.ended_in_crash(0, epoch) for epoch in (1, 2, 3)] == [False, True, False]

    await journal.release(0, 2)
    assert await journal.renew("b", [0], 60) == {}
    assert await journal.renew("c", [0, 1], 60) == {0: 3}
    assert (await journal.leases())[0].holder == "c"


async def test_of_many_who_ask_at_once_one_gets_the_lease(journal):
    grants = await asyncio.gather(*(journal.acquire(0, f"holder-{number}", 60) for number in range(10)))
    assert [grant.epoch for grant in grants if grant] == [1]


async def test_a_superseded_holder_writes_nothing_and_spoils_no_other_partition(journal):
    stale, live = await journal.acquire(0, "a", 0), await journal.acquire(1, "a", 60)
    await eventually(lambda: journal.acquire(0, "b", 60))
    assert await journal.commit([batch_of(stale, 1, KEY), batch_of(live, 1, OTHER_KEY)], 0) == {0}
    assert list(await journal.find([KEY, OTHER_KEY])) == [OTHER_KEY]
    assert await session_on(journal, stale) is None


async def test_an_expired_lease_that_nobody_took_still_commits(journal):
    assert await journal.commit([batch_of(await journal.acquire(0, "a", 0), 1, KEY)], 0) == set()
    assert list(await journal.find([KEY])) == [KEY]


async def test_a_commit_offered_twice_is_written_once(journal):
    first, second = await journal.acquire(0, "a", 60), await journal.acquire(1, "a", 60)
    await journal.commit([batch_of(first, 1, KEY)], 0)
    assert await journal.commit([batch_of(first, 1, KEY), batch_of(second, 1, OTHER_KEY)], 0) == set()
    assert [tuple(row) for row in await journal.driver.query("SELECT sum(count) FROM journal.tallies")] == [(2,)]


async def test_a_journal_that_lost_a_commit_is_noticed(journal):
    with pytest.raises(JournalError, match="lost commits"):
        await journal.commit([batch_of(await journal.acquire(0, "a", 60), 2, KEY)], 0)
    assert await journal.find([KEY]) == {}


async def test_a_second_disposition_fails_its_whole_commit(journal):
    grant = await journal.acquire(0, "a", 60)
    await journal.commit([batch_of(grant, 1, KEY)], 0)
    again = batch_of(grant, 2, OTHER_KEY)
    again.commands.append((KEY, 2, b"another"))
    with pytest.raises(JournalError):
        await journal.commit([again], 0)
    assert {key: row[2] for key, row in (await journal.find([KEY, OTHER_KEY])).items()} == {KEY: b"record"}


async def test_racing_claims_agree_on_one_home(journal):
    grants = [await journal.acquire(partition, "a", 60) for partition in range(4)]
    names = [f"s{number}" for number in range(200)]
    orders = [names, names[::-1], names[100:] + names[:100], names[::2] + names[1::2]]
    claims = [
        [(name, grant.partition, grant.epoch) for name in order] for grant, order in zip(grants, orders, strict=True)
    ]
    seen = await asyncio.gather(*(journal.claim(claim, 0) for claim in claims))
    assert all(len({sessions[name].home for sessions in seen}) == 1 for name in names)


@pytest.mark.parametrize("name", ["a\0b", "'; DROP TABLE sessions; --", "$1 journal.x", os.urandom(128).hex()], ids=len)
async def test_a_session_comes_back_as_it_was_written(journal, name):
    grant = await journal.acquire(0, "a", 60)
    session = await session_on(journal, grant, name)
    batch, timer = batch_of(grant, 1), Debt(TIMER, "t", b"\0body", 50, True, 7)
    batch.owe(session, timer)
    writing.park(batch, session, Envelope(b"parked"), 0)
    batch.save(session, b'{"a":"\\u0000"}')
    await journal.commit([batch], 0)
    batch = batch_of(grant, 2)
    session.sequence = 9
    batch.save(session)
    await journal.commit([batch], 0)

    loaded = await session_on(journal, grant, name)
    assert (loaded.sequence, loaded.state, loaded.holds) == (9, b'{"a":"\\u0000"}', 1)
    assert (sorted(loaded.debts), loaded.owed(TIMER)["t"]) == (["backlog", "timer"], timer)
    assert await journal.due(0, (-1, b""), 10) == [(0, name.encode()), (50, name.encode())]
    assert await journal.due(0, (0, name.encode()), 10) == [(50, name.encode())]


async def test_the_parked_tail_is_read_in_order_and_within_bounds(journal):
    grant = await journal.acquire(0, "a", 60)
    session, batch = await session_on(journal, grant), batch_of(grant, 1)
    for number in range(12):
        writing.park(batch, session, Envelope(b"%02d" % number * 500), 0)
    await journal.commit([batch], 0)
    head = await journal.parked(session, "", 11, 10**6)
    assert [int(envelope.raw[:2]) for _, envelope in head] == list(range(11))
    assert [key for key, _ in await journal.parked(session, head[2][0], 11, 1)] == [head[3][0]]


async def test_the_outbox_keeps_what_is_not_published(journal):
    grant = await journal.acquire(0, "a", 60)
    messages = [Message("events", b"\0", None, (("h", b"v"),), 3)]
    batch = batch_of(grant, 1)
    batch.outbox += [(0, 1, number, 1, pack(messages)) for number in (2, 1, 3)]
    await journal.commit([batch], 0)
    batch = batch_of(grant, 2)
    batch.published.append((0, 1, 2))
    await journal.commit([batch], 0)
    rows = await journal.unpublished(0, (0, 0), 10)
    assert [(row.key, row.messages) for row in rows] == [((0, 1, 1), messages), ((0, 1, 3), messages)]
    assert await journal.unsettled_partitions(0) == {0}


async def test_forgetting_erases_only_what_came_before(journal):
    grant = await journal.acquire(0, "a", 60)
    session, batch = await session_on(journal, grant), batch_of(grant, 1)
    for cause in ("old", "new"):
        changes = Changes()
        changes.forgets = cause == "new"
        changes.events.append(("said", b"1"))
        changes.history.append(cause.encode())
        writing.changed(batch, session, changes, cause, (), 0)
    await journal.commit([batch], 0)
    assert await journal.history("s", None) == [b"new"]
    assert [await journal.first_effect(session, cause) for cause in ("old", "new")] == [0, 3]


async def test_a_request_waits_for_the_holder_of_its_partition(journal):
    grant, request = await journal.acquire(0, "a", 60), Request("applied", "s\0", "c", b"1", "who", "why")
    number = await journal.file_request(0, request)
    assert (await journal.requests("a", 9), await journal.requests("b", 9)) == ([(number, 0, request)], [])
    batch = batch_of(grant, 1)
    batch.requests_done.append(number)
    await journal.commit([batch], 0)
    assert await journal.requests("a", 9) == []


async def test_expiry_takes_the_old_and_leaves_whatever_a_session_keeps(journal):
    grant = await journal.acquire(0, "a", 60)
    batch = batch_of(grant, 1, KEY)
    for name in ("bare", "stateful", "indebted"):
        session, changes = await session_on(journal, grant, name), Changes()
        session.sequence = 40
        changes.events.append(("said", b"1"))
        if name == "indebted":
            changes.debts[TIMER, "t"] = Debt(TIMER, "t")
        writing.changed(batch, session, changes, "cause", (), 0)
        batch.save(session, b"{}" if name == "stateful" else None)
    await journal.commit([batch], 100)
    await journal.commit([batch_of(grant, 2, OTHER_KEY)], 200)

    batch = batch_of(grant, 3)
    batch.expired = await expiry.oldest(journal, 0, 200, 1000)
    await journal.commit([batch], 300)
    assert list(await journal.find([KEY, OTHER_KEY])) == [OTHER_KEY]
    assert [await journal.home(name) for name in ("bare", "stateful", "indebted")] == [None, 0, 0]
    assert await expiry.oldest(journal, 0, 200, 1000) == (200, [], [], [], [])
    assert (await session_on(journal, grant, "bare")).sequence == 41
