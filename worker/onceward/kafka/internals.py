"""Stops and inspects aiokafka's clients through their private parts, which is why its minor version is pinned."""

import asyncio
from typing import Any

STOP_SECONDS = 1


def connections_of(client: Any) -> Any:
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
            connections = connections_of(client)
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


def newest_batch(producer: Any, topic: str, partition: int) -> Any:
    """The batch that `send` has just put a record in."""
    return producer._message_accumulator._batches[topic, partition][-1]


def has_died(consumer: Any) -> bool:
    """Whether its fetch or coordination task has ended. Nothing reports that: it looks like an idle topic."""
    coordination = getattr(consumer._coordinator, "_coordination_task", None)
    return bool(consumer._fetcher.error_future.done() or (coordination is not None and coordination.done()))
