"""Forgets commands that can no longer be redelivered, a few at a time."""

import asyncio
from typing import TYPE_CHECKING

from onceward_contracts.session import Expired
from onceward_journal import expiry

from .ports import Broker

if TYPE_CHECKING:
    from .engine import Engine
    from .tenure import Tenure

COMMANDS_PER_STEP = 1000
SESSIONS_PER_STEP = 1000
SESSION_STEPS_PER_ROUND = 20
ROUND_SECONDS_MAX = 60


def horizon_ms(oldest_record_ms: int | None, now_ms: int, dedupe_seconds: float) -> int:
    """What was settled before this may be forgotten."""
    return min(now_ms, now_ms if oldest_record_ms is None else oldest_record_ms) - int(dedupe_seconds * 1000)


async def run(engine: "Engine", broker: Broker, dedupe_seconds: float) -> None:
    walked_to = b""
    while True:
        await asyncio.sleep(min(ROUND_SECONDS_MAX, dedupe_seconds / 2))
        now_ms = engine.clock.now_ms()
        oldest = await engine.health.persist("finding the oldest record", broker.oldest_record_ms)
        before_ms = horizon_ms(oldest, now_ms, dedupe_seconds)
        tenures = list(engine.tenures.values())
        while tenures:
            steps = [tenure.serve(_step(tenure, before_ms)) for tenure in tenures if tenure.started and tenure.open]
            await asyncio.gather(*steps, return_exceptions=True)
            tenures = [more for step in steps if not step.cancelled() and (more := step.result())]
        walked_to = await _walk_sessions(engine, walked_to, before_ms)


async def _walk_sessions(engine: "Engine", after: bytes, before_ms: int) -> bytes:
    """Remove idle sessions that no forgotten command has led to. Returns where the next round goes on."""
    for _ in range(SESSION_STEPS_PER_ROUND if engine.tenures else 0):
        idle, after = await engine.health.persist(
            "reading the journal", expiry.idle_sessions, engine.journal, after, before_ms, SESSIONS_PER_STEP
        )
        steps = [
            tenure.serve(_delete(tenure, Expired(before_ms, [], [], [], idle[partition])))
            for partition, tenure in engine.tenures.items()
            if partition in idle and tenure.started and tenure.open
        ]
        await asyncio.gather(*steps, return_exceptions=True)
        if not after:
            break
    return after


async def _step(tenure: "Tenure", before_ms: int) -> "Tenure | None":
    """Returns the tenure if there may be more to forget."""
    count = max(100, COMMANDS_PER_STEP * 4 // len(tenure.engine.tenures))
    expired = await tenure.read(expiry.oldest, tenure.engine.journal, tenure.partition, before_ms, count)
    if not (expired.tallies or expired.events):
        return None
    await _delete(tenure, expired)
    return tenure


async def _delete(tenure: "Tenure", expired: Expired) -> None:
    residents = tenure.residents
    # No session may be loaded while its row is on its way out.
    async with residents.lock:
        expired.sessions[:] = [key for key in expired.sessions if residents.drop_if_idle(key.decode())]
        tenure.staging().expired = expired
        await tenure.barrier()
