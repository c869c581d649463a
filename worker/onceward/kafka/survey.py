"""Looks at topics from outside any group: how they are set up, and what they hold."""

import time
from collections.abc import AsyncGenerator, Collection, Iterable, Mapping
from typing import Any, NamedTuple

from aiokafka import errors
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from ..runtime.health import Health
from . import topics
from .connection import METADATA_SECONDS, Connection
from .reader import Reader


class TopicFacts(NamedTuple):
    partitions: int
    # The fewest that any partition has.
    replicas: int
    in_sync: int
    # `None` if the broker would not tell.
    configs: dict[str, str] | None


async def describe(connection: Connection, names: Collection[str]) -> dict[str, TopicFacts]:
    """Those that exist. All are listed, since asking for one by name can create it."""
    async with topics.admin(connection) as client:
        found = {each["topic"]: each["partitions"] for each in await client.describe_topics() if each["topic"] in names}
        configs = await _configs(client, found) if found else {}
    return {
        name: TopicFacts(
            len(partitions),
            min((len(partition["replicas"]) for partition in partitions), default=0),
            min((len(partition["isr"]) for partition in partitions), default=0),
            configs.get(name),
        )
        for name, partitions in found.items()
    }


async def _configs(client: Any, names: Collection[str]) -> dict[str, dict[str, str]]:
    try:
        responses = await client.describe_configs([ConfigResource(ConfigResourceType.TOPIC, name) for name in names])
    except (errors.IncompatibleBrokerVersion, errors.UnsupportedVersionError):
        return {}
    return {
        name: {entry[0]: entry[1] for entry in entries}
        for response in responses
        for code, _, _, name, entries in response.resources
        if not code
    }


async def records(
    connection: Connection,
    topic: str,
    *,
    since_ms: int | None = 0,
    follow: bool = False,
    between: Mapping[int, range] | None = None,
) -> AsyncGenerator[Any, None]:
    """A topic's records from a time, or with `None` from its end. Unless it follows, it ends where the topic did."""
    await connection.check()
    await topics.require(connection, [topic], "Check the app's name and your ACLs. A worker creates the topics.")
    reader = Reader(connection, topic, wait_ms=100)
    try:
        partitions = await reader.partitions()
        ends = await reader.end_offsets(partitions)
        starts = dict(ends)
        if since_ms == 0:
            starts = await reader.first_offsets(partitions)
        elif since_ms is not None:
            starts |= {each: at for each, (at, _) in (await reader.first_since(partitions, since_ms)).items()}
        if between is not None:
            starts = {each: max(starts[each], span.start) for each, span in between.items() if each in starts}
            ends = {each: min(ends[each], between[each].stop) for each in starts}
        reader.seek({each: at for each, at in starts.items() if follow or at < ends[each]})
        async for record in _followed(reader) if follow else _up_to(reader, ends):
            yield record
    finally:
        await reader.close()


async def _up_to(reader: Reader, ends: Mapping[int, int]) -> AsyncGenerator[Any, None]:
    while unread := [each for each, at in reader.positions.items() if at < ends[each]]:
        await reader.prepare(unread)
        for partition, fetched in (await reader.take(unread, 1, 2000)).items():
            for record in fetched:
                if record.offset < ends[partition]:
                    yield record


async def _followed(reader: Reader) -> AsyncGenerator[Any, None]:
    health, counted_at = Health(time.monotonic), time.monotonic()
    doing = f"reading {reader.topic}"
    while True:
        for fetched in (await health.persist(doing, reader.read)).values():
            for record in fetched:
                yield record
        if time.monotonic() > counted_at + METADATA_SECONDS:
            counted_at = time.monotonic()
            await health.persist(doing, reader.include_new_partitions)


async def oldest_record_ms(connection: Connection, names: Iterable[str]) -> int | None:
    """The time of the oldest record on any partition of these topics."""
    times = []
    for topic in names:
        reader = Reader(connection, topic)
        try:
            times += [at for _, at in (await reader.first_since(await reader.partitions(), 0)).values()]
        finally:
            await reader.close()
    return min(times, default=None)
