"""Adopting a topic never acts on its history again."""

import asyncio
import time
from datetime import UTC, datetime

import pytest

from onceward import App
from onceward.errors import BrokerError, SetupError, WrongJournalError
from onceward.kafka.connection import Connection
from onceward.kafka.follow.reader import Reader
from onceward.relay.adoption import adopt
from onceward.run import run_worker
from onceward_journal import open_journal, start_offsets
from tests.rig import eventually


@pytest.fixture
async def offsets_for(rig, foreign):
    journal = await open_journal(rig.journal, rig.name)
    connection = Connection(rig.settings())
    reader = Reader(connection, foreign.topic)
    yield lambda start_from: adopt(journal, connection, reader, start_from)
    await reader.close()
    await journal.close()


async def refusal(rig, app, kind=SetupError, **settings):
    with pytest.raises(kind) as caught:
        await asyncio.wait_for(run_worker(app, rig.settings(**settings), asyncio.Event()), 90)
    return str(caught.value)


async def test_the_start_offsets_hold_against_later_flags_and_against_reset_and_lost_offsets(rig, foreign):
    foreign.write([1, 2, 3])
    assert "already holds about 3 records" in await refusal(rig, foreign.app())
    async with rig.worker(foreign.app(), start_from="latest"):
        await foreign.until_committed(3)
        foreign.write([4])
        await foreign.until_handled(4)
    assert await foreign.committed() == 4

    mishaps = {
        5: lambda: foreign.set_offsets({0: 0}),
        6: lambda: foreign.set_offsets({0: 1_000_000}),
        7: lambda: foreign.admin.delete_consumer_groups([foreign.group])[foreign.group].result(),
    }
    for number, mishap in mishaps.items():
        mishap()
        foreign.write([number])
        async with rig.worker(foreign.app(), start_from="earliest"):
            await foreign.until_handled(number)
    assert foreign.handled == [4, 5, 6, 7]
    assert min(answer["source"]["offset"] for answer in await rig.read()) == 3


async def test_a_partition_added_later_is_read_from_its_start(rig, foreign, offsets_for):
    foreign.write([1])
    await offsets_for("latest")
    await foreign.grow(3)
    foreign.write([2, 3], partition=2)
    async with rig.worker(foreign.app(), start_from="latest"):
        await foreign.until_handled(3)
    assert foreign.handled == [2, 3]


async def test_of_racing_first_starts_one_wins_whole(journal_url, app_name):
    journals = [await open_journal(journal_url, app_name) for _ in range(6)]
    offers = [dict.fromkeys(range(2 + racer), racer) for racer in range(len(journals))]
    try:
        standing = await asyncio.gather(*map(start_offsets.store, journals, ["clicks"] * len(offers), offers))
        assert standing[0] in offers
        assert standing == [await start_offsets.read(journals[0], "clicks")] * len(offers)
    finally:
        await asyncio.gather(*(journal.close() for journal in journals))


async def test_a_worker_with_the_wrong_journal_relays_nothing(rig, foreign, tmp_path):
    foreign.write([1, 2])
    async with rig.worker(foreign.app(), start_from="latest"):
        await foreign.until_committed(2)
    foreign.set_offsets({0: 0})
    await refusal(rig, foreign.app(), WrongJournalError, journal=f"sqlite:///{tmp_path}/new.db", start_from="earliest")
    assert rig.records("commands") == []


async def test_a_topic_that_ends_below_its_start_offset_stops_the_worker(rig, foreign, offsets_for):
    foreign.write([1, 2, 3])
    await offsets_for("latest")
    await foreign.delete()
    await foreign.create()
    foreign.write([4])
    assert "not the topic that was adopted" in await refusal(rig, foreign.app())


async def test_an_empty_topic_needs_no_flag_and_then_never_does(foreign, offsets_for):
    assert await offsets_for(None) == {0: 0, 1: 0}
    foreign.write([1])
    assert await offsets_for(None) == {0: 0, 1: 0}


async def test_starting_from_a_time(foreign, offsets_for):
    now = int(time.time())
    foreign.write([1, 2], timestamp=(now - 600) * 1000)
    foreign.write([3], timestamp=(now - 60) * 1000)
    foreign.write([4], partition=1, timestamp=(now - 600) * 1000)
    for wrong, complaint in [
        ("2031-03-09T07:05:00", "a time with its zone"),
        ("yesterday", "earliest, latest"),
        ("group:", "group:NAME"),
        ("2999-01-01T00:00:00Z", "has not come yet"),
    ]:
        with pytest.raises(SetupError, match=complaint):
            await offsets_for(wrong)
    assert await offsets_for(datetime.fromtimestamp(now - 60, UTC).isoformat()) == {0: 2, 1: 1}


async def test_starting_where_the_old_consumer_stopped(rig, foreign, offsets_for):
    old = f"{rig.name}.old"
    foreign.write([1, 2, 3])
    foreign.write([4], partition=1)
    with pytest.raises(SetupError, match="has no offsets on"):
        await offsets_for(f"group:{old}")
    foreign.set_offsets({0: 2}, old)
    with pytest.raises(SetupError, match="no offset on partition 1"):
        await offsets_for(f"group:{old}")
    foreign.set_offsets({1: 1}, old)
    with foreign.consumer(old) as consumer:
        consumer.subscribe([foreign.topic])
        await eventually(lambda: (consumer.poll(0.05), consumer.assignment())[1])
        with pytest.raises(SetupError, match="is still reading"):
            await offsets_for(f"group:{old}")
    assert await offsets_for(f"group:{old}") == {0: 2, 1: 1}


async def test_an_app_that_cannot_work_says_why(rig, foreign):
    def app_on(source, decoder=True):
        app = App(rig.name, source=source)
        app.command("click")(lambda ctx: None)
        if decoder:
            app.decode(lambda record: None)
        return app

    assert "never created" in await refusal(rig, app_on(f"{rig.name}.typo"), BrokerError)
    assert "no @app.decode" in await refusal(rig, app_on(foreign.topic, decoder=False))
    assert "own topics" in await refusal(rig, app_on(f"{rig.name}.events"))
    assert "has no source" in await refusal(rig, app_on(None, decoder=False), start_from="latest")
    with pytest.raises(SetupError, match="needs a topic"):
        app_on(None)
    with pytest.raises(SetupError, match="already has a decoder"):
        app_on("clicks").decode(lambda record: None)
    with pytest.raises(SetupError, match="letters, digits"):
        app_on("two topics")
