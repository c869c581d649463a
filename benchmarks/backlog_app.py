"""The benchmark's counter, whose very first command hangs until a file appears."""

import asyncio
import os
from pathlib import Path

from onceward import App, Context

app = App(os.environ["BENCH_APP"])


@app.command("count", effects="state", timeout=86_400)
async def count_unless_stuck(ctx: Context, payload) -> int:
    while ctx.session_id == "session-0" and not ctx.state and not Path(os.environ["BENCH_RELEASE"]).exists():
        await asyncio.sleep(0.1)
    total = ctx.state["count"] = ctx.state.get("count", 0) + 1
    return total
