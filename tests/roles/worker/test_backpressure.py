"""A handler that hangs while commands keep coming."""

import asyncio
from dataclasses import replace
from itertools import islice

import pytest

from onceward import Settings
from onceward.core import pacing
from onceward.core.partition.intake import DELIVERY_BYTES
from onceward.kafka.connection import Connection
from onceward.kafka.follow.fetcher import RECORDS_PER_POLL
from tests.chaos.scene import command
from tests.rig import eventually

pytestmark = pytest.mark.usefixtures("small_buffers")
FLOOD = 2500


def flood(partition):
    session = f"stuck-{partition}"
    yield command(session, f"hung-{partition}", "upsert", partition=partition, wait_after="go")
    yield from (command(session, str(number), partition=partition) for number in range(FLOOD))


def is_full(worker, partition):
    owned = worker.engine.partitions.get(partition)
    return owned is not None and not owned.intake.has_room() and not owned.writer.outbox.size


async def test_one_stuck_key_holds_a_bounded_number_of_records_and_no_other_partition(scene, workers):
    await scene.send(flood(0))
    async with scene.worker_here():
        await eventually(lambda: workers and is_full(workers[0], 0))
        await scene.send([command("free", str(number), partition=1) for number in range(FLOOD)])
        await scene.until_committed({0: 0, 1: FLOOD})
        allowed = workers[0].engine.ports.tuning.buffer_bytes_max // DELIVERY_BYTES + RECORDS_PER_POLL
        assert workers[0].engine.partitions[0].intake.position <= allowed < FLOOD
        scene.open_gate("go")
        await scene.assert_sound(applied_min=2 * FLOOD + 1)


async def test_large_keys_count_towards_the_bound(scene, workers):
    records = [record | {"key": b"k" * 500_000} for record in islice(flood(0), 40)]
    await scene.send(records, **{"compression.type": "zstd"})
    async with scene.worker_here():
        await eventually(lambda: workers and is_full(workers[0], 0))
        assert workers[0].engine.partitions[0].intake.position < len(records)
        scene.open_gate("go")


async def test_backpressure_that_outlasts_the_poll_interval_keeps_the_partition(scene, workers, monkeypatch):
    start, interval_seconds = Connection.start, 2

    def with_short_interval(self, kind, **options):
        short = {"max_poll_interval_ms": interval_seconds * 1000} if "group_id" in options else {}
        return start(self, kind, **options | short)

    monkeypatch.setattr(Connection, "start", with_short_interval)
    await scene.send(flood(0))
    async with scene.worker_here():
        await eventually(lambda: workers and is_full(workers[0], 0))
        coordinator = workers[0]._broker._membership._consumer._coordinator
        generation = coordinator.generation
        await asyncio.sleep(1.5 * interval_seconds)
        scene.open_gate("go")
        await scene.assert_sound(applied_min=FLOOD + 1)
        assert coordinator.generation == generation


async def test_a_worker_joins_one_whose_queues_are_full_and_whose_handlers_hang(scene, workers):
    await scene.send([record for partition in range(4) for record in flood(partition)])
    async with scene.worker_here():
        await eventually(lambda: workers and all(is_full(workers[0], partition) for partition in range(4)))
        await scene.until_run(*(f"hung-{partition}" for partition in range(4)))
        async with scene.worker_here():
            await eventually(lambda: [len(worker.engine.partitions) for worker in workers] == [2, 2])
            scene.open_gate("go")
            await scene.assert_sound(applied_min=4 * FLOOD + 4)
            # One handover, and no more.
            assert sorted(lease.epoch for lease in (await scene.leases()).values()) == [1, 1, 2, 2]


@pytest.mark.parametrize("concurrency", [1, 8])
async def test_commands_that_wait_for_slots_keep_no_state_command_out(scene, workers, monkeypatch, concurrency):
    tuning = Settings.tuning
    monkeypatch.setattr(Settings, "tuning", lambda self: replace(tuning(self), concurrency=concurrency))
    # So that only the rule, and not its time limit, can let the second partition be read.
    monkeypatch.setattr(pacing, "FETCH_DELAY_SECONDS_MAX", 3600)
    monkeypatch.setattr(pacing, "LONG_QUEUE", 0)
    await scene.send([command(f"s{number}", "c", "upsert", partition=0, wait_after="go") for number in range(40)])
    async with scene.worker_here():
        await eventually(lambda: workers and workers[0].engine.shared.limits.outside.waiting() == 40 - concurrency)
        for count in (1, 2, 3):
            await scene.send([command("free", str(count), partition=1)])
            await scene.until_committed({0: 0, 1: count})
        scene.open_gate("go")
