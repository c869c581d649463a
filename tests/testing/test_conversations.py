"""Turns, gates and source topics in the harness."""

import asyncio

from onceward import App
from onceward.api.source import SourceRecord
from onceward.testing import Harness

DAY = 86_400


def support():
    app = App("support")

    @app.turn
    async def reply(turn, blocks):
        await asyncio.sleep(5)
        turn.emit("text", blocks[0]["text"])
        return refund.open("Refund?", data=40, expires_in=DAY)

    @app.gate("refund", actions=["approve", "deny"], on_expiry="deny")
    async def refund(turn, response, cents):
        turn.emit(response.action, cents)

    return app


def names(worker):
    return [event.name for event in worker.events("chat")]


async def test_a_gate_outlives_a_crash_and_is_answered():
    async with Harness(support()) as worker:
        await worker.input("chat", "Hello")
        assert names(worker) == ["turn_started"]
        await worker.advance(5)
        await worker.crash()
        await worker.restart()
        (gate,) = await worker.gates("chat")
        assert (await worker.respond("chat", gate.gate_id, "approve")).disposition_kind == "applied"
        assert (names(worker)[-2:], await worker.gates()) == (["approve", "turn_completed"], [])


async def test_a_gate_expires_when_the_clock_gets_there():
    async with Harness(support()) as worker:
        await worker.input("chat", "Hello")
        await worker.advance(DAY)
        assert len(await worker.gates()) == 1
        await worker.advance(10)
        assert names(worker)[-2:] == ["deny", "turn_completed"]


async def test_an_interrupt_stops_a_turn():
    async with Harness(support()) as worker:
        await worker.input("chat", "Hello")
        assert (await worker.interrupt("chat")).disposition_kind == "applied"
        await worker.advance(60)
        assert names(worker) == ["turn_started", "turn_interrupted"]


async def test_a_record_of_the_source_is_decoded_skipped_or_rejected():
    app = App("mailer", source="signups")

    @app.decode
    def decode(record):
        user = record.json()
        return record.command(user["id"], "welcome", user["email"]) if "email" in user else None

    @app.command("welcome")
    async def welcome(ctx, email: str):
        return email

    async with Harness(app) as worker:
        signup = SourceRecord(b'{"id": "u1", "email": "a@example.org"}')
        first, again = await worker.feed(signup), await worker.feed(signup)
        assert (first.result, first.duplicate, again.duplicate) == ("a@example.org", False, True)
        assert await worker.feed(SourceRecord(b"{}", offset=1)) is None
        assert (await worker.feed(SourceRecord(b"<xml>", offset=2))).type == "rejected"
