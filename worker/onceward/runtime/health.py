"""Waits out outages, and keeps the signs of life that probes read."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import tenacity

from onceward_journal import JournalUnavailableError

from ..errors import BrokerUnavailableError

log = logging.getLogger("onceward")
Result = TypeVar("Result")

OUTAGES = (JournalUnavailableError, BrokerUnavailableError)
STALL_SECONDS = 90
_OUTAGE_WAIT = tenacity.wait_exponential(0.05, max=1) + tenacity.wait_random(0, 0.1)


class Health:
    """Which loops are at work and when each last moved, and which of them face an outage."""

    def __init__(self, monotonic: Callable[[], float]) -> None:
        self._monotonic = monotonic
        self._beats: dict[str, float] = {}
        self.outages: dict[str, str] = {}

    def beat(self, activity: str) -> None:
        self._beats[activity] = self._monotonic()

    def rest(self, activity: str) -> None:
        self._beats.pop(activity, None)

    def stalled(self) -> list[str]:
        """Waiting out an outage is not a stall, since a restart would not help."""
        return self.quiet_for(STALL_SECONDS)

    def quiet_for(self, seconds: float) -> list[str]:
        cutoff = self._monotonic() - seconds
        return [activity for activity, at in self._beats.items() if at < cutoff]

    def report(self, activity: str, outage: BaseException | None) -> None:
        if outage is None:
            if self.outages.pop(activity, None):
                log.info("%s works again.", activity.capitalize())
        else:
            if activity not in self.outages:
                log.warning("%s must wait. %s", activity.capitalize(), outage)
            self.outages[activity] = str(outage)

    async def persist(self, activity: str, call: Callable[..., Awaitable[Result]], *arguments: Any) -> Result:
        """Call until the journal or the broker answers."""

        async def once() -> Result:
            self.beat(activity)
            try:
                return await call(*arguments)
            except OUTAGES as outage:
                self.report(activity, outage)
                raise

        try:
            try:
                result = await once()
            except OUTAGES:
                retrying = tenacity.AsyncRetrying(wait=_OUTAGE_WAIT, retry=tenacity.retry_if_exception_type(OUTAGES))
                result = await retrying(once)
            self.report(activity, None)
            return result
        finally:
            self.rest(activity)
            self.outages.pop(activity, None)
