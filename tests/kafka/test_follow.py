"""The shared tail, and the feed that catches up with it."""

import asyncio

import pytest

from onceward.errors import BrokerError
from onceward.kafka.connection import Connection
from onceward.kafka.follow import follower, tail
from onceward.kafka.follow.feed import Feed
from onceward.kafka.follow.reader import Reader
from tests.rig import eventually


async def write(rig, *values, key=b"s", partition=0):
    records = [{"key": key, "value": value, "partition": partition} for value in values]
    await asyncio.to_thread(rig.produce, records, "events")


@pytest.fixture(params=[0, None], ids=["one partition", "all partitions"])
async def events(rig, request):
    await rig.create_topics()
    reader = Reader(Connection(rig.settings()), f"{rig.name}.events")
    events = tail.Tail(reader, request.param, lambda record: (None, int(record.value)))
    yield events
    await events.close()


async def test_a_tail_stops_when_idle_and_starts_again_at_the_end(rig, events, monkeypatch):
    monkeypatch.setattr(tail, "IDLE_SECONDS", 0)
    monkeypatch.setattr(follower, "NEW_PARTITIONS_SECONDS", 0)
    for number in (1, 2):
        await write(rig, b"0")
        await events.start()
        with events.subscribe(b"s") as inbox:
            await write(rig, b"0", key=b"another")
            await write(rig, b"junk", b"%d" % number)
            assert await anext(inbox) == number
        await eventually(events._task.done)


async def test_a_tails_failure_reaches_its_subscribers(events, monkeypatch):
    async def refused(*arguments, **options):
        raise BrokerError("here", "it refused.")

    monkeypatch.setattr(Reader, "read", refused)
    await events.start()
    with events.subscribe(b"s") as inbox, pytest.raises(BrokerError, match="it refused"):
        await anext(inbox)


async def test_a_feed_that_is_closed_while_it_catches_up_leaves_no_gap(rig):
    await rig.create_topics()
    # More than one poll takes.
    await write(rig, *(b"%d" % number for number in range(3000)))
    feed = Feed(Connection(rig.settings()), f"{rig.name}.events")
    values = feed.follow(0, b"s", 0)
    found = [await anext(values)]
    await write(rig, b"3000")
    await eventually(lambda: feed._tails[0].reader.positions[0] > 3000)
    await feed.close()
    found += [value async for value in values]
    assert found == [b"%d" % number for number in range(len(found))]
