"""Reads the leases topic."""

import logging

import msgspec

from onceward_contracts.wire import Announcement

from .connection import Connection
from .reader import Reader

log = logging.getLogger("onceward")
_decode = msgspec.json.Decoder(Announcement).decode


class Announcements:
    def __init__(self, connection: Connection, topic: str) -> None:
        self._reader = Reader(connection, topic)
        self._unreported: list[Announcement] = []
        self._has_caught_up = False

    async def news(self) -> list[Announcement]:
        """At first all that there is. After that, what arrives within a second."""
        if not self._has_caught_up:
            return await self.up_to_now()
        await self._read()
        return self._report()

    async def up_to_now(self) -> list[Announcement]:
        reader = self._reader
        if not reader.positions:
            reader.seek(await reader.first_offsets([0]))
        end = (await reader.end_offsets([0]))[0]
        while reader.positions[0] < end:
            await self._read()
        self._has_caught_up = True
        return self._report()

    async def _read(self) -> None:
        for record in (await self._reader.read()).get(0, ()):
            try:
                self._unreported.append(_decode(record.value or b""))
            except (ValueError, RecursionError):
                log.warning("Offset %d of %s is no announcement.", record.offset, self._reader.topic)

    def _report(self) -> list[Announcement]:
        news, self._unreported = self._unreported, []
        return news

    async def close(self) -> None:
        await self._reader.close()
