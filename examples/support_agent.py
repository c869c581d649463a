"""A support agent that streams its reply, asks a person to approve a refund, and pays it at most once.

The worker:  onceward run examples.support_agent:app --bootstrap HOST:PORT --journal sqlite:///support.db
A chat:      ONCEWARD_BOOTSTRAP=HOST:PORT python -m examples.support_agent "Please refund 40 EUR"
"""

import asyncio
import logging
import os
import re
import sys
from collections.abc import AsyncIterator
from uuid import uuid4

from pydantic import BaseModel, Field

from onceward import Answer, App, Client, Context, Gate, GateResponse, OncewardError, Turn

log = logging.getLogger("support")
app = App(os.environ.get("SUPPORT_APP", "support"))


class Text(BaseModel):
    text: str


class Refund(BaseModel):
    cents: int = Field(gt=0)


class Note(BaseModel):
    note: str = ""


async def model(messages: list[dict]) -> AsyncIterator[str | Refund]:
    """Call your model here. Yield its text as it arrives, and a `Refund` when it calls that tool.

    An interrupt cancels this coroutine, which closes the request.
    """
    asked = re.search(r"refund\D*(\d{1,6})(?:[.,](\d\d))?", messages[-1]["content"], re.IGNORECASE)
    cents = int(asked[1]) * 100 + int(asked[2] or 0) if asked else 0
    reply = "I am sorry to hear that. I will ask a colleague." if cents else "How much should I refund?"
    for word in re.findall(r"\S+ ?", reply):
        await asyncio.sleep(0.02)
        yield word
    if cents:
        yield Refund(cents=cents)


@app.turn
async def reply(turn: Turn, blocks: list[Text]) -> Gate | None:
    turn.record({"role": "user", "content": "\n".join(block.text for block in blocks)})
    said, refund = "", None
    async for part in model(await turn.history(last=40)):
        if isinstance(part, Refund):
            refund = part
        else:
            said += part
            turn.emit("text", {"text": part})
    turn.record({"role": "assistant", "content": said})
    if refund is None:
        return None
    return approval.open(f"Refund {refund.cents / 100:.2f} EUR?", refund, expires_in=3 * 86_400)


# No worker holds anything while this waits, so it may be answered days and deploys later.
@app.gate(
    "approval",
    actions=["approve", "deny"],
    values=Note,
    authorize=lambda principal: principal.tenant == "staff",
    on_expiry="deny",
)
async def approval(turn: Turn, response: GateResponse, refund: Refund) -> None:
    if response.action == "approve":
        # A command of its own: whatever becomes of this turn, the money moves at most once.
        turn.send("refund", refund)
    said = "The refund is approved." if response.action == "approve" else "I am afraid that I cannot refund that."
    turn.emit("text", {"text": said})
    turn.record({"role": "assistant", "content": said})


@app.command("refund", effects="at_most_once")
async def pay_back(ctx: Context, refund: Refund) -> str:
    # Call your payment provider here, with `ctx.idempotency_key`.
    log.warning("Paying back %d cents under the key %s.", refund.cents, ctx.idempotency_key)
    return f"receipt-{ctx.idempotency_key[-8:]}"


@pay_back.on_settled
def tell_customer(ctx: Context, refund: Refund, answer: Answer) -> None:
    ctx.emit("refund_settled", {"outcome": answer.outcome, "receipt": answer.result})


async def chat(message: str) -> None:
    """Play both the customer and the colleague."""
    session, action = f"chat-{uuid4()}", None
    async with Client(app.name) as client:
        await client.create(session, message, command_id="hello")
        async for event in client.events(session):
            match event.name:
                case "text":
                    print(event.data["text"], end="", flush=True)
                case "gate_opened":
                    typed = await asyncio.to_thread(input, f"\n{event.data['prompt']} [y/N] ")
                    action = "approve" if typed.strip().lower() in ("y", "yes") else "deny"
                    colleague = {"tenant": "staff", "subject": "terminal", "kind": "actor"}
                    gate_id = event.data["gate_id"]
                    await client.respond(session, gate_id, action, command_id=gate_id, principal=colleague)
                case "refund_settled":
                    print(f"\nThe refund {event.data['outcome']}: {event.data['receipt']}")
                    break
                case "turn_completed" if action != "approve":
                    print()
                    break
                case "turn_failed" | "turn_interrupted":
                    sys.exit(f"\nThe turn ended early: {event.data}")


if __name__ == "__main__":
    try:
        asyncio.run(chat(" ".join(sys.argv[1:]) or "Please refund 40 EUR"))
    except OncewardError as error:
        sys.exit(str(error))
