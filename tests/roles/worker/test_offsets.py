"""An offset is committed only past what the journal can answer for."""

import asyncio

from onceward.core.leases import LeaseManager
from onceward.roles.worker import Worker
from onceward.run import run_worker
from tests.chaos import shop
from tests.chaos.scene import command, connected
from tests.rig import eventually


async def test_stopping_while_a_retry_waits_loses_nothing(scene):
    await scene.send([command("s", "first", "charge", retry=1.5, wait_before="go"), command("s", "second", "charge")])
    owes_both = "SELECT 1 FROM journal.pending WHERE kind = 'parked'"
    async with scene.worker_here():
        await eventually(lambda: scene.journal.driver.query(owes_both))
    assert not await scene.rig.read()

    scene.open_gate("go")
    async with scene.worker_here():
        await scene.until_settled()
    answers = await scene.rig.read()
    # On a slow machine the retry has begun by the stop, and then `reconcile` has the last word.
    assert [answer["command_id"] for answer in answers] == ["first", "second"]
    await scene.assert_sound()


async def test_later_records_that_finish_do_not_carry_the_offset_past_a_running_one(scene):
    later = [command(f"s{number}", "later", "charge", partition=0) for number in range(50)]
    held = command("slow", "held", "count", partition=0, wait_before="go")
    await scene.send([command("s", "first", partition=0), held, *later])
    worker = scene.start_worker(lease_seconds=2)
    await scene.rig.read(at_least=51)
    # Another partition's offset shows that a commit was made after all those answers.
    await scene.send([command("elsewhere", "witness", partition=1)])
    await scene.until_committed({0: 1, 1: 1})
    await scene.kill(worker)

    scene.open_gate("go")
    async with scene.worker_here():
        report = await scene.assert_sound(applied_min=53)
    assert report.totals["effects"] == 50


async def test_stopping_between_the_poll_and_the_write_commits_nothing(scene, workers):
    await scene.send([command("s", "first", partition=0)])
    async with connected(scene.rig.journal) as db, db.transaction():
        async with scene.worker_here(lease_seconds=2, session_seconds=10, drain_seconds=0):
            await scene.until_settled()
            await db.execute(f"LOCK {scene.journal.driver.schema}.keys IN EXCLUSIVE MODE")
            await scene.send([command("s", "unwritten", partition=0)])
            await eventually(lambda: any(owned.intake.position == 2 for owned in workers[0].engine.partitions.values()))
        assert await scene.committed([0]) == {0: 1}
        assert len(await scene.rig.read()) == 1

    async with scene.worker_here():
        await scene.assert_sound(applied_min=2)


async def test_stopping_at_any_point_of_the_start_is_clean_and_gives_every_lease_back(scene, monkeypatch):
    app = shop.build(scene.rig.name, scene.rig.folder)
    for step in ("run", "_take_wanted", "assign", "_hold", "_use", "_consume"):
        owner = Worker if hasattr(Worker, step) else LeaseManager
        stop, original = asyncio.Event(), getattr(owner, step)

        def stopping(*arguments, stop=stop, original=original):
            stop.set()
            return original(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(owner, step, stopping)
            await run_worker(app, scene.rig.settings(session_seconds=3), stop)
        assert not any(lease.holder for lease in (await scene.leases()).values()), step
    assert len(await scene.leases()) == 4
