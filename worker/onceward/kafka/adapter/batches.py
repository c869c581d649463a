"""Fills a producer's batches."""

import time
from collections.abc import Iterable
from typing import Any

from aiokafka.producer.message_accumulator import BatchBuilder

from onceward_contracts.records import Message


def build_batch(messages: Iterable[Message], bytes_max: int) -> Any:
    """An uncompressed batch of as many of the first messages as fit, and at least one."""
    batch = BatchBuilder(bytes_max, 0)
    # The C builder itself, since its wrapper spends two Python calls on each message. It takes headers only as a list.
    append, now_ms, count = batch._builder.append, int(time.time() * 1000), 0
    no_headers: list[Any] = []
    for message in messages:
        headers = [*message.headers] if message.headers else no_headers
        if append(count, now_ms, message.key, message.value, headers) is None:
            break
        count += 1
    batch._relative_offset = count
    # Or `send` could add records while it waits, and they would be counted among these messages.
    batch.close()
    return batch


def newest_batch(producer: Any, topic: str, partition: int) -> Any:
    """The batch that `send` has just put a record in."""
    return producer._message_accumulator._batches[topic, partition][-1]
