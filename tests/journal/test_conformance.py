"""What every journal must do, run on SQLite and on PostgreSQL."""

import asyncio
import os
import time
from urllib.parse import urlencode

import pytest

from onceward.runtime.health import Health
from onceward_contracts.batch import Batch, Expired
from onceward_contracts.blocks import IDS_PER_PARTITION
from onceward_contracts.records import ATTEMPT, TIMER, DamagedRecord, Envelope, Message, Origin, Pending, Request
from onceward_contracts.rules import admit, finish
from onceward_contracts.rules.modes import MODES
from onceward_contracts.session import Changes, index_key
from onceward_contracts.wire import Command, CommandKeys
from onceward_journal import JournalError, expiry, open_journal
from onceward_journal.driver import Wanted
from onceward_journal.store import Due
from onceward_journal.writes import CommitKey, Writes
from tests import stored
from tests.rig import eventually

FOR_EVER = 2**62


@pytest.fixture
async def journal(journal_url, app_name):
    journal = await open_journal(journal_url, app_name)
    yield journal
    await journal.close()


class Holder:
    """Writes under one grant, numbering its commits and blocks as a worker does."""

    def __init__(self, journal, grant):
        self.journal, self.grant = journal, grant
        self.number, self.next_block = 0, grant.partition * IDS_PER_PARTITION
        self.batch = Batch(grant.partition, grant.epoch)

    async def session(self, name="s"):
        return (await self.journal.load([Wanted(name.encode(), self.grant.partition, self.grant.epoch)])).get(name)

    def key_of(self, session, command_id):
        return CommandKeys(self.journal.app, session.id).of(command_id)

    def begin(self, session, command_id, raw=b"{}"):
        session.sequence += 1
        command, envelope = Command(session.id, command_id, "kind"), Envelope(raw, None, Origin(0, 1))
        key, mode = self.key_of(session, command_id), MODES["at_most_once"]
        return admit.first_attempt(command, envelope, key, mode, False, self.grant.epoch, session.sequence, 0)

    def settle(self, session, command_id, result=None, disposition="applied", raw=b"{}"):
        """Returns the command's index key."""
        attempt = self.begin(session, command_id, raw)
        record = finish.record_of(
            session.id, attempt, finish.Ending(disposition, "succeeded", result), attempt.epoch, 0
        )
        self.batch.settle(session, key := index_key(session.stem, attempt.key), attempt.key, record, None)
        return key

    def seal(self, published=0, needed=(), spent=()):
        keys = [[CommitKey(*self.grant[:2], number) for number in numbers] for numbers in (needed, spent)]
        self.number += 1
        writes = Writes.of(self.batch, self.number, self.next_block, published, *keys)
        self.next_block += len(writes.blocks)
        self.batch = Batch(self.grant.partition, self.grant.epoch)
        return writes

    async def commit(self, **marks):
        return await self.journal.commit([self.seal(**marks)])


async def holder(journal, partition=0, seconds=60, name="a"):
    return Holder(journal, await journal.acquire(partition, name, seconds))


async def test_ten_workers_that_start_at_once_share_one_journal(journal_url, app_name):
    journals = await asyncio.gather(*(open_journal(journal_url, app_name) for _ in range(10)))
    await asyncio.gather(*(journal.close() for journal in journals))
    assert len({journal.id for journal in journals}) == 1


async def test_a_journal_from_a_newer_release_is_refused(journal, journal_url, app_name):
    on_sqlite = journal_url.startswith("sqlite")
    await journal.driver.query("PRAGMA user_version = 3" if on_sqlite else "INSERT INTO journal.migrations VALUES (3)")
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
    stale, live = await holder(journal, 0, seconds=0), await holder(journal, 1)
    keys = [stale.settle(await stale.session("s"), "c"), live.settle(await live.session("t"), "c")]
    await eventually(lambda: journal.acquire(0, "b", 60))
    assert await journal.commit([stale.seal(), live.seal()]) == {0}
    assert list(await journal.find(keys)) == keys[1:]
    assert await stale.session("new") is None


async def test_a_released_lease_commits_nothing(journal):
    it = await holder(journal)
    await journal.release(0, 1)
    assert await it.commit() == {0}


async def test_an_expired_lease_that_nobody_took_still_commits(journal):
    it = await holder(journal, seconds=0)
    key = it.settle(await it.session(), "c")
    assert await it.commit() == set()
    assert list(await journal.find([key])) == [key]


async def test_a_commit_offered_twice_is_written_once(journal):
    first, second = await holder(journal, 0), await holder(journal, 1)
    first.settle(await first.session("s"), "c")
    second.settle(await second.session("t"), "c")
    writes = first.seal()
    await asyncio.gather(*(journal.commit([writes]) for _ in range(4)))
    assert await journal.commit([writes, second.seal()]) == set()
    # However late it comes, and though its own row is gone.
    await first.commit(needed=[1], spent=[1])
    assert await journal.commit([writes]) == set()
    assert [tuple(row) for row in await journal.driver.query("SELECT sum(count) FROM journal.blocks")] == [(2,)]


