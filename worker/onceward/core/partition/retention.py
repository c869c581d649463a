"""Forgets commands that can no longer be redelivered, a few at a time."""

import asyncio
from collections.abc import Mapping

from onceward_contracts.batch import Expired
from onceward_journal import Journal, expiry

from ..ports import Broker, Ports
from .owned import OwnedPartition

COMMANDS_PER_STEP = 1000
SESSIONS_PER_STEP = 1000
SESSION_STEPS_PER_ROUND = 20
ROUND_SECONDS_MAX = 60

Partitions = Mapping[int, OwnedPartition]


def horizon_ms(oldest_record_ms: int | None, now_ms: int, dedupe_seconds: float) -> int:
    """What was settled before this may be forgotten."""
    return min(now_ms, now_ms if oldest_record_ms is None else oldest_record_ms) - int(dedupe_seconds * 1000)


async def run(ports: Ports, partitions: Partitions, broker: Broker, dedupe_seconds: float) -> None:
    walked_to = b""
    while True:
        await asyncio.sleep(min(ROUND_SECONDS_MAX, dedupe_seconds / 2))
        now_ms = ports.clock.now_ms()
        oldest = await ports.health.persist("finding the oldest record", broker.oldest_record_ms)
        before_ms = horizon_ms(oldest, now_ms, dedupe_seconds)
        unfinished = list(partitions.values())
        count = max(100, COMMANDS_PER_STEP * 4 // max(1, len(unfinished)))
        while unfinished:
            steps = [
                each.ownership.serve(_step(ports.journal, each, before_ms, count))
                for each in unfinished
                if each.is_serving
            ]
            await asyncio.gather(*steps, return_exceptions=True)
            unfinished = [more for step in steps if not step.cancelled() and (more := step.result())]
        walked_to = await _walk_sessions(ports, partitions, walked_to, before_ms)


async def _walk_sessions(ports: Ports, partitions: Partitions, after: bytes, before_ms: int) -> bytes:
    """Remove idle sessions that no forgotten command has led to. Returns where the next round goes on."""
    for _ in range(SESSION_STEPS_PER_ROUND if partitions else 0):
        idle, after = await ports.health.persist(
            "reading the journal", expiry.idle_sessions, ports.journal, after, before_ms, SESSIONS_PER_STEP
        )
        steps = [
            owned.ownership.serve(_delete(owned, Expired(before_ms, {}, [], idle[partition])))
            for partition, owned in partitions.items()
            if partition in idle and owned.is_serving
        ]
        await asyncio.gather(*steps, return_exceptions=True)
        if not after:
            break
    return after


async def _step(journal: Journal, owned: OwnedPartition, before_ms: int, count: int) -> OwnedPartition | None:
    """Returns the partition if there may be more to forget."""
    expired = await owned.ownership.read(expiry.oldest, journal, owned.ownership.partition, before_ms, count)
    if not (expired.blocks or expired.events):
        return None
    await _delete(owned, expired)
    return owned


async def _delete(owned: OwnedPartition, expired: Expired) -> None:
    # No session may be loaded while its row is on its way out.
    async with owned.cache.lock:
        expired.sessions[:] = [key for key in expired.sessions if owned.cache.drop_if_idle(key.decode())]
        owned.writer.staging().expired = expired
        await owned.writer.barrier()
