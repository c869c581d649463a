"""Sets up, inspects and stops aiokafka's producers, consumers and admin clients."""

import asyncio
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from aiokafka.client import AIOKafkaClient
from aiokafka.conn import create_conn
from aiokafka.protocol.metadata import MetadataRequest

STOP_SECONDS = 1


def _connections_of(client: Any) -> Any:
    """What holds the sockets and metadata of a producer, consumer or admin client."""
    return getattr(client, "client", None) or client._client


async def discard(client: Any) -> None:
    """Stop a producer, consumer or admin client in bounded time. With no broker, `stop` hangs or raises."""
    stopping = asyncio.ensure_future(client.stop() if hasattr(client, "stop") else client.close())
    stopping.add_done_callback(_ignore_outcome)
    try:
        await asyncio.wait([stopping], timeout=STOP_SECONDS)
    finally:
        if not stopping.done() or stopping.cancelled() or stopping.exception():
            stopping.cancel()
            connections = _connections_of(client)
            for task in [*_background_tasks(client), connections._sync_task]:
                if task is not None:
                    task.cancel()
            for connection in list(connections._conns.values()):
                connection.close()


def _ignore_outcome(task: "asyncio.Future[Any]") -> None:
    task.cancelled() or task.exception()


def _background_tasks(client: Any) -> list["asyncio.Task[Any]"]:
    parts = [getattr(client, name, None) for name in ("_sender", "_fetcher", "_coordinator")]
    return [value for part in parts if part for value in vars(part).values() if isinstance(value, asyncio.Task)]


def has_died(consumer: Any) -> bool:
    """Whether its fetch or coordination task has ended. Nothing reports that: it looks like an idle topic."""
    coordination = getattr(consumer._coordinator, "_coordination_task", None)
    return bool(consumer._fetcher.error_future.done() or (coordination is not None and coordination.done()))


def forbid_topic_creation(client: Any) -> None:
    """Most brokers create a topic that a client asks about. Call this before the client is started."""
    # aiokafka has no option for this, and a patch of its module would change the app's own clients too.
    # So ours get a copy of the one method that asks, which sees another `MetadataRequest`.
    original, connections = AIOKafkaClient._metadata_update, _connections_of(client)
    names = original.__globals__ | {"MetadataRequest": partial(MetadataRequest, allow_auto_topic_creation=False)}
    connections._metadata_update = MethodType(FunctionType(original.__code__, names), connections)


async def current_partitions(client: Any, topic: str) -> Any:
    return (await _connections_of(client).fetch_all_metadata()).partitions_for_topic(topic)


def known_partitions(client: Any, topic: str) -> Any:
    """As last heard, with no request."""
    return _connections_of(client).cluster.partitions_for_topic(topic)


async def brokers_known_to(host: str, port: int, **options: Any) -> Any:
    """Asked over a bare connection, which raises the errors that a client only logs."""
    connection = await create_conn(host, port, **options)
    try:
        return (await connection.send(MetadataRequest([]))).brokers
    finally:
        connection.close()
