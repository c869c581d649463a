"""The journal and the broker as the console sees them. Either may be down, and it must outlast that."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from onceward_contracts.problem import OncewardError
from onceward_journal import Journal, JournalUnavailableError, driver_for, open_journal

from ..kafka.group.lag import Lag

log = logging.getLogger("onceward")

JOURNAL_SECONDS = 15
SAMPLE_SECONDS = 5
_HISTORY_SECONDS = 24 * 3600


class JournalSource:
    def __init__(self, url: str, app: str) -> None:
        self._url = url
        self._app = app
        self._journal: Journal | None = None
        self._opening = asyncio.Lock()

    @asynccontextmanager
    async def use(self) -> AsyncIterator[Journal]:
        try:
            async with asyncio.timeout(JOURNAL_SECONDS):
                async with self._opening:
                    self._journal = self._journal or await open_journal(self._url, self._app, migrate=False)
                yield self._journal
        except TimeoutError:
            address = driver_for(self._url, self._app).address
            raise JournalUnavailableError(address, f"it gave no answer within {JOURNAL_SECONDS} seconds.") from None

    async def close(self) -> None:
        if self._journal is not None:
            await self._journal.close()


class LagWatch:
    """Samples in the background, so that no page waits for a broker. Kafka keeps no history of lag."""

    def __init__(self, lag: Lag | None) -> None:
        self._lag = lag
        self.is_configured = lag is not None
        self.error: str | None = None
        self.history: deque[tuple[int, int]] = deque(maxlen=int(_HISTORY_SECONDS / SAMPLE_SECONDS))
        self.latest: dict[int, int] | None = None

    async def run(self) -> None:
        if self._lag is None:
            return
        try:
            while True:
                try:
                    self.latest, self.error = await self._lag.read(), None
                    self.history.append((int(time.time() * 1000), sum(self.latest.values())))
                except OncewardError as error:
                    self.latest, self.error = None, error.prose()
                except Exception as error:
                    # Were this loop to end, its last reading would pass for the present one.
                    log.exception("The console could not read the lag.")
                    self.latest, self.error = None, f"The lag cannot be read ({type(error).__name__})."
                await asyncio.sleep(SAMPLE_SECONDS)
        finally:
            await self._lag.close()
