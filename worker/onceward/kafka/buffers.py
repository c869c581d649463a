"""Takes records out of a consumer's buffers, one partition at a time.

aiokafka's `getmany` will not do. When one partition fails to decode, it drops what it has taken from the others.
It also counts records and not bytes, and a compressed batch can grow a thousandfold.
"""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

from aiokafka.client import ConnectionGroup
from aiokafka.consumer.fetcher import READ_COMMITTED, FetchError, FetchResult, PartitionRecords
from aiokafka.errors import for_code
from aiokafka.protocol.fetch import FetchRequest

from .lenient import LenientBatches

BYTES_PER_TAKE = 4_000_000
# Over all partitions together, since each may pass its share of the buffer by one take.
_RECORDS_PER_ROUND = 20_000
_REFETCH_BYTES = 1_000_000


class Taken(NamedTuple):
    partition: int
    records: list[Any]
    # Past the records, and past whatever is never delivered: aborted ones, markers and gaps.
    position: int
    # What stands at `position`, if it could not be read.
    error: Exception | None = None
    # The error came from the lenient decoder, so there is no other to try.
    is_final: bool = False


async def until_buffered(consumer: Any, places: Collection[Any], seconds: float) -> None:
    fetcher = consumer._fetcher
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not fetcher._closed and fetcher._records.keys().isdisjoint(places):
                await fetcher._create_fetch_waiter()


def take(consumer: Any, places: Collection[Any], count: int, bare: bool) -> list[Taken]:
    """Up to `count` records, from the partitions that have waited longest.

    `bare` ones are the decoder's own, which lack their topic and partition, and cost half as much.
    """
    fetcher = consumer._fetcher
    room = BYTES_PER_TAKE
    each = max(50, _RECORDS_PER_ROUND // max(1, len(consumer.assignment())))
    taken = []
    for place in [place for place in fetcher._records if place in places]:
        buffer = fetcher._records[place]
        if isinstance(buffer, FetchError):
            taken.append(Taken(place.partition, [], -1, buffer._error))
        elif buffer.check_assignment(place):
            if bare:
                buffer._partition_records._consumer_record = _as_decoded
            one, room = _drain(place.partition, buffer, min(count, each), room)
            taken.append(one)
            count -= len(one.records)
        if isinstance(buffer, FetchError) or not buffer.has_more():
            del fetcher._records[place]
            fetcher._notify(fetcher._wait_consume_future)
        else:
            fetcher._records.move_to_end(place)
        if count <= 0 or room <= 0:
            break
    return taken


def _as_decoded(place: Any, record: Any) -> Any:
    return record


def _drain(partition: int, buffer: Any, count: int, room: int) -> tuple[Taken, int]:
    source = buffer._partition_records
    records: list[Any] = []
    error, has_more = None, False
    try:
        for record in source:
            records.append(record)
            room -= len(record.key or b"") + len(record.value or b"")
            if room <= 0 or len(records) == count:
                has_more = True
                break
    except Exception as undecodable:
        error = undecodable
    buffer._update_position()
    if not has_more:
        buffer._partition_records = None
    is_lenient = isinstance(source._records, LenientBatches)
    return Taken(partition, records, source.next_fetch_offset, error, is_lenient), room


async def refill_leniently(consumer: Any, place: Any, offset: int) -> None:
    """Fetch the partition's next batches again, and buffer them behind the lenient decoder."""
    client, fetcher = consumer._client, consumer._fetcher
    wanted = [(place.topic, [(place.partition, offset, _REFETCH_BYTES)])]
    request = FetchRequest(0, 1, _REFETCH_BYTES, READ_COMMITTED, wanted)
    # The other connection may be in a long poll, and a consumer with no group has no use for this one.
    response = await client.send(
        client.cluster.leader_for_partition(place), request, group=ConnectionGroup.COORDINATION
    )
    ((_, ((_, code, *details, raw),)),) = response.topics
    if code:
        raise for_code(code)
    aborted = details[-2] if response.API_VERSION >= 11 else details[-1]
    records = PartitionRecords(place, LenientBatches(raw), aborted, offset, None, None, True, READ_COMMITTED)
    assignment = consumer._subscription.subscription.assignment
    fetcher._records[place] = FetchResult(place, assignment=assignment, partition_records=records, backoff=0)
