"""The one loop that follows a topic."""

import time
from collections.abc import AsyncGenerator, Callable, Mapping

from ...runtime.health import Health
from .reader import Reader, Record

NEW_PARTITIONS_SECONDS = 5


async def follow(
    reader: Reader,
    *,
    ends: Mapping[int, int] | None = None,
    is_wanted: Callable[[], object] = lambda: True,
    idle_seconds: float = 0,
    waits_out_outages: bool = True,
    finds_new_partitions: bool = False,
) -> AsyncGenerator[list[Record], None]:
    """Each poll's records, from the reader's positions, until all `ends` are reached or it has been idle so long.

    The positions are always just past what was yielded, so the last poll may hold records beyond an end.
    """
    health, activity = Health(time.monotonic), f"reading {reader.topic}"
    wanted_at = counted_at = time.monotonic()

    async def poll(partitions: list[int]) -> list[Record]:
        nonlocal counted_at
        if finds_new_partitions and time.monotonic() > counted_at + NEW_PARTITIONS_SECONDS:
            await reader.include_new_partitions()
            counted_at = time.monotonic()
        return [record for run in (await reader.read(partitions=partitions)).values() for record in run]

    while unread := [each for each, at in reader.positions.items() if ends is None or at < ends[each]]:
        if is_wanted():
            wanted_at = time.monotonic()
        elif time.monotonic() >= wanted_at + idle_seconds:
            return
        yield await (health.persist(activity, poll, unread) if waits_out_outages else poll(unread))
