"""/livez, /readyz and /metrics. The worker's own event loop serves them, so a blocked loop fails every probe."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web

from ..errors import SetupError
from ..runtime.health import Health
from ..settings import flag
from . import metrics_prometheus
from .setup import Telemetry

log = logging.getLogger("onceward")

# A server that has gone silent is reported only when a long timeout ends. Readiness does not wait for that.
SILENCE_SECONDS = 10


class Probes:
    def __init__(self, health: Health, telemetry: Telemetry, stop: asyncio.Event) -> None:
        self._health = health
        self._telemetry = telemetry
        self._stop = stop
        # Set once there is a worker to ask.
        self.has_started: Callable[[], bool] = lambda: False

    @asynccontextmanager
    async def serving(self, addresses: str) -> AsyncIterator[None]:
        routes = web.Application()
        routes.add_routes(
            [web.get("/livez", self._livez), web.get("/readyz", self._readyz), web.get("/metrics", self._metrics)]
        )
        runner = web.AppRunner(routes, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        try:
            for address in addresses.split(","):
                await _listen(runner, address)
            yield
        finally:
            await runner.cleanup()

    async def _livez(self, request: web.Request) -> web.Response:
        return _verdict([f"stalled: {activity}" for activity in self._health.stalled()])

    async def _readyz(self, request: web.Request) -> web.Response:
        if self._stop.is_set():
            return _verdict(["draining"])
        # Only the activity is named: anyone may ask, and the log has the addresses and causes.
        waiting = sorted({*self._health.outages, *self._health.quiet_for(SILENCE_SECONDS)})
        return _verdict([*([] if self.has_started() else ["starting"]), *(f"waiting: {each}" for each in waiting)])

    async def _metrics(self, request: web.Request) -> web.Response:
        if metrics := self._telemetry.metrics:
            await metrics.take_census()
            metrics.update()
        page = metrics_prometheus.render(metrics)
        return web.Response(body=page, headers={"Content-Type": metrics_prometheus.CONTENT_TYPE})


def _verdict(faults: list[str]) -> web.Response:
    return web.Response(status=503 if faults else 200, text="\n".join(faults or ["ok"]) + "\n")


async def _listen(runner: web.AppRunner, address: str) -> None:
    host, _, port = address.rpartition(":")
    try:
        await web.TCPSite(runner, host.strip("[]"), int(port)).start()
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise SetupError(f"Cannot listen on {address} for {flag('http')}: {reason or error}.") from None
    log.info("Probes and metrics are at http://%s:%d.", host, runner.addresses[-1][1])
