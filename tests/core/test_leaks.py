"""Nothing of one command is visible to another, except through the state."""

import asyncio
import decimal
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Annotated

import pytest
from pydantic import AfterValidator

from onceward import App, Applied, Failure, SourceRecord
from onceward.relay.decoding import Decoder
from onceward.testing import Harness
from tests.roles.direct.ledger_app import admitted

user = ContextVar("user", default="nobody")


@asynccontextmanager
async def lifespan(app):
    user.set("lifespan")
    yield


async def test_all_code_starts_from_the_lifespans_context_variables():
    app, seen = App("desk", lifespan=lifespan), []

    def look(name, value=None):
        seen.append((name, user.get()))
        user.set(name)
        return value

    async def wait_and_look(ctx):
        look("handler")
        await asyncio.sleep(1)
        return user.get()

    @app.command("doubt")
    async def doubt(ctx, payload: Annotated[int, AfterValidator(lambda number: look("validator", number))]):
        look("handler")
        raise Failure("unknown", TimeoutError())

    @app.turn
    async def reply(turn):
        look("turn")
        turn.send("wait")

    app.command("wait", effects="state")(wait_and_look)
    app.command("thread")(lambda ctx: look("thread"))
    app.command("wrapped")(lambda ctx: wait_and_look(ctx))
    doubt.reconcile(lambda ctx: look("reconcile", Applied()))
    doubt.on_settled(lambda ctx: look("on_settled"))

    async with Harness(app) as worker:
        # The first keeps the lane busy, so that one task runs them all.
        for kind in ["wait", "doubt", "thread", "wrapped"] * 2:
            await worker.send("s", kind, 1)
        for _ in range(2):
            await worker.send("s", "input", blocks=[{"type": "text"}])
        await worker.advance(30)
        results = {answer.result for answer in worker.answers() if answer.command_kind in ("wait", "wrapped")}
    assert {name for name, _ in seen} == {"handler", "validator", "turn", "thread", "reconcile", "on_settled"}
    assert ({value for _, value in seen}, results) == ({"lifespan"}, {"handler"})


@pytest.mark.parametrize("is_async", [True, False])
async def test_a_decoder_starts_afresh_for_each_record(is_async):
    app, seen = App("desk", source="theirs"), []

    def decode(record):
        seen.append(user.get())
        user.set("decoder")

    async def decode_in_loop(record):
        decode(record)

    app.decode(decode_in_loop if is_async else decode)
    await Decoder(app.decoder, app.program).decode([SourceRecord(b""), SourceRecord(b"")])
    assert seen == ["nobody"] * 2


def of(tenant, subject="clerk"):
    return tenant and {"tenant": tenant, "subject": subject, "kind": "actor"}


@pytest.mark.parametrize(("first", "second"), [("north", "south"), ("north", None), (None, "south")])
@pytest.mark.parametrize("is_in_doubt", [False, True])
async def test_the_same_ids_under_another_tenant_are_a_conflict_that_tells_nothing(first, second, is_in_doubt):
    app = App("desk")

    @app.command("bill")
    async def bill(ctx):
        if is_in_doubt:
            raise Failure("unknown", TimeoutError())
        return "the first tenant's invoice"

    async with Harness(app) as worker:
        own = await worker.call("s", "bill", 1, command_id="c", principal=of(first))
        right, wrong = [await worker.call("s", "bill", guess, command_id="c", principal=of(second)) for guess in (1, 2)]
        colleague = await worker.call("s", "bill", 1, command_id="c", principal=of(first, "other"), metadata={"a": ""})
    assert (right.type, right.result, right.error["details"]["differs"]) == ("rejected", None, ["principal"])
    assert right.error == wrong.error
    assert own.runtime_command_id not in str(right.error)
    assert (colleague.duplicate, colleague.result) == (True, own.result)


async def test_decimals_settings_stay_with_their_command():
    app = App("desk")

    @app.command("price", effects="state")
    async def price(ctx):
        rounded = str(decimal.Decimal("2.679").quantize(decimal.Decimal("0.01")))
        decimal.getcontext().rounding = decimal.ROUND_DOWN
        return rounded

    # As any arithmetic at import would, this makes the settings before the worker starts.
    with decimal.localcontext():
        async with Harness(app) as worker:
            assert [(await worker.call(name, "price")).result for name in "ab"] == ["2.68"] * 2


async def test_one_direct_callers_context_variables_do_not_reach_anothers_command(tmp_path):
    app, both_are_open = App("desk"), asyncio.Barrier(2)
    app.command("note")(lambda ctx: user.get())

    async def request(name):
        user.set(name)
        async with app.open(f"sqlite:///{tmp_path}/journal.db", name) as session:
            await both_are_open.wait()
            return (await session.apply(admitted("c", session.lease_epoch))).result

    assert await asyncio.gather(request("ada"), request("bob")) == ["nobody"] * 2
