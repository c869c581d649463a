"""A topic in somebody else's format, and an app that reads it."""

import asyncio
from contextlib import closing

import orjson
import pytest
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic
from pydantic import BaseModel

from onceward import App
from tests.rig import eventually

# An idempotent producer takes half a second to start.
QUICK = {"enable.idempotence": False, "max.in.flight": 1}


class Click(BaseModel):
    n: int


class Foreign:
    def __init__(self, rig):
        self.rig = rig
        self.topic = f"{rig.name}.clicks"
        self.group = f"{rig.name}.source"
        self.admin = AdminClient({"bootstrap.servers": rig.bootstrap})
        self.handled = []

    def partitions(self):
        topic = self.admin.list_topics(timeout=30).topics.get(self.topic)
        return len(topic.partitions) if topic else 0

    async def create(self, partitions=2):
        self.admin.create_topics([NewTopic(self.topic, partitions, 1)])[self.topic].result()
        await eventually(lambda: self.partitions() == partitions)

    async def grow(self, partitions):
        self.admin.create_partitions([NewPartitions(self.topic, partitions)])[self.topic].result()
        await eventually(lambda: self.partitions() == partitions)

    async def delete(self):
        self.admin.delete_topics([self.topic])[self.topic].result()
        await eventually(lambda: not self.partitions())

    def write(self, numbers, partition=0, **record):
        """A number is a click, and bytes or `None` go as they are."""
        values = [orjson.dumps({"n": each}) if isinstance(each, int) else each for each in numbers]
        self.rig.produce([{"value": value, "partition": partition, **record} for value in values], "clicks", **QUICK)

    def consumer(self, group):
        config = {"bootstrap.servers": self.rig.bootstrap, "group.id": group, "enable.auto.commit": False}
        return closing(Consumer(config))

    def set_offsets(self, offsets, group=None):
        with self.consumer(group or self.group) as consumer:
            places = [TopicPartition(self.topic, *place) for place in offsets.items()]
            consumer.commit(offsets=places, asynchronous=False)

    async def committed(self, partition=0):
        def ask():
            with self.consumer(self.group) as consumer:
                return consumer.committed([TopicPartition(self.topic, partition)], timeout=60)[0].offset

        return await asyncio.to_thread(ask)

    async def until_committed(self, offset, partition=0):
        async def is_there():
            return await self.committed(partition) == offset

        await eventually(is_there)

    def app(self, decoder=None):
        app = App(self.rig.name, source=self.topic)
        app.decode(decoder or (lambda record: record.command(f"p{record.partition}", "click", record.json())))

        @app.command("click")
        async def click(ctx, click: Click):
            self.handled.append(click.n)

        return app

    async def until_handled(self, number):
        await eventually(lambda: number in self.handled)


@pytest.fixture
async def foreign(rig):
    foreign = Foreign(rig)
    await foreign.create()
    return foreign
