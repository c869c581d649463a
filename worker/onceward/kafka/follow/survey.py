"""What a topic holds, for the command line and for retention."""

from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import aclosing

from .. import topics
from ..connection import Connection
from . import follower
from .reader import Reader, Record


async def records(
    connection: Connection,
    topic: str,
    *,
    since_ms: int | None = 0,
    follow: bool = False,
    between: Mapping[int, range] | None = None,
) -> AsyncGenerator[Record, None]:
    """A topic's records from a time, or with `None` from its end. Unless it follows, it ends where the topic did."""
    await connection.check()
    await topics.require(connection, [topic], "Check the app's name and your ACLs. A worker creates the topics.")
    async with Reader(connection, topic, wait_ms=100) as reader:
        ends = await reader.end_offsets(await reader.partitions())
        starts = ends if since_ms is None else await reader.offsets_since(ends, since_ms)
        if between is not None:
            starts = {each: max(starts[each], span.start) for each, span in between.items() if each in starts}
            ends = {each: min(ends[each], between[each].stop) for each in starts}
        reader.seek({each: at for each, at in starts.items() if follow or at < ends[each]})
        polls = follower.follow(
            reader, ends=None if follow else ends, waits_out_outages=follow, finds_new_partitions=follow
        )
        async with aclosing(polls):
            async for polled in polls:
                for record in polled:
                    if follow or record.offset < ends[record.partition]:
                        yield record


async def oldest_record_ms(connection: Connection, names: Iterable[str]) -> int | None:
    """The time of the oldest record on any partition of these topics."""
    times = []
    for topic in names:
        async with Reader(connection, topic) as reader:
            times += [at for _, at in (await reader.first_since(await reader.partitions(), 0)).values()]
    return min(times, default=None)
