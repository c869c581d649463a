"""A broker that restarts, vanishes or has a damaged log, and a journal that vanishes."""

import asyncio
import signal

import pytest

from onceward.kafka.follow import reader
from tests.chaos.scene import command
from tests.rig import eventually
from tests.servers import Proxy


async def test_workers_rejoin_after_the_broker_restarts_during_a_rebalance(scene_on_own_kafka, own_kafka):
    scene = scene_on_own_kafka
    await scene.send([command(f"s{number}", "before", "charge") for number in range(40)])
    first = scene.start_worker(session_seconds=6)
    await scene.until_settled()
    # A frozen member keeps the rebalance open.
    first.send_signal(signal.SIGSTOP)
    second = scene.start_worker(session_seconds=6)

    def is_rebalancing():
        (group,) = scene.admin.describe_consumer_groups([scene.rig.name]).values()
        return group.result().state.name == "PREPARING_REBALANCING" or "is held" in second.log

    await eventually(lambda: asyncio.to_thread(is_rebalancing))
    own_kafka.kill()
    first.send_signal(signal.SIGCONT)
    await asyncio.to_thread(own_kafka.start)

    await scene.send([command(f"s{number}", "after", "charge") for number in range(40)])
    await scene.until_shared_by(first, second)
    await scene.assert_sound(applied_min=80)


@pytest.mark.parametrize(("server", "outage"), [("broker", Proxy.cut), ("journal", Proxy.blackhole)])
async def test_sigterm_during_an_outage_ends_the_worker_and_loses_nothing(
    scene_on_own_kafka, own_kafka, server, outage
):
    scene = scene_on_own_kafka
    with Proxy(scene.rig.journal) as to_journal:
        proxy = to_journal if server == "journal" else own_kafka.proxies[0]
        worker = scene.start_worker(
            bootstrap=own_kafka.proxied_bootstrap, journal=to_journal.address, lease_seconds=3, drain_seconds=0.5
        )
        await scene.send([command("s", "running", "charge", wait_after="go"), command("s", "next", "charge")])
        await scene.until_run("running")
        outage(proxy)
        scene.open_gate("go")
        # Not 1, which is the last resort of a worker that could not stop in time.
        assert await worker.stop() == 0, worker.log
        proxy.cut()
    async with scene.worker_here():
        await scene.assert_sound(applied_min=2)


@pytest.mark.parametrize(("damaged", "place"), [("payload", -5), ("length", 8)])
async def test_a_corrupt_batch_stops_only_its_partition_and_shows_until_it_is_mended(
    scene_on_own_kafka, own_kafka, workers, monkeypatch, damaged, place
):
    scene = scene_on_own_kafka
    monkeypatch.setattr(reader, "CHECK_SECONDS", 0.3)
    monkeypatch.setattr(reader, "QUARANTINE_SECONDS", 0.3)
    segment = own_kafka.folder / "node-1" / f"{scene.topic}-0" / f"{0:020}.log"

    def everywhere(name):
        return [command(f"s{number % 4}", f"{name}-{number}", partition=number % 4) for number in range(200)]

    await scene.send(everywhere("before"))
    start = segment.stat().st_size
    await scene.send([command("s0", "damaged", partition=0)])
    at = place + (segment.stat().st_size if place < 0 else start)
    await scene.send(everywhere("after"))

    def flip_a_byte():
        with segment.open("r+b") as file:
            file.seek(at)
            byte = file.read(1)[0]
            file.seek(at)
            file.write(bytes([byte ^ 0x80]))

    flip_a_byte()
    async with scene.worker_here():
        await scene.until_committed({1: 100, 2: 100, 3: 100})
        outages = workers[0].engine.ports.health.outages
        await eventually(lambda: any("partition 0, cannot be read at offset 50" in why for why in outages.values()))
        await scene.until_committed({0: 50})
        flip_a_byte()
        await scene.assert_sound(applied_min=401)
        await eventually(lambda: not outages)
