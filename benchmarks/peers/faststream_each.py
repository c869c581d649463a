"""FastStream with an inbox table: a consumer for each partition, and a commit for each message and its row."""

import asyncio
import sys
from collections import defaultdict
from collections.abc import Callable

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


async def in_transaction(pool: asyncpg.Pool, session_id: str, command_id: str, note: str) -> asyncpg.Record:
    """The handler runs SQL of its own between BEGIN and COMMIT, as one of ours does."""
    async with pool.acquire() as connection, connection.transaction():
        _, duplicate = outcome = await connection.fetchrow(inbox_sql.APPLY_ONE, session_id, command_id)
        if not duplicate:
            await connection.execute(inbox_sql.INSERT_NOTE, command_id, note)
    return outcome


async def in_one_statement(pool: asyncpg.Pool, session_id: str, command_id: str, note: str) -> asyncpg.Record:
    """One round trip in place of four, for an effect that can be written into the inbox's own statement."""
    return await pool.fetchrow(inbox_sql.APPLY_ONE_WITH_NOTE, session_id, command_id, note)


async def main(apply: Callable) -> None:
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
        outcome = await apply(pool, *identity, command["payload"]["note"])
        answer = orjson.dumps(job.answer(*identity, *outcome))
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
    uvloop.run(main(in_one_statement if "--one-statement" in sys.argv else in_transaction))
