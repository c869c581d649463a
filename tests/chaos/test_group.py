"""Worker processes that come and go, in order and otherwise."""

import os
from contextlib import AsyncExitStack
from functools import partial

from tests.chaos.scene import SHOP, command, pid_of, staged
from tests.chaos.traffic import Traffic
from tests.rig import eventually


async def test_three_workers_hold_twenty_thousand_commands_through_a_kill_and_a_stop(rig):
    async with staged(rig, partitions=6, lease_seconds=5) as scene:
        doomed, stopped, survivor = (scene.start_worker() for _ in range(3))
        await scene.until_shared_by(doomed, stopped, survivor)
        traffic = Traffic(scene)
        traffic.per_second = 2500
        async with traffic.flowing():
            await traffic.until_sent(4000)
            partition, epoch = min((await eventually(lambda: scene.held_by(doomed))).items())
            pinned = {"partition": partition, "pin": epoch}
            running = command("pinned", "running", "charge", wait_before="never", **pinned)
            await scene.send([running, *(command("pinned", f"behind-{n}", "charge", **pinned) for n in range(20))])
            await scene.until_open("pinned")
            await scene.kill(doomed)
            await traffic.until_sent(traffic.sent + 4000)
            assert await stopped.stop() == 0
            await traffic.until_sent(20_000)

        await scene.resolve_doubts()
        report = await scene.assert_sound(faults=2, applied_min=19_000)
        await scene.assert_verified()

    assert report.totals["deliveries"] > 1.04 * traffic.sent
    answers = await rig.read()
    closures = {answer["command_id"]: answer for answer in answers if answer["session_id"] == "pinned"}
    assert list(closures) == ["running", *(f"behind-{n}" for n in range(20))]
    for closure in closures.values():
        assert (closure["disposition_kind"], closure["attempt_journal_epoch"]) == ("not_applied", epoch)
        assert closure["lease_epoch"] > epoch


async def test_scaling_out_and_in_fails_no_command_and_keeps_the_epochs_that_stay(rig):
    # Long, so that only the scaling ever moves a partition.
    async with staged(rig, partitions=8, lease_seconds=60) as scene:
        workers = [scene.start_worker()]
        leases = await scene.until_shared_by(*workers)
        traffic = Traffic(scene, pinned=0)

        async def expect_only_moves(may_move):
            nonlocal leases
            before, leases = leases, await scene.until_shared_by(*workers)
            for partition, lease in leases.items():
                has_moved = lease.holder != before[partition].holder
                assert lease.epoch == before[partition].epoch + has_moved
                assert not has_moved or may_move(pid_of(before[partition]), pid_of(lease))
            await traffic.until_sent(traffic.sent + 200)

        async with traffic.flowing():
            while len(workers) < 4:
                workers.append(scene.start_worker())
                await expect_only_moves(lambda old, new: new == workers[-1].pid)
            while len(workers) > 1:
                leaving = workers.pop(0)
                assert await leaving.stop() == 0
                await expect_only_moves(lambda old, new, leaving=leaving: old == leaving.pid)
        report = await scene.assert_sound(faults=6, applied_min=traffic.sent)
    assert report.totals["applied"] == report.totals["commands"]
    assert not report.totals["doubted"]


async def test_recover_alone_closes_what_a_dead_worker_left(rig):
    async with staged(rig, lease_seconds=1, session_seconds=4) as scene:
        worker = scene.start_worker()
        epoch = (await scene.until_shared_by(worker))[0].epoch
        records = [
            command("a", "landed", "charge", wait_after="go"),
            command("b", "never-landed", "charge", wait_before="go"),
            command("c", "nobody-knows", "mail", wait_after="go"),
            command("d", "rolled-back", "transfer", partition=0, pin=epoch, wait_after="go"),
            command("e", "to-run-again", "upsert", wait_after="go"),
        ]
        await scene.send(records)
        await scene.until_open(*"abcde")
        await scene.until_run("landed", "nobody-knows", "to-run-again")
        await scene.kill(worker)

        recovery = rig.spawn("recover", SHOP)
        for command_id in ("landed", "never-landed", "rolled-back"):
            await scene.answers_to(command_id)
        await scene.answers_to("nobody-knows", "in_doubt")
        assert await recovery.stop() == 0
        answers = await rig.read()
        assert {answer["command_id"]: answer.get("disposition_kind", answer["type"]) for answer in answers} == {
            "landed": "applied",
            "never-landed": "not_applied",
            "nobody-knows": "in_doubt",
            "rolled-back": "not_applied",
        }
        assert len(scene.ledger.runs_of("to-run-again")) == 1
        assert recovery.pid not in map(pid_of, (await scene.leases()).values())

        scene.open_gate("go")
        async with scene.worker_here():
            await scene.answers_to("to-run-again")
            report = await scene.assert_sound(applied_min=2, doubt_may_remain=True)
        assert report.totals["in_doubt"] == 1


async def test_four_workers_that_start_one_by_one_during_a_recovery_all_live(rig):
    async with staged(rig, partitions=8, lease_seconds=2, drain_seconds=0.2) as scene:
        dead = scene.start_worker()
        sessions = [f"s{number}" for number in range(120)]
        kinds = ("charge", "upsert")
        await scene.send([command(each, each, kinds[n % 2], wait_after="go") for n, each in enumerate(sessions)])
        await scene.until_run(*sessions)
        await scene.kill(dead)

        async def holders_number(count):
            return (
                len({lease.holder for lease in (await scene.leases()).values() if pid_of(lease) == os.getpid()})
                == count
            )

        # Each rerun hangs at the gate, so every one of these joins a recovery that is under way.
        async with AsyncExitStack() as running:
            for count in range(1, 5):
                await running.enter_async_context(scene.worker_here(lease_seconds=60))
                await eventually(partial(holders_number, count))
            scene.open_gate("go")
            report = await scene.assert_sound(applied_min=len(sessions))
    assert not report.totals["doubted"]
