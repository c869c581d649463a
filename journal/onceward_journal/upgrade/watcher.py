"""Who hears how an upgrade is going."""

import logging
import time
from typing import Protocol

log = logging.getLogger("onceward")

PROGRESS_SECONDS = 10


class Watcher(Protocol):
    def say(self, text: str) -> None: ...

    def warn(self, text: str) -> None: ...

    def copied(self, count: int, total: int) -> None:
        """So many of the finished commands are in their new place, whoever has put them there."""


class LogWatcher:
    def __init__(self) -> None:
        self._quiet_until = 0.0

    def say(self, text: str) -> None:
        log.info("%s", text)

    def warn(self, text: str) -> None:
        log.warning("%s", text)

    def copied(self, count: int, total: int) -> None:
        if total and time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + PROGRESS_SECONDS
            self.say(f"Copied {count:,} of {total:,} finished commands ({count * 100 // total}%).")
