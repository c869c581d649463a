"""Reads the leases topic, and finds in it the epoch to pin a command to."""

import asyncio
import logging
import time
from collections.abc import Iterable

import msgspec

from onceward_contracts.wire import Announcement

from ...errors import SetupError
from ..connection import Connection
from .follower import follow
from .reader import Reader, Record

log = logging.getLogger("onceward")
_decode = msgspec.json.Decoder(Announcement).decode

FIRST_LEASE_SECONDS = 15


class Announcements:
    def __init__(self, connection: Connection, topic: str) -> None:
        self._reader = Reader(connection, topic)
        self._unreported: list[Announcement] = []
        self._has_caught_up = False

    async def news(self) -> list[Announcement]:
        """At first all that there is. After that, what arrives within a second."""
        if not self._has_caught_up:
            return await self.up_to_now()
        self._keep((await self._reader.read()).get(0, ()))
        return self._report()

    async def up_to_now(self) -> list[Announcement]:
        reader = self._reader
        if not reader.positions:
            reader.seek(await reader.first_offsets([0]))
        async for records in follow(reader, ends=await reader.end_offsets([0]), waits_out_outages=False):
            self._keep(records)
        self._has_caught_up = True
        return self._report()

    def _keep(self, records: Iterable[Record]) -> None:
        for record in records:
            try:
                self._unreported.append(_decode(record.value or b""))
            except (ValueError, RecursionError):
                log.warning("Offset %d of %s is no announcement.", record.offset, self._reader.topic)

    def _report(self) -> list[Announcement]:
        news, self._unreported = self._unreported, []
        return news

    async def close(self) -> None:
        await self._reader.close()


class Epochs:
    def __init__(self, announcements: Announcements) -> None:
        self._announcements = announcements
        self._reading = asyncio.Lock()
        self._epochs: dict[int, int] = {}
        self._asked_at = float("-inf")

    async def of(self, partition: int) -> int:
        """As announced at some moment after this call began. Calls that overlap share one reading."""
        began = time.monotonic()
        async with self._reading:
            while self._asked_at < began or partition not in self._epochs:
                if time.monotonic() > began + FIRST_LEASE_SECONDS and partition not in self._epochs:
                    raise SetupError(f"No worker has ever held partition {partition}, so it has no epoch to pin.")
                is_fresh, asked_at = self._asked_at >= began, time.monotonic()
                for heard in await (self._announcements.news() if is_fresh else self._announcements.up_to_now()):
                    self._epochs[heard.partition] = max(heard.epoch, self._epochs.get(heard.partition, 0))
                self._asked_at = asked_at
            return self._epochs[partition]