async def test_a_journal_that_lost_a_commit_is_noticed(journal):
    it = await holder(journal)
    key = it.settle(await it.session(), "c")
    it.number = 1
    with pytest.raises(JournalError, match="lost commits"):
        await it.commit(needed=[1])
    assert await journal.find([key]) == {}


async def test_a_second_disposition_fails_its_whole_commit(journal):
    it = await holder(journal)
    session = await it.session()
    key = it.settle(session, "a", b"1")
    await it.commit()
    other = it.settle(session, "b")
    it.settle(session, "a", b"2")
    with pytest.raises(JournalError):
        await it.commit()
    assert {key: record.result for key, record in (await journal.find([key, other])).items()} == {key: b"1"}


async def test_every_record_of_a_commit_is_found_again(journal):
    it = await holder(journal, 4000)
    sessions = [await it.session(name) for name in "st"]
    keys = {
        it.settle(sessions[n % 2], str(n), b"%d" % n, "applied" if n % 3 else "no_op", b"x" * (n == 7) * 900_000): n
        for n in range(200)
    }
    await it.commit()
    assert {key: int(record.result) for key, record in (await journal.find(list(keys))).items()} == keys
    assert [await journal.next_block(partition) for partition in (4000, 0)] == [it.next_block, 0]


async def test_racing_loads_agree_on_one_home(journal):
    grants = [await journal.acquire(partition, "a", 60) for partition in range(4)]
    names = [f"s{number}" for number in range(200)]
    orders = [names, names[::-1], names[100:] + names[:100], names[::2] + names[1::2]]
    loads = [
        [Wanted(name.encode(), grant.partition, grant.epoch) for name in order]
        for grant, order in zip(grants, orders, strict=True)
    ]
    seen = await asyncio.gather(*map(journal.load, loads))
    assert all(len({(sessions[name].home, sessions[name].stem) for sessions in seen}) == 1 for name in names)
    assert len({session.stem for session in seen[0].values()}) == len(names)


@pytest.mark.parametrize("name", ["a\0b", "'; DROP TABLE sessions; --", "$1 journal.x", os.urandom(128).hex()], ids=len)
async def test_a_session_comes_back_as_it_was_written(journal, name):
    it = await holder(journal)
    session, timer = await it.session(name), Pending(TIMER, "t", b"\0body", 50, True, 7)
    it.batch.add(session, timer)
    it.batch.park(session, Envelope(b"parked"), 0)
    it.batch.save(session, b'{"a":"\\u0000"}')
    await it.commit()
    session.sequence = 9
    it.batch.save(session)
    await it.commit()

    loaded = await it.session(name)
    assert (loaded.sequence, loaded.state, loaded.holds) == (9, b'{"a":"\\u0000"}', 1)
    assert (sorted(loaded.pending), loaded.pending_of(TIMER)["t"]) == (["backlog", "timer"], timer)
    assert await journal.due(0, Due(-1, b""), 10) == [(0, name.encode()), (50, name.encode())]
    assert await journal.due(0, Due(0, name.encode()), 10) == [(50, name.encode())]


async def test_the_parked_tail_is_read_in_order_and_within_bounds(journal):
    it = await holder(journal)
    session = await it.session()
    for number in range(12):
        it.batch.park(session, Envelope(b"%02d" % number * 500), 0)
    await it.commit()
    head = await journal.parked(session.key, "", 11, 10**6)
    assert [int(envelope.raw[:2]) for _, envelope in head] == list(range(11))
    assert [key for key, _ in await journal.parked(session.key, head[2][0], 11, 1)] == [head[3][0]]


async def test_a_successor_finds_what_is_not_published(journal):
    it = await holder(journal)
    session, event = await it.session(), Message("events", b"\0", None, (("h", b"v"),), 3)
    it.settle(session, "published")
    await it.commit()
    it.settle(session, "a", disposition="no_op")
    it.batch.reject(session, Envelope(b"?", None, Origin(0, 2)), {"code": "NO", "message": ""})
    it.settle(session, "b")
    it.settle(session, "c", disposition="no_op")
    it.batch.publish(None, event)
    messages = it.batch.messages
    await it.commit(published=1)

    assert await journal.inherited(0, 1) == {}
    assert await journal.inherited(0, 2) == {(0, 1, 1): 0, (0, 1, 2): 6}
    # Only a topic's own order counts.
    by_topic = sorted(messages, key=lambda message: message.topic)
    assert sorted(await journal.messages_of(CommitKey(0, 1, 2)), key=lambda message: message.topic) == by_topic
    assert await journal.unsettled_partitions(0) == {0}
    await it.commit(published=2, spent=[1, 2])
    assert await journal.unsettled_partitions(0) == set()


