"""An app with every sort of payload, and commands that it rejects."""

import os
from datetime import date
from typing import Annotated, Literal

from pydantic import BaseModel, Field, create_model

from examples.notebook import notebook, origin
from onceward import App, Failure, NoOp, Refuse


class Card(BaseModel):
    method: Literal["card"]
    number: str


class Bank(BaseModel):
    method: Literal["bank"]
    iban: str


class Order(BaseModel):
    cents: int = Field(ge=0)
    pay: Annotated[Card | Bank, Field(discriminator="method")] | None = None
    window: tuple[date, int] | None = None
    parts: list["Order"] = []
    discriminator: str = ""


def shop(name):
    app = App(name)

    @app.command("charge")
    async def charge(ctx, order: Order):
        """Take a payment."""
        ctx.emit("charged", {"cents": order.cents})
        match order.cents:
            case 0:
                return NoOp()
            case 1:
                raise Refuse("TOO_SMALL", "Charge more.")
            case 2:
                raise Failure("unknown", TimeoutError())
            case 3:
                raise RuntimeError
        return order.cents

    # Its models have the names of another kind's, and of a wire record.
    OtherCard = create_model("Card", suit=(str, ...))
    Deal = create_model("Deal", card=(OtherCard, ...), event=(create_model("Event", at=(int, 0)) | None, None))

    @app.command("cards/deal:v2", effects="state")
    async def deal(ctx, hand: Deal | None): ...

    @app.command("ping", effects="state")
    async def ping(ctx, anything): ...

    @app.command("add", effects="state", schema=notebook.create, metadata=origin)
    async def add(ctx, entity): ...

    return app


app = shop(os.environ.get("TEST_APP", "shop"))


def command(kind="charge", payload=None, **members):
    return {"session_id": "s", "command_id": "c", "command_kind": kind, "payload": payload} | members


NOTE = {"type": "note", "id": "n1", "title": "Hi"}

# Each with its code, and words that its message must have.
FAULTY = [
    ([], "MALFORMED_RECORD", "a list, not an object"),
    (command("ping", session_id=None), "INVALID_MEMBER", "'session_id' must be text, but is missing"),
    (command("ping", command_id=17), "INVALID_MEMBER", "must be text, not a number"),
    (command("ping", command_id="x" * 257), "INVALID_MEMBER", "1 to 256 bytes"),
    (command("ping", leaseEpoch=1), "UNKNOWN_MEMBER", "Did you mean 'lease_epoch'?"),
    (command("ping", lease_epoch=0), "INVALID_MEMBER", "from 1 to"),
    (command("ping", runtime_command_id="00000000-0000-0000-0000-000000000000"), "INVALID_MEMBER", "not all zeros"),
    (command("ping", start_by="2031-03-09 07:05"), "INVALID_MEMBER", "such as 2031-03-09T07:05:00Z"),
    (command("ping", principal={"tenant": "t", "subject": "s", "kind": "servce"}), "INVALID_MEMBER", "'service'?"),
    (command("ping", metadata={"Via": "x"}), "INVALID_MEMBER", "keys match"),
    (command("ping", metadata={"via": 1}), "INVALID_MEMBER", "at 'via' must be text"),
    (command("ping", blocks=[{"type": "text"}]), "INVALID_MEMBER", "belongs to 'create' and 'input'"),
    (command("chrage"), "UNKNOWN_KIND", "Did you mean 'charge'?"),
    (command("charge"), "INVALID_PAYLOAD", "At 'payload': Input should be an object"),
    (command("charge", {"cent": 5}), "INVALID_PAYLOAD", "Did you mean 'cents'?"),
    (command("charge", {"cents": 5, "pay": {"method": "cash"}}), "INVALID_PAYLOAD", "Allowed: 'card', 'bank'."),
    (command("charge", {"cents": 5, "parts": [{"cents": -1}]}), "INVALID_PAYLOAD", "At 'payload.parts[0].cents'"),
    (command("charge", {"cents": 5, "window": ["2031-03-09", "x"]}), "INVALID_PAYLOAD", "At 'payload.window[1]'"),
    (command("cards/deal:v2", {"card": {"method": "card", "number": ""}}), "INVALID_PAYLOAD", "'payload.card.suit'"),
    (command("add", NOTE | {"type": "notes"}), "UNKNOWN_ENTITY_TYPE", "Did you mean 'note'?"),
    (command("add", NOTE, metadata={"via": "robot"}), "INVALID_ENUM_VALUE", "'agent', 'import', 'person'"),
]
