"""Each probe fails when it should, and passes again."""

import asyncio

import pytest

from onceward import App
from onceward.errors import SetupError
from onceward.kafka.follow.fetcher import Fetcher
from onceward.kafka.group.membership import Membership
from onceward.run import run_worker
from onceward.runtime import health
from onceward.telemetry import probes
from onceward_journal import Journal
from tests.servers import Proxy
from tests.telemetry.port import Port


def plain_app(name, **options):
    app = App(name, **options)
    app.command("work")(lambda ctx, payload: None)
    return app


async def test_livez_fails_while_any_loop_is_stuck(rig, monkeypatch):
    monkeypatch.setattr(health, "STALL_SECONDS", 1.5)
    port, moving, stuck_in_commit = Port(), asyncio.Event(), asyncio.Event()
    moving.set()
    commit = Journal.commit

    async def stuck_commit(*arguments):
        moving.clear()
        stuck_in_commit.set()
        await moving.wait()
        return await commit(*arguments)

    def stuck_unless_moving(step):
        async def wrapped(*arguments):
            await moving.wait()
            return await step(*arguments)

        return wrapped

    for owner, name in ((Fetcher, "_serve"), (Membership, "_poll")):
        monkeypatch.setattr(owner, name, stuck_unless_moving(getattr(owner, name)))
    async with rig.worker(plain_app(rig.name), http=port.address), rig.client() as client:
        await port.until("/livez", 200)
        monkeypatch.setattr(Journal, "commit", stuck_commit)
        await client.send("s", "work", command_id="c")
        await stuck_in_commit.wait()
        for activity in ("committing", "fetching", "keeping in the group"):
            await port.until("/livez", 503, f"stalled: {activity}")
        monkeypatch.setattr(Journal, "commit", commit)
        moving.set()
        await port.until("/livez", 200)


async def test_readyz_follows_the_journal_and_livez_does_not(rig, monkeypatch):
    monkeypatch.setattr(probes, "SILENCE_SECONDS", 1.5)
    port = Port()
    with Proxy(rig.journal) as proxy:
        async with rig.worker(plain_app(rig.name), http=port.address, journal=proxy.address):
            await port.until("/readyz", 200)
            await port.until_values([0], "onceward_doubts")
            for fail in (proxy.cut, proxy.blackhole):
                fail()
                await port.until("/readyz", 503, "waiting: renewing leases")
                assert await port.get("/livez") == (200, "ok\n")
                assert await port.values("onceward_doubts") == [0]
                proxy.heal()
                await port.until("/readyz", 200)


async def test_a_worker_is_ready_only_between_its_start_and_its_drain(rig):
    port, stop, opened, running, finish = Port(), *(asyncio.Event() for _ in range(4))

    async def lifespan(app):
        await opened.wait()
        yield

    app = App(rig.name, lifespan=lifespan)

    @app.command("linger")
    async def linger(ctx, payload):
        running.set()
        await finish.wait()

    async with asyncio.TaskGroup() as group:
        group.create_task(run_worker(app, rig.settings(http=port.address), stop))
        await port.until("/livez", 200)
        assert await port.get("/readyz") == (503, "starting\n")
        opened.set()
        await port.until("/readyz", 200)
        async with rig.client() as client:
            await client.send("s", "linger", command_id="c")
        await running.wait()
        stop.set()
        assert await port.get("/readyz") == (503, "draining\n")
        assert await port.get("/livez") == (200, "ok\n")
        finish.set()
    assert await port.get("/livez") == (0, "")


async def test_a_worker_with_no_partition_is_ready(rig):
    rig.options["partitions"] = 1
    app, ports = plain_app(rig.name), (Port(), Port())
    async with rig.worker(app, http=ports[0].address):
        await ports[0].until_values([1], "onceward_leases_held")
        async with rig.worker(app, http=ports[1].address):
            for port in ports:
                await port.until("/readyz", 200)
            assert [0] in [await port.values("onceward_leases_held") for port in ports]


async def test_a_port_that_is_taken_is_named(rig, hanging):
    with pytest.raises(SetupError, match=f"Cannot listen on {hanging} for --http .*: Address already in use"):
        await run_worker(plain_app(rig.name), rig.settings(http=hanging), asyncio.Event())
