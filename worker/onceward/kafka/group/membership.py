"""A place in a consumer group, for assignments and offsets only.

Records come through a consumer of their own, so a rebalance, which here stops everything and forgets
every position, does not disturb the partitions that stay.
"""

import asyncio
import logging
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition, errors

from ...core.ports import Member
from ...errors import BrokerError, BrokerUnavailableError
from ...runtime.health import Health
from ..adapter.clients import discard, has_died
from ..adapter.groups import own_assignor
from ..connection import Connection

log = logging.getLogger("onceward")

COMMIT_SECONDS = 5
PARTING_COMMIT_SECONDS = 1


class Membership(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(
        self,
        connection: Connection,
        topic: str,
        group: str,
        session_seconds: float,
        health: Health,
        activity: str = "keeping in the group",
    ) -> None:
        self._connection = connection
        self._topic = topic
        self._group = group
        self._session_seconds = session_seconds
        self._health = health
        self._activity = activity
        self._assignor = own_assignor()
        self._consumer: Any = None
        self._member: Member | None = None
        # `None` during a rebalance.
        self.assigned: set[int] | None = None
        self._heard_at = time.monotonic()

    async def run(self, member: Member) -> None:
        self._member = member
        try:
            while True:
                await self._health.persist(self._activity, self._poll)
        finally:
            await self._close()

    async def _close(self) -> None:
        consumer, self._consumer, self.assigned = self._consumer, None, None
        if consumer is not None:
            await discard(consumer)

    async def _start(self) -> None:
        session_ms = int(self._session_seconds * 1000)
        rebalance_ms = max(session_ms, 10_000)
        self._consumer = await self._connection.start(
            AIOKafkaConsumer,
            group_id=self._group,
            enable_auto_commit=False,
            auto_offset_reset="latest",
            partition_assignment_strategy=[self._assignor],
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(500, session_ms // 5),
            rebalance_timeout_ms=rebalance_ms,
            request_timeout_ms=rebalance_ms + 5000,
        )
        self._consumer.subscribe([self._topic], listener=self)
        self._heard_at = time.monotonic()

    async def _poll(self) -> None:
        if self._consumer is None:
            await self._start()
        patience = 2 * max(self._session_seconds, 10) + 5
        try:
            # This gives no records. It is how the group's errors arrive.
            with self._connection.translating(), suppress(TimeoutError):
                async with asyncio.timeout(2):
                    await self._consumer.getmany(timeout_ms=1000)
            if self.assigned == set():
                self._heard_at = time.monotonic()
            if has_died(self._consumer) or time.monotonic() > self._heard_at + patience:
                raise BrokerUnavailableError(self._connection.address, "the group has gone silent.")
        except BrokerUnavailableError:
            await self._close()
            raise

    async def on_partitions_revoked(self, revoked: Iterable[Any]) -> None:
        if self._member is not None and self.assigned:
            with suppress(BrokerError, TimeoutError):
                async with asyncio.timeout(PARTING_COMMIT_SECONDS):
                    await self.commit(self._member.offsets())
        self.assigned = None

    async def on_partitions_assigned(self, assigned: Iterable[Any]) -> None:
        if self._consumer is not None and self._member is not None:
            self._consumer.pause(*assigned)
            self.assigned = {place.partition for place in assigned}
            self._heard_at = time.monotonic()
            self._member.assign(self.assigned)

    async def commit(self, offsets: Mapping[int, int]) -> bool:
        """True if the group took them, which shows that this worker is still a member."""
        ours = {TopicPartition(self._topic, each): offsets[each] for each in self.assigned or () if each in offsets}
        if not ours:
            return False
        async with self._connection.bounded(COMMIT_SECONDS):
            try:
                await self._consumer.commit(ours)
            except (errors.CommitFailedError, errors.IllegalStateError):
                return False
        self._heard_at = time.monotonic()
        return True

    async def committed(self, partition: int) -> int | None:
        if self._consumer is None:
            raise BrokerUnavailableError(self._connection.address, "the group is not joined.")
        async with self._connection.bounded():
            offset: int | None = await self._consumer.committed(TopicPartition(self._topic, partition))
        return offset
