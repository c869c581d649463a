"""The relay keeps its promises in a hundred worlds, and loses them when a safeguard is taken out."""

import pytest

from onceward.relay import relay
from tests.simulation.__main__ import run_seeds
from tests.simulation.plan import draw
from tests.simulation.relayed import RelayedWorld

FAULTS = {
    *("crash", "freeze", "broker outage", "journal outage", "deploy", "rebalance", "source rebalance"),
    *(f"{name} (broker)" for name in ("lost reply", "late reply", "late request", "torn publish")),
    *(f"source offsets {how}" for how in ("lost", "rewound", "past the end")),
    *("source records deleted", "decoder outage", "a run of bad records"),
}
REACHED = {"below the floor", "decoded again", "held", "out of range"}


def test_a_hundred_seeds():
    totals = run_seeds(range(100), RelayedWorld)
    assert totals.failed == {}
    assert not totals.is_vacuous()
    assert FAULTS - totals.faults.keys() == set()
    assert REACHED - (+totals.reached).keys() == set()
    assert totals.reached["forwarded"] > totals.work["commands"] > totals.work["rejected"] > 0
    assert run_seeds(range(4, -1, -1), RelayedWorld).digests == totals.digests[4::-1]


def remove_the_floor(monkeypatch):
    floored = relay.Relay._open

    async def open_without_floors(self, *arguments, **options):
        self._start_offsets = {}
        await floored(self, *arguments, **options)

    monkeypatch.setattr(relay.Relay, "_open", open_without_floors)


def commit_what_was_only_read(monkeypatch):
    monkeypatch.setattr(relay.Relay, "offsets", lambda self: dict(self._reader.positions))


def forward_in_reverse(monkeypatch):
    in_order = relay.Relay._carry_out

    async def carry_out(self, step):
        step.passed.reverse()
        await in_order(self, step)

    monkeypatch.setattr(relay.Relay, "_carry_out", carry_out)


@pytest.mark.parametrize(
    ("mutate", "finding"),
    [
        (remove_the_floor, "A record below the floor was relayed"),
        (commit_what_was_only_read, "an unanswered delivery"),
        (forward_in_reverse, "out of the source's order"),
    ],
)
def test_the_audit_catches_it(monkeypatch, mutate, finding):
    mutate(monkeypatch)
    assert any(finding in found for seed in range(100) for found in RelayedWorld(draw(seed)).run().faults_found)