async def test_a_light_prefix_is_open_until_its_session_is_saved(journal):
    it = await holder(journal)
    ended, lingering, running = [await it.session(name) for name in ("ended", "lingering", "running")]
    for session in (ended, lingering, running):
        it.settle(session, "before")
        it.batch.prefix(session, it.begin(session, "c"), as_item=False)
    await it.commit()
    assert len(await journal.open_prefixes(0)) == 3
    it.settle(ended, "c")
    it.batch.save(lingering)
    await it.commit()
    assert await journal.open_prefixes(0) == [running.prefix]
    assert [list((await it.session(name)).pending) for name in ("ended", "lingering")] == [[], [ATTEMPT]]


async def test_a_number_that_was_asked_about_can_no_longer_commit(journal):
    it = await holder(journal)
    session = await it.session()
    it.settle(session, "a")
    await it.commit(published=None)
    key = it.settle(session, "b")
    late = it.seal(published=None)
    assert [await journal.was_committed(CommitKey(0, 1, number)) for number in (1, 2, 2)] == [True, False, False]
    with pytest.raises(JournalError):
        await journal.commit([late])
    assert await journal.find([key]) == {}


async def test_forgetting_erases_only_what_came_before(journal):
    it = await holder(journal)
    session = await it.session()
    for cause in ("old", "new"):
        changes = Changes()
        changes.forgets = cause == "new"
        changes.events.append(("said", b"1"))
        changes.history.append(cause.encode())
        it.batch.change(session, changes, cause, (), 0)
    await it.commit()
    assert await journal.history("s", None) == [b"new"]
    assert [await journal.first_effect(session.key, cause) for cause in ("old", "new")] == [0, 3]


async def test_a_request_waits_for_the_holder_of_its_partition(journal):
    it, request = await holder(journal), Request("applied", "s\0", "c", b"1", "who", "why")
    number = await journal.file_request(0, request)
    assert (await journal.requests("a", 9), await journal.requests("b", 9)) == ([(number, 0, request)], [])
    it.batch.requests_done.append(number)
    await it.commit()
    assert await journal.requests("a", 9) == []


async def test_expiry_takes_the_old_and_leaves_whatever_a_session_keeps(journal):
    it, names = await holder(journal), ("bare", "stateful", "waiting", "returning")
    sessions, old = [await it.session(name) for name in names], []
    for session in sessions:
        changes, session.sequence = Changes(), 38
        changes.events.append(("said", b"1"))
        if session.id == "waiting":
            changes.pending[TIMER, "t"] = Pending(TIMER, "t")
        it.batch.change(session, changes, "cause", (), 0)
        old.append(it.settle(session, "c"))
        it.batch.save(session, b"{}" if session.id == "stateful" else None)
    await it.commit()
    assert (await expiry.oldest(journal, 0, FOR_EVER, 1000)).blocks == {}, "its answers are not yet published"
    unpublished = it.settle(sessions[-1], "d")
    await it.commit(spent=[1])
    assert await expiry.oldest(journal, 0, 1, 1000) == Expired(1, {}, [], [])

    it.batch.expired = await expiry.oldest(journal, 0, FOR_EVER, 1000)
    await it.commit()
    assert list(await journal.find([*old, unpublished])) == [unpublished]
    assert [await journal.home(name) for name in names] == [None, 0, 0, 0]
    assert await expiry.oldest(journal, 0, FOR_EVER, 1000) == Expired(FOR_EVER, {}, [], [])
    assert (await it.session("bare")).sequence >= 41


async def test_a_damaged_block_expires_with_its_keys(journal):
    it = await holder(journal)
    key = it.settle(await it.session(), "c")
    await it.commit()
    await it.commit(spent=[1])
    await journal.driver.query("UPDATE journal.blocks SET body = $1", b"?")
    assert await journal.find([key]) == {key: DamagedRecord()}
    it.batch.expired = await expiry.oldest(journal, 0, FOR_EVER, 1000)
    await it.commit()
    assert await journal.driver.query("SELECT 1 FROM journal.blocks UNION ALL SELECT 1 FROM journal.keys") == []


async def test_only_its_home_removes_a_session(journal):
    home, other = await holder(journal, 0), await holder(journal, 1)
    await home.session()
    for it, expected in ((other, 0), (home, None)):
        it.batch.expired = Expired(FOR_EVER, {}, [], [b"s"])
        await it.commit()
        assert await journal.home("s") == expected


@pytest.mark.parametrize("level", ["repeatable read", "serializable"])
async def test_a_commit_that_overtakes_its_own_first_try_is_no_fault_at_any_isolation(postgres, app_name, level):
    journal = await open_journal(f"{postgres}?{urlencode({'default_transaction_isolation': level})}", app_name)
    assert tuple((await journal.driver.query("SHOW transaction_isolation"))[0]) == (level,)
    it = await holder(journal)
    session = await it.session()
    for number in range(10):
        it.settle(session, str(number))
        parts = [it.seal()]
        await asyncio.gather(*(Health(time.monotonic).persist("committing", journal.commit, parts) for _ in range(4)))
    assert len(await stored.records(journal)) == 10
    await journal.close()
