"""The core has paths that only a crowd reaches. With their thresholds lowered, small worlds reach them too."""

from dataclasses import replace

from onceward.core import pacing
from onceward.core.executor import plain
from onceward.core.partition import intake
from onceward.core.sessions import runner
from onceward.core.writer import committer, writer
from tests.simulation.plan import draw
from tests.simulation.world import World


def test_the_paths_for_heavy_load_keep_every_promise(monkeypatch):
    monkeypatch.setattr(committer, "LANES_PER_WAKING", 1)
    monkeypatch.setattr(writer, "LIGHT_PREFIX_MS", 0)
    monkeypatch.setattr(pacing, "BUSY_MESSAGES", 2)
    monkeypatch.setattr(runner, "STAGED_BYTES_MAX", 100)
    monkeypatch.setattr(plain, "STAGED_BYTES_MAX", 100)
    monkeypatch.setattr(intake, "RECORDS_PER_RUN", 2)
    monkeypatch.setattr(runner, "SLICE_SECONDS", 0)
    catch_up, catch_ups = writer.Writer.catch_up, []
    monkeypatch.setattr(writer.Writer, "catch_up", lambda it: catch_ups.append(None) or catch_up(it))
    found = {seed: World(replace(draw(seed), sessions=12, commands=40)).run().faults_found for seed in range(60)}
    assert {seed: faults for seed, faults in found.items() if faults} == {}
    assert catch_ups
