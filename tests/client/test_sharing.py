"""One `Client` and one `Reader`, where web servers put them: across event loops, threads and forks."""

import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiokafka.producer.message_accumulator import MessageBatch

from onceward import App, Reader
from onceward.errors import SetupError


def app_for(rig):
    app = App(rig.name)
    app.command("name", effects="state")(lambda ctx: ctx.state.setdefault("name", ctx.session_id))
    return app


async def visit(client, reader, name):
    answers = await asyncio.gather(*(client.call(name, "name", command_id=each, timeout=90) for each in "ab"))
    return [answer.result for answer in answers], await reader.state(name)


async def test_each_request_may_open_them_under_a_loop_of_its_own(rig):
    client, reader = rig.client(), Reader(rig.name, rig.settings())

    async def request(name):
        async with client, reader:
            return await visit(client, reader, name)

    def serve():
        with ThreadPoolExecutor(3) as threads:
            return list(threads.map(lambda name: asyncio.run(request(name)), "uvwxyz"))

    async with rig.worker(app_for(rig)):
        async with client:
            await client.call("first", "name", command_id="a", timeout=90)
        assert await asyncio.to_thread(serve) == [([name] * 2, {"name": name}) for name in "uvwxyz"]
    for closed in (client.send("s", "name", command_id="c"), reader.state("s")):
        with pytest.raises(SetupError, match="is not open"):
            await closed


async def test_another_threads_loop_may_use_those_that_are_open(rig):
    async with rig.worker(app_for(rig)), rig.client() as client:
        await client.call("first", "name", command_id="a", timeout=90)
        async with Reader(rig.name, rig.settings()) as reader:
            for name in ("there", "again"):
                visited = await asyncio.to_thread(asyncio.run, visit(client, reader, name))
                assert visited == ([name] * 2, {"name": name})
            assert await visit(client, reader, "here") == (["here"] * 2, {"name": "here"})


FORKS = """
import asyncio, gc, json, os
from onceward import Client, OncewardError

client, inherited = Client(os.environ["TEST_APP"]), asyncio.new_event_loop()

async def send(name):
    try:
        outcome = (await client.send("s", "name", command_id=name))["offset"]
    except OncewardError as error:
        outcome = str(error)
    print(json.dumps([name, outcome]), flush=True)

inherited.run_until_complete(client.__aenter__())
inherited.run_until_complete(send("before"))
for number in range(4):
    if not (pid := os.fork()):
        (asyncio.run if number else inherited.run_until_complete)(send(f"child-{number}"))
        gc.collect()
        os._exit(0)
    os.waitpid(pid, 0)
inherited.run_until_complete(send("after"))
os._exit(0)
"""


async def test_every_send_that_a_fork_is_told_of_is_stored_at_its_offset(rig):
    await rig.create_topics()
    printed = subprocess.check_output([sys.executable, "-c", FORKS], env=rig.env(), timeout=90)
    told = dict(map(json.loads, printed.splitlines()))
    assert "before the process forked" in told.pop("child-0")
    assert told == {json.loads(record.value())["command_id"]: record.offset() for record in rig.records("commands")}
    assert len(told) == 5


async def test_a_batch_that_is_acknowledged_with_no_offset_is_sent_again(rig, monkeypatch):
    done = MessageBatch.done

    def as_a_repeat(batch, base_offset, *rest):
        monkeypatch.undo()
        done(batch, -1, *rest)

    await rig.create_topics()
    async with rig.client() as client:
        for _ in range(5):
            await client.send("s", "name", command_id="earlier")
        monkeypatch.setattr(MessageBatch, "done", as_a_repeat)
        places = await asyncio.gather(*(client.send("s", "name", command_id=name) for name in "abc"))
    stored = {record.offset(): json.loads(record.value())["command_id"] for record in rig.records("commands")}
    assert [stored.get(place["offset"]) for place in places] == list("abc")
