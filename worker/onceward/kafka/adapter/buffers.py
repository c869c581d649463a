"""Takes records out of a consumer's buffers, one partition at a time.

aiokafka's `getmany` will not do. When one partition fails to decode, it drops what it has taken from the others.
It also counts records and not bytes, and a compressed batch can grow a thousandfold.
"""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

from aiokafka.client import ConnectionGroup
from aiokafka.consumer.fetcher import READ_COMMITTED, FetchError, FetchResult
from aiokafka.errors import for_code
from aiokafka.protocol.fetch import FetchRequest

from .decoder import Decoder
from .lenient import LenientBatches

BYTES_PER_TAKE = 4_000_000
# Over all partitions together, since each may pass its share of the buffer by one take.
_RECORDS_PER_ROUND = 32_000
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


def limit_prefetch(consumer: Any, bytes_per_partition: int) -> None:
    consumer._fetcher._max_partition_fetch_bytes = bytes_per_partition


def take(consumer: Any, places: Collection[Any], count: int) -> list[Taken]:
    """Up to `count` records from each of the partitions that have waited longest, until there are so many in all."""
    fetcher = consumer._fetcher
    room = BYTES_PER_TAKE
    each = min(count, max(50, _RECORDS_PER_ROUND // max(1, len(consumer.assignment()))))
    taken = []
    for place in [place for place in fetcher._records if place in places]:
        buffer, has_more = fetcher._records[place], False
        if isinstance(buffer, FetchError):
            taken.append(Taken(place.partition, [], -1, buffer._error))
        elif buffer.check_assignment(place):
            decoder = _decoder_of(buffer)
            records, room = decoder.take(each, room)
            buffer._update_position()
            has_more, is_lenient = not decoder.is_finished, isinstance(decoder.batches, LenientBatches)
            taken.append(Taken(place.partition, records, decoder.next_fetch_offset, decoder.error, is_lenient))
            count -= len(records)
        if has_more:
            fetcher._records.move_to_end(place)
        else:
            del fetcher._records[place]
            fetcher._notify(fetcher._wait_consume_future)
        if count <= 0 or room <= 0:
            break
    return taken


def _decoder_of(buffer: Any) -> Decoder:
    theirs = buffer._partition_records
    if isinstance(theirs, Decoder):
        return theirs
    # It and its generator refer to each other, which would keep the fetched bytes until the next collection.
    theirs._records_iterator = None
    ours = buffer._partition_records = Decoder(theirs._records, theirs._aborted_transactions, theirs.next_fetch_offset)
    return ours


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
    records = Decoder(LenientBatches(raw), aborted, offset)
    assignment = consumer._subscription.subscription.assignment
    fetcher._records[place] = FetchResult(place, assignment=assignment, partition_records=records, backoff=0)
