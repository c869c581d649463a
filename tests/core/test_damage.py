"""A row of open work that cannot be read stops its own command, and nothing else."""

import asyncio

import msgspec
import pytest

from onceward import App, Failure, Retry
from onceward.inspect import queries
from onceward.inspect.verify import verify
from onceward.testing import Harness
from tests import stored


def app_with(runs):
    app = App("bank")

    @app.command("pay")
    async def pay(ctx, ending):
        runs.append(ctx.command_id)
        if ending == "retry" and ctx.attempt == 1:
            raise Retry(after=60)
        if ending == "doubt":
            raise Failure("unknown", TimeoutError())
        if ending == "timer":
            ctx.send("pay", delay=60)
        await asyncio.sleep(30 if ending == "attempt" else 0)

    @app.turn(effects="idempotent")
    async def reply(turn):
        await asyncio.sleep(30)

    return app


def with_field(index, value):
    def damage(body):
        fields = msgspec.msgpack.decode(body)
        fields[index] = value
        return msgspec.msgpack.encode(fields)

    return damage


def garbage(body):
    return b"\xc1"


async def restart_with_damage(worker, kind, damage):
    await worker.crash()
    await stored.make_prefixes_items(worker.journal)
    query = worker.journal.driver.query
    ((body,),) = await query("SELECT body FROM journal.pending WHERE kind = $1", kind)
    await query("UPDATE journal.pending SET body = $1 WHERE kind = $2", damage(body), kind)
    for _ in range(2):
        await worker.restart()
        await worker.advance(100)
    assert await query("SELECT body FROM journal.pending WHERE kind = 'unreadable'") == [(damage(body),)]
    assert (await verify(worker.journal)).by_rule == {"UNREADABLE": 1}
    assert "cannot be read" in " ".join((await queries.overview(worker.journal)).alerts)


@pytest.mark.parametrize(
    ("kind", "damage"),
    [("retry", garbage), ("doubt", garbage), ("attempt", with_field(7, "text")), ("attempt", with_field(0, [b"{"]))],
)
async def test_an_unreadable_attempt_is_a_conflict_for_its_command_alone(kind, damage):
    runs = []
    async with Harness(app_with(runs)) as worker:
        await worker.send("s", "pay", kind, command_id="damaged")
        await restart_with_damage(worker, kind, damage)
        again = await worker.call("s", "pay", kind, command_id="damaged")
        await worker.call("s", "pay", command_id="next")
    assert (again.error["code"], again.error["details"]["cause"]) == ("MAPPING_CONFLICT", "DecodeError")
    assert runs == ["damaged", "next"]


async def test_an_attempt_that_names_no_command_could_be_any_of_its_sessions():
    runs = []
    async with Harness(app_with(runs)) as worker:
        await worker.call("s", "pay", command_id="finished")
        await worker.send("s", "pay", "attempt", command_id="damaged")
        await restart_with_damage(worker, "attempt", garbage)
        answers = [await worker.call("s", "pay", command_id=name) for name in ("finished", "damaged", "next")]
        await worker.call("other", "pay", command_id="elsewhere")
    assert [answer.type for answer in answers] == ["settled", "rejected", "rejected"]
    assert runs == ["finished", "damaged", "elsewhere"]


@pytest.mark.parametrize(
    ("kind", "damage"), [("timer", garbage), ("parked", garbage), ("turn", garbage), ("turn", with_field(0, [b"{"]))]
)
async def test_other_unreadable_work_is_set_aside_too(kind, damage):
    async with Harness(app_with([])) as worker:
        if kind == "parked":
            await worker.send("s", "pay", "retry")
        await (worker.input("s", "Hi") if kind == "turn" else worker.send("s", "pay", "timer"))
        await restart_with_damage(worker, kind, damage)
        assert (await worker.call("s", "pay")).outcome == "succeeded"
