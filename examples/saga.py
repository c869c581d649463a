"""Reserves, charges and ships an order, and undoes it if a step fails or the warehouse is late.

The session is the order. Each step's SQL, state, follow-ups and timers commit together, exactly once.
"""

import os
from typing import Annotated

from pydantic import BaseModel, Field

from onceward import Answer, App, Context, NoOp, Refuse

SHIP_WITHIN_SECONDS = float(os.environ.get("SHIP_WITHIN_SECONDS", 60))

app = App("orders")

Name = Annotated[str, Field(pattern=r"^[\w -]{1,64}$")]


class Order(BaseModel):
    customer: Name
    item: Name


class Parcel(BaseModel):
    tracking: Name


@app.command("reserve", effects="transaction")
async def reserve(ctx: Context, order: Order) -> None:
    if ctx.state:
        raise Refuse("ALREADY_PLACED", "That order id is taken.")
    take_one = "UPDATE stock SET count = count - 1 WHERE item = $1 AND count > 0 RETURNING cents"
    cents = await ctx.db.fetchval(take_one, order.item)
    if cents is None:
        raise Refuse("OUT_OF_STOCK", f"There is no {order.item} left.")
    ctx.send("charge")
    timer = ctx.send("cancel", "it was not shipped in time", delay=SHIP_WITHIN_SECONDS)
    ctx.state.update(order.model_dump(), step="reserved", cents=cents, timer=timer)


@app.command("charge", effects="transaction")
async def charge(ctx: Context) -> NoOp | None:
    order = ctx.state
    if order.get("step") != "reserved":
        return NoOp()
    debit = "UPDATE wallets SET cents = cents - $2 WHERE customer = $1 AND cents >= $2 RETURNING true"
    if not await ctx.db.fetchval(debit, order["customer"], order["cents"]):
        raise Refuse("NO_FUNDS", "The wallet holds too little.")
    order["step"] = "paid"
    return None


@charge.on_settled
def compensate(ctx: Context, payload: None, answer: Answer) -> None:
    """However the charge came to fail, the cancellation commits with its disposition."""
    if answer.outcome != "succeeded":
        ctx.send("cancel", "the payment failed")


@app.command("ship", effects="transaction")
async def ship(ctx: Context, parcel: Parcel) -> None:
    order = ctx.state
    if order.get("step") != "paid":
        raise Refuse("NOT_SHIPPABLE", f"The order is {order.get('step', 'unknown')}.")
    await ctx.db.execute("INSERT INTO shipments VALUES ($1, $2)", ctx.session_id, parcel.tracking)
    ctx.cancel(order["timer"])
    order["step"] = "shipped"


@app.command("cancel", effects="transaction")
async def cancel(ctx: Context, reason: str) -> NoOp | None:
    order = ctx.state
    # The timer may have fired just as the parcel left.
    if order.get("step") not in ("reserved", "paid"):
        return NoOp()
    await ctx.db.execute("UPDATE stock SET count = count + 1 WHERE item = $1", order["item"])
    if order["step"] == "paid":
        refund = "UPDATE wallets SET cents = cents + $2 WHERE customer = $1"
        await ctx.db.execute(refund, order["customer"], order["cents"])
    ctx.cancel(order["timer"])
    order.update(step="cancelled", reason=reason)
    return None
