"""Publishes what has been committed, in order."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from onceward_contracts.records import Message

from ...runtime.health import Health
from ...runtime.signals import Signal
from ..ownership import Life, Ownership
from ..ports import Broker

BYTES_PER_PUBLISH = 4_000_000


class Unsent(NamedTuple):
    """The messages of one durable commit. `done` is called once the broker holds them all."""

    ownership: Ownership
    messages: list[Message]
    size: int
    done: Callable[[], None]


class Publisher:
    """One for each process. It waits for the broker, however long."""

    def __init__(self, broker: Broker, health: Health, linger_seconds: Callable[[int], float]) -> None:
        self._linger_seconds = linger_seconds
        self._broker = broker
        self._health = health
        self._queue: deque[Unsent] = deque()
        self._added = Signal()

    def add(self, unsent: Unsent) -> None:
        self._queue.append(unsent)
        self._added.fire()

    async def run(self) -> None:
        while True:
            await self._added.until(lambda: self._queue)
            await self._publish_some()

    async def _publish_some(self) -> None:
        group = []
        messages: list[Message] = []
        size = 0
        while self._queue and size < BYTES_PER_PUBLISH:
            unsent = self._queue.popleft()
            # A lost partition's messages are its next holder's to publish.
            if unsent.ownership.life is not Life.LOST:
                group.append(unsent)
                messages += unsent.messages
                size += unsent.size
        await self._health.persist("publishing", self._broker.publish, messages)
        for unsent in group:
            unsent.done()
        if size < BYTES_PER_PUBLISH // 2 and (seconds := self._linger_seconds(len(messages))):
            await asyncio.sleep(seconds)
