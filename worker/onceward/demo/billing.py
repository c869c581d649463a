"""The app that the demo's workers run."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp

from onceward_contracts.invocation import Applied, NotApplied

from ..api.context import Context
from ..app import App

bank: aiohttp.ClientSession


@asynccontextmanager
async def lifespan(app: App) -> AsyncIterator[None]:
    global bank
    async with aiohttp.ClientSession(os.environ["ONCEWARD_DEMO_BANK"], raise_for_status=True) as bank:
        yield


app = App(os.environ["ONCEWARD_DEMO_APP"], lifespan=lifespan)


@app.command("charge")
async def charge(ctx: Context) -> Any:
    async with bank.post("/charge", json={"key": ctx.idempotency_key, "payment": ctx.command_id}) as reply:
        return await reply.json()


@charge.reconcile
async def find_charge(ctx: Context) -> Applied | NotApplied:
    async with bank.post("/find-or-void", json={"key": ctx.idempotency_key}) as reply:
        receipt = await reply.json()
    return Applied(receipt) if receipt else NotApplied()
