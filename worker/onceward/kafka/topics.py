"""The app's topics: what they should be, what they are, and their creation."""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from onceward_contracts.records import Topic

from ..errors import BrokerError
from .adapter.clients import discard
from .connection import Connection

CONFIGS: dict[Topic, dict[str, str]] = {
    # Retention counts back from the oldest command, so its time must be the broker's own.
    "commands": {"message.timestamp.type": "LogAppendTime"},
    "settlements": {},
    "events": {},
    # A record that arrived compressed can be far larger than the commands topic's limit.
    "dead_letters": {"max.message.bytes": "64000000", "retention.ms": "-1"},
    "leases": {"cleanup.policy": "compact", "segment.ms": "3600000"},
}


def partition_count(topic: Topic, partitions: int) -> int:
    return 1 if topic in ("leases", "dead_letters") else partitions


@asynccontextmanager
async def admin(connection: Connection) -> AsyncIterator[Any]:
    client = await connection.start(AIOKafkaAdminClient)
    try:
        async with connection.bounded(60):
            yield client
    finally:
        await discard(client)


async def require(connection: Connection, names: Iterable[str], remedy: str) -> None:
    """All topics are listed, since asking for one by name can create it."""
    async with admin(connection) as client:
        missing = set(names) - set(await client.list_topics())
    if missing:
        raise BrokerError(connection.address, f"it has no topic {', '.join(sorted(missing))}. {remedy}")


async def create_missing(connection: Connection, topics: Mapping[Topic, str], partitions: int) -> None:
    async with admin(connection) as client:
        existing = set(await client.list_topics())
        wanted = [_new_topic(topic, name, partitions) for topic, name in topics.items() if name not in existing]
        if not wanted:
            return
        for name, code, *message in (await client.create_topics(wanted)).topic_errors:
            if code not in (errors.NoError.errno, errors.TopicAlreadyExistsError.errno):
                reason = message[0] if message and message[0] else errors.for_code(code).__name__
                raise BrokerError(connection.address, f"it would not create the topic {name}: {reason}")
        while not set(topics.values()) <= set(await client.list_topics()):  # noqa: ASYNC110
            await asyncio.sleep(0.1)


def _new_topic(topic: Topic, name: str, partitions: int) -> Any:
    new = NewTopic(name, partition_count(topic, partitions), 1, topic_configs=CONFIGS[topic])
    # The broker's default, which aiokafka's constructor does not let through.
    new.replication_factor = -1
    return new


class TopicFacts(NamedTuple):
    partitions: int
    # The fewest that any partition has.
    replicas: int
    in_sync: int
    # `None` if the broker would not tell.
    configs: dict[str, str] | None


async def describe(connection: Connection, names: Collection[str]) -> dict[str, TopicFacts]:
    """Those that exist. All are listed, since asking for one by name can create it."""
    async with admin(connection) as client:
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
