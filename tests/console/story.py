"""A real run that leaves one of everything for the console to show."""

import asyncio
from contextlib import asynccontextmanager, suppress

from onceward import App, CallError, Failure, NotApplied, Refuse
from onceward.console import Access, serving
from tests.rig import eventually

TOKEN = "a-token-for-these-tests"
PRIVATE = "card-4242"
MARKUP = "<img src=x onerror=\"document.title='ran'\"></td>{{7*7}}"
ODD_SESSION = f"../{MARKUP}\0 a+b&c=%41#"
ODD_COMMAND = "-\x1b[31m\r\n\u202e'$(x)"


def shop(name, started=None):
    app = App(name)

    @app.command("charge")
    async def charge(ctx, order):
        match order["then"]:
            case "hang":
                started.put_nowait(None)
                await asyncio.Future()
            case "doubt":
                raise Failure("unknown", TimeoutError())
            case "refuse":
                raise Refuse("DECLINED", MARKUP, {"card": PRIVATE})
        ctx.state["card"] = PRIVATE
        ctx.emit("charged", {"card": PRIVATE})
        return {"card": PRIVATE}

    @charge.reconcile
    async def find(ctx, order):
        return NotApplied() if ctx.session_id == "order-void" else None

    @charge.on_settled
    def record(ctx, order, answer):
        if order["then"] == "hold":
            raise RuntimeError

    @app.turn
    async def reply(turn, blocks):
        return refund.open(blocks[0]["text"], data={"card": PRIVATE})

    @app.gate("refund", actions=["approve", "deny"])
    async def refund(turn, response, data): ...

    return app


async def charge(client, session_id, then, command_id="c1"):
    with suppress(CallError):
        payload = {"then": then, "card": PRIVATE, "note": MARKUP}
        await client.call(session_id, "charge", payload, command_id=command_id, timeout=90)


async def answered(rig, session_id, how):
    async def answer():
        return next(
            (each for each in await rig.read() if (each["session_id"], each["type"]) == (session_id, how)), None
        )

    return await eventually(answer)


async def play(rig):
    """The first worker leaves in the middle of two charges. The second closes one, and doubts the other."""
    started = asyncio.Queue()
    app = shop(rig.name, started)
    await rig.create_topics()
    async with rig.client() as client:
        async with rig.worker(app, drain_seconds=0):
            await client.send("chat", "input", command_id="c1", blocks=[{"type": "text", "text": f"Refund? {MARKUP}"}])
            await rig.read("events", at_least=2)  # The turn has started, and has opened its gate.
            for then in ("succeed", "refuse", "hold"):
                await charge(client, f"order-{then}", then)
            await charge(client, ODD_SESSION, "doubt", ODD_COMMAND)
            for session_id in ("order-hang", "order-void"):
                await client.send(session_id, "charge", {"then": "hang"}, command_id="c1")
                await started.get()
        async with rig.worker(app):
            await charge(client, "order-succeed", "succeed", "c2")
            await answered(rig, "order-hang", "in_doubt")
            await answered(rig, "order-void", "settled")


@asynccontextmanager
async def console(rig, token=None, *, may_resolve=False, hosts=(), **changes):
    access = Access("127.0.0.1:0", token, may_resolve=may_resolve, hosts=hosts)
    async with serving(rig.name, rig.settings(**changes), access) as address:
        yield address
