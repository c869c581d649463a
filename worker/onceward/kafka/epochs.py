"""The epoch to pin a command to."""

import asyncio
import time

from ..errors import SetupError
from .announcements import Announcements

FIRST_LEASE_SECONDS = 15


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
