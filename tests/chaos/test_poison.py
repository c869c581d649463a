"""A command that kills its own process is found, and its partition goes on."""

import asyncio
import signal

import pytest

from tests.chaos.scene import command, staged


@pytest.mark.parametrize(("kind", "verdict"), [("count", "not_applied"), ("upsert", "in_doubt")])
async def test_only_the_command_that_kills_its_worker_is_given_up(rig, kind, verdict):
    async with staged(rig, partitions=1, lease_seconds=1) as scene:
        # These are still running whenever the culprit strikes in their company.
        bystanders = [command(f"s{n}", f"bystander-{n}", kind, seconds=0.2) for n in range(4)]
        culprit = command("culprit", "culprit", kind, seconds=0.05, die=True)
        later = [command(f"s{n % 8}", f"later-{n}", ("count", "upsert")[n % 2]) for n in range(40)]
        await scene.send([*bystanders[:2], culprit, *bystanders[2:], *later])

        async def supervise():
            while True:
                assert await scene.start_worker().exited() == -signal.SIGKILL

        async with asyncio.TaskGroup() as group:
            supervisor = group.create_task(supervise())
            await scene.until_settled(200)
            supervisor.cancel()

        await scene.assert_sound(applied_min=44, doubt_may_remain=True)
    answers = {answer["command_id"]: answer for answer in await rig.read()}
    given_up = answers.pop("culprit")
    assert (given_up.get("disposition_kind", given_up["type"]), given_up["error"]["code"]) == (
        verdict,
        "KILLED_ITS_WORKER",
    )
    assert {answer["disposition_kind"] for answer in answers.values()} == {"applied"}
