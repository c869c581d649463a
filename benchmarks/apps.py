"""The benchmark's work as an Onceward app: add one to the session's counter, and answer with it.

Each kind does that work through one feature.
"""

import asyncio
import os
import uuid

import pydantic

from onceward import App, Context, Retry, SourceRecord

app = App(os.environ.get("BENCH_APP", "bench"), source=os.environ.get("BENCH_SOURCE"))
BALLAST = {f"item-{number}": {"count": number, "note": "n" * 60} for number in range(1000)}


class Note(pydantic.BaseModel):
    note: str


class Referenced(Note):
    reference: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4)


def count(ctx: Context, payload) -> int:
    total = ctx.state["count"] = ctx.state.get("count", 0) + 1
    return total


async def count_in_loop(ctx: Context, payload) -> int:
    total = ctx.state["count"] = ctx.state.get("count", 0) + 1
    return total


for effects in ("state", "at_most_once", "idempotent"):
    app.command(effects, effects=effects)(count_in_loop)
app.command("threaded")(count)
app.command("limited", effects="state", concurrency=64, rate=1_000_000)(count_in_loop)


@app.command("slow")
async def slow(ctx: Context, payload) -> int:
    await asyncio.sleep(0.05)
    return count(ctx, payload)


@app.command("typed", effects="state")
async def typed(ctx: Context, payload: Note) -> int:
    return count(ctx, payload)


@app.command("drawn", effects="state")
async def drawn(ctx: Context, payload: Referenced) -> int:
    return count(ctx, payload)


@app.command("large_state", effects="state")
async def large_state(ctx: Context, payload) -> int:
    ctx.state.setdefault("ballast", BALLAST)
    return count(ctx, payload)


@app.command("retried")
async def retried(ctx: Context, payload) -> int:
    if ctx.attempt == 1:
        raise Retry(after=0)
    return count(ctx, payload)


@app.command("timer", effects="state")
async def timer(ctx: Context, payload) -> int:
    ctx.cancel(ctx.state.get("timer", ""))
    ctx.state["timer"] = ctx.send("state", delay=3600)
    return count(ctx, payload)


if os.environ.get("ONCEWARD_JOURNAL", "").startswith("postgresql"):

    @app.command("transaction", effects="transaction")
    async def transaction(ctx: Context, payload) -> int:
        await ctx.db.execute("INSERT INTO notes VALUES ($1, $2)", ctx.command_id, payload["note"])
        return count(ctx, payload)


if app.source:

    @app.decode
    async def decode(record: SourceRecord) -> dict:
        return record.json()
