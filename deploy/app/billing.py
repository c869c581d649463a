"""The app that the Compose stack and the Kubernetes manifests run."""

import asyncio

from opentelemetry import trace
from pydantic import BaseModel, Field

from onceward import App, Context

app = App("billing")
tracer = trace.get_tracer("billing")


class Order(BaseModel):
    cents: int = Field(gt=0)
    # How long the imagined provider takes. Raise it to have time to kill a worker in mid-charge.
    seconds: float = Field(default=0.05, ge=0, le=15)


@app.command("charge")
async def charge(ctx: Context, order: Order) -> str:
    with tracer.start_as_current_span("payment provider"):
        await asyncio.sleep(order.seconds)
    ctx.state["charged_cents"] = ctx.state.get("charged_cents", 0) + order.cents
    return f"receipt-{ctx.idempotency_key}"
