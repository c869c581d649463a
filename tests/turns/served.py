"""An app for worker processes. Each call of its code leaves a line in a file, where no journal can undo it."""

import asyncio
import os
from pathlib import Path

from onceward import App

app = App(os.environ["TEST_APP"])


def note(what):
    with Path(os.environ["TEST_FOLDER"], "calls").open("a") as calls:
        calls.write(f"{os.getpid()} {what}\n")


@app.turn
async def reply(turn, blocks):
    note(text := blocks[0]["text"])
    if text == "wait":
        turn.emit("waiting")
        await asyncio.Event().wait()
    return permit.open("May I?") if text == "ask" else None


@app.gate("permit", actions=["approve"])
async def permit(turn, response):
    note(response.action)
