"""FastStream with an inbox table: a transaction for each message, and a consumer for each partition."""

import asyncio
from collections import defaultdict

import asyncpg
import orjson
import uvloop
from faststream import AckPolicy, FastStream

from benchmarks.peers import inbox_sql, job
from benchmarks.peers.faststream_app import SUBSCRIPTION, lean_broker

CONSUMERS = min(job.PARTITIONS, 16)
ACK_EVERY = 200


async def keep_session(_connection: asyncpg.Connection) -> None:
    """The pool's own reset would double the round trips, and there is no session state to clear."""


async def main() -> None:
    pool = await asyncpg.create_pool(
        job.POSTGRES,
        min_size=CONSUMERS,
        max_size=CONSUMERS,
        reset=keep_session,
        server_settings=inbox_sql.PLANNER,
    )
    await pool.execute(inbox_sql.SCHEMA)
    broker = lean_broker(linger_ms=10)
    unconfirmed = defaultdict(list)

    @broker.subscriber(job.COMMANDS, max_workers=CONSUMERS, ack_policy=AckPolicy.MANUAL, **SUBSCRIPTION)
    async def handle(message) -> None:
        record, command = message.raw_message, orjson.loads(message.body)
        identity = command["session_id"], command["command_id"]
        answer = orjson.dumps(job.answer(*identity, *await pool.fetchrow(inbox_sql.APPLY_ONE, *identity)))
        sent = unconfirmed[message.consumer]
        sent.append(
            await broker.publish(answer, job.ANSWERS, key=record.key, partition=record.partition, no_confirm=True)
        )
        # The inbox answers whatever is redelivered, so offsets need not be committed for each message.
        if len(sent) == ACK_EVERY:
            await asyncio.gather(*unconfirmed.pop(message.consumer))
            await message.ack()

    await FastStream(broker).run()


if __name__ == "__main__":
    uvloop.run(main())
