"""The core has paths that only a crowd reaches. With their thresholds lowered, small worlds reach them too."""

from dataclasses import replace

from onceward.core import commit, lane, outbox
from tests.simulation.plan import draw
from tests.simulation.world import World


def test_the_paths_for_heavy_load_keep_every_promise(monkeypatch):
    monkeypatch.setattr(commit, "SURPLUS_MIN", 1)
    monkeypatch.setattr(commit, "PREFIXES_GATHERED", 1)
    monkeypatch.setattr(outbox, "BUSY_MESSAGES", 2)
    monkeypatch.setattr(lane, "STAGED_BYTES_MAX", 100)
    monkeypatch.setattr(lane, "STEPS_PER_TURN", 2)
    has_enough, answers = commit.Committer.has_enough, set()

    def noting(committer):
        answers.add(answer := has_enough(committer))
        return answer

    monkeypatch.setattr(commit.Committer, "has_enough", noting)
    found = {seed: World(replace(draw(seed), sessions=12, commands=40)).run().faults_found for seed in range(60)}
    assert {seed: faults for seed, faults in found.items() if faults} == {}
    assert answers == {True, False}
