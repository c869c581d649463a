"""Turns traces and metrics on for one run, if anything is there to read them."""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext, suppress
from typing import TYPE_CHECKING

from ..core.engine import Engine
from ..core.ports import Observer
from ..kafka.broker import KafkaBroker
from . import providers
from .metrics import Metrics

if TYPE_CHECKING:
    from .tracing import Tracing

log = logging.getLogger("onceward")

FLUSH_SECONDS = 2


class Telemetry(Observer):
    """The core's observer. Its hooks are bound straight to whatever is on, so what is off costs no call."""

    def __init__(self, serves_http: bool) -> None:
        self.metrics: Metrics | None = None
        self._serves_http = serves_http
        self._pushes_metrics = False
        self._flushes: list[providers.Flush] = []

    @asynccontextmanager
    async def flushing(self) -> AsyncIterator[None]:
        """On the way out, export what is left, and give up on a collector that does not take it."""
        try:
            yield
        finally:
            if self.metrics is not None:
                self.metrics.update()
            # Daemon threads, since an export cannot be cancelled and must not keep the process alive.
            threads = [threading.Thread(target=_flush, args=[flush], daemon=True) for flush in self._flushes]
            for thread in threads:
                thread.start()
            deadline = time.monotonic() + FLUSH_SECONDS
            for thread in threads:
                await asyncio.to_thread(thread.join, deadline - time.monotonic())
            if any(thread.is_alive() for thread in threads):
                log.warning("The collector did not take the last telemetry within %g seconds.", FLUSH_SECONDS)

    def start(self, app: str, broker: KafkaBroker) -> AbstractContextManager[None]:
        """Enter this after the app's lifespan, which may install providers, and before the engine starts any task."""
        if providers.is_disabled():
            return nullcontext()
        self._flushes = providers.install(app, self._serves_http)
        self._pushes_metrics = providers.is_installed("metrics")
        if (tracing := _tracing(broker)) is None:
            return nullcontext()
        self.drops = tracing.drops
        self.begin = tracing.begin  # type: ignore[method-assign]
        return tracing.carrying()

    def measure(self, engine: Engine, broker: KafkaBroker) -> None:
        if self._pushes_metrics or self._serves_http:
            metrics = self.metrics = Metrics(engine, broker)
            self.handler_seconds = metrics.handler_seconds()
            self.committed = metrics.committed  # type: ignore[method-assign]
            self.lease_taken = metrics.lease_taken  # type: ignore[method-assign]
            engine.tasks.spawn(metrics.keep_current())
            if self._pushes_metrics:
                from . import metrics_otel

                engine.tasks.spawn(metrics_otel.feed(metrics))


def _tracing(broker: KafkaBroker) -> "Tracing | None":
    if not providers.is_installed("traces"):
        return None
    from ..kafka.spans import installed_tracer
    from .tracing import Tracing

    tracer = installed_tracer()
    return None if tracer is None else Tracing(tracer, broker)


def _flush(flush: providers.Flush) -> None:
    # The exporter has logged why.
    with suppress(Exception):
        flush()
