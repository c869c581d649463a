"""Batches in and batches out on bare aiokafka, at least once."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import orjson
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from benchmarks.peers import job

COMMIT_SECONDS = 1.0


async def serve(apply: Callable[[list[dict]], Awaitable[list[dict]]]) -> None:
    consumer = AIOKafkaConsumer(
        job.COMMANDS,
        bootstrap_servers=job.BOOTSTRAP,
        group_id=job.GROUP,
        auto_offset_reset="earliest",
        enable_auto_commit=False,
    )
    producer = AIOKafkaProducer(bootstrap_servers=job.BOOTSTRAP, **job.AIOKAFKA_PRODUCER)

    async def commit(acknowledgements: list, offsets: dict) -> None:
        await asyncio.gather(*acknowledgements)
        await consumer.commit(offsets)

    async with producer, consumer, asyncio.TaskGroup() as background:
        acknowledgements, offsets, committed_at = [], {}, time.monotonic()
        while True:
            fetched = await consumer.getmany(timeout_ms=1000, max_records=job.BATCH_RECORDS)
            records = [record for run in fetched.values() for record in run]
            if not records:
                continue
            answers = await apply([orjson.loads(record.value) for record in records])
            for partition, pairs in job.kafka_batches(records, answers):
                batch = producer.create_batch()
                for record, answer in pairs:
                    batch.append(key=record.key, value=orjson.dumps(answer), timestamp=None)
                acknowledgements.append(await producer.send_batch(batch, job.ANSWERS, partition=partition))
            offsets |= {partition: run[-1].offset + 1 for partition, run in fetched.items()}
            # Only the offsets wait for the broker's acknowledgements; the next batch does not.
            if time.monotonic() - committed_at > COMMIT_SECONDS:
                background.create_task(commit(acknowledgements, offsets))
                acknowledgements, offsets, committed_at = [], {}, time.monotonic()
