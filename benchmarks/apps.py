"""The benchmark's work as an Onceward app: add one to the session's counter, and answer with it."""

import os

from onceward import App, Context

app = App(os.environ.get("BENCH_APP", "bench"))


async def count(ctx: Context, payload) -> int:
    total = ctx.state["count"] = ctx.state.get("count", 0) + 1
    return total


for effects in ("state", "at_most_once", "idempotent"):
    app.command(effects, effects=effects)(count)
