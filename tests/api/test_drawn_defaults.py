"""A `default_factory` gives one value for all of a command's attempts and hooks."""

import asyncio
import copy
import dataclasses
import os
import random
import secrets
import threading
from datetime import datetime
from typing import Annotated, Any
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, Field, PrivateAttr, SecretStr, model_validator
from typing_extensions import TypedDict

from onceward import App, Applied, Retry
from onceward.testing import Harness

today = ["Monday"]


@dataclasses.dataclass(frozen=True)
class Line:
    sku: str
    reference: UUID = dataclasses.field(default_factory=uuid4)


class Stamp(BaseModel, frozen=True):
    at: datetime = Field(default_factory=lambda: datetime.now(ZoneInfo("Asia/Tokyo")))


class Note(TypedDict):
    key: Annotated[str, Field(default_factory=secrets.token_hex)]


class Payment(BaseModel):
    lines: tuple[Line, ...] = ()
    note: Note | None = None
    stamp: Stamp = Field(default_factory=Stamp)
    day: str = Field(default_factory=lambda: today[0])
    number: int = Field(default_factory=lambda: uuid4().int)
    salt: bytes = Field(default_factory=lambda: os.urandom(8))
    token: SecretStr = Field(default_factory=lambda: SecretStr(secrets.token_hex()))
    picks: list[UUID] = Field(default_factory=lambda: [uuid4() for _ in range(random.randrange(4))])
    extras: dict[str, Any] = Field(default_factory=lambda: {"id": uuid4()})
    api_key: SecretStr = Field(default_factory=lambda: SecretStr(str.lower("FROM-THE-ENVIRONMENT")))
    label: str = ""
    _nonce: UUID = PrivateAttr(default_factory=uuid4)

    @model_validator(mode="after")
    def derive_label(self):
        self.lines = tuple(sorted(self.lines, key=lambda line: line.reference))
        self.label = f"payment {self.number}"
        return self


SENT = {"lines": [{"sku": sku} for sku in "abc"], "note": {}}


@pytest.fixture(autouse=True)
def monday():
    today[0] = "Monday"


async def test_attempts_and_hooks_see_one_value_across_crashes():
    app, seen = App("bank"), []

    def look(payment):
        seen.append(copy.deepcopy(payment))
        payment.picks.append(uuid4())
        today[0] = "Tuesday"

    @app.command("pay")
    async def pay(ctx, payment: Payment):
        look(payment)
        if ctx.attempt == 1:
            raise Retry(after=60)
        await asyncio.sleep(30)

    pay.reconcile(lambda ctx, payment: look(payment) or Applied())
    pay.on_settled(lambda ctx, payment: look(payment))

    async with Harness(app) as worker:
        command_id = await worker.send("s", "pay", SENT)
        ((stored,),) = await worker.journal.driver.query("SELECT body FROM journal.pending")
        assert b"from-the-environment" not in stored
        await worker.restart()
        await worker.advance(61)
        await worker.crash()
        await worker.restart()
        assert worker.answer("s", command_id).outcome == "succeeded"
        assert (await worker.call("s", "pay", SENT, command_id=command_id)).duplicate
        await worker.send("s", "pay", SENT)
    *same, other = seen
    assert same == [same[0]] * 4
    assert [each.model_fields_set for each in same] == [{"lines", "note", "label"}] * 4
    assert {str(each.stamp.at.tzinfo) for each in same} == {"Asia/Tokyo"}
    assert (same[0].day, same[0].label) == ("Monday", f"payment {same[0].number}")
    assert len({same[0].lines[0].reference, same[0].lines[1].reference, other.lines[0].reference}) == 3


class Guarded(BaseModel, arbitrary_types_allowed=True):
    _lock: object = PrivateAttr(default_factory=threading.Lock)


async def test_a_default_with_no_json_form_is_drawn_anew():
    app = App("bank")

    @app.command("pay")
    async def pay(ctx, guarded: Guarded):
        if ctx.attempt == 1:
            raise Retry
        return guarded._lock.locked()

    async with Harness(app) as worker:
        assert (await worker.call("s", "pay", {})).result is False


async def test_a_turn_and_a_gates_handler_that_run_again():
    app, seen = App("desk"), []

    async def look(turn, *arguments):
        seen.append(arguments)
        await asyncio.sleep(60 if turn.attempt == 1 else 0)

    @app.turn(effects="idempotent")
    async def reply(turn, blocks: set[Line]):
        await look(turn, blocks)
        return ask.open("Pay?", {"sku": "b"})

    @app.gate("ask", actions=["pay"], values=Payment, effects="idempotent")
    async def ask(turn, response, line: Line):
        await look(turn, response.values, line)

    async with Harness(app) as worker:
        await worker.input("s", [{"type": "line", "sku": "a"}])
        await worker.crash()
        await worker.restart()
        await worker.respond("s", (await worker.gates())[0].gate_id, "pay", SENT)
        await worker.crash()
        await worker.restart()
    assert seen == [seen[0]] * 2 + [seen[2]] * 2


async def test_defaults_deep_in_lists_of_models():
    app, seen = App("bank"), []

    @app.command("pay")
    async def pay(ctx, runs: list[list[Payment]]):
        seen.append(runs)
        if ctx.attempt < 4:
            raise Retry

    async with Harness(app) as worker:
        await worker.call("s", "pay", [[SENT, SENT], [SENT, {}]])
    assert seen == [seen[0]] * 4
