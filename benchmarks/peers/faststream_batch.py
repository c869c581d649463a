"""FastStream with an inbox table: a transaction for each batch. With `--notes`, it copies in their rows too."""

import asyncio
import sys

import orjson
import uvloop
from faststream import AckPolicy, FastStream
from faststream.kafka import KafkaPublishMessage

from benchmarks.peers import job
from benchmarks.peers.batch_inbox import apply_batch, open_inbox
from benchmarks.peers.faststream_app import SUBSCRIPTION, lean_broker


async def main(with_notes: bool) -> None:
    database = await open_inbox()
    broker = lean_broker()

    @broker.subscriber(
        job.COMMANDS, batch=True, max_records=job.BATCH_RECORDS, ack_policy=AckPolicy.ACK, **SUBSCRIPTION
    )
    async def handle(message) -> None:
        answers = await apply_batch(database, [orjson.loads(body) for body in message.body], with_notes)
        sent = []
        for partition, pairs in job.kafka_batches(message.raw_message, answers):
            batch = [KafkaPublishMessage(orjson.dumps(answer), key=record.key) for record, answer in pairs]
            sent.append(await broker.publish_batch(*batch, topic=job.ANSWERS, partition=partition, no_confirm=True))
        await asyncio.gather(*sent)

    await FastStream(broker).run()


if __name__ == "__main__":
    uvloop.run(main("--notes" in sys.argv))
