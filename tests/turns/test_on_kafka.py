"""Turns, gates and the client's events, on real Kafka and PostgreSQL."""

import asyncio
import signal
import subprocess
import sys
from contextlib import aclosing
from datetime import UTC, datetime

import orjson
import pytest
from opentelemetry import trace

from onceward import App
from onceward.kafka.follow import feed
from tests.rig import PATIENCE_SECONDS, ROOT
from tests.turns.desk import Desk, data_of, names, say

TRACE_ID = 0xC0FFEE


async def read_until(events, name, count=1):
    found = []
    async with asyncio.timeout(PATIENCE_SECONDS):
        while names(found).count(name) < count:
            found.append(await anext(events))
    return found


def options(command_id):
    return {"command_id": command_id, "timeout": PATIENCE_SECONDS}


async def test_after_a_sigkill_another_worker_takes_the_answer_and_runs_what_was_owed(rig):
    await rig.create_topics()
    first = rig.spawn("run", "tests.turns.served:app")
    async with rig.client() as client, aclosing(client.events("a")) as parked, aclosing(client.events("b")) as busy:
        await client.create("a", "ask", **options("m1"))
        gate_id = (await read_until(parked, "gate_opened"))[-1].data["gate_id"]
        await client.input("b", "wait", **options("m1"))
        with trace.use_span(trace.NonRecordingSpan(trace.SpanContext(TRACE_ID, 1, True, trace.TraceFlags(1)))):
            await client.input("b", "owed", **options("m2"))
        await read_until(busy, "waiting")
        await first.stop(signal.SIGKILL)

        second = rig.spawn("run", "tests.turns.served:app")
        assert names(await read_until(busy, "turn_completed")) == ["turn_interrupted", "turn_started", "turn_completed"]
        answers = [await client.respond("a", gate_id, "approve", **options(name)) for name in ("a1", "a1", "a2")]
        assert [(each.disposition_kind, each.duplicate) for each in answers] == [
            ("applied", False),
            ("applied", True),
            ("no_op", False),
        ]
        assert names(await read_until(parked, "turn_completed")) == ["gate_resolved", "turn_started", "turn_completed"]
        assert (await client.restore("a", **options("r1"))).disposition_kind == "applied"
    await second.stop()
    calls = [f"{first.pid} ask", f"{first.pid} wait", f"{second.pid} owed", f"{second.pid} approve"]
    assert (rig.folder / "calls").read_text().splitlines() == calls
    # The owed turn ran on the successor, and still in its producer's trace.
    completed = [record for record in await asyncio.to_thread(rig.records, "events") if record.key() == b"b"][-1]
    assert b"%032x" % TRACE_ID in dict(completed.headers())["traceparent"]
    verified = await rig.cli("verify", rig.name)
    assert verified.returncode == 0, verified.stdout + verified.stderr


async def test_an_interrupt_passes_fifty_queued_inputs_which_then_run_in_order(rig):
    desk, texts = Desk(rig.name), [f"input {number}" for number in range(50)]
    async with rig.worker(desk.app), rig.client() as client, aclosing(client.events("s")) as events:
        running = await client.input("s", "wait", **options("first"))
        await client.send_many(
            {"session_id": "s", "command_id": text, "command_kind": "input", "blocks": say(text)} for text in texts
        )
        await client.restore("s", **options("after them"))
        assert desk.heard == ["wait"]
        assert (await client.interrupt("s", running.result["turn_id"], **options("stop"))).result == running.result
        found = await read_until(events, "turn_completed", 50)

        stray = {"session_id": "s", "command_id": "stray", "command_kind": "interrupt", "blocks": say("no")}
        await asyncio.to_thread(rig.produce, [{"key": b"s", "value": orjson.dumps(stray)}])
        (rejected,) = [answer for answer in await rig.read(at_least=54) if answer["type"] == "rejected"]
    assert names(found) == ["turn_started", "turn_interrupted", *["turn_started", "turn_completed"] * 50]
    assert (desk.heard, desk.cancelled) == (["wait", *texts], ["wait"])
    assert rejected["error"]["details"]["field"] == "blocks"


async def test_each_reader_gets_every_event_once_however_late_or_slow(rig, monkeypatch):
    monkeypatch.setattr(feed, "BACKLOG_BYTES_MAX", 2000)
    app = App(rig.name)

    @app.turn
    async def reply(turn):
        for number in range(200):
            turn.emit("token", number)
            if not number % 50:
                await turn.flush()

    async with rig.worker(app, partitions=1), rig.client() as client:
        quick, slow = client.events("s"), client.events("s")
        await client.input("neighbour", "go", **options("m1"))
        await client.input("s", "go", **options("m1"))
        begun = await read_until(slow, "turn_started")
        first = await read_until(quick, "turn_completed")
        assert data_of(first, "token") == list(range(200))

        # What a successor may publish again, and what no worker wrote.
        again = [
            {"key": record.key(), "value": record.value(), "partition": record.partition()}
            for record in await asyncio.to_thread(rig.records, "events")
        ]
        junk = [place | {"value": value} for place in again[::100] for value in (b"[", b"[]", b"{}", None)]
        await asyncio.to_thread(rig.produce, again + junk, "events")
        await asyncio.sleep(0.01)
        since = datetime.now(UTC)
        await client.input("s", "go", **options("m2"))
        second = await read_until(quick, "turn_completed")
        assert data_of(second, "token") == list(range(200))
        assert second[0].sequence > first[-1].sequence

        assert begun + await read_until(slow, "turn_completed", 2) == first + second
        resumed, recent = client.events("s", after=first[99].sequence), client.events("s", since=since)
        assert await read_until(resumed, "turn_completed", 2) == first[100:] + second
        assert await read_until(recent, "turn_completed") == second
    for events in (quick, slow, resumed, recent):
        with pytest.raises(StopAsyncIteration):
            await anext(events)


async def test_the_support_agent_pays_an_approved_refund_once(rig):
    await rig.create_topics()
    env = {"SUPPORT_APP": rig.name}
    worker = rig.spawn("run", "examples.support_agent:app", env=env)

    def chat(typed):
        argv = [sys.executable, "-m", "examples.support_agent", "Please refund 12.50 EUR"]
        how = {"env": rig.env(env), "cwd": ROOT, "text": True, "timeout": PATIENCE_SECONDS}
        return subprocess.check_output(argv, input=typed, **how)

    approved, denied = await asyncio.gather(asyncio.to_thread(chat, "y\n"), asyncio.to_thread(chat, "\n"))
    assert "I will ask a colleague.\nRefund 12.50 EUR?" in approved
    assert "The refund succeeded: receipt-" in approved
    assert "cannot refund" in denied
    assert worker.log.count("Paying back 1250 cents") == 1
