"""What ends a worker's process, and what must not."""

import asyncio
import re
import signal
import subprocess
import sys

import pytest

from onceward import OutcomeUnknownError
from onceward.cli.stopping import SAME_REQUEST_SECONDS
from tests.rig import eventually

APP = "tests.cli.signalled:app"


async def at_work(rig):
    await rig.create_topics()
    worker = rig.spawn("run", APP, drain_seconds=200)
    async with rig.client() as client:
        await client.send("s", "work", command_id="c")
    await eventually((rig.folder / "began").exists)
    return worker


async def test_two_signals_in_a_moment_are_one_request_to_drain(rig):
    worker = await at_work(rig)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGTERM):
        worker.send_signal(number)
        await asyncio.sleep(0.02)
    (rig.folder / "finish").touch()
    assert await worker.exited() == 0
    assert [answer["outcome"] for answer in await rig.read()] == ["succeeded"]


async def test_a_later_signal_cuts_the_drain_short(rig):
    worker = await at_work(rig)
    while worker.poll() is None:
        worker.terminate()
        await asyncio.sleep(SAME_REQUEST_SECONDS / 4)
    assert (worker.returncode, "A second signal came" in worker.log) == (1, True)


@pytest.mark.parametrize("stall", ["import", "lifespan"])
async def test_a_signal_during_start_up_ends_it(rig, stall):
    worker = rig.spawn("run", APP, env={"TEST_STALL": stall}, drain_seconds=200)
    await eventually((rig.folder / "stalled").exists)
    assert await worker.stop() == 0


LISTENS_FIRST = """
import signal, sys
from onceward.__main__ import main

class Watcher:
    def find_spec(self, name, *rest):
        print(name, callable(signal.getsignal(signal.SIGTERM)), "pydantic" in sys.modules)
        sys.exit()

sys.meta_path.insert(0, Watcher())
main()
"""


def test_it_listens_before_its_slow_imports():
    """Process 1 is never sent a signal that it has no handler for."""
    printed = subprocess.check_output([sys.executable, "-c", LISTENS_FIRST, "run"], text=True)
    assert printed.split() == ["onceward.cli", "True", "False"]


async def test_what_a_handler_does_to_its_process_stays_with_its_command(rig):
    await rig.create_topics()
    worker = rig.spawn("run", APP)
    async with rig.client() as client:
        assert (await client.call("s", "fork", command_id="1", timeout=90)).result == -signal.SIGTERM
        with pytest.raises(OutcomeUnknownError, match="SystemExit"):
            await client.call("s", "exit", command_id="2", timeout=90)
        await client.call("s", "log", command_id="3", timeout=90)
    assert await worker.stop() == 0
    assert re.findall(r"([\w.]+) informs", worker.log) == ["tests.cli.signalled", "shop"]
    assert len(re.findall(r"[\w.]+ warns", worker.log)) == 4
