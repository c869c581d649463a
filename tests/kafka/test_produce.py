import asyncio
import random
import time

from aiokafka.partitioner import murmur2

from onceward.kafka import topics
from onceward.kafka.adapter.batches import build_batch
from onceward.kafka.connection import Connection
from onceward.kafka.produce import Producer, partition_for
from onceward.runtime.health import Health
from onceward_contracts.records import Message


def test_a_key_goes_where_javas_partitioner_puts_it():
    chance = random.Random(1)
    for size in range(300):
        key, partitions = chance.randbytes(size), chance.randint(1, 1000)
        assert partition_for(key, partitions) == (murmur2(key) & 0x7FFFFFFF) % partitions


def test_a_batch_ends_at_the_first_message_that_does_not_fit_and_takes_no_more():
    small, large = Message("events", None, b"x"), Message("events", None, b"x" * 2000)
    assert build_batch([large, small], 1000).record_count() == 1
    batch = build_batch([small, small, large, small], 1000)
    assert batch.append(timestamp=None, key=None, value=b"x") is None
    assert batch.record_count() == 2


async def test_batches_shrink_to_a_topics_limit_and_keep_their_order_and_headers(rig, monkeypatch):
    monkeypatch.setitem(topics.CONFIGS, "events", {"max.message.bytes": "20000"})
    await rig.create_topics()
    settings = rig.settings()
    sent = [
        Message("events", b"%d" % (number % 9), b"%0300d" % number, (("n", b"%d" % number),) * (number % 3))
        for number in range(1000)
    ]
    producer = Producer(Connection(settings), settings.topics(rig.name))
    try:
        await Health(time.monotonic).persist("publishing", producer.publish, list(sent))
    finally:
        await producer.close()
    stored = await asyncio.to_thread(rig.records, "events")
    for partition in range(4):
        found = [(each.value(), tuple(each.headers() or ())) for each in stored if each.partition() == partition]
        assert found == [(each.value, each.headers) for each in sent if partition_for(each.key, 4) == partition]
