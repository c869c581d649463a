"""The outside world: a bank in another process than the workers, which charges as often as it is asked."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Literal

from aiohttp import web


class Bank:
    def __init__(self) -> None:
        # The payment of each charge made. Nothing here drops a repeat.
        self.ledger: list[str] = []
        # Payments whose call is to hang, either side of taking the money, and those that now do.
        self.stalls: dict[str, Literal["before", "after"]] = {}
        self.stalled: set[str] = set()
        self._receipts: dict[str, int] = {}
        self._voided: set[str] = set()
        self._thawed = asyncio.Event()

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[str]:
        """Yield its URL, on loopback."""
        app = web.Application()
        app.add_routes([web.post("/charge", self._charge), web.post("/find-or-void", self._find_or_void)])
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}"
        finally:
            self.thaw()
            await runner.cleanup()

    def thaw(self) -> None:
        """Let the calls that hang go on, as a dead worker's requests can."""
        self._thawed.set()

    async def _charge(self, request: web.Request) -> web.Response:
        call = await request.json()
        key, payment = call["key"], call["payment"]
        stall = self.stalls.pop(payment, None)
        if stall == "before":
            await self._hang(payment)
        if key in self._voided:
            raise web.HTTPConflict(text="That key is void.")
        self.ledger.append(payment)
        receipt = self._receipts[key] = len(self.ledger)
        if stall == "after":
            await self._hang(payment)
        return web.json_response(receipt)

    async def _hang(self, payment: str) -> None:
        self.stalled.add(payment)
        await self._thawed.wait()
        self.stalled.remove(payment)

    async def _find_or_void(self, request: web.Request) -> web.Response:
        key = (await request.json())["key"]
        if key not in self._receipts:
            self._voided.add(key)
        return web.json_response(self._receipts.get(key))
