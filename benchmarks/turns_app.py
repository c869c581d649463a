"""The turns that `benchmarks.turns` times. It stands apart so that the worker imports nothing else."""

import asyncio
import os

from onceward import App, Gate, Turn

app = App(os.environ.get("BENCH_APP", "bench"))


@app.turn
async def reply(turn: Turn, blocks: list[dict]) -> Gate | None:
    (order,) = blocks
    for number in range(order.get("tokens", 0)):
        turn.emit("text", {"text": "token ", "number": number})
        await asyncio.sleep(order["pause"])
        if number % 500 == 499:
            await turn.flush()
    return approval.open("Refund 40 EUR?", {"cents": 4000}, expires_in=86_400) if order["type"] == "ask" else None


@app.gate("approval", actions=["approve", "deny"])
async def approval(turn: Turn) -> None:
    pass
