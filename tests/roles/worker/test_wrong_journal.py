"""A journal that does not know what the group has done could apply a command again. The worker must not go on."""

import pytest

from tests.chaos.scene import command, connected
from tests.rig import eventually
from tests.servers import scratch_database


@pytest.fixture
def other_database(postgres):
    with scratch_database(postgres) as url:
        yield url


def assert_names_the_way_out(worker, *findings):
    assert worker.returncode == 2
    assert all(finding in worker.log for finding in findings)
    assert "Traceback" not in worker.log


async def test_a_second_journal_for_the_group_applies_nothing(scene, other_database):
    await scene.send([command("s", "first", "charge")])
    async with scene.worker_here():
        await scene.until_settled()
    await scene.send([command("s", "first", "charge")])

    with_other = scene.start_worker(journal=other_database)
    await with_other.exited()
    assert_names_the_way_out(with_other, "Point every worker at the journal that the group has been using")
    assert len(scene.ledger.runs_of("first")) == 1

    async with scene.worker_here():
        await scene.assert_sound()


async def back_up(scene):
    schema = scene.journal.driver.schema
    async with connected(scene.rig.journal) as db:
        names = await db.fetch("SELECT tablename FROM pg_tables WHERE schemaname = $1", schema.strip('"'))
        async with db.transaction(isolation="repeatable_read"):
            return {f"{schema}.{name}": await db.fetch(f"SELECT t::text FROM {schema}.{name} t") for (name,) in names}


async def restore(scene, backup):
    async with connected(scene.rig.journal) as db, db.transaction():
        await db.execute(f"LOCK {scene.journal.driver.schema}.partitions")
        for table, rows in backup.items():
            await db.execute(f"DELETE FROM {table}")
            await db.executemany(f"INSERT INTO {table} OVERRIDING SYSTEM VALUE SELECT ($1::text::{table}).*", rows)


async def test_a_backup_from_an_earlier_epoch_applies_nothing(scene):
    backup = await back_up(scene)
    await scene.send([command("s", "forgotten", "charge")])
    async with scene.worker_here():
        await scene.answers_to("forgotten")
    await restore(scene, backup)

    await scene.send([command("s", "forgotten", "charge")])
    worker = scene.start_worker()
    await worker.exited()
    assert_names_the_way_out(worker, "at epoch 0, and the group has seen 1", "delete the leases topic")
    assert len(scene.ledger.runs_of("forgotten")) == 1


async def test_a_backup_from_the_same_epoch_stops_the_worker_and_the_one_that_replaces_it(scene):
    worker = scene.start_worker(lease_seconds=2, session_seconds=10)
    await scene.send([command("s", "first", "charge", partition=0)])
    await scene.until_settled()
    backup = await back_up(scene)
    commits = (await scene.leases())[0].commits
    await scene.send([command("s", "forgotten", "charge", partition=0)])

    async def has_announced_more():
        return any(each["partition"] == 0 and each["commits"] > commits for each in await scene.rig.read("leases"))

    await scene.until_settled()
    await eventually(has_announced_more)
    await restore(scene, backup)

    await scene.send([command("s", "forgotten", "charge", partition=0)])
    await worker.exited()
    # By its next commit or its next announcement, whichever comes first.
    assert_names_the_way_out(worker, "could be applied twice" if "lost commits" in worker.log else "leases topic")
    replacement = scene.start_worker()
    await replacement.exited()
    assert_names_the_way_out(replacement, f"at commit {commits}, and the group has seen", "delete the leases topic")
    assert len(scene.ledger.runs_of("forgotten")) == 1
