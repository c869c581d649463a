"""A user's app, named like one of the repository's own folders. Strict mypy fails on an ignore that is not needed."""

from typing import assert_type

from pydantic import BaseModel

from onceward import Answer, App, Applied, Client, CommandView, Context, Gate, NotApplied, Reader, Turn
from onceward.testing import Harness

app = App("installed")


class Order(BaseModel):
    cents: int


@app.command("charge")
async def charge(ctx: Context, order: Order) -> str:
    assert_type(ctx.idempotency_key, str)
    return f"receipt for {order.cents}"


@charge.reconcile
async def find_charge(ctx: Context, order: Order) -> Applied | NotApplied | None:
    return None


@app.turn
async def reply(turn: Turn, blocks: list[dict[str, str]]) -> Gate | None:
    return None


async def for_mypy(ctx: Context, client: Client, reader: Reader, harness: Harness) -> None:
    assert_type(await charge(ctx, Order(cents=1)), str)
    assert_type(await find_charge(ctx, Order(cents=1)), Applied | NotApplied | None)
    assert_type(await client.call("order-1", "charge", command_id="charge-1"), Answer)
    assert_type(await reader.command("order-1", "charge-1"), CommandView | None)
    assert_type(await harness.call("order-1", "charge"), Answer)
    await charge(ctx, 1)  # type: ignore[arg-type]
    await client.call("order-1", "charge")  # type: ignore[call-arg]
    app.command("refund", effects="once")  # type: ignore[arg-type]
    from onceward import Ap  # type: ignore[attr-defined]  # noqa: F401
