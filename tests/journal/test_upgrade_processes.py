"""An upgrade as an operator meets it: in a worker, and in `onceward migrate`."""

import json
import signal

import aiohttp
import pytest

from tests.journal import format_1
from tests.rig import eventually
from tests.servers import free_port

APP = "tests.journal.upgrade_app:app"


@pytest.fixture
async def old(rig, journal_url):
    rig.options["journal"] = journal_url
    async with format_1.old_journal(journal_url, rig.name) as old:
        await old.acquire(0, "old-host", 600)
        await old.settle([(f"s{number % 10}", f"c{number}") for number in range(1500)])
        yield old


async def test_a_worker_is_alive_and_can_be_stopped_or_killed_all_through(rig, old):
    await rig.create_topics()
    address = f"127.0.0.1:{free_port()}"

    async def probes():
        async with aiohttp.ClientSession(f"http://{address}") as browser:
            return [(await browser.get(path)).status for path in ("/livez", "/readyz")]

    waiting = rig.spawn("run", APP, http=address)
    await eventually(lambda: "Stop its workers: old-host." in waiting.log)
    assert await probes() == [200, 503]
    assert await waiting.stop() == 0
    await old.query(format_1.RELEASE, 0, 1)

    for how, status in ((signal.SIGTERM, 0), (signal.SIGKILL, -signal.SIGKILL)):
        copying = rig.spawn("run", APP, http=address)
        await eventually(lambda copying=copying: "of 1,500 finished commands" in copying.log)
        assert await probes() == [200, 503]
        assert await copying.stop(how) == status
        assert await old.driver.has_table("upgrade_1")

    for _ in range(2):
        rig.spawn("run", APP)
    async with rig.client() as client:
        again = await client.call("s7", "note", command_id="c1497", timeout=90)
        assert (again.duplicate, again.result) == (True, {"ok": True})
        assert (await client.call("s7", "note", command_id="new", timeout=90)).result == "ran"


async def test_migrate_says_what_it_waits_for_and_how_far_it_is(rig, old):
    refused = await rig.cli("verify", rig.name)
    assert (refused.returncode, f"run `onceward migrate {rig.name}`" in refused.stderr) == (2, True)
    migrating = rig.spawn("migrate", rig.name, "--json")
    await eventually(lambda: "Stop its workers: old-host." in migrating.log)
    await old.query(format_1.RELEASE, 0, 1)
    assert await migrating.exited() == 0
    assert "Copied 1,500 of 1,500 finished commands." in migrating.log
    assert json.loads(migrating.log.splitlines()[-1]) == {"journal_id": "old", "format_before": 1, "format": 2}
    assert "is up to date" in (await rig.cli("migrate", rig.name)).stdout


async def test_dev_does_not_upgrade_a_deployed_journal(rig, old):
    await old.query(format_1.RELEASE, 0, 1)
    refused = await rig.cli("dev", APP, "--journal", old.url)
    assert (refused.returncode, "a database of its own" in refused.stderr) == (2, True)
    assert await old.driver.version() == 1
