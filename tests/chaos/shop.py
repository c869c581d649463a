"""The app that the faults are aimed at. It has a kind for each mode, and a payload that says how to behave.

`seconds`     take this long, half before the effect and half after
`wait_before` wait until the rig's folder has a file of this name, and only then have the effect
`wait_after`  have the effect, and then wait for such a file
`retry`       ask to run again after so many seconds, the first time
`die`         kill the process, after the effect
`timer`       set a timer for so many seconds, in place of the session's last one
`send_to`     send a follow-up to that session
`since`       the ledger's size when the command was sent, which shortens the search of `reconcile`
"""

import asyncio
import os
import signal
from pathlib import Path

from onceward import App, Applied, Context, NotApplied, Retry
from tests.chaos.ledger import Ledger

KINDS = {
    "count": "state",
    "charge": "at_most_once",
    # No `reconcile` can speak for it, so a crash leaves it in doubt.
    "mail": "at_most_once",
    "upsert": "idempotent",
    "transfer": "transaction",
}
LEDGERED_KINDS = {kind for kind, effects in KINDS.items() if effects != "state"}


def build(name: str, folder: Path) -> App:
    app, ledger = App(name), Ledger(name, folder)

    async def linger(payload: dict, gate: str) -> None:
        if "seconds" in payload:
            await asyncio.sleep(payload["seconds"] / 2)
        while gate in payload and not (folder / payload[gate]).exists():
            await asyncio.sleep(0.02)

    def handler_with(effects: str):
        async def handle(ctx: Context, payload) -> None:
            if not payload:
                if effects == "state":
                    return
                payload = {}
            if "retry" in payload and ctx.attempt == 1:
                raise Retry(after=payload["retry"])
            await linger(payload, "wait_before")
            if effects == "transaction":
                await ledger.write_row(ctx)
            else:
                ledger.write(ctx, effects)
            await linger(payload, "wait_after")
            if "die" in payload:
                os.kill(os.getpid(), signal.SIGKILL)
            _follow_up(ctx, payload)

        return handle

    async def find_charge(ctx: Context, payload) -> Applied | NotApplied:
        return Applied(None) if ledger.find_or_void(ctx, (payload or {}).get("since", 0)) else NotApplied()

    for kind, effects in KINDS.items():
        on_doubt = "continue" if kind == "mail" else "park"
        # No test is to end by a handler's timeout, however slow the machine.
        app.command(kind, effects=effects, on_doubt=on_doubt, timeout=600)(handler_with(effects)).on_settled(_count)
    app.handlers["charge"].reconcile(find_charge)
    return app


async def _count(ctx: Context, payload, answer) -> None:
    if answer.disposition_kind == "applied":
        count = ctx.state["count"] = ctx.state.get("count", 0) + 1
        ctx.emit("counted", {"command_id": ctx.command_id, "count": count})


def _follow_up(ctx: Context, payload: dict) -> None:
    if "timer" in payload:
        if "timer" in ctx.state and ctx.cancel(ctx.state["timer"]):
            ctx.emit("cancelled", {"session_id": ctx.session_id, "command_id": ctx.state["timer"]})
        timer = ctx.state["timer"] = ctx.send("upsert", delay=payload["timer"])
        ctx.emit("sent", {"session_id": ctx.session_id, "command_id": timer})
    if target := payload.get("send_to"):
        ctx.emit("sent", {"session_id": target, "command_id": ctx.send("upsert", session_id=target)})
