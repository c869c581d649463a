from contextlib import closing
from dataclasses import replace

import pytest

from onceward import Settings
from onceward.roles.worker import Worker
from tests.chaos.scene import staged
from tests.rig import Rig
from tests.servers import LocalKafka


@pytest.fixture
async def scene(rig):
    # A lease that no load on the machine can make lapse, with the offsets still committed every second.
    async with staged(rig, lease_seconds=60, drain_seconds=1) as scene:
        yield scene


@pytest.fixture(scope="module")
def own_kafka():
    with LocalKafka(proxied=True) as kafka:
        yield kafka


@pytest.fixture
async def scene_on_own_kafka(own_kafka, postgres, tmp_path):
    own_kafka.start()
    own_kafka.proxies[0].heal()
    with closing(Rig(own_kafka.bootstrap, postgres, tmp_path)) as rig:
        async with staged(rig, drain_seconds=1) as scene:
            yield scene


@pytest.fixture
def workers(monkeypatch) -> list[Worker]:
    """Each worker that starts in this process, for a look inside."""
    started, run = [], Worker.run

    async def noting(self, stop):
        started.append(self)
        await run(self, stop)

    monkeypatch.setattr(Worker, "run", noting)
    return started


@pytest.fixture
def small_buffers(monkeypatch) -> None:
    tuning = Settings.tuning
    monkeypatch.setattr(Settings, "tuning", lambda self: replace(tuning(self), buffer_bytes_max=400_000))
