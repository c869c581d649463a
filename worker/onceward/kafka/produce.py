"""Writes to the app's topics. After any failure the producer is replaced, since its sequences may be spent."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from aiokafka import AIOKafkaProducer, errors
from confluent_kafka import murmur2

from onceward_contracts.limits import ID_BYTES_MAX
from onceward_contracts.records import Message, Topic
from onceward_contracts.wire import OMITTED_HEADER

from ..errors import BrokerUnavailableError
from .adapter.batches import build_batch, newest_batch
from .adapter.clients import discard, known_partitions
from .connection import Connection

log = logging.getLogger("onceward")

BATCH_BYTES = 1_000_000
_TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)
# Past this a broker drops the connection, and does not say why.
_RECORD_BYTES_EVER = 60_000_000


def partition_for(key: bytes | None, partitions: int) -> int:
    """As Java's default partitioner chooses. The hash is librdkafka's, since aiokafka's is written in Python."""
    return murmur2(key or b"", partitions)


class Producer:
    def __init__(self, connection: Connection, topics: Mapping[Topic, str]) -> None:
        self._connection = connection
        self._topics = topics
        self._producer: Any = None
        self._starting = asyncio.Lock()
        # Lowered for a topic whose own limit turns out to be smaller.
        self._batch_bytes: dict[Topic, int] = defaultdict(lambda: BATCH_BYTES)

    async def _current(self) -> Any:
        if self._producer is None:
            async with self._starting:
                self._producer = self._producer or await self._connection.start(
                    AIOKafkaProducer,
                    enable_idempotence=True,
                    acks="all",
                    max_batch_size=BATCH_BYTES,
                    max_request_size=2 * BATCH_BYTES,
                )
        return self._producer

    async def _replace(self, producer: Any) -> None:
        if self._producer is producer:
            await self.close()

    async def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            await discard(producer)

    async def partitions(self, topic: Topic) -> int:
        producer = await self._current()
        known = known_partitions(producer, self._topics[topic])
        if not known:
            async with self._connection.bounded():
                known = await producer.partitions_for(self._topics[topic])
        return len(known)

    async def send(self, message: Message) -> tuple[int, int]:
        """Write one record, and return its partition and offset."""
        partition = message.partition
        if partition is None:
            partition = partition_for(message.key, await self.partitions(message.topic))
        producer = await self._current()
        try:
            async with self._connection.bounded():
                topic, headers = self._topics[message.topic], list(message.headers)
                writing = await producer.send(topic, message.value, message.key, partition, None, headers)
                batch = newest_batch(producer, topic, partition)
                written = await writing
            # Told that a batch is a repeat, aiokafka reports success, and counts its records' offsets from -1.
            if batch.future.result().offset < 0:
                raise BrokerUnavailableError(self._connection.address, "it took the record for a repeat.")
        except BrokerUnavailableError:
            await self._replace(producer)
            raise
        return partition, written.offset

    async def publish(self, messages: list[Message]) -> None:
        """Write all, in order within each partition. After a failure the list holds only what is left."""
        if not messages:
            return None
        producer = await self._current()
        queues: dict[tuple[Topic, int], list[Message]] = {}
        try:
            queues = await self._by_partition(messages)
            async with self._connection.bounded():
                sends = [self._send_queue(producer, *place, queue) for place, queue in queues.items()]
                if len(sends) == 1:
                    return await sends[0]
                for failure in await asyncio.gather(*sends, return_exceptions=True):
                    if failure is not None:
                        raise failure
        except BrokerUnavailableError:
            if queues:
                messages[:] = [message for queue in queues.values() for message in queue]
            await self._replace(producer)
            raise

    async def _by_partition(self, messages: list[Message]) -> dict[tuple[Topic, int], list[Message]]:
        counts = {topic: await self.partitions(topic) for topic in set(map(attrgetter("topic"), messages))}
        queues: dict[tuple[Topic, int], list[Message]] = defaultdict(list)
        for message in messages:
            partition = message.partition
            if partition is None:
                # Only a dead letter's key can be longer, and hashing megabytes of it would stall the loop.
                partition = murmur2((message.key or b"")[:ID_BYTES_MAX], counts[message.topic])
            queues[message.topic, partition].append(message)
        for topic, partition in queues:
            if partition >= counts[topic]:
                reason = f"{self._topics[topic]} has no partition {partition}, which is a session's home."
                raise BrokerUnavailableError(self._connection.address, reason)
        return queues

    async def _send_queue(self, producer: Any, topic: Topic, partition: int, queue: list[Message]) -> None:
        # One batch at a time, so that none can overtake a failed one.
        while queue:
            if len(queue[0].value or b"") + len(queue[0].key or b"") > _RECORD_BYTES_EVER:
                self._shrink(topic, queue, 1, 0)
            batch = build_batch(queue, self._batch_bytes[topic])
            try:
                await (await producer.send_batch(batch, self._topics[topic], partition=partition))
            except _TOO_LARGE:
                self._shrink(topic, queue, batch.record_count(), batch.size())
                raise
            del queue[: batch.record_count()]

    def _shrink(self, topic: Topic, queue: list[Message], count: int, size: int) -> None:
        first = queue[0]
        if count > 1:
            self._batch_bytes[topic] = min(size, self._batch_bytes[topic]) // 4
        elif topic == "dead_letters" and (first.value or len(first.key or b"") > ID_BYTES_MAX):
            # The original is still at its source, and one such record must not stop every answer.
            key, omitted = first.key or b"", len(first.value or b"")
            log.error(
                "A dead letter of %d bytes is too large for its topic, and goes without them.", len(key) + omitted
            )
            headers = (*first.headers, (OMITTED_HEADER, b"%d" % omitted))
            queue[0] = Message(topic, key[:ID_BYTES_MAX], None, headers, first.partition)
        else:
            log.error(
                "A record of %d bytes is too large for %s. Raise its max.message.bytes.",
                size,
                self._topics[topic],
            )
