"""Charges cards through a provider that is flaky, and that would charge twice if it were asked twice."""

import os
from contextlib import asynccontextmanager

import aiohttp
from pydantic import BaseModel, PositiveInt

from onceward import Answer, App, Applied, Context, NoOp, NotApplied, Refuse, Retry

PROVIDER_URL = os.environ.get("PROVIDER_URL", "http://127.0.0.1:8099")

provider: aiohttp.ClientSession


@asynccontextmanager
async def lifespan(app: App):
    global provider
    async with aiohttp.ClientSession(PROVIDER_URL) as provider:
        yield


app = App("payments", lifespan=lifespan)


class Payment(BaseModel):
    card: str
    cents: PositiveInt


@app.command("charge", timeout=10)
async def charge(ctx: Context, payment: Payment) -> str | NoOp:
    # The session is the order. Even under a new command id, it is paid only once.
    if "receipt" in ctx.state:
        return NoOp(ctx.state["receipt"])
    try:
        reply = await provider.post("/charges", json={"key": ctx.idempotency_key, **payment.model_dump()})
    except aiohttp.ClientConnectorError:
        # No connection was made, so nothing happened.
        raise Retry(after=2) from None
    async with reply:
        if reply.status == 429:
            raise Retry(after=1)
        if reply.status == 402:
            raise Refuse("CARD_DECLINED", "The card was declined.")
        # After any other error the money may have moved, so `find_charge` is asked.
        reply.raise_for_status()
        return (await reply.json())["receipt"]


@charge.reconcile
async def find_charge(ctx: Context, payment: Payment) -> Applied | NotApplied:
    # "Not found" would not do, since the call could still land. The provider voids a key that it has not seen.
    async with provider.post(f"/charges/{ctx.idempotency_key}/find-or-void", raise_for_status=True) as reply:
        receipt = (await reply.json())["receipt"]
    return Applied(receipt) if receipt else NotApplied()


@charge.on_settled
def record(ctx: Context, payment: Payment, answer: Answer) -> None:
    """Runs whoever decided: the handler, `find_charge` or an operator."""
    if answer.disposition_kind == "applied":
        ctx.state["receipt"] = answer.result
        ctx.emit("paid", {"cents": payment.cents, "receipt": answer.result})
